// Package document reads the JSON and YAML that people write, and says where a
// mistake is. Its errors never quote a value, since any value may be a secret.
package document

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

// The limits on one input.
const (
	// MaxSize is the most bytes in a file.
	MaxSize = 16 << 20
	// MaxValues is the most values in a file. Each takes up to 400 bytes of memory.
	MaxValues = 1_000_000
	// MaxDepth is how deep lists and objects may nest. Real input needs 10.
	MaxDepth = 32
)

// Document is one value in a file. A nil Document is a value that is absent.
type Document struct {
	file string
	// path leads to the value from the top of its YAML document or list item.
	path string
	line int
	// node is never an alias.
	node *yaml.Node
	// fields is made when first needed.
	fields map[string]*Document
}

// ReadFile reads the documents in the file at path.
func ReadFile(path string) ([]*Document, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	if err != nil {
		return nil, err
	}
	return Read(path, data)
}

// Read returns the documents in YAML, JSON or JSON lines. Each item of a list
// at the top is a document, and empty documents are left out. Errors are of
// type *Error, and call the input name.
func Read(name string, data []byte) ([]*Document, error) {
	if len(data) > MaxSize {
		return nil, &Error{File: name, Cause: fmt.Sprintf("is larger than the limit of %d MiB; split it", MaxSize>>20)}
	}
	text, err := Text(data)
	if err != nil {
		return nil, &Error{File: name, Cause: err.Error()}
	}
	roots, err := parse(name, text)
	if err != nil {
		return nil, err
	}
	var documents []*Document
	var size int
	for _, node := range roots {
		root := &Document{file: name, line: node.Line, node: node}
		if err := root.check(0, &size); err != nil {
			return nil, err
		}
		for _, item := range root.Items() {
			item.path = ""
			documents = append(documents, item)
		}
	}
	return documents, nil
}

// ReadJSON reads exactly one JSON value in UTF-8, as programs send it.
func ReadJSON(name string, data []byte) (*Document, error) {
	if !utf8.Valid(data) {
		return nil, &Error{File: name, Cause: "is not UTF-8 text"}
	}
	roots, err := parseJSON(name, string(bytes.TrimPrefix(data, []byte(byteOrderMark))))
	switch {
	case err != nil:
		return nil, err
	case len(roots) == 0:
		return nil, &Error{File: name, Cause: "is empty"}
	case len(roots) > 1:
		return nil, &Error{File: name, Line: roots[1].Line, Cause: "has more after its first JSON value"}
	}
	root := &Document{file: name, line: roots[0].Line, node: roots[0]}
	return root, root.check(0, new(int))
}

// Scalar wraps the value of a variable or flag, so that it decodes as it would in a file. It is never null.
func Scalar(name, text string) *Document {
	return &Document{file: name, node: &yaml.Node{Kind: yaml.ScalarNode, Value: text}}
}

// List is Scalar for a value that is a list.
func List(name string, items []string) *Document {
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, item := range items {
		list.Content = append(list.Content, Scalar(name, strings.TrimSpace(item)).node)
	}
	return &Document{file: name, node: list}
}

// Line is where the value, or its key, is written.
func (d *Document) Line() int {
	if d == nil {
		return 0
	}
	return d.line
}

// Null reports whether the value is absent, null or left empty.
func (d *Document) Null() bool { return d == nil || d.node.Tag == nullTag }

func (d *Document) is(kind yaml.Kind) bool { return !d.Null() && d.node.Kind == kind }

// Keys lists an object's keys as they are written. It is nil for any other value.
func (d *Document) Keys() []string {
	if !d.is(yaml.MappingNode) {
		return nil
	}
	keys := []string{}
	for pair := range slices.Chunk(d.node.Content, 2) {
		keys = append(keys, pair[0].Value)
	}
	return keys
}

// Field returns an object's value for key, or nil if there is none. It is not safe for concurrent use.
func (d *Document) Field(key string) *Document {
	if !d.is(yaml.MappingNode) {
		return nil
	}
	if d.fields == nil {
		d.fields = map[string]*Document{}
		for pair := range slices.Chunk(d.node.Content, 2) {
			d.fields[pair[0].Value] = d.entry(pair)
		}
	}
	return d.fields[key]
}

// Items returns a list's items. Null has none, and any other value is a list of one.
func (d *Document) Items() []*Document {
	switch {
	case d.Null():
		return nil
	case d.is(yaml.SequenceNode):
		return d.children()
	}
	return []*Document{d.child(d.path+"[0]", d.line, d.node)}
}

// children returns a list's items, or an object's values in the order of its keys.
func (d *Document) children() (children []*Document) {
	for i, node := range d.node.Content {
		if d.is(yaml.SequenceNode) {
			children = append(children, d.child(d.path+"["+strconv.Itoa(i)+"]", node.Line, node))
		} else if i%2 == 1 {
			children = append(children, d.entry(d.node.Content[i-1:]))
		}
	}
	return children
}

// entry returns the value of one of an object's pairs of key and value.
func (d *Document) entry(pair []*yaml.Node) *Document {
	return d.child(JoinPath(d.path, pair[0].Value), pair[0].Line, pair[1])
}

func (d *Document) child(path string, line int, node *yaml.Node) *Document {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return &Document{file: d.file, path: path, line: line, node: node}
}
