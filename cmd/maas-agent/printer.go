package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
	"unicode"
)

// printer is the one way to the terminal. Whatever text it is given, from MAAS
// or from a user, cannot move the cursor, forge a line or reverse one.
type printer struct {
	mu  sync.Mutex
	w   io.Writer
	err error
}

func (p *printer) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	n, err := p.w.Write(data)
	if p.err == nil {
		p.err = err
	}
	return n, err
}

// failure is the first error in writing, so that a full disk does not pass for success.
func (p *printer) failure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

// line prints one line, with its arguments made safe.
func (p *printer) line(format string, args ...any) {
	safe := make([]any, len(args))
	for i, arg := range args {
		_, isError := arg.(error)
		if safe[i] = arg; isError || reflect.ValueOf(arg).Kind() == reflect.String {
			safe[i] = escapeControls(fmt.Sprint(arg))
		}
	}
	fmt.Fprintf(p, format+"\n", safe...)
}

// record prints one line of JSON.
func (p *printer) record(value any) {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // the records hold nothing that can fail
	p.line("%s", strings.TrimSpace(data.String()))
}

// table prints aligned rows, with "-" for an empty cell that is not the last.
func (p *printer) table(indent string, rows [][]string) {
	var text bytes.Buffer
	aligned := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if cells[i] = escapeControls(cell); cell == "" && i < len(row)-1 {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(aligned, indent+strings.Join(cells, "\t"))
	}
	_ = aligned.Flush() // into memory
	for line := range strings.Lines(text.String()) {
		p.line("%s", strings.TrimRight(line, " \n"))
	}
}

// fields prints names with their values, leaving out those that are empty.
func (p *printer) fields(indent string, rows [][]string) {
	rows = slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" })
	for _, row := range rows {
		row[0] = fmt.Sprintf("%-11s", row[0]) // The usual longest name, so that groups line up with each other.
	}
	p.table(indent, rows)
}

// escapeControls spells control characters as JSON escapes, so it also keeps JSON's meaning.
func escapeControls(text string) string {
	isUnsafe := func(r rune) bool {
		return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp, replacement)
	}
	if !strings.ContainsFunc(text, isUnsafe) {
		return text
	}
	var safe strings.Builder
	for _, r := range text {
		if isUnsafe(r) {
			fmt.Fprintf(&safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

// replacement is what a byte that is not UTF-8 reads as. Some terminals obey such bytes.
var replacement = &unicode.RangeTable{R16: []unicode.Range16{{Lo: unicode.ReplacementChar, Hi: unicode.ReplacementChar, Stride: 1}}}

// joined leaves out the parts that are empty.
func joined(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return part == "" }), separator)
}

func listed(items []string) string { return strings.Join(items, ", ") }

func pairs[V ~string](values map[string]V) string {
	var items []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		items = append(items, key+"="+string(values[key]))
	}
	return listed(items)
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func when(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.DateTime)
}

// only returns text if the condition holds.
func only(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

// shellWord quotes text for a POSIX shell, where it needs it.
func shellWord(text string) string {
	if text != "" && strings.Trim(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./:") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
