package inventory

import (
	"archive/zip"
	"bytes"
	"errors"
	"io"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/xuri/excelize/v2"
)

// workbook saves comma-separated sheets as xlsx, in the order of their names and after an empty one.
func workbook(t testing.TB, sheets map[string]string, edit func(*excelize.File) error) []byte {
	t.Helper()
	book := excelize.NewFile()
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(sheets)) {
		_, err := book.NewSheet(name)
		errs = append(errs, err)
		for _, r := range split(sheets[name], ',', MaxRows) {
			errs = append(errs, book.SetSheetRow(name, "A"+strconv.Itoa(r.line), &r.cells))
		}
	}
	if edit != nil {
		errs = append(errs, edit(book))
	}
	saved, err := book.WriteToBuffer()
	if err := errors.Join(append(errs, err)...); err != nil {
		t.Fatal(err)
	}
	return saved.Bytes()
}

func TestWorkbookGivesWhatItShows(t *testing.T) {
	lines := strings.SplitAfter(rack, "\n")
	file := workbook(t, map[string]string{
		"1 Cover": "Order 4711\n", "2 Rack": "Rack 4\n\n" + lines[0] + lines[1] + lines[2], "3 Rack": lines[0] + lines[3], "4 Old": rack,
	}, func(book *excelize.File) error {
		zeros, err := book.NewStyle(&excelize.Style{CustomNumFmt: new("0000000")})
		return errors.Join(err,
			book.SetCellValue("3 Rack", "G2", 4711), book.SetCellStyle("3 Rack", "G2", "G2", zeros),
			book.SetCellValue("2 Rack", "H5", nil), book.MergeCell("2 Rack", "H4", "H5"), book.MergeCell("2 Rack", "A1", "J1"),
			book.SetSheetVisible("4 Old", false))
	})
	want := requestsOf(t, rack, Options{})
	if diff := cmp.Diff(want, requestsOf(t, string(file), Options{})); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(want[2:], requestsOf(t, string(file), Options{Sheet: "3 rack"})); diff != "" {
		t.Error(diff)
	}
	inventory, _ := Read(bytes.NewReader(file), Options{})
	if diff := cmp.Diff([]string{`sheet "4 Old" is left out: it is hidden`, `sheet "1 Cover" is left out: it has no header row`}, inventory.Notes); diff != "" {
		t.Error(diff)
	}
}

func TestWorkbookProblemsNameSheetAndRow(t *testing.T) {
	file := workbook(t, map[string]string{"A": "serial\nS1\n", "B": "serial\n\ns1\nS2\n"}, func(book *excelize.File) error {
		return book.SetCellValue("B", "A4", 1.23456789012345e+18)
	})
	want := `sheet "A", row 2: has the same serial number as sheet "B", row 3
sheet "B", row 3: has the same serial number as sheet "A", row 2
sheet "B", row 4: "serial": ` + errMangled.Error()
	if _, err := Read(bytes.NewReader(file), Options{}); err == nil || err.Error() != want {
		t.Errorf("got:\n%v\nwant:\n%s", err, want)
	}
}

func TestWorkbookThatUnpacksTooLarge(t *testing.T) {
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	_, err := archive.CreateRaw(&zip.FileHeader{Name: "xl/worksheets/sheet1.xml", UncompressedSize64: MaxUnpackedSize + 1})
	if err := errors.Join(err, archive.Close()); err != nil {
		t.Fatal(err)
	}
	if _, err := Read(&file, Options{}); err == nil || !strings.Contains(err.Error(), "limit of 64 MiB") {
		t.Errorf("got %v", err)
	}
}

// withPart returns a small workbook in which one part has other content.
func withPart(t *testing.T, name, content string) io.Reader {
	t.Helper()
	small := workbook(t, map[string]string{"A": "serial\n" + strings.Repeat("S1\n", 1000)}, nil)
	source, err := zip.NewReader(bytes.NewReader(small), int64(len(small)))
	if err != nil {
		t.Fatal(err)
	}
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	for _, part := range source.File {
		if part.Name != name {
			err = errors.Join(err, archive.Copy(part))
		}
	}
	part, errCreate := archive.Create(name)
	if err := errors.Join(err, errCreate); err != nil {
		t.Fatal(err)
	}
	_, err = io.WriteString(part, content)
	if err := errors.Join(err, archive.Close()); err != nil {
		t.Fatal(err)
	}
	return &file
}

func TestCostlyWorkbooksAreRefusedInLittleMemory(t *testing.T) {
	shared := func(size int) string {
		return `<sst xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><si><t>serial</t></si><si><t>` + strings.Repeat("a", size) + "</t></si></sst>"
	}
	for _, c := range []struct{ name, part, content, want string }{
		{"5,000 sheets", "xl/workbook.xml", "<workbook><sheets>" + strings.Repeat(`<sheet name="a"/>`, 5000) + "</sheets></workbook>", "more than 256 sheets"},
		{"a huge string", "xl/sharedStrings.xml", shared(30 << 20), "64 KiB in one cell"},
		{"a long string in every row", "xl/sharedStrings.xml", shared(32_000), "more text than the limit"},
		{"millions of strings", "xl/sharedStrings.xml", "<sst>" + strings.Repeat("<si/>", 3_000_000) + "</sst>", "more text than the limit"},
	} {
		file := withPart(t, c.part, c.content)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Read(file, Options{})
		runtime.ReadMemStats(&after)
		if used := (after.TotalAlloc - before.TotalAlloc) >> 20; err == nil || !strings.Contains(err.Error(), c.want) || used > 256 {
			t.Errorf("%s: got %.200v, with %d MiB", c.name, err, used)
		}
	}
}

func TestNaNIsNoAmountOfHardware(t *testing.T) {
	for _, header := range []string{"cores", "memory"} {
		_, err := Read(strings.NewReader("serial,"+header+"\nS1,NaN\n"), Options{})
		if want := `line 2: "` + header + `": is not a number`; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
