package inventory

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/render"
)

const rack = `hostname,power_type,power_address,power_user,power_password,mac,serial,zone,tags,Room
db-1,ipmi,192.0.2.41,root,hunter-1,02:00:5e:10:00:0a,XK77Q1,zone-a,db,Süd
db-2,ipmi,192.0.2.42,root,hunter-2,,XK77Q2,zone-a,db,Süd
db-3,redfish,192.0.2.43,root,hunter-3,02:00:5e:10:00:0c,0004711,zone-b,"db,nvme",Nord
`

func requestsOf(t testing.TB, file string, options Options) []api.Request {
	t.Helper()
	inventory, err := Read(strings.NewReader(file), options)
	if err != nil {
		t.Fatal(err)
	}
	var requests []api.Request
	for _, server := range inventory.Servers {
		requests = append(requests, server.Request)
	}
	return requests
}

func TestRowBecomesCommissionRequest(t *testing.T) {
	got := requestsOf(t, rack, Options{})
	want := api.Request{
		ID: got[2].ID, Kind: api.KindCommission, Labels: map[string]string{"room": "Nord"},
		Machine: &api.MachineRef{MAC: "02:00:5e:10:00:0c", Serial: "0004711"},
		BMC:     &api.BMC{Type: "redfish", Address: "192.0.2.43", User: "root", Password: "hunter-3"},
		Set:     &api.Set{Hostname: "db-3", Zone: "zone-b", Tags: []string{"db", "nvme"}},
	}
	if diff := cmp.Diff(want, got[2]); diff != "" {
		t.Error(diff)
	}
	if len(got) != 3 || got[1].Machine.MAC != "" {
		t.Errorf("want three servers, the second with no MAC: %+v", got)
	}
}

