package document

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

const nullTag = "!!null"

// parse reads text as JSON if it can, since YAML refuses JSON lines and some of
// JSON's escapes, and otherwise as YAML.
func parse(name, text string) ([]*yaml.Node, error) {
	if countValues(text) > MaxValues {
		return nil, &Error{File: name, Cause: tooManyValues}
	}
	start := strings.TrimLeft(text, "[{ \t\n")
	if !strings.ContainsAny(text[:len(text)-len(start)], "[{") {
		return parseYAML(name, text)
	}
	roots, jsonErr := parseJSON(name, text)
	if jsonErr == nil {
		return roots, nil
	}
	roots, yamlErr := parseYAML(name, text)
	if yamlErr != nil && strings.HasPrefix(start, `"`) {
		return nil, jsonErr
	}
	return roots, yamlErr
}

// countValues counts the marks that can start a value, since the library cannot be stopped while it builds a tree.
func countValues(text string) (count int) {
	for i := range len(text) - 1 {
		switch text[i] {
		case ',', '[', '{':
			count++
		case ':', '-', '?':
			if next := text[i+1]; next <= ' ' || next >= utf8.RuneSelf {
				count++
			}
		}
	}
	return count
}

// parseJSON reads any number of JSON values, as the trees that they would be in YAML.
func parseJSON(name, text string) ([]*yaml.Node, error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	top := &yaml.Node{}
	open := []*yaml.Node{top}
	for line, offset := 1, int64(0); len(top.Content) <= MaxValues; offset = decoder.InputOffset() {
		token, err := decoder.Token()
		line += strings.Count(text[offset:decoder.InputOffset()], "\n")
		switch {
		case errors.Is(err, io.EOF) && len(open) == 1:
			return top.Content, nil
		case err != nil:
			return nil, &Error{File: name, Line: line, Cause: "is not valid JSON: " + jsonCause(err)}
		case token == json.Delim('}'), token == json.Delim(']'):
			open = open[:len(open)-1]
			continue
		}
		parent, node := open[len(open)-1], &yaml.Node{Kind: yaml.ScalarNode, Line: line, Value: fmt.Sprint(token)}
		parent.Content = append(parent.Content, node)
		switch _, quoted := token.(string); {
		case quoted:
			node.Style = yaml.DoubleQuotedStyle
		case token == nil:
			node.Tag = nullTag
		case token == json.Delim('{'):
			node.Kind, open = yaml.MappingNode, append(open, node)
		case token == json.Delim('['):
			node.Kind, open = yaml.SequenceNode, append(open, node)
		}
	}
	return nil, &Error{File: name, Cause: tooManyValues}
}

// jsonCause keeps only the end of the library's message, which quotes the character at fault.
func jsonCause(err error) string {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return "it ends too soon"
	}
	if _, context, found := strings.Cut(err.Error(), "' "); found && !strings.HasPrefix(context, "'") {
		return "unexpected character " + context
	}
	return "unexpected character"
}

func parseYAML(name, text string) (roots []*yaml.Node, _ error) {
	// Without a final line end, a block of text at the very end would lose its own.
	text = strings.TrimSuffix(text, "\n") + "\n"
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, yamlError(name, text, err)
		}
		roots = append(roots, document.Content...)
	}
}

// yamlError words the library's error, less anything it quotes from the source.
func yamlError(name, text string, err error) error {
	failure, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return &Error{File: name, Cause: "is not valid YAML"}
	}
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	line, cause := min(failure.Mark.Line, len(lines)), failure.Message
	started := failure.ContextMark.Line
	slashes := slices.IndexFunc(lines, func(s string) bool { return strings.HasPrefix(s, "//") })
	noBreak := slices.IndexFunc(lines, func(s string) bool { return strings.ContainsRune(s, '\u00a0') })
	switch {
	case failure.Stage == yaml.ReaderStage:
		control := func(r rune) bool { return r < ' ' && r != '\t' || r >= 0x7f && r < 0xa0 }
		line = 1 + slices.IndexFunc(lines, func(s string) bool { return strings.ContainsFunc(s, control) })
		cause = "it has a control character"
	case strings.Contains(cause, "depth"):
		return &Error{File: name, Line: line, Cause: tooDeep}
	case strings.Contains(cause, "anchor"):
		cause = "an alias has no anchor; put text that starts with * in quotes"
	case line > 0 && strings.HasPrefix(strings.TrimLeft(lines[line-1], " "), "\t"):
		cause = "it is indented with a tab; YAML needs spaces"
	case line > 0 && strings.HasPrefix(lines[line-1], "```"):
		cause = "it has a Markdown fence; remove the lines with ```"
	case slashes >= 0 && slashes < line:
		line, cause = slashes+1, "a comment starts with #, not //"
	case noBreak >= 0 && noBreak < line && noBreak >= line-2:
		line, cause = noBreak+1, "it has a no-break space, as pasted text often does; use a plain space"
	case strings.Contains(cause, "expected ':'") && started > 0:
		line, cause = started, "a key has no colon, or no space after it"
	case strings.Contains(cause, "cannot start any token"):
		cause = "a value starts with a character that YAML reserves; put it in quotes"
	case strings.Contains(cause, "mapping values are not allowed"):
		cause = `check the indentation, and put text that has ": " in quotes`
	case started > 0 && started < line:
		cause += fmt.Sprintf(" (%s that starts on line %d)", failure.ContextMsg, started)
	}
	return &Error{File: name, Line: line, Cause: "is not valid YAML: " + cause}
}
