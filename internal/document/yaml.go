package document

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// parseYAML reads every document of a YAML stream.
func parseYAML(text string) ([]*node, *Error) {
	// Without this, a block of text at the very end would lose its last line end.
	if !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	var roots []*node
	var spent budget
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, yamlError(text, err)
		}
		for _, content := range document.Content {
			root, err := convert(content, 0, &spent)
			if err != nil {
				return nil, err
			}
			roots = append(roots, root)
		}
	}
}

// yamlError words the library's error, less anything it quotes from the source.
func yamlError(text string, err error) *Error {
	failure, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return &Error{Cause: "is not valid YAML"}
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
		return &Error{Line: line, Cause: fmt.Sprintf("is nested more than %d deep", MaxDepth)}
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
	return &Error{Line: line, Cause: "is not valid YAML: " + cause}
}

// convert writes out aliases as it goes, so the budget also stops one that contains itself.
func convert(source *yaml.Node, depth int, spent *budget) (*node, *Error) {
	line := source.Line
	if source.Kind == yaml.AliasNode {
		source = source.Alias
	}
	if err := spent.spend(valueWeight+len(source.Value), depth, line); err != nil {
		return nil, err
	}
	n := &node{line: line}
	if source.Style&yaml.TaggedStyle != 0 && source.Tag != "!!str" {
		return nil, &Error{Line: line, Cause: "YAML tags are not supported; put text that starts with ! in quotes"}
	}
	switch {
	case source.Kind == yaml.MappingNode:
		return n, convertObject(n, source, depth, spent)
	case source.Kind == yaml.SequenceNode:
		n.kind = listKind
		for i, content := range source.Content {
			item, err := convert(content, depth+1, spent)
			if err != nil {
				return nil, err.under(indexPath("", i))
			}
			n.items = append(n.items, item)
		}
	case source.Style != 0:
		n.kind, n.text = quotedKind, source.Value
	case source.Anchor != "" && source.Value == "":
		return nil, &Error{Line: line, Cause: "an anchor has no value; put text that starts with & in quotes"}
	case !slices.Contains([]string{"", "~", "null", "Null", "NULL"}, source.Value):
		n.kind, n.text = plainKind, source.Value
	}
	return n, nil
}

func convertObject(n *node, source *yaml.Node, depth int, spent *budget) *Error {
	n.kind = objectKind
	var merged []*node
	for pair := range slices.Chunk(source.Content, 2) {
		key, content := pair[0], pair[1]
		if key.Kind != yaml.ScalarNode {
			return &Error{Line: key.Line, Cause: "a key must be text; put a template that starts with {{ in quotes"}
		}
		// The key is not named: in {password: a,b} it is the end of the password.
		if source.Style&yaml.FlowStyle != 0 && content.Kind == yaml.ScalarNode && content.Style == 0 && content.Value == "" {
			return &Error{Line: key.Line, Cause: "an entry in {…} has no value; put a space after each colon, and text that has a comma in quotes"}
		}
		value, err := convert(content, depth+1, spent)
		if err != nil {
			return err.under(JoinPath("", key.Value))
		}
		if err := spent.spend(len(key.Value), depth, key.Line); err != nil {
			return err
		}
		value.line = key.Line
		if key.Value == "<<" && key.Style == 0 {
			merged = append(merged, value.asList()...)
		} else {
			n.add(key.Value, value)
		}
	}
	if err := n.repeatedKey(); err != nil || merged == nil {
		return err
	}
	return n.merge(merged)
}

// merge adds the keys that n lacks, taking each from the first object that has it.
func (n *node) merge(objects []*node) *Error {
	has := make(map[string]bool, len(n.keys))
	for _, key := range n.keys {
		has[key] = true
	}
	for _, object := range objects {
		if object.kind != objectKind {
			return &Error{Line: object.line, Cause: "<< can merge only objects"}
		}
		for i, key := range object.keys {
			if !has[key] {
				has[key] = true
				n.add(key, object.items[i])
			}
		}
	}
	return nil
}
