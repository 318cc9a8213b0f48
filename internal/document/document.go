// Package document reads the JSON and YAML that people write, and says where a
// mistake is. Its errors never quote a value, since any value may be a secret.
package document

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"
)

// The limits on one input.
const (
	// MaxSize is the most bytes in a file.
	MaxSize = 16 << 20
	// MaxDepth is how deep lists and objects may nest. Real input needs 10.
	MaxDepth = 32
	// maxWeight bounds a file with its aliases written out, counting each value
	// as its text and valueWeight: two million values, or 128 MiB of text.
	maxWeight   = 128 << 20
	valueWeight = 64
)

const byteOrderMark = "\ufeff"

// Document is one value in a file. A nil Document is a value that is absent.
type Document struct {
	file string
	// path leads to the value from the top of its YAML document or list item.
	path string
	node *node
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
	roots, failure := parse(text)
	if failure != nil {
		failure.File = name
		return nil, failure
	}
	var documents []*Document
	for _, root := range roots {
		for _, item := range root.asList() {
			documents = append(documents, &Document{file: name, node: item})
		}
	}
	return documents, nil
}

// ReadJSON reads exactly one JSON value in UTF-8, as programs send it.
func ReadJSON(name string, data []byte) (*Document, error) {
	data = bytes.TrimPrefix(data, []byte(byteOrderMark))
	if !utf8.Valid(data) {
		return nil, &Error{File: name, Cause: "is not UTF-8 text"}
	}
	roots, failure := parseJSON(string(data))
	switch {
	case failure != nil:
		failure.File = name
		return nil, failure
	case len(roots) == 0:
		return nil, &Error{File: name, Cause: "is empty"}
	case len(roots) > 1:
		return nil, &Error{File: name, Line: roots[1].line, Cause: "has more after its first JSON value"}
	}
	return &Document{file: name, node: roots[0]}, nil
}

// Scalar wraps the value of a variable or flag, so that it decodes as it would in a file.
func Scalar(name, text string) *Document {
	return &Document{file: name, node: &node{kind: plainKind, text: text}}
}

// List is Scalar for a value that is a list.
func List(name string, items []string) *Document {
	list := &node{kind: listKind}
	for _, item := range items {
		list.items = append(list.items, &node{kind: plainKind, text: strings.TrimSpace(item)})
	}
	return &Document{file: name, node: list}
}

// Line is where the value, or its key, is written.
func (d *Document) Line() int {
	if d == nil {
		return 0
	}
	return d.node.line
}

// Null reports whether the value is absent, null or left empty.
func (d *Document) Null() bool { return d == nil || d.node.kind == nullKind }

// Keys lists an object's keys as they are written. It is nil for any other value.
func (d *Document) Keys() []string {
	if d == nil || d.node.kind != objectKind {
		return nil
	}
	return append([]string{}, d.node.keys...)
}

// Field returns an object's value for key, or nil if there is none.
func (d *Document) Field(key string) *Document {
	if d == nil {
		return nil
	}
	child := d.node.field(key)
	if child == nil {
		return nil
	}
	return &Document{file: d.file, path: JoinPath(d.path, key), node: child}
}

// Items returns a list's items. Null has none, and any other value is a list of one.
func (d *Document) Items() []*Document {
	if d == nil {
		return nil
	}
	var items []*Document
	for i, item := range d.node.asList() {
		items = append(items, &Document{file: d.file, path: indexPath(d.path, i), node: item})
	}
	return items
}
