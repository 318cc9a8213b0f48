package model

import (
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/maas-agent/maas-agent/api"
)

func TestParseMAC(t *testing.T) {
	for _, text := range []string{
		"02:00:5e:aa:bb:01", "02-00-5E-AA-BB-01", "02005EAABB01", "0200.5eaa.bb01", "02 00 5e aa bb 01",
		"02005e-aabb01", "2:0:5e:aa:bb:1", "\ufeff 02:00:5E:AA:BB:01\u00a0\r", "02–00–5e–aa–bb–01",
	} {
		if got, err := ParseMAC(text); got != "02:00:5e:aa:bb:01" {
			t.Errorf("ParseMAC(%q) = %q, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"":                        "empty",
		"02:00:5e:aa:bb":          "10 digits",
		"02:00:5e:aa:bb:01:02:03": "16 digits",
		"5.254E+11":               "spreadsheet",
		"5,254e+11":               "spreadsheet",
		"O2:00:5e:aa:bb:01":       "0-9 and a-f",
		"02:00:zz:aa:bb:01":       "0-9 and a-f",
		"020:0:5e:aabb:01":        "oddly grouped",
		"198.051.100.001":         "oddly grouped",
	} {
		if got, err := ParseMAC(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseMAC(%q) = %q, %v; want an error with %q", text, got, err, want)
		}
	}
}

// at reads an address with more parameters, given as name and value in turn.
func at(powerType, address string, more ...string) Power {
	parameters := map[string]string{"power_address": address}
	for pair := range slices.Chunk(more, 2) {
		parameters[pair[0]] = pair[1]
	}
	return ParsePower(powerType, parameters)
}

func TestPowerHost(t *testing.T) {
	for want, spellings := range map[string][]string{
		"192.0.2.10": {
			" 192.0.2.10 ", "192.0.2.10:623", "192.000.002.010", "https://192.0.2.10:443/", "redfish://192.0.2.10/redfish/v1/",
			"::ffff:192.0.2.10", "qemu+ssh://root@192.0.2.10:22/system", "HTTP://u:p/a@ss@192.0.2.10:80", "192.0.2.10:",
		},
		"192.0.2.10:8443":    {"192.0.2.10:8443", "https://192.0.2.10:08443/redfish/v1"},
		"2001:db8::6":        {"2001:DB8:0:0::6", "[2001:db8::6]", "[2001:0db8::0006]:623", "https://[2001:db8::6]/"},
		"[2001:db8::6]:6230": {"[2001:DB8::6]:6230"},
		"bmc7.example.test":  {"BMC7.Example.test.", "bmc7.example.test.:623"},
		"":                   {"", "  ", "qemu:///system"},
	} {
		for _, text := range spellings {
			if got := at("", text).Host; got != want {
				t.Errorf("the host of %q is %q, want %q", text, got, want)
			}
		}
	}
}

func TestPowerIsTheSameWithoutItsType(t *testing.T) {
	for _, test := range []struct {
		powerType, address, key string
		more                    []string
	}{
		{"redfish", "192.0.2.1/redfish/v1/Systems/System.Embedded.1/", "node_id=System.Embedded.1", nil},
		{"ipmi", "192.0.2.1", "", []string{"mac_address", "02005EAABB01"}},
		{"virsh", "qemu+ssh://u@192.0.2.1/system", "power_id=vm1", []string{"power_id", "vm1"}},
		{"lxd", "https://192.0.2.1:8443", "instance_name=a,project=default", []string{"instance_name", "a"}},
		{"proxmox", "192.0.2.1:8006", "power_vm_name=a", []string{"power_vm_name", "a"}},
		{"vmware", "192.0.2.1", "power_uuid=ab", []string{"power_uuid", "AB", "power_vm_name", ""}},
		{"moonshot", "192.0.2.1", "power_hwaddress=-b+0", []string{"power_hwaddress", "-B 0"}},
		{"msftocs", "192.0.2.1", "blade_id=3", []string{"blade_id", "03"}},
		{"sm15k", "192.0.2.1", "system_id=4", []string{"system_id", "4"}},
		{"ucsm", "https://192.0.2.1/", "uuid=ab", []string{"uuid", "AB"}},
		{"hmc", "192.0.2.1", "lpar=l,server_name=s", []string{"server_name", "s", "lpar", "l"}},
		{"hmcz", "192.0.2.1:6794", "power_partition_name=p", []string{"power_partition_name", "p"}},
		{"apc", "192.0.2.1", "node_outlet=7", []string{"node_outlet", " 7"}},
		{"dli", "192.0.2.1", "outlet_id=0", []string{"outlet_id", "00"}},
		{"webhook", "", "power_query_uri=%2Fq%3Fvm%3D1", []string{"power_query_uri", "http://192.0.2.1/q?vm=1&token=t"}},
	} {
		typed := at(test.powerType, test.address, test.more...)
		if typed.Host != "192.0.2.1" || typed.NodeKey() != test.key {
			t.Errorf("%s: host %q, key %q; want key %q", test.powerType, typed.Host, typed.NodeKey(), test.key)
		}
		if diff := cmp.Diff(typed, at("", test.address, test.more...)); diff != "" {
			t.Errorf("%s: %s", test.powerType, diff)
		}
	}
}

func TestPowerFits(t *testing.T) {
	named := at("", "bmc.example.test:6230").WithResolved([]string{"2001:DB8::1", "192.0.2.10", "junk"})
	lxd := at("", "https://192.0.2.10:8443", "instance_name", "a", "project", "default")
	for name, test := range map[string]struct {
		want, have Power
		fit        Fit
	}{
		"a URL":             {at("", "redfish://192.0.2.10/redfish/v1/"), at("", "192.0.2.10", "node_id", "1"), FitYes},
		"a longer address":  {at("", "redfish://192.0.2.10/redfish/v1/"), at("", "192.0.2.100"), FitNo},
		"another port":      {at("", "192.0.2.10:6230"), at("", "192.0.2.10:6231"), FitNo},
		"another node":      {at("", "192.0.2.10/redfish/v1/Systems/2"), at("", "192.0.2.10", "node_id", "1"), FitNo},
		"no node":           {at("", "192.0.2.10", "node_id", "2"), at("", "192.0.2.10", "node_id", ""), FitLoose},
		"no addresses":      {at("manual", ""), at("manual", ""), FitNo},
		"a resolved name":   {named, at("", "[2001:db8::1]:6230"), FitYes},
		"the BMC's MAC":     {at("", "", "mac_address", "02005EAABB01"), at("", "192.0.2.1", "mac_address", "02:00:5e:aa:bb:01"), FitYes},
		"a default project": {at("lxd", "192.0.2.10", "instance_name", "a"), lxd, FitYes},
		"another project":   {at("lxd", "192.0.2.10", "instance_name", "a", "project", "p"), lxd, FitNo},
		"the type's port":   {at("", "https://192.0.2.10:8443"), lxd, FitYes},
	} {
		if got := test.want.Fits(test.have); got != test.fit {
			t.Errorf("%s: fit %d, want %d", name, got, test.fit)
		}
	}
	if got := []string{named.Name(), lxd.Name(), at("", "not an address").Name()}; !slices.Equal(got, []string{"bmc.example.test", "", ""}) {
		t.Errorf("names to resolve: %q", got)
	}
}

func TestPowerExcludes(t *testing.T) {
	named := at("", "bmc.example.test")
	for name, test := range map[string]struct {
		want, have Power
		excludes   bool
	}{
		"the same":           {at("", "192.0.2.1:623"), at("", "192.0.2.1"), false},
		"another address":    {at("", "192.0.2.1"), at("", "192.0.2.2"), true},
		"another node":       {at("", "192.0.2.1", "node_id", "1"), at("", "192.0.2.1", "node_id", "2"), true},
		"no node":            {at("", "192.0.2.1", "node_id", "1"), at("", "192.0.2.1"), false},
		"another family":     {at("", "192.0.2.1"), at("", "2001:db8::1"), false},
		"no address":         {at("", "192.0.2.1"), at("manual", ""), false},
		"an unresolved name": {named, at("", "192.0.2.1"), false},
		"a resolved name":    {named.WithResolved([]string{"192.0.2.2"}), at("", "192.0.2.1"), true},
	} {
		if got := test.want.Excludes(test.have); got != test.excludes {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestPowerLogin(t *testing.T) {
	login := func(user, password string) Power {
		return at("", "192.0.2.1", "power_user", user, "power_pass", password)
	}
	if !login("u", "p").HasLogin || login("u", "").HasLogin {
		t.Error("HasLogin does not follow the password")
	}
	if first := login("u", "p").Login; first == login("u", "q").Login || first == login("v", "p").Login {
		t.Error("Login does not follow the credentials")
	}
}

func TestBMCParameters(t *testing.T) {
	const login = " power_pass=p power_user=u"
	for _, test := range [][3]string{
		{"ipmi", " 192.0.2.009:623", "power_address=192.0.2.9" + login},
		{"ipmi", "[2001:DB8::1]", "power_address=2001:db8::1" + login},
		{"ipmi", "192.0.2.9:6230", "power_address=192.0.2.9:6230" + login},
		{"redfish", "https://192.0.2.9/redfish/v1/Systems/1", "node_id=1 power_address=192.0.2.9" + login},
		{"redfish", "2001:db8::1", "power_address=[2001:db8::1]" + login},
		{"virsh", "192.0.2.9", "power_address=qemu+ssh://u@192.0.2.9/system power_pass=p"},
		{"virsh", "qemu+ssh://v@192.0.2.9/system", "power_address=qemu+ssh://v@192.0.2.9/system power_pass=p"},
		{"lxd", "https://192.0.2.9:8443", "password=p power_address=https://192.0.2.9:8443"},
		{"apc", "192.0.2.9", "power_address=192.0.2.9"},
		{"webhook", "http://192.0.2.9/q", "power_pass=p power_query_uri=http://192.0.2.9/q power_user=u"},
		{"manual", "", ""},
	} {
		parameters, err := BMCParameters(api.BMC{Type: test[0], Address: test[1], User: "u", Password: "p"})
		var pairs []string
		for name, value := range parameters {
			pairs = append(pairs, name+"="+value)
		}
		slices.Sort(pairs)
		if got := strings.Join(pairs, " "); err != nil || got != test[2] {
			t.Errorf("%s %q: %q, %v; want %q", test[0], test[1], got, err, test[2])
		}
	}
	for _, address := range []string{
		"not an address", "192.0.2.256", "192.0.2", "192.0.2.1:70000", "https://", "0.0.0.0", "192.0.2.1/24",
		"u:hunter2@192.0.2.1", "admin:hunter2", "admin:hunter2:192.0.2.1",
	} {
		if got, err := BMCParameters(api.BMC{Type: "ipmi", Address: address}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v, %v", address, got, err)
		}
	}
	if _, err := BMCParameters(api.BMC{Type: "ilo"}); err == nil || !strings.Contains(err.Error(), "redfish") {
		t.Errorf("an unknown type: %v", err)
	}
}

func TestSecretParameter(t *testing.T) {
	for want, names := range map[bool]string{
		true:  "power_pass password K_g key certificate power_token power_token_secret power_parameters_k_g",
		false: "power_address power_user node_id power_token_name power_verify_ssl workaround_flags",
	} {
		for name := range strings.FieldsSeq(names) {
			if SecretParameter(name) != want {
				t.Errorf("SecretParameter(%q) is not %t", name, want)
			}
		}
	}
}

func FuzzParseMAC(f *testing.F) {
	f.Add("0200.5eaa.bb01")
	f.Add("5.254E+11")
	f.Fuzz(func(t *testing.T, text string) {
		mac, err := ParseMAC(text)
		if err != nil {
			return
		}
		if parsed, _ := net.ParseMAC(mac); len(parsed) != 6 || parsed.String() != mac {
			t.Errorf("ParseMAC(%q) = %q", text, mac)
		}
	})
}

// What is written to MAAS must be found again by the address that was asked for, and no password may stay in one.
func FuzzPowerAddress(f *testing.F) {
	for _, seed := range []string{"192.0.2.09:623", "[2001:db8::1]:8443", "https://BMC.test./redfish/v1/Systems/1", "fe80::1%eth0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if a, b := at("", "https://u:"+text+"@192.0.2.1/"), at("", "https://u@192.0.2.1/"); a.Address != b.Address || a.Host != b.Host {
			t.Errorf("with the password %q: %+v", text, a)
		}
		for _, powerType := range []string{"ipmi", "redfish"} {
			parameters, err := BMCParameters(api.BMC{Type: powerType, Address: text})
			if want, have := at(powerType, text), ParsePower("", parameters); err == nil && want.Host != have.Host {
				t.Errorf("%s %q is %q, but was written as %q", powerType, text, want.Host, have.Host)
			}
		}
	})
}
