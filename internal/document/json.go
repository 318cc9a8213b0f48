package document

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
)

// parse reads text as JSON if it can, since YAML refuses JSON lines and some of
// JSON's escapes, and otherwise as YAML.
func parse(text string) ([]*node, *Error) {
	start := strings.TrimLeft(text, "[{ \t\n")
	if !strings.ContainsAny(text[:len(text)-len(start)], "[{") {
		return parseYAML(text)
	}
	roots, jsonErr := parseJSON(text)
	if jsonErr == nil || !jsonErr.syntax {
		return roots, jsonErr
	}
	roots, yamlErr := parseYAML(text)
	if yamlErr != nil && strings.HasPrefix(start, `"`) {
		return nil, jsonErr
	}
	return roots, yamlErr
}

type jsonParser struct {
	decoder *json.Decoder
	text    string
	// line is the line at offset, where the last token ended.
	line, offset int
	budget       budget
}

// parseJSON reads any number of JSON values.
func parseJSON(text string) ([]*node, *Error) {
	p := jsonParser{decoder: json.NewDecoder(strings.NewReader(text)), text: text, line: 1}
	p.decoder.UseNumber()
	var roots []*node
	for strings.TrimLeft(text[p.offset:], " \t\r\n") != "" {
		root, err := p.value(0)
		if err != nil {
			return nil, err
		}
		roots = append(roots, root)
	}
	return roots, nil
}

func (p *jsonParser) token() (json.Token, *Error) {
	token, err := p.decoder.Token()
	end := int(p.decoder.InputOffset())
	p.line += strings.Count(p.text[p.offset:end], "\n")
	p.offset = end
	if err == nil {
		return token, nil
	}
	// The library's message quotes the character at fault, so only its end is kept.
	cause := "it ends too soon"
	if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		cause = "unexpected character"
		if _, context, found := strings.Cut(err.Error(), "' "); found && !strings.HasPrefix(context, "'") {
			cause += " " + context
		}
	}
	return nil, &Error{Line: p.line, Cause: "is not valid JSON: " + cause, syntax: true, unplaced: true}
}

func (p *jsonParser) value(depth int) (*node, *Error) {
	token, err := p.token()
	if err != nil {
		return nil, err
	}
	if err := p.budget.spend(valueWeight, depth, p.line); err != nil {
		return nil, err
	}
	n := &node{line: p.line}
	switch token := token.(type) {
	case string:
		n.kind, n.text = quotedKind, token
	case json.Number, bool:
		n.kind, n.text = plainKind, fmt.Sprint(token)
	case json.Delim:
		if token == '{' {
			return n, p.object(n, depth)
		}
		return n, p.list(n, depth)
	}
	return n, nil
}

func (p *jsonParser) list(n *node, depth int) *Error {
	n.kind = listKind
	for p.decoder.More() {
		item, err := p.value(depth + 1)
		if err != nil {
			return err.under(indexPath("", len(n.items)))
		}
		n.items = append(n.items, item)
	}
	_, err := p.token()
	return err
}

func (p *jsonParser) object(n *node, depth int) *Error {
	n.kind = objectKind
	for p.decoder.More() {
		token, err := p.token()
		if err != nil {
			return err
		}
		key, _ := token.(string)
		line := p.line
		value, err := p.value(depth + 1)
		if err != nil {
			return err.under(JoinPath("", key))
		}
		value.line = line
		n.add(key, value)
	}
	if _, err := p.token(); err != nil {
		return err
	}
	return n.repeatedKey()
}
