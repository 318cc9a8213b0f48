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
		case c.field == fieldLabel && looksSecret(strings.Join(wordsOf(header), "_")):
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
	names = append(slices.Compact(names), driverParameters...)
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
	rows = rows[:min(len(rows), 2*headerSearchRows)]
	for i, r := range rows[:min(len(rows), headerSearchRows)] {
		if slices.ContainsFunc(r.cells, isAddress) {
			continue
		}
		found, hasKey := map[field]bool{}, false
		for j, cell := range r.cells {
			if len(cell) > longestHeader {
				continue
			}
			c := n.column(cell)
			if c.field != "" {
				found[c.field] = true
			}
			// "ipmi" may be a header or a server's power type. What stands below it tells which.
			hasKey = hasKey || cmp.Or(c.field, nearMiss(cell)).isKey() && !isPowerTypes(cell, cellsOf(rows[i+1:], j))
		}
		if hasKey && len(found) > score {
			at, score = i, len(found)
		}
	}
	return at, score
}

var (
	ipOrURL   = regexp.MustCompile(`^(\d+(\.\d+){3}|\[?[[:xdigit:]]*:[[:xdigit:]]*:|\w+://)`)
	powerWord = regexp.MustCompile(`^(` + bmcWord + `|ipmiv?\d+)$`)
)

func isAddress(cell string) bool {
	_, err := model.ParseMAC(cell)
	return err == nil || ipOrURL.MatchString(cell)
}

func isPowerTypes(top string, below []string) bool {
	isType := func(cell string) bool {
		return powerWord.MatchString(strings.Join(wordsOf(cell), "")) || slices.Contains(model.PowerTypes(), strings.ToLower(cell))
	}
	return isType(top) && (len(below) == 0 || slices.ContainsFunc(below, isType))
}

// cellsOf returns the cells of a column that are not empty.
func cellsOf(rows []row, column int) (cells []string) {
	for _, r := range rows {
		if column < len(r.cells) && r.cells[column] != "" {
			cells = append(cells, r.cells[column])
		}
	}
	return cells
}

func (n naming) noHeader() error {
	message := "found no header row that names a BMC address, MAC, BMC MAC or serial number"
	if len(n) > 0 {
		return errors.New(message + "; check the spelling of the headers given with --column")
	}
	return errors.New(message + `; add one, or name a column, as in --column power_address="IP"`)
}

// columns gives each header its meaning, and says what cannot be settled.
func (n naming) columns(headers []string, rows []row) (columns []column, faults []string) {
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
	rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool {
		return r.fault != "" || slices.Equal(r.cells, headers) || isRemark(r, columns)
	})
	taken := map[string]int{}
	for i := range columns {
		c := &columns[i]
		if c.field == "" || c.field == fieldLabel || c.certainty < best[c.field] {
			afterUser := i > 0 && columns[i-1].field == fieldUser && best[fieldPassword] == 0
			if err := c.becomeLabel(cellsOf(rows, i), afterUser); err != nil {
				faults = append(faults, err.Error())
			}
		}
		meaning := string(c.field)
		if c.field == fieldLabel {
			meaning = "the label " + c.name
		}
		if first, clash := taken[meaning]; !clash {
			taken[meaning] = i
		} else if c.field != fieldIgnore && !slices.Equal(cellsOf(rows, first), cellsOf(rows, i)) {
			faults = append(faults, fmt.Sprintf("columns %q and %q both give %s; rename one, or choose with --column FIELD=HEADER", headers[first], c.header, meaning))
		}
	}
	return columns, faults
}

var total = regexp.MustCompile(`^(?i)(grand |sub)?(totals?|sum|summe|gesamt)($|[: ])`)

// isRemark says whether a row is a comment or a total. A row that may hold a key is neither.
func isRemark(r row, columns []column) bool {
	first := slices.IndexFunc(r.cells, func(cell string) bool { return cell != "" })
	if text := r.cells[first]; strings.HasPrefix(text, "#") {
		// "#7" under a column of row numbers is a server, and "#REF!" a fault.
		numbered := first < len(columns) && slices.Contains([]field{"", fieldLabel, fieldIgnore}, columns[first].field)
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
