package document

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v4"
)

const (
	// valueSize is what a value counts for besides its text, so that aliases can multiply neither.
	valueSize = 64
	// maxKeys has room for a login for each server of the largest inventory.
	maxKeys = 50_000
)

var (
	tooManyValues = fmt.Sprintf("has too many values: the limit is %d, counting each use of an alias; split it", MaxValues)
	tooDeep       = fmt.Sprintf("is nested more than %d deep", MaxDepth)
)

// check refuses what is too large, or is valid YAML that a person cannot have
// meant. It follows aliases, so its limits also stop one that contains itself.
func (d *Document) check(depth int, size *int) error {
	*size += valueSize + len(d.node.Value)
	switch n := d.node; {
	case depth > MaxDepth:
		return &Error{File: d.file, Line: d.line, Cause: tooDeep}
	case *size > MaxValues*valueSize+MaxSize:
		return &Error{File: d.file, Line: d.line, Cause: tooManyValues}
	case n.Style&yaml.TaggedStyle != 0 && n.Tag != "!!str":
		return d.fail("YAML tags are not supported; put text that starts with ! in quotes")
	case d.Null() && n.Anchor != "" && n.Value == "":
		return d.fail("an anchor has no value; put text that starts with & in quotes")
	}
	if err := d.checkKeys(size); err != nil {
		return err
	}
	for _, child := range d.children() {
		if err := child.check(depth+1, size); err != nil {
			return err
		}
	}
	return d.merge()
}

func (d *Document) checkKeys(size *int) error {
	if !d.is(yaml.MappingNode) {
		return nil
	}
	if len(d.node.Content) > 2*maxKeys {
		return d.fail("has more than the limit of %d keys", maxKeys)
	}
	lines := map[string]int{}
	for pair := range slices.Chunk(d.node.Content, 2) {
		key, value := pair[0], pair[1]
		first, repeated := lines[key.Value]
		switch {
		case key.Kind != yaml.ScalarNode:
			return d.child(d.path, key.Line, d.node).fail("a key must be text; put a template that starts with {{ in quotes")
		case d.node.Style&yaml.FlowStyle != 0 && value.Tag == nullTag && value.Value == "":
			// The key is not named: in {password: a,b} it is the end of the password.
			return d.child(d.path, key.Line, d.node).fail("an entry in {…} has no value; put a space after each colon, and text that has a comma in quotes")
		case repeated && !isMerge(key):
			return d.entry(pair).fail("is given twice, first on line %d", first)
		}
		lines[key.Value] = key.Line
		*size += len(key.Value)
	}
	return nil
}

func isMerge(key *yaml.Node) bool { return key.Tag == "!!merge" && key.Style == 0 }

// merge replaces << with the keys that the object lacks, each from the first object that has it.
func (d *Document) merge() error {
	if !d.is(yaml.MappingNode) || !slices.ContainsFunc(d.node.Content, isMerge) {
		return nil
	}
	pairs := slices.Clip(d.node.Content)
	for pair := range slices.Chunk(d.node.Content, 2) {
		if !isMerge(pair[0]) {
			continue
		}
		for _, object := range d.entry(pair).Items() {
			if !object.is(yaml.MappingNode) {
				return d.entry(pair).fail("can merge only objects")
			}
			pairs = append(pairs, object.node.Content...)
		}
	}
	has := map[string]bool{}
	d.node.Content = nil
	for pair := range slices.Chunk(pairs, 2) {
		if !isMerge(pair[0]) && !has[pair[0].Value] {
			has[pair[0].Value], d.node.Content = true, append(d.node.Content, pair...)
		}
	}
	return nil
}
