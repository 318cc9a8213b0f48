package inventory

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/maas-agent/maas-agent/api"
)

// refused fails the test unless the file is refused for that reason, with no password in the message.
func refused(t *testing.T, file, want string, columns ...string) {
	t.Helper()
	_, err := Read(strings.NewReader(file), Options{Columns: columns})
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(strings.ToLower(err.Error()), "hunter") {
		t.Errorf("%.200q: got %v, want %q", file, err, want)
	}
}

func TestMisspeltHeaderIsAnError(t *testing.T) {
	for header, meant := range map[string]field{
		"iDRAC Pasword": fieldPassword, "Passwrod": fieldPassword, "Pasward": fieldPassword, "iDARC Password": fieldPassword,
		"Memroy": fieldMemory, "Memroy (GB)": fieldMemory, "Hostnme": fieldHostname, "Host Nmae": fieldHostname, "Zoen": fieldZone, //nolint:misspell // On purpose.
		"Pools": fieldPool, "Tgas": fieldTags, "MAC Adress": fieldMAC, "BMC Usr": fieldUser, "power_tpye": fieldPowerType, //nolint:misspell // On purpose.
		"Serail No": fieldSerial, "IMPI IP": fieldAddress, "Core": fieldCores, "Discription": fieldDescription,
	} {
		file := "BMC MAC," + header + "\n02:00:5e:10:00:0a,hunter"
		refused(t, file, fmt.Sprintf("column %q is not known; did you mean %s?", header, meant))
		if got := requestsOf(t, file, Options{Columns: []string{"ignore=" + header}}); got[0].Labels != nil {
			t.Errorf("ignored, %q gives %v", header, got[0].Labels)
		}
	}
	refused(t, "Name,Seriel\nn1,S1", `"Seriel" is not known`)
}

func TestWhatMayBeASecretIsALabelOnlyIfAsked(t *testing.T) {
	for header, cell := range map[string]string{
		"iLO Access": "hunter", "bmcword": "hunter", "Code": "HUNTERQWXZ", "Extra": "hunter-2", "Column1": "Hunter2!", "Factory": "calvin",
		"OS Root": "Hunter2!",
		"Notes":   "use root/hunter", "Rack": "4, pw: hunter", "Console": "https://me:hunter@192.0.2.1", "Remark": "changed to hunter22 today",
	} {
		file := fmt.Sprintf("serial,%s\nS1,\nS2,%q", header, cell)
		refused(t, file, fmt.Sprintf("column %q", header))
		if got := requestsOf(t, file, Options{Columns: []string{"label=" + header}}); len(got[1].Labels) != 1 {
			t.Errorf("asked for, %q gives %v", header, got[1].Labels)
		}
	}
	refused(t, "serial,user,word\nS1,root,hunter", `column "word" may hold secrets`)
}

func TestTextThatRepeatsThePasswordIsLeftOut(t *testing.T) {
	got := requestsOf(t, "name,bmc ip,user,password,description,notes\na,192.0.2.1,root,hunter,try hunter,try hunter\nb,192.0.2.2,root,hunter,top,left", Options{})
	if got[0].Set.Description != nil || len(got[0].Labels) > 0 {
		t.Errorf("the first row has the description %v and the labels %v", got[0].Set.Description, got[0].Labels)
	}
	if *got[1].Set.Description != "top" || got[1].Labels["notes"] != "left" {
		t.Errorf("the second row has the description %q and the labels %v", *got[1].Set.Description, got[1].Labels)
	}
}

func TestOrdinaryColumnsStayLabels(t *testing.T) {
	for header, cell := range map[string]string{
		"Rack Slot": "R12-U07", "Cost": "1200", "Done": "yes", "Role": "k8s-worker", "Asset Tag": "IT0012345", "Model": "PowerEdge R650xs",
		"NIC2 MAC": "02005E10000B", "MAC2": "02:00:5e:10:00:0b", "OS Name": "ubuntu-24.04", "BMC Firmware": "7.10.30.00", "Power (W)": "750",
		"Notes": "Left door, ask Sam.", "Funding": "research", "Installed": "2026-03-01", "Node": "3", "Port": "Gi1/0/12", "Owner": "a@example.test",
	} {
		got := requestsOf(t, fmt.Sprintf("serial,%s\nS1,%q", header, cell), Options{})
		if name := strings.Join(wordsOf(header), "_"); got[0].Labels[name] != cell {
			t.Errorf("%q gives the labels %v", header, got[0].Labels)
		}
	}
}

