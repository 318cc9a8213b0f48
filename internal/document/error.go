package document

import (
	"fmt"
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

func (d *Document) fail(format string, args ...any) error {
	return &Error{File: d.file, Line: d.line, Field: d.path, Cause: fmt.Sprintf(format, args...)}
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
	if d != nil {
		located.Field = strings.Trim(d.path+"."+err.Field, ".")
		located.File, located.Line = d.file, d.find(located.Field).line
	}
	return located
}

// find returns the deepest value on the way to path.
func (d *Document) find(path string) *Document {
	found := d
	// A key may have dots of its own, so the longest that fits is the one meant.
	for _, child := range d.children() {
		rest, fits := strings.CutPrefix(path, child.path)
		if fits && len(child.path) > len(found.path) && (rest == "" || rest[0] == '.' || rest[0] == '[') {
			found = child
		}
	}
	if found == d {
		return d
	}
	return found.find(path)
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
