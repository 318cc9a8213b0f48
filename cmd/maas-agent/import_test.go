package main

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/xuri/excelize/v2"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/maas-agent/maas-agent/api"
)

const delivery = `name,bmc ip,user,password,serial
good,192.0.2.1,root,hunter,S1
locked,192.0.2.2,root,hunter,S2
swapped,192.0.2.3,root,hunter,S3
absent,192.0.2.4,root,hunter,S4
`

func byHostname(r api.Request) api.Intent {
	m := api.IntentMachine{MachineSummary: api.MachineSummary{SystemID: "id-" + r.Machine.Serial}}
	var cause *api.Error
	switch name := r.Set.Hostname; {
	case name == "locked" && r.BMC.Password == "hunter":
		cause = &api.Error{Code: api.CodeMAASFailed, Message: "the BMC refuses the login"}
	case name == "swapped":
		cause = &api.Error{Code: api.CodeHardwareMismatch, Message: "the serial is S9"}
	case name == "absent":
		cause, m.SystemID = &api.Error{Code: api.CodeTimeout, Message: "it did not enlist"}, ""
	default:
		return api.Intent{State: api.StateSucceeded, Machines: []api.IntentMachine{m}}
	}
	return api.Intent{State: api.StateFailed, Machines: []api.IntentMachine{m}, Error: cause}
}

func TestImportPrintsIntentsWithNoPassword(t *testing.T) {
	for format, want := range map[string]string{"text": "absent ipmi 192.0.2.4 root (hidden) S4", "json": `"hostname":"absent"`} {
		if got := invoke(t.Context(), delivery, "import", "-", "-o", format).expect(t, exitOK, want, "4 servers"); strings.Contains(got.stdout, "hunter") {
			t.Errorf("printed a password:\n%s", got.stdout)
		}
	}
}

func TestDelivery(t *testing.T) {
	f := startFakeAgent(t, byHostname,
		api.Machine{SystemID: "id-S1"}, api.Machine{SystemID: "id-S2"},
		api.Machine{SystemID: "id-S9", Hostname: "stray", Attention: []api.Attention{{Reason: "unmatched"}}},
		api.Machine{SystemID: "id-S8", Hostname: "broken", Attention: []api.Attention{{Reason: "failed"}}})
	started := func(want int) {
		t.Helper()
		if got := strings.Fields(f.ids()); len(got) != want {
			t.Errorf("the agent started %q, want %d intents", got, want)
		}
	}
	f.run(delivery+"bad_name,192.0.2.5,root,hunter,\nlast,192.0.2.6,,hunter,\n", "import", "-", "--apply").
		expect(t, exitBadInput, "2 problems", "line 6", "line 7", "--bmc-user")
	f.run(delivery, "import", "-", "--apply").expect(t, exitFailed,
		"Ready: 1", "line 2 good id-S1", "Failed: 1", "line 3 locked id-S2 maas_failed: the BMC refuses the login",
		"Wrong hardware: 1", "line 4 swapped id-S3 the serial is S9", "Never seen: 1", "line 5 absent 192.0.2.4, S4",
		"Seen but not listed: 1", "stray id-S9", "1 of 4 servers Ready")
	started(4)

	corrected := strings.ReplaceAll(delivery, "hunter", "right")
	f.run(corrected, "import", "-", "--apply", "--timeout", "1d").expect(t, exitFailed, "Ready: 1", "the BMC refuses the login")
	started(4)
	f.run(corrected, "import", "-", "--apply", "--retry").expect(t, exitFailed, "Ready: 2", "Failed: 0")
	started(7)

	firstTwo, _, _ := strings.Cut(corrected, "swapped")
	got := f.run(firstTwo, "import", "-", "--apply", "-o", "json").expect(t, exitOK, "2 of 2 servers Ready")
	for line := range strings.Lines(got.stdout) {
		if decode[api.Intent](t, line).State != api.StateSucceeded {
			t.Errorf("printed %s", line)
		}
	}
	started(7)
}

func TestDeliveryReportOfALaterRun(t *testing.T) {
	f := startFakeAgent(t, func(r api.Request) api.Intent {
		return api.Intent{State: api.StateSucceeded, Machines: []api.IntentMachine{{
			MachineSummary: api.MachineSummary{SystemID: "id-" + r.Machine.Serial, Hostname: r.Set.Hostname, Status: "ready"},
			Notes:          []string{fmt.Sprint("recommission is ", r.Recommission)},
		}}}
	}, api.Machine{SystemID: "id-S1", Hostname: "web-01", Status: "deployed"})
	const file = "name,serial\nused,S1\ndeleted,S2\n"
	f.run(file, "import", "-", "--apply", "--recommission").expect(t, exitOK, "Ready: 2", "Note: line 2: recommission is true.")
	f.run(file, "import", "-", "--apply").expect(t, exitFailed,
		"line 2: used was Ready in an earlier run; it is now deployed under the name web-01", "line 3 deleted id-S2 it was Ready, and has since been deleted")
}

func TestExampleDeliveryHoweverItIsSaved(t *testing.T) {
	data, err := os.ReadFile("../../examples/delivery.csv")
	must(t, err)
	rows, err := csv.NewReader(bytes.NewReader(data)).ReadAll()
	must(t, err)
	titled := append([][]string{{"Lieferung für Rack 12"}, make([]string, len(rows[0]))}, rows...)
	save := func(separator rune, as encoding.Encoding) string {
		var text strings.Builder
		writer := csv.NewWriter(&text)
		writer.Comma, writer.UseCRLF = separator, true
		must(t, writer.WriteAll(titled))
		saved, err := as.NewEncoder().String(text.String())
		must(t, err)
		return saved
	}
	book := excelize.NewFile()
	for i, row := range titled {
		cells := make([]any, len(row))
		for j, cell := range row {
			cells[j] = cell
			if number, err := strconv.Atoi(cell); err == nil {
				cells[j] = number
			}
		}
		must(t, book.SetSheetRow("Sheet1", fmt.Sprint("A", i+1), &cells))
	}
	workbook, err := book.WriteToBuffer()
	must(t, err)

	want := invoke(t.Context(), string(data), "import", "-", "-o", "json").expect(t, exitOK, "r12-05").stdout
	for name, file := range map[string]string{
		"CSV UTF-8": save(',', unicode.UTF8BOM), "European CSV": save(';', charmap.Windows1252),
		"Unicode text": save('\t', unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)), "workbook": workbook.String(),
	} {
		if got := invoke(t.Context(), file, "import", "-", "-o", "json").expect(t, exitOK).stdout; got != want {
			t.Errorf("%s gives\n%swant\n%s", name, got, want)
		}
	}
}

func BenchmarkImport10000(b *testing.B) {
	var file strings.Builder
	file.WriteString("name,bmc ip,user,password,serial,zone,tags,slot\n")
	for n := range 10_000 {
		fmt.Fprintf(&file, "n-%d,10.0.%d.%d,root,hunter,S%[1]d,zone-a,a|b,%[1]d\n", n, n/250, n%250+1)
	}
	for b.Loop() {
		if status := run(b.Context(), []string{"import", "-"}, strings.NewReader(file.String()), io.Discard, io.Discard, nil); status != exitOK {
			b.Fatalf("exit status %d", status)
		}
	}
}
