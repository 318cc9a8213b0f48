package inventory

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/maas-agent/maas-agent/internal/document"
)

// separatorLine is how a file tells Excel its separator.
var separatorLine = regexp.MustCompile(`^(?i)"?sep=([[:punct:]\t])"?[,;\t ]*\n`)

// readText reads separated values, with the separator that gives the best header.
func readText(data []byte, names naming) ([]table, error) {
	text, err := document.Text(data)
	if err != nil {
		return nil, fmt.Errorf("the file %w", err)
	}
	if trim(text) == "" {
		return nil, errors.New("the file is empty")
	}
	separators := ",;\t|"
	if declared := separatorLine.FindStringSubmatch(text); declared != nil {
		separators, text = declared[1], text[len(declared[0])-1:]
	}
	separator, best := separators[0], 0
	for _, candidate := range []byte(separators) {
		if _, score := names.findHeader(split(text, candidate, headerSearchRows)); score > best {
			separator, best = candidate, score
		}
	}
	if best < 2 && isStructured(text) {
		return nil, errors.New("the file is JSON, YAML or XML; an inventory must be CSV, TSV or xlsx, with a header row")
	}
	rows := split(text, separator, MaxRows+headerSearchRows+1)
	if len(rows) > MaxRows+headerSearchRows {
		return nil, errTooManyRows
	}
	return []table{{rows: rows}}, nil
}

var structuredLine = regexp.MustCompile(`^([][{}<]|- |---|"[^"]*" ?:|[\w./-]+:( |$))`)

// isStructured says whether most of the first lines are those of JSON, YAML or XML.
func isStructured(text string) bool {
	var lines, structured int
	for line := range strings.Lines(text) {
		if line = trim(line); line == "" || line[0] == '#' {
			continue
		}
		if structuredLine.MatchString(line) {
			structured++
		}
		if lines++; lines == headerSearchRows {
			break
		}
	}
	return 2*structured > lines
}

// split returns up to limit rows that are not empty. encoding/csv will not do:
// strict, it refuses ="0012" and a space after a closing quote; lazy, it lets
// a stray quote swallow the servers below it in silence.
func split(text string, separator byte, limit int) []row {
	var rows []row
	for line := 1; text != "" && len(rows) < limit; {
		r, rest := splitRow(text, separator)
		if r.line = line; len(r.cells) > 0 || r.fault != "" {
			rows = append(rows, r)
		}
		line += strings.Count(text[:len(text)-len(rest)], "\n")
		text = rest
	}
	return rows
}

func splitRow(text string, separator byte) (r row, rest string) {
	rest = text
	for column := 0; ; column++ {
		cell, after, ok := cutCell(rest, separator)
		if !ok {
			r.fault = fmt.Sprintf(`the quote that opens column %s does not close at the cell's end; within quotes, write a quote as ""`, columnName(column))
		} else {
			r.put(column, cell)
		}
		switch {
		case r.fault != "":
			_, rest, _ = strings.Cut(rest, "\n")
			return r, rest
		case after == "":
			return r, ""
		case after[0] == '\n':
			return r, after[1:]
		}
		rest = after[1:]
	}
}

// cutCell returns the first cell of text, and the rest from the separator or line end after it.
func cutCell(text string, separator byte) (cell, rest string, ok bool) {
	isPadding := func(r rune) bool { return r != rune(separator) && r != '\n' && isBlank(r) }
	text = strings.TrimLeftFunc(text, isPadding)
	if !strings.HasPrefix(text, `"`) && !strings.HasPrefix(text, `="`) {
		end := strings.IndexFunc(text, func(r rune) bool { return r == rune(separator) || r == '\n' })
		if end < 0 {
			end = len(text)
		}
		return text[:end], text[end:], true
	}
	_, body, _ := strings.Cut(text, `"`)
	for end := 0; ; end += 2 {
		next := strings.IndexByte(body[end:], '"')
		if next < 0 {
			return "", "", false
		}
		if end += next; !strings.HasPrefix(body[end:], `""`) {
			rest = strings.TrimLeftFunc(body[end+1:], isPadding)
			return strings.ReplaceAll(body[:end], `""`, `"`), rest, rest == "" || rest[0] == separator || rest[0] == '\n'
		}
	}
}

// put stores a cell, trimmed and out of the ="…" that keeps a spreadsheet from reading it as a number.
func (r *row) put(column int, cell string) {
	cell = trim(cell)
	if inner, ok := strings.CutPrefix(cell, `="`); ok && strings.HasSuffix(inner, `"`) {
		cell = trim(strings.TrimSuffix(inner, `"`))
	}
	switch {
	case cell == "":
	case column >= MaxColumns:
		r.fault = fmt.Sprintf("has more than %d columns", MaxColumns)
	default:
		for len(r.cells) <= column {
			r.cells = append(r.cells, "")
		}
		r.cells[column] = cell
	}
}

// isBlank also covers the invisible characters that come with text pasted from a web page.
func isBlank(r rune) bool {
	return unicode.IsSpace(r) || r > unicode.MaxASCII && unicode.Is(unicode.Cf, r)
}

func trim(text string) string { return strings.TrimFunc(text, isBlank) }

// columnName gives a spreadsheet's letters for a column counted from 0.
func columnName(column int) string {
	name := string(rune('A' + column%26))
	if column < 26 {
		return name
	}
	return columnName(column/26-1) + name
}