func TestFileAsPeopleSaveIt(t *testing.T) {
	encode := func(e encoding.Encoding, text string) string {
		encoded, err := e.NewEncoder().String(text)
		if err != nil {
			t.Fatal(err)
		}
		return encoded
	}
	separated := func(by string) string { return strings.ReplaceAll(rack, ",", by) }
	header, body, _ := strings.Cut(rack, "\n")
	for name, file := range map[string]string{
		"BOM and CRLF":       "\ufeff" + strings.ReplaceAll(rack, "\n", "\r\n"),
		"old Mac":            strings.ReplaceAll(rack, "\n", "\r"),
		"no final newline":   strings.TrimSpace(rack),
		"Windows-1252":       encode(charmap.Windows1252, rack),
		"Unicode text":       encode(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), separated("\t")),
		"decomposed":         strings.ReplaceAll(rack, "ü", "u\u0308"),
		"pipes":              separated("|"),
		"sep line":           "sep=^\n" + strings.ReplaceAll(separated("^"), "db^nvme", "db,nvme"),
		"padded":             separated(" ,\u00a0"),
		"text formula":       strings.Replace(rack, "0004711", `="0004711"`, 1),
		"quoted formula":     strings.Replace(rack, "0004711", `"=""0004711"""`, 1),
		"apostrophe":         strings.Replace(rack, "0004711", `'0004711`, 1),
		"placeholder":        strings.Replace(rack, "hunter-2,", "hunter-2,N/A", 1),
		"order details":      "Delivery note, page 1\nSerial number,see below\n\n" + rack,
		"remarks and total":  header + "\n# rack 4\n" + header + "\n" + body + "Total: 3 servers\n",
		"empty first column": "," + strings.ReplaceAll(rack, "\n", "\n,"),
		"European Excel": `Lieferschein 4711;;;;;;;;;;
;;;;;;;;;;
Host-Name;BMC Type;iDRAC IP Address;Username;Passwort;MAC (PXE);Service Tag;ZONE;Tags;Room;
DB-1;IPMI 2.0;192.000.002.041 ;root;hunter-1;02-00-5E-10-00-0A;XK77Q1;zone-a;db;Süd;
;;;;;;;;;;
DB-2;;192.0.2.42:623;root;hunter-2;;XK77Q2;zone-a;db;Süd;
DB-3;Redfish;https://192.0.2.43/redfish/v1/;root;hunter-3;0200.5e10.000c;0004711;zone-b;db|nvme;Nord;
`,
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(requestsOf(t, rack, Options{}), requestsOf(t, file, Options{})); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestColumns(t *testing.T) {
	serial := &api.MachineRef{Serial: "S1"}
	for name, test := range map[string]struct {
		file    string
		options Options
		want    api.Request
	}{
		"no BMC address": {
			file: "S/N, MAC Address (BMC), Rack Slot, Name\nS1, 02 00 5E 99 00 0B, 7, db-1.Example.test",
			want: api.Request{
				Machine: &api.MachineRef{Serial: "S1", BMCMAC: "02:00:5e:99:00:0b"},
				Labels:  map[string]string{"rack_slot": "7"}, Set: &api.Set{Hostname: "db-1", Domain: "example.test"},
			},
		},
		"hardware": {
			file: "serial,Cores,RAM (GB),Arch\nS1,2 x 16,128,x86_64",
			want: api.Request{Machine: serial, Architecture: "amd64", Expect: &api.Match{MinCPUCount: 32, MinMemory: 128 << 10}},
		},
		"a plain IP is not taken for the BMC's": {
			file: "serial,IP\nS1,192.0.2.9",
			want: api.Request{Machine: serial, Labels: map[string]string{"ip": "192.0.2.9"}},
		},
		"a sure header beats a likely one": {
			file: "serial,Name,Hostname\nS1,Big Box,db-1",
			want: api.Request{Machine: serial, Labels: map[string]string{"name": "Big Box"}, Set: &api.Set{Hostname: "db-1"}},
		},
		"named columns": {
			file:    "IP,Serial,Asset,Zone,Tags\n192.0.2.9,old,S1,EU,x",
			options: Options{Columns: []string{"address=ip", "serial=Asset", "label=Zone", "ignore=Tags"}},
			want: api.Request{
				Machine: serial, BMC: &api.BMC{Type: "ipmi", Address: "192.0.2.9"}, Labels: map[string]string{"serial": "old", "zone": "EU"},
			},
		},
		"passwords are never labels": {
			file:    "serial,BMC Pass,Root Password,BIOS PW,rootpw,API key,Mot de passe,Пароль,Copy\nS1,hunter,a,b,c,d,e,f,hunter",
			options: Options{User: "ADMIN"},
			want:    api.Request{Machine: serial, BMC: &api.BMC{User: "ADMIN", Password: "hunter"}},
		},
		"second keys": {
			file: "BMC URL,power_parameters_power_port\nhttps://192.0.2.9/redfish/v1/Systems/2,81.0",
			want: api.Request{BMC: &api.BMC{Type: "redfish", Address: "192.0.2.9", Parameters: map[string]api.Scalar{"node_id": "2", "power_port": "81"}}},
		},
		"options": {
			file:    "bmc,user\n192.0.2.9,root",
			options: Options{PowerType: "redfish", Credentials: "vendor", Boot: api.BootNever, Timeout: api.Duration(time.Hour)},
			want: api.Request{
				BMC: &api.BMC{Type: "redfish", Address: "192.0.2.9", Credentials: "vendor"}, Boot: api.BootNever, Timeout: api.Duration(time.Hour),
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := requestsOf(t, test.file, test.options)[0]
			test.want.ID, test.want.Kind = got.ID, api.KindCommission
			if diff := cmp.Diff(test.want, got, cmpopts.EquateEmpty()); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestMemory(t *testing.T) {
	for cell, want := range map[string]int64{
		"256": 256 << 10, "262144": 262144, "16 GiB": 16 << 10, "8x32GB DDR5": 256 << 10, "1,5 TB": 3 << 19, "512 MB": 512, "64.0": 64 << 10,
		"4096": 0, "1,024 GB": 0, "lots": 0,
	} {
		if got, err := parseMemory(cell, "ram"); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q is %d MiB (%v), want %d", cell, got, err, want)
		}
	}
}

func TestCellTextIsNoTemplate(t *testing.T) {
	const text = "{{.Intent}} {{{ x }}} {{- /* {"
	set := requestsOf(t, "serial,description\nS1,"+text, Options{})[0].Set
	rendered, _, err := render.Set(*set, render.Vars{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	if *rendered.Description != text {
		t.Errorf("renders as %q", *rendered.Description)
	}
}

func TestIDs(t *testing.T) {
	id := func(from, to string, options Options) string {
		return requestsOf(t, strings.Replace(rack, from, to, 1), options)[0].ID
	}
	// A release that changed this id would commission every imported server again.
	const want = "import-db-1-381cb400cc52"
	for name, got := range map[string]string{
		"the same row":     id("", "", Options{}),
		"another password": id("hunter-1", "other", Options{}),
		"other options":    id("", "", Options{Timeout: 1, Boot: api.BootAlways}),
	} {
		if got != want {
			t.Errorf("%s gives the id %s", name, got)
		}
	}
	if id("zone-a", "zone-b", Options{}) == want {
		t.Error("another zone gives the same id")
	}
}

func TestEveryBadLineIsReportedWithNoCell(t *testing.T) {
	_, err := Read(strings.NewReader(`name,bmc ip,password,mac,serial,description
a,192.0.2.1,hunter,,,"two
lines"
b,192.0.2.1:623,hunter,,,
c,192.0.2.3,hunter,2.0051E+10,,
d,192.0.2.4,hunter,02:00:5e:00:00,1.23457E+15,
e,192000002005,hunter,20051000001,,
f,192.0.2.6,hun,ter,,,hunter
g,192.0.2.7,"hunter,,,
h,https://root:hunter@192.0.2.8,,,,
A,192.0.2.9,hunter,hunter,,
j_1,,hunter,,S1,
k,,hunter,,,
l,192.0.2.12,hunter,,#REF!,
refused,192.0.2.13,hunter,,,
good,192.0.2.14,hunter,,12E3456,
,,,,Thank you for your order,
`), Options{Check: func(r api.Request) *api.Error {
		if r.Set.Hostname != "refused" {
			return nil
		}
		return &api.Error{Message: "not with " + r.BMC.Password}
	}})
	want := []string{
		"line 2: has the same BMC as line 4", "line 2: has the same hostname as line 11", "line 4: has the same BMC as line 2",
		`line 5: "mac": a spreadsheet`, `line 6: "mac": is not a MAC`, `line 6: "serial": a spreadsheet`,
		`line 7: "bmc ip": a spreadsheet`, `line 7: "mac": a spreadsheet`, "line 8: has a value in column G", "line 9: the quote",
		"line 10: the BMC address", "line 11: has the same hostname", `line 11: "mac": is not`, `line 12: "name": is not a DNS name`,
		"line 13: has no BMC address", `line 14: "serial": holds a spreadsheet's error`, "line 15: not with (hidden)",
		`line 17: "serial": is not a serial`,
	}
	if err == nil || !slices.EqualFunc(strings.Split(err.Error(), "\n"), want, strings.HasPrefix) || strings.Contains(err.Error(), "hunter") {
		t.Errorf("got:\n%v\nwant lines that start:\n%s", err, strings.Join(want, "\n"))
	}
}

func TestNodesBehindOneBMCAreNoDuplicates(t *testing.T) {
	got := requestsOf(t, "power type,bmc,node id\nredfish,192.0.2.1,1\nredfish,192.0.2.1,2", Options{})
	if got[0].ID == got[1].ID {
		t.Errorf("both nodes have the id %s", got[0].ID)
	}
}

func TestRefusedFiles(t *testing.T) {
	for want, test := range map[string]struct {
		file    string
		columns []string
	}{
		"is empty":          {file: " \n"},
		"no servers":        {file: "serial,mac\n"},
		"no header row":     {file: "db-1,192.0.2.1,root,hunter\n"},
		"is not text":       {file: "\x89PNG\x00\x00\x00\x0dIHDR"},
		"old .xls":          {file: "\xd0\xcf\x11\xe0\xa1\xb1"},
		"damaged":           {file: "PK\x03\x04 cut short"},
		"limit of 16 MiB":   {file: strings.Repeat("x", MaxSize+1)},
		"50000 rows":        {file: "serial\n" + strings.Repeat("x\n", 2*MaxRows)},
		"256 columns":       {file: "serial\nx" + strings.Repeat(",", MaxColumns) + "x"},
		"both give serial":  {file: "Serial,Service Tag\nA,B"},
		"no such field":     {file: rack, columns: []string{"colour=Room"}},
		"FIELD=HEADER":      {file: rack, columns: []string{"pool"}},
		`headed "Pol"`:      {file: rack, columns: []string{"pool=Pol"}},
		"labels are public": {file: rack, columns: []string{"label=power_password"}},
	} {
		_, err := Read(strings.NewReader(test.file), Options{Columns: test.columns})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestSharedSamples(t *testing.T) {
	sample := func(name string) string {
		data, err := os.ReadFile("../../../shared/inventories/" + name)
		if err != nil {
			t.Skipf("the samples are not beside this checkout: %v", err)
		}
		return string(data)
	}
	if diff := cmp.Diff(requestsOf(t, sample("clean.csv"), Options{}), requestsOf(t, sample("excel-europe.csv"), Options{})); diff != "" {
		t.Error(diff)
	}
	if got := requestsOf(t, sample("no-bmc-address.csv"), Options{}); len(got) != 2 || got[1].BMC != nil || got[1].Labels["rack_slot"] != "2" {
		t.Errorf("servers with no BMC address: %+v", got)
	}
	_, err := Read(strings.NewReader(sample("mistakes.csv")), Options{})
	problems, _ := errors.AsType[Problems](err)
	if !slices.EqualFunc(problems, []int{2, 3, 4}, func(p Problem, line int) bool { return p.Place.Line == line }) {
		t.Errorf("mistakes: %v", err)
	}
}

func FuzzRead(f *testing.F) {
	f.Add([]byte(rack))
	f.Add([]byte("sep=;\nSN;RAM;cores;bmc;node id\n=\"01\";8x4G;2x4;https://[2001:db8::1]/redfish/v1;1\n# x\nTotal;1"))
	f.Add(workbook(f, map[string]string{"Rack": rack}, nil))
	validID := regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,59}$`)
	f.Fuzz(func(t *testing.T, data []byte) {
		inventory, err := Read(bytes.NewReader(data), Options{})
		if (err == nil) == (len(inventory.Servers) == 0) {
			t.Fatalf("%d servers, and the error %v", len(inventory.Servers), err)
		}
		seen := map[string]bool{}
		for _, server := range inventory.Servers {
			if id := server.Request.ID; seen[id] || !validID.MatchString(id) {
				t.Fatalf("the id %q is repeated or malformed", id)
			}
			seen[server.Request.ID] = true
		}
	})
}

func BenchmarkRead10000(b *testing.B) {
	var text strings.Builder
	text.WriteString("Host Name,Power Type,BMC IP,User,Password,MAC,Serial,Zone,Tags,Slot\n")
	for n := range 10_000 {
		fmt.Fprintf(&text, "n-%d,ipmi,10.0.%d.%d,root,hunter-%[1]d,02-00-5E-00-%02[2]X-%02[3]X,SN%[1]d,zone-a,a|b,%[1]d\n", n, n/250, n%250+1)
	}
	for _, file := range []struct{ name, data string }{
		{"csv", text.String()}, {"xlsx", string(workbook(b, map[string]string{"Rack": text.String()}, nil))},
	} {
		b.Run(file.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if got := requestsOf(b, file.data, Options{}); len(got) != 10_000 {
					b.Fatalf("read %d rows", len(got))
				}
			}
		})
	}
}
