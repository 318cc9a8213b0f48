package inventory

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/internal/model"
)

// headerSearchRows is how many rows of titles and order details may stand above the header.
const headerSearchRows = 50

// column is one cell of the header row.
type column struct {
	header    string
	field     field
	certainty certainty
	// name is the header as a label's key.
	name string
	// leftOut says why an unknown column does not become a label.
	leftOut string
}

// naming gives headers their fields: first as the user says, then by their spelling.
type naming []column

func newNaming(pairs []string) (naming, error) {
	var names naming
	for _, pair := range pairs {
		name, header, _ := strings.Cut(pair, "=")
		c := column{header: trim(header), field: fieldNamed(name), certainty: told}
		switch {
		case c.header == "":
			return nil, fmt.Errorf("--column %q: write FIELD=HEADER, such as power_address=\"Mgmt IP\"", pair)
		case c.field == "":
			return nil, fmt.Errorf("--column %q: no such field; the fields are %s", pair, fieldList())
		case c.field == fieldLabel && looksSecret(wordsOf(header)):
			return nil, fmt.Errorf("--column %q: the column looks like a password, and labels are public", pair)
		}
		names = append(names, c)
	}
	return names, nil
}

func fieldNamed(name string) field {
	words := wordsOf(name)
	switch f := field(strings.Join(words, "_")); f {
	case fieldLabel, fieldIgnore:
		return f
	case "address":
		return fieldAddress
	case "type":
		return fieldPowerType
	}
	f, _ := recognise(words)
	return f
}

func fieldList() string {
	var names []string
	for _, s := range spellings {
		names = append(names, string(s.field))
	}
	names = append(slices.Compact(names), secondKeys...)
	return strings.Join(append(names, parameterPrefix+"NAME", string(fieldLabel), string(fieldIgnore)), ", ")
}

func sameHeader(a, b string) bool {
	joined := strings.Join(wordsOf(a), "")
	return a == b || joined != "" && joined == strings.Join(wordsOf(b), "")
}

var bracketed = regexp.MustCompile(`\(.*\)|\[.*\]`)

func (n naming) column(header string) column {
	words := wordsOf(header)
	c := column{header: header, name: strings.Join(words, "_")}
	if at := slices.IndexFunc(n, func(named column) bool { return sameHeader(named.header, header) }); at >= 0 {
		c.field, c.certainty = n[at].field, told
		return c
	}
	// "MAC (BMC)" is read as "BMC MAC", and only failing that is "Serial (required)" read as "Serial".
	bare := wordsOf(bracketed.ReplaceAllString(header, " "))
	for _, reading := range [][]string{words, append(wordsOf(bracketed.FindString(header)), bare...), lastFirst(words)} {
		if c.field, c.certainty = recognise(reading); c.field != "" {
			return c
		}
	}
	if c.field, _ = recognise(bare); c.field != "" {
		c.certainty = likely
	}
	return c
}

// lastFirst turns "MAC address BMC" into "BMC MAC address".
func lastFirst(words []string) []string {
	if len(words) < 2 {
		return nil
	}
	return slices.Concat(words[len(words)-1:], words[:len(words)-1])
}

// findHeader returns the first row that names the most fields, and how many. A header must name a key.
func (n naming) findHeader(rows []row) (at, score int) {
	const longestHeader = 200
	for i, r := range rows[:min(len(rows), headerSearchRows)] {
		found, hasKey := map[field]bool{}, false
		for _, cell := range r.cells {
			if len(cell) > longestHeader {
				continue
			}
			if f := n.column(cell).field; f != "" {
				found[f], hasKey = true, hasKey || f.isKey()
			}
		}
		if hasKey && len(found) > score {
			at, score = i, len(found)
		}
	}
	return at, score
}

func (n naming) noHeader() error {
	message := "found no header row that names a BMC address, MAC, BMC MAC or serial number"
	if len(n) > 0 {
		return errors.New(message + "; check the spelling of the headers given with --column")
	}
	return errors.New(message + `; add one, or name a column, as in --column power_address="IP"`)
}

// columns gives each header its meaning, and says what cannot be settled.
func (n naming) columns(headers []string) (columns []column, faults []string) {
	best := map[field]certainty{}
	for _, header := range headers {
		c := n.column(header)
		columns, best[c.field] = append(columns, c), max(best[c.field], c.certainty)
	}
	for _, named := range n {
		if !slices.ContainsFunc(headers, func(header string) bool { return sameHeader(named.header, header) }) {
			faults = append(faults, fmt.Sprintf("no column is headed %q; the headers are %q", named.header, headers))
		}
	}
	taken := map[string]string{}
	for i := range columns {
		c := &columns[i]
		if c.field == "" || c.field == fieldLabel || c.certainty < best[c.field] {
			c.becomeLabel()
		}
		meaning := string(c.field)
		if c.field == fieldLabel {
			meaning = "the label " + c.name
		}
		if other, clash := taken[meaning]; clash && c.field != fieldIgnore {
			faults = append(faults, fmt.Sprintf("columns %q and %q both give %s; rename one, or choose with --column FIELD=HEADER", other, c.header, meaning))
		}
		taken[meaning] = cmp.Or(taken[meaning], c.header)
	}
	return columns, faults
}

var labelKey = regexp.MustCompile(`^[a-z0-9_]{1,63}$`)

func (c *column) becomeLabel() {
	c.field = fieldIgnore
	switch {
	case c.header == "":
	case looksSecret(wordsOf(c.header)):
		c.leftOut = "it looks like a password, and labels are public (for the BMC's, use --column power_password=HEADER)"
	case !labelKey.MatchString(c.name):
		c.leftOut = "a label's name needs 1 to 63 Latin letters or digits"
	default:
		c.field = fieldLabel
	}
}

func looksSecret(words []string) bool {
	name := strings.Join(words, "_")
	return secretHeader.MatchString(name) || model.SecretParameter(name)
}

var total = regexp.MustCompile(`^(?i)(grand |sub)?(totals?|sum|summe|gesamt)($|[: ])`)

// isRemark says whether a row is a comment or a total. A row that may hold a key is neither.
func isRemark(r row, columns []column) bool {
	first := slices.IndexFunc(r.cells, func(cell string) bool { return cell != "" })
	if text := r.cells[first]; strings.HasPrefix(text, "#") {
		// "#7" under a column of row numbers is a server, and "#REF!" a fault.
		numbered := first < len(columns) && (columns[first].field == fieldLabel || columns[first].field == fieldIgnore)
		return !formulaError.MatchString(text) && (!numbered || !rowNumber.MatchString(text))
	} else if !total.MatchString(text) {
		return false
	}
	for i := first + 1; i < min(len(r.cells), len(columns)); i++ {
		if columns[i].field.isKey() && len(r.cells[i]) > len("10000") {
			return false
		}
	}
	return true
}

var rowNumber = regexp.MustCompile(`^# ?\d+$`)
