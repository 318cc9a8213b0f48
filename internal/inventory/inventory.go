// Package inventory turns a hardware inventory, as a vendor or a spreadsheet
// saves it, into commission requests.
package inventory

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
)

// The limits on one file.
const (
	MaxSize = 16 << 20
	// MaxUnpackedSize bounds the content of an xlsx file, which is a zip archive.
	MaxUnpackedSize = 64 << 20
	MaxRows         = 50_000
	MaxColumns      = 256
)

// Options say how to read a file, and give what its rows leave out.
type Options struct {
	// Columns are FIELD=HEADER pairs, for headers that are not recognised or mean something else.
	Columns []string
	// Sheet picks one sheet of a workbook. Without it every visible sheet with a header is read.
	Sheet string
	// PowerType is for rows with an address and no type. It defaults to ipmi.
	PowerType string
	// User is for rows with a password and no user.
	User string
	// Credentials names the login for rows with an address or a user, and no password.
	Credentials  string
	Boot         api.Boot
	Timeout      api.Duration
	Recommission bool
	// BurnIn names the tests that follow commissioning.
	BurnIn []string
	// Check, if set, judges each request, so that its refusals are listed with the file's own.
	Check func(api.Request) *api.Error
}

// Inventory is a file in which nothing is wrong.
type Inventory struct {
	Servers []Server
	// Notes tell what was left out: sheets, columns and rows of totals.
	Notes []string
}

// Server is one row.
type Server struct {
	Place   Place
	Request api.Request
}

// Place is a line of a text file, or a row of a sheet.
type Place struct {
	Sheet string
	Line  int
}

func (p Place) String() string {
	if p.Sheet == "" {
		return fmt.Sprintf("line %d", p.Line)
	}
	return fmt.Sprintf("sheet %q, row %d", p.Sheet, p.Line)
}

// Problem is one fault in a file. It does not quote the cell: in a row whose
// cells have slipped sideways, any of them may be the password.
type Problem struct {
	Place   Place
	Message string
}

// Problems is the error that lists every fault in a file, in the file's order.
type Problems []Problem

func (p Problems) Error() string {
	lines := make([]string, len(p))
	for i, problem := range p {
		lines[i] = problem.Place.String() + ": " + problem.Message
	}
	return strings.Join(lines, "\n")
}

// table is a text file or one sheet, without its empty rows.
type table struct {
	sheet string
	rows  []row
}

// row has trimmed cells, of which the last is not empty.
type row struct {
	line  int
	cells []string
	// fault says why the line could not be split into cells.
	fault string
}

var errTooManyRows = fmt.Errorf("the file has more than %d rows; split it", MaxRows)

// Read reads CSV, TSV or xlsx, whichever the content is. Faults in rows come back together as Problems.
func Read(r io.Reader, options Options) (Inventory, error) {
	names, err := newNaming(options.Columns)
	if err != nil {
		return Inventory{}, err
	}
	data, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	if err != nil {
		return Inventory{}, err
	}
	reader := reader{options: options, names: names, first: map[identity]*claim{}}
	var tables []table
	switch {
	case len(data) > MaxSize:
		err = fmt.Errorf("the file is larger than the limit of %d MiB; split it", MaxSize>>20)
	case bytes.HasPrefix(data, []byte("PK\x03\x04")):
		tables, reader.result.Notes, err = readWorkbook(data, options.Sheet)
	case bytes.HasPrefix(data, []byte("\xd0\xcf\x11\xe0")):
		err = errors.New("this is an old .xls workbook, or one with a password; save it as plain .xlsx or CSV")
	case options.Sheet != "":
		err = errors.New("a sheet was named, but the file is not an xlsx workbook")
	default:
		tables, err = readText(data, names)
	}
	if err != nil {
		return Inventory{}, err
	}
	return reader.read(tables)
}

// reader gathers the servers and problems of one file.
type reader struct {
	options  Options
	names    naming
	servers  []*server
	result   Inventory
	problems Problems
	first    map[identity]*claim
}

