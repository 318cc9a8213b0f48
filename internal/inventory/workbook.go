package inventory

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/xuri/excelize/v2"
)

var errNotWorkbook = errors.New("the file is damaged, or is not an xlsx workbook; save it again as .xlsx or CSV")

// readWorkbook reads the named sheet, or every visible one, with each cell as the spreadsheet shows it.
func readWorkbook(data []byte, only string) (tables []table, notes []string, err error) {
	if err := checkArchive(data); err != nil {
		return nil, nil, err
	}
	defer func() {
		if recover() != nil { // excelize trusts the indexes in a file
			tables, notes, err = nil, nil, errNotWorkbook
		}
	}()
	// With both limits the same, excelize writes no part, and so no password, to a temporary file.
	book, err := excelize.OpenReader(bytes.NewReader(data), excelize.Options{UnzipSizeLimit: MaxUnpackedSize, UnzipXMLSizeLimit: MaxUnpackedSize})
	if err != nil {
		return nil, nil, errNotWorkbook
	}
	defer book.Close()

	sheets := book.GetSheetList()
	if len(sheets) == 0 {
		return nil, nil, errNotWorkbook
	}
	if only != "" {
		at := slices.IndexFunc(sheets, func(name string) bool { return strings.EqualFold(trim(name), trim(only)) })
		if at < 0 {
			return nil, nil, fmt.Errorf("no sheet is named %q; the sheets are %q", only, sheets)
		}
		sheets = sheets[at : at+1]
	}
	room, merged := MaxRows+headerSearchRows, hasTallCells(book)
	for _, sheet := range sheets {
		if visible, _ := book.GetSheetVisible(sheet); !visible && only == "" {
			notes = append(notes, fmt.Sprintf("sheet %q is left out: it is hidden", sheet))
			continue
		}
		rows, err := readSheet(book, sheet, room)
		if err == nil && merged && len(rows) > 0 {
			err = fillTallCells(book, sheet, rows)
		}
		if err != nil {
			return nil, nil, err
		}
		if room -= len(rows); len(rows) > 0 {
			tables = append(tables, table{sheet, rows})
		}
	}
	return tables, notes, nil
}

// checkArchive trusts the stated sizes, since archive/zip fails a part that outgrows its own.
func checkArchive(data []byte) error {
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return errNotWorkbook
	}
	room := uint64(MaxUnpackedSize)
	for _, part := range archive.File {
		if part.UncompressedSize64 > room {
			return fmt.Errorf("the workbook unpacks to more than the limit of %d MiB; split it, or save it as CSV", MaxUnpackedSize>>20)
		}
		room -= part.UncompressedSize64
	}
	return nil
}

func readSheet(book *excelize.File, sheet string, room int) ([]row, error) {
	cursor, err := book.Rows(sheet)
	if err != nil {
		return nil, errNotWorkbook
	}
	defer cursor.Close()
	var rows []row
	for line := 1; cursor.Next(); line++ {
		cells, err := cursor.Columns()
		if err != nil {
			return nil, errNotWorkbook
		}
		r := row{line: line}
		for column, cell := range cells {
			if zeroFilled.MatchString(cell) && isNumber(book, sheet, column, line) {
				cell = fmt.Sprintf("%c.%sE+%d", cell[0], cell[1:15], len(cell)-1)
			}
			r.put(column, cell)
		}
		if len(r.cells) > 0 || r.fault != "" {
			rows = append(rows, r)
		}
		if len(rows) > room {
			return nil, errTooManyRows
		}
	}
	if cursor.Error() != nil {
		return nil, errNotWorkbook
	}
	return rows, nil
}

// zeroFilled matches a number of which a spreadsheet has kept only the first 15 digits.
var zeroFilled = regexp.MustCompile(`^\d{15}0+$`)

func isNumber(book *excelize.File, sheet string, column, line int) bool {
	kind, err := book.GetCellType(sheet, fmt.Sprint(columnName(column), line))
	return err == nil && (kind == excelize.CellTypeNumber || kind == excelize.CellTypeUnset)
}

var mergedRange = regexp.MustCompile(`mergeCell ref="[A-Z]+(\d+):[A-Z]+(\d+)"`)

// hasTallCells says whether any cell is merged over several rows. Asking
// excelize loads a whole sheet, which doubles the time and the memory.
func hasTallCells(book *excelize.File) (found bool) {
	book.Pkg.Range(func(_, part any) bool {
		content, _ := part.([]byte)
		found = slices.ContainsFunc(mergedRange.FindAllSubmatch(content, -1), func(m [][]byte) bool { return !bytes.Equal(m[1], m[2]) })
		return !found
	})
	return found
}

// fillTallCells gives a merged cell, such as one zone beside a whole rack, to each row that it spans.
func fillTallCells(book *excelize.File, sheet string, rows []row) error {
	ranges, err := book.GetMergeCells(sheet, true)
	if err != nil {
		return errNotWorkbook
	}
	for _, merged := range ranges {
		column, top, errTop := excelize.CellNameToCoordinates(merged.GetStartAxis())
		_, bottom, errBottom := excelize.CellNameToCoordinates(merged.GetEndAxis())
		first, found := slices.BinarySearchFunc(rows, top, func(r row, line int) int { return r.line - line })
		if errTop != nil || errBottom != nil || !found || column > len(rows[first].cells) {
			continue
		}
		for i := first + 1; i < len(rows) && rows[i].line <= bottom; i++ {
			rows[i].put(column-1, rows[first].cells[column-1])
		}
	}
	return nil
}