func TestFileWithNoHeaderRow(t *testing.T) {
	for _, file := range []string{
		"n1,ipmi,192.0.2.43,admin,hunter-1\nn2,ipmi,192.0.2.44,admin,hunter-2",
		"n1;IPMI;bmc-1;user;hunter\nn2;redfish;bmc-2;user;hunter\nn3;IPMI 2.0;bmc-3;user;hunter",
		"n1,idrac,bmc-1.example.test,password,hunter",
		"n1\tmac\t02-00-5E-10-00-0A\thunter\nn2\tmac\t02-00-5E-10-00-0B\thunter",
		"n1,bmc,2001:db8::1,hunter\nn2,x,2001:db8::2,hunter",
	} {
		refused(t, file, "no header row")
		refused(t, file, "no header row", "pool=Pool")
	}
	refused(t, "a,192.0.2.1,hunter\nname,bmc,password\nz,192.0.2.2,hunter", "line 1: looks like a server")
	if got := requestsOf(t, "IPMI\nbmc-1", Options{}); got[0].BMC.Address != "bmc-1" {
		t.Errorf("a header that could be a power type gives %+v", got[0].BMC)
	}
}

func TestOtherFormatsAreRefusedByName(t *testing.T) {
	for _, file := range []string{
		"{\n \"nodes\": [\n  {\n   \"pm_password\": \"hunter\",\n   \"mac\": [\"02:00:5e:10:00:0a\"]\n  }\n ]\n}",
		`[{"name":"n1","mac":"02:00:5e:10:00:0a"}]`,
		"# hosts\nkind: BareMetalHost\nspec:\n  bmc:\n    address: ipmi://192.0.2.53\n    password: hunter",
		"serial:\n- AB12\n- AB13",
		"<?xml version=\"1.0\"?>\n<hosts/>",
	} {
		refused(t, file, "JSON, YAML or XML; an inventory must be CSV, TSV or xlsx")
	}
}

func TestBMCColumns(t *testing.T) {
	got := requestsOf(t, `bmc_ip,cipher_suite_id,IPMI Privilege,power_boot_type,power_driver,bmc_port,ADMIN_MAC,mac_addresses
192.0.2.41,17,OPERATOR,efi,LAN_2_0,6230,02:00:5e:10:00:0a,02:00:5e:10:00:0a`, Options{})[0]
	want := api.Request{
		ID: got.ID, Kind: api.KindCommission, Machine: &api.MachineRef{MAC: "02:00:5e:10:00:0a"},
		BMC: &api.BMC{Type: "ipmi", Address: "192.0.2.41:6230", Parameters: map[string]api.Scalar{
			"cipher_suite_id": "17", "privilege_level": "OPERATOR", "power_boot_type": "efi", "power_driver": "LAN_2_0",
		}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	got = requestsOf(t, "bmc,power_driver,mac_addresses\n192.0.2.1,Redfish,02:00:5e:10:00:0a 02:00:5e:10:00:0b", Options{})[0]
	if got.BMC.Type != "redfish" || got.BMC.Parameters != nil || got.Machine.MAC != "02:00:5e:10:00:0a" {
		t.Errorf("got %+v and %+v", got.BMC, got.Machine)
	}
}

func TestBMCAddress(t *testing.T) {
	for cells, want := range map[string]string{
		"192.0.2.45/24": "192.0.2.45", "192.0.2.45 / 24": "192.0.2.45", "192.0.2.45/255.255.255.0": "192.0.2.45", "192.0.2.0/32": "192.0.2.0",
		"2001:db8::5/64": "2001:db8::5", "192.0.2.45/24,6230": "192.0.2.45:6230", "2001:db8::5,6230": "[2001:db8::5]:6230",
		"https://192.0.2.45/redfish/v1,8443": "192.0.2.45:8443", "192.0.2.45,623": "192.0.2.45",
	} {
		if got := requestsOf(t, "bmc ip,bmc port\n"+cells, Options{})[0].BMC.Address; got != want {
			t.Errorf("%s gives %s, want %s", cells, got, want)
		}
	}
	refused(t, "bmc ip\n192.0.2.0/24", "is a subnet")
	refused(t, "bmc ip,bmc port\n192.0.2.1:6230,6231", "another port")
	refused(t, "bmc ip,bmc port\n192.0.2.1,Gi1/0/1", "port is not a number")
}

func TestSerialsThatTellNothingApart(t *testing.T) {
	got := requestsOf(t, `bmc,mac,serial
192.0.2.1,,CHASSIS02
,02:00:5e:10:00:0a,chassis02
192.0.2.3,,To be filled by O.E.M.
192.0.2.4,,0123456789
192.0.2.5,,OWN5`, Options{})
	var serials []string
	for _, r := range got {
		if r.Machine != nil && r.Machine.Serial != "" {
			serials = append(serials, r.Machine.Serial)
		}
	}
	if len(got) != 5 || fmt.Sprint(serials) != "[OWN5]" {
		t.Errorf("%d servers, with the serials %v", len(got), serials)
	}
	refused(t, "bmc,serial\n192.0.2.1,CHASSIS02\n,CHASSIS02", "line 3: has the same serial number")
	refused(t, "bmc,serial\n192.0.2.1,CHASSIS02\n192.0.2.1,CHASSIS02", "line 3: has the same BMC")
	refused(t, "name,serial\nn1,Default string", "line 2: has no BMC address")
}