func (r *reader) read(tables []table) (Inventory, error) {
	order := map[string]int{}
	for _, t := range tables {
		at, score := r.names.findHeader(t.rows)
		if score == 0 {
			r.note("sheet %q is left out: it has no header row", t.sheet)
			continue
		}
		order[t.sheet] = len(order)
		for _, above := range t.rows[:at] {
			if len(above.cells) >= max(3, len(t.rows[at].cells)) && slices.ContainsFunc(above.cells, isAddress) && !isRemark(above, nil) {
				r.refuse(Place{t.sheet, above.line}, "looks like a server, but is above the header row; move it, or start the line with #")
			}
		}
		r.readTable(t.sheet, t.rows[at], t.rows[at+1:])
	}
	r.dropSharedSerials()
	for _, s := range r.servers {
		r.addServer(s)
	}
	slices.SortStableFunc(r.problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(order[a.Place.Sheet], order[b.Place.Sheet]), cmp.Compare(a.Place.Line, b.Place.Line))
	})
	switch {
	case len(order) == 0:
		return Inventory{}, r.names.noHeader()
	case len(r.problems) > 0:
		return Inventory{}, r.problems
	case len(r.result.Servers) == 0:
		return Inventory{}, errors.New("the file has a header row but no servers")
	case len(r.result.Servers) > MaxRows:
		return Inventory{}, errTooManyRows
	}
	return r.result, nil
}

func (r *reader) readTable(sheet string, header row, rows []row) {
	columns, faults := r.names.columns(header.cells, rows)
	if len(faults) > 0 {
		r.refuse(Place{sheet, header.line}, faults...)
		return
	}
	for _, c := range columns {
		if c.leftOut != "" {
			r.note("column %q is left out: %s", c.header, c.leftOut)
		}
	}
	for _, row := range rows {
		place := Place{sheet, row.line}
		switch {
		case row.fault != "":
			r.refuse(place, row.fault)
		case slices.Equal(row.cells, header.cells): // repeated for each page or rack
		case isRemark(row, columns):
			r.note("%s is left out: it is a comment or a total", place)
		default:
			s := parseServer(columns, row.cells, r.options.PowerType)
			s.place, r.servers = place, append(r.servers, s)
		}
	}
}

// dropSharedSerials lets the sleds of one chassis be found by their other keys.
// A row that has no other is refused, since its serial would fit them all.
func (r *reader) dropSharedSerials() {
	bySerial := map[string][]*server{}
	for _, s := range r.servers {
		serial := strings.ToLower(s.machine.Serial)
		bySerial[serial] = append(bySerial[serial], s)
	}
	delete(bySerial, "")
	for _, sharing := range bySerial {
		if len(sharing) > 1 && !slices.ContainsFunc(sharing, func(s *server) bool { return len(s.keys()) == 1 }) {
			r.note("serial numbers that several rows share are left out; those servers are found by their BMC or MAC")
			for _, s := range sharing {
				s.machine.Serial = ""
			}
		}
	}
}

func (r *reader) addServer(s *server) {
	r.claim(s.place, s.identities())
	request := s.request(r.options)
	if len(s.faults) == 0 && r.options.Check != nil {
		if refusal := r.options.Check(request); refusal != nil {
			s.faults = append(s.faults, s.withoutSecrets(refusal))
		}
	}
	r.refuse(s.place, s.faults...)
	r.result.Servers = append(r.result.Servers, Server{s.place, request})
}

// claim is the first row to have an identity.
type claim struct {
	place    Place
	reported bool
}

// claim reports every row of those that share an identity, since any may be the wrong one.
func (r *reader) claim(place Place, identities []identity) {
	for _, id := range identities {
		first := r.first[id]
		switch {
		case first == nil:
			r.first[id] = &claim{place: place}
		case first.place != place:
			r.refuse(place, fmt.Sprintf("has the same %s as %s", id.what, first.place))
			if !first.reported {
				r.refuse(first.place, fmt.Sprintf("has the same %s as %s", id.what, place))
			}
			first.reported = true
		}
	}
}

func (r *reader) refuse(place Place, messages ...string) {
	for _, message := range messages {
		r.problems = append(r.problems, Problem{place, message})
	}
}

func (r *reader) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(r.result.Notes, note) {
		r.result.Notes = append(r.result.Notes, note)
	}
}
