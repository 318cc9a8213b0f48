package inventory

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/xuri/excelize/v2"
)

// The limits on a workbook, which excelize would otherwise take minutes or gigabytes to reach.
const (
	maxSheets = 256
	// maxSharedStrings is far more than MaxRows servers need, and maxSharedString more than Excel lets a cell have.
	maxSharedStrings = 1_000_000
	maxSharedString  = 64 << 10
)

var (
	errNotWorkbook = errors.New("the file is damaged, or is not an xlsx workbook; save it again as .xlsx or CSV")
	errTooMuchText = fmt.Errorf("the workbook has more text than the limit of %d MiB, or of %d KiB in one cell; keep only the servers' columns", MaxSize>>20, maxSharedString>>10)
	sheetTag       = regexp.MustCompile(`<(\w+:)?sheet\s`)
)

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
	left, merged := room{MaxRows + headerSearchRows, MaxSize}, hasTallCells(book)
	for _, sheet := range sheets {
		if visible, _ := book.GetSheetVisible(sheet); !visible && only == "" {
			notes = append(notes, fmt.Sprintf("sheet %q is left out: it is hidden", sheet))
			continue
		}
		rows, err := readSheet(book, sheet, &left)
		if err == nil && merged && len(rows) > 0 {
			err = fillTallCells(book, sheet, rows)
		}
		if err != nil {
			return nil, nil, err
		}
		if len(rows) > 0 {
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
	left := uint64(MaxUnpackedSize)
	for _, part := range archive.File {
		if part.UncompressedSize64 > left {
			return fmt.Errorf("the workbook unpacks to more than the limit of %d MiB; split it, or save it as CSV", MaxUnpackedSize>>20)
		}
		left -= part.UncompressedSize64
		if err := checkPart(part); err != nil {
			return err
		}
	}
	return nil
}

// checkPart runs before excelize, which compares each sheet with every other,
// loads every shared string, and copies one for each cell that shows it.
func checkPart(part *zip.File) error {
	name := strings.ToLower(path.Base(part.Name))
	if name != "workbook.xml" && name != "sharedstrings.xml" {
		return nil
	}
	content, err := part.Open()
	if err != nil {
		return errNotWorkbook
	}
	defer content.Close()
	data, err := io.ReadAll(content)
	if err != nil {
		return errNotWorkbook
	}
	if name == "workbook.xml" {
		if len(sheetTag.FindAllIndex(data, maxSheets+1)) > maxSheets {
			return fmt.Errorf("the workbook has more than %d sheets; copy those that list servers to a new one", maxSheets)
		}
		return nil
	}
	if bytes.Count(data, []byte("<")) > 4*maxSharedStrings || bytes.Count(data, []byte("/>")) > maxSharedStrings {
		return errTooMuchText
	}
	for item := range bytes.SplitSeq(data, []byte("si>")) {
		if len(item) > maxSharedString {
			return errTooMuchText
		}
	}
	return nil
}

// room is what the sheets that are yet to be read may hold.
type room struct{ rows, bytes int }

func readSheet(book *excelize.File, sheet string, left *room) ([]row, error) {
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
			if left.bytes -= len(cell); left.bytes < 0 {
				return nil, errTooMuchText
			}
			if zeroFilled.MatchString(cell) && isNumber(book, sheet, column, line) {
				cell = fmt.Sprintf("%c.%sE+%d", cell[0], cell[1:15], len(cell)-1)
			}
			r.put(column, cell)
		}
		if len(r.cells) > 0 || r.fault != "" {
			rows, left.rows = append(rows, r), left.rows-1
		}
		if left.rows < 0 {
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
