package document

import (
	"strconv"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"

	"github.com/maas-agent/maas-agent/api"
)

// Error is a mistake in a document.
type Error struct {
	File string
	// Line counts from 1, and is 0 where no line applies.
	Line int
	// Field is a path such as set.interfaces[0].vid.
	Field string
	Cause string

	// syntax marks input that is not JSON, and may yet be YAML.
	syntax bool
	// unplaced marks a mistake that no field's path would help to find.
	unplaced bool
}

// Error reads FILE:LINE: FIELD: CAUSE.
func (e *Error) Error() string {
	place := e.File
	switch {
	case e.Line > 0 && place == "":
		place = "line " + strconv.Itoa(e.Line)
	case e.Line > 0:
		place += ":" + strconv.Itoa(e.Line)
	}
	var parts []string
	for _, part := range []string{place, e.Field, e.Cause} {
		if part != "" {
			parts = append(parts, part)
		}
	}
	return strings.Join(parts, ": ")
}

// under puts the error's field below a parent's path.
func (e *Error) under(parent string) *Error {
	switch {
	case e.unplaced, parent == "":
	case e.Field == "", e.Field[0] == '[':
		e.Field = parent + e.Field
	default:
		e.Field = parent + "." + e.Field
	}
	return e
}

// Locate returns err as an *Error at the line of err.Field, which is relative
// to d. A field that is absent has the line of its nearest parent.
func (d *Document) Locate(err *api.Error) error {
	if err == nil {
		return nil
	}
	located := &Error{Field: err.Field, Cause: strings.TrimPrefix(err.Message, err.Field+": ")}
	if err.Hint != "" {
		located.Cause += " (" + err.Hint + ")"
	}
	if d == nil {
		return located
	}
	located.File, located.Line = d.file, d.node.find(err.Field).line
	return located.under(d.path)
}

// find follows path as far as it leads.
func (n *node) find(path string) *node {
	path = strings.TrimPrefix(path, ".")
	if number, rest, closed := strings.Cut(strings.TrimPrefix(path, "["), "]"); closed && path[0] == '[' {
		if i, err := strconv.Atoi(number); err == nil && i >= 0 && i < len(n.asList()) {
			return n.asList()[i].find(rest)
		}
		path = strings.Trim(number, `"`) + rest
	}
	// A key may have dots of its own, so the longest that fits is the one meant.
	found, left := n, path
	for i, key := range n.keys {
		rest, fits := strings.CutPrefix(path, JoinPath("", key))
		if fits && len(rest) < len(left) && (rest == "" || rest[0] == '.' || rest[0] == '[') {
			found, left = n.items[i], rest
		}
	}
	if found == n {
		return n
	}
	return found.find(left)
}

// JoinPath adds a key to a field's path, in a form that is safe to print. The
// key is cut where a slip such as {password:x} would put a value into it.
func JoinPath(path, key string) string {
	const longest = 64
	for i, r := range key {
		if i >= longest || r == ':' || r == '=' || r == ' ' || !unicode.IsPrint(r) {
			key = key[:i] + "…"
			break
		}
	}
	if key == "" {
		key = `""`
	}
	if path == "" {
		return key
	}
	return path + "." + key
}

func indexPath(path string, i int) string { return path + "[" + strconv.Itoa(i) + "]" }

// Nearest returns the known name that is most like name, or "" if none is like it.
func Nearest(name string, known []string) string {
	const longest = 64
	name = strings.ReplaceAll(strings.ToLower(name[:min(len(name), longest)]), "-", "_")
	best, least := "", longest
	for _, candidate := range known {
		lower := strings.ToLower(candidate)
		distance := levenshtein.ComputeDistance(name, lower)
		if distance > 2 && min(len(name), len(lower)) >= 3 && (strings.Contains(lower, name) || strings.Contains(name, lower)) {
			distance = 2
		}
		if distance < least && distance <= max(len(name), len(lower))/2 {
			best, least = candidate, distance
		}
	}
	return best
}

// Suggest says which of the known names to write in place of name.
func Suggest(name string, known []string) string {
	if nearest := Nearest(name, known); nearest != "" {
		return "did you mean " + strconv.Quote(nearest) + "?"
	}
	return "use one of: " + strings.Join(known, ", ")
}
