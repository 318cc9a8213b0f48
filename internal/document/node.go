package document

import (
	"fmt"
	"slices"
)

type kind uint8

const (
	nullKind kind = iota
	// A plain scalar has no quotes, so the type that is wanted says what it means.
	plainKind
	quotedKind
	listKind
	objectKind
)

// node is a JSON or YAML value with its aliases and merges resolved.
type node struct {
	kind kind
	line int
	text string
	// items are a list's items, or an object's values in the order of keys.
	items []*node
	keys  []string
}

func (n *node) scalar() bool { return n.kind == plainKind || n.kind == quotedKind }

func (n *node) field(key string) *node {
	if i := slices.Index(n.keys, key); i >= 0 {
		return n.items[i]
	}
	return nil
}

func (n *node) add(key string, value *node) {
	n.keys, n.items = append(n.keys, key), append(n.items, value)
}

func (n *node) asList() []*node {
	switch n.kind {
	case nullKind:
		return nil
	case listKind:
		return n.items
	default:
		return []*node{n}
	}
}

// describe says what sort of value n is, without quoting it.
func (n *node) describe() string {
	return [...]string{"nothing", "a single value", "text in quotes", "a list", "an object"}[n.kind]
}

// repeatedKey refuses an object that gives one key twice.
func (n *node) repeatedKey() *Error {
	seen := make(map[string]int, len(n.keys))
	for i, key := range n.keys {
		if first, repeated := seen[key]; repeated {
			cause := "is given twice"
			if first != n.items[i].line {
				cause += fmt.Sprintf(", first on line %d", first)
			}
			return &Error{Line: n.items[i].line, Field: JoinPath("", key), Cause: cause}
		}
		seen[key] = n.items[i].line
	}
	return nil
}

// budget counts the weight of the values read so far.
type budget int

func (b *budget) spend(weight, depth, line int) *Error {
	if depth > MaxDepth {
		return &Error{Line: line, Cause: fmt.Sprintf("is nested more than %d deep", MaxDepth), unplaced: true}
	}
	if *b += budget(weight); *b > maxWeight {
		return &Error{Line: line, Cause: "has too many values, counting each use of an alias; split it", unplaced: true}
	}
	return nil
}
