package changes_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/changes"
	"github.com/maas-agent/maas-agent/internal/model"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"400GB": 400e9, "400 gb": 400e9, " 400G ": 400e9, "512MiB": 512 << 20, "512Mi": 512 << 20, "1.5T": 1.5e12, "0.1GB": 1e8,
		"1.5KiB": 1536, "2PB": 2e15, "1048576": 1 << 20, "010": 10, "010.5K": 10500, "7B": 7, "9223372036854775807": 1<<63 - 1,
	} {
		if got, err := changes.ParseSize(text); got != want || err != nil {
			t.Errorf("%q gives %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "GB", "-1GB", "1,5GB", "1e9", "1.5", "50%", "1iB", "4XB", "1/2G", "1\u212aB", "9223372036854775808", "99999PB"} {
		if got, err := changes.ParseSize(text); err == nil {
			t.Errorf("%q gives %d", text, got)
		}
	}
}

func FuzzParseSize(f *testing.F) {
	for _, seed := range []string{"400GB", "512MiB", "1.5T", "0", "99999999999999999P"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		size, err := changes.ParseSize(text)
		if err != nil {
			return
		}
		if again, err := changes.ParseSize(strconv.FormatInt(size, 10)); size < 0 || again != size || err != nil {
			t.Errorf("%q gives %d, which reads back as %d, %v", text, size, again, err)
		}
	})
}

func TestCheckPassesTemplatesAndFragments(t *testing.T) {
	for _, text := range []string{
		`{}`,
		contractSet,
		`{hostname: 'web-{{.Seq | pad 2}}', pool: '{{.Intent.Caller}}', tags: ['{{.X}}', '{{.X}}']}`,
		`interfaces: [{name: eth0, links: [{subnet: 203.0.113.0/25, address: '203.0.113.{{.Index}}'}]}]`,
		`interfaces: [{name: '{{.X}}', type: '{{.X}}', bond_mode: '{{.X}}', links: [{mode: '{{.X}}'}]}, {match: {mac: '{{.X}}'}}]`,
		`interfaces: [{name: bond0, bond_mode: 802.3ad}, {parents: [bond0], vid: 100, links: []}]`,
		`storage: {layout: '{{.X}}', raids: [{name: md0, level: '{{.X}}', devices: [a]}], disks: [{name: b, partitions: [{size: '{{.X}}', fs: '{{.X}}', mount: '{{.X}}'}]}]}`,
		`storage: {disks: [{name: a, partitions: [{size: 1G, fs: swap, mount_options: pri=1}, {fs: swap, mount: none}]}]}`,
	} {
		if err := changes.Check(parse(text)); err != nil {
			t.Errorf("%s: %s: %v", text, err.Field, err)
		}
	}
}

func TestCheckNamesTheField(t *testing.T) {
	for _, test := range [][3]string{
		{`hostname: a_b`, "hostname", "letters, digits"},
		{`hostname: web.example.test`, "hostname", "the domain goes in domain"},
		{`hostname: "web\n"`, "hostname", `"web\n"`},
		{`pool: a/b`, "pool", "valid name"},
		{`tags: [ok, "a b"]`, "tags[1]", "valid name"},
		{`{tags: [a], remove_tags: [a]}`, "remove_tags[0]", "in tags too"},
		{`tags: [` + strings.Repeat("a,", 257) + `]`, "tags", "limit of 256"},
		{`annotations: {a/b: x}`, "annotations.a/b", "valid name"},
		{`annotations: {op: x}`, "annotations.op", "cannot store"},
		{`interfaces: [{mtu: 9000}]`, "interfaces[0].name", "needed"},
		{`interfaces: [{name: a}, {name: a}]`, "interfaces[1].name", "two interfaces"},
		{`interfaces: [{name: sixteen-letters-x}]`, "interfaces[0].name", "up to 15"},
		{`interfaces: [{name: a, type: team}]`, "interfaces[0].type", "physical, bond"},
		{`interfaces: [{name: a, mtu: 100}]`, "interfaces[0].mtu", "552"},
		{`interfaces: [{name: a, match: {mac: "02:00:5e:aa:bb"}}]`, "interfaces[0].match.mac", "not a MAC"},
		{`interfaces: [{name: a}, {name: b, type: bond, parents: [a], bond_mode: lacp}]`, "interfaces[1].bond_mode", "802.3ad"},
		{`interfaces: [{name: b, type: bond}]`, "interfaces[0].parents", "needs parents"},
		{`interfaces: [{name: b, type: bond, parents: [a, a]}]`, "interfaces[0].parents[1]", "already part"},
		{`interfaces: [{name: b, type: bridge, parents: [a], bond_miimon: 1}]`, "interfaces[0].bond_miimon", "does not apply"},
		{`interfaces: [{type: vlan, parents: [a]}]`, "interfaces[0].vid", "1 to 4094"},
		{`interfaces: [{type: vlan, parents: [a], vid: 4095}]`, "interfaces[0].vid", "4094"},
		{`interfaces: [{name: a, links: [{}]}]`, "interfaces[0].links[0].subnet", "needs a subnet"},
		{`interfaces: [{name: a, links: [{address: 192.0.2.1/24}]}]`, "interfaces[0].links[0].address", "prefix length"},
		{`interfaces: [{name: a, links: [{subnet: 203.0.113.0/25, address: 203.0.113.200}]}]`, "interfaces[0].links[0].address", "not in"},
		{`interfaces: [{name: a, links: [{mode: auto, address: 192.0.2.1}]}]`, "interfaces[0].links[0].address", "static"},
		{`interfaces: [{name: a, links: [{mode: dhcp, default_gateway: true}]}]`, "interfaces[0].links[0].default_gateway", "auto or static"},
		{`interfaces: [{name: a, links: [{mode: dhcp}, {mode: dhcp}]}]`, "interfaces[0].links[1].mode", "only one"},
		{`interfaces: [{name: a, links: [{mode: dhcp}, {mode: link_up}]}]`, "interfaces[0].links[1].mode", "only link"},
		{`storage: {layout: zfs}`, "storage.layout", "blank, flat"},
		{`storage: {layout: flat, layout_options: {vg_name: a}}`, "storage.layout_options.vg_name", "root_size"},
		{`storage: {layout: flat, layout_options: {root_size: 120%}}`, "storage.layout_options.root_size", "percentage"},
		{`storage: {layout: custom, disks: [{name: sdb, fs: xfs}]}`, "storage.layout", "nothing can be built"},
		{`storage: {disks: [{name: a, boot: true}, {name: b, boot: true}]}`, "storage.disks[1].boot", "only one"},
		{`storage: {disks: [{match: {min_size: 400}}]}`, "storage.disks[0].match.min_size", "counts bytes"},
		{`storage: {disks: [{match: {min_size: 2T, max_size: 1T}}]}`, "storage.disks[0].match.max_size", "less than"},
		{`storage: {disks: [{name: a, fs: ntfs}]}`, "storage.disks[0].fs", "ext4"},
		{`storage: {disks: [{name: a, mount: /a}]}`, "storage.disks[0].fs", "needs fs"},
		{`storage: {disks: [{name: a, fs: xfs, mount: srv}]}`, "storage.disks[0].mount", "absolute"},
		{`storage: {disks: [{name: a, fs: xfs, mount: /a}, {name: b, fs: xfs, mount: /a/}]}`, "storage.disks[1].mount", "two devices"},
		{`storage: {disks: [{name: a, partitions: [{}, {size: 1G}]}]}`, "storage.disks[0].partitions[0].size", "only the last"},
		{`storage: {raids: [{name: md0, level: 5, devices: [a, b]}]}`, "storage.raids[0].devices", "at least 3"},
		{`storage: {raids: [{name: md0, level: 2, devices: [a, b]}]}`, "storage.raids[0].level", "0, 1, 5"},
		{`storage: {disks: [{name: a, fs: xfs}], volume_groups: [{name: g, devices: [a]}]}`, "storage.volume_groups[0].devices[0]", "already"},
		{`storage: {volume_groups: [{name: g, devices: [a], volumes: [{name: v}]}, {name: h, devices: [b], volumes: [{name: v}]}]}`, "storage.volume_groups[1].volumes[0].name", "two volumes"},
	} {
		err := changes.Check(parse(test[0]))
		if err == nil || err.Code != api.CodeInvalid || err.Field != test[1] || !strings.Contains(err.Message, test[2]) {
			t.Errorf("%.100s\n got %#v\nwant %s: …%s…", test[0], err, test[1], test[2])
		}
	}
}

func TestAllowed(t *testing.T) {
	list := map[string]model.Change{
		"rename": {Op: model.OpUpdate}, "annotate": {Op: model.OpAnnotate}, "link": {Op: model.OpLink},
		"format": {Op: model.OpFormat}, "rebuild": {Op: model.OpFormat, Rebuild: true},
	}
	for _, test := range []struct {
		machine model.Machine
		allowed string
	}{
		{model.Machine{Status: model.StatusNew}, "rename link"},
		{model.Machine{Status: model.StatusCommissioning}, "rename"},
		{model.Machine{Status: model.StatusReady}, "rename link format rebuild"},
		{model.Machine{Status: model.StatusAllocated, Owner: "admin"}, "rename annotate link format"},
		{model.Machine{Status: model.StatusDeployed, Owner: "admin"}, "rename annotate"},
		{model.Machine{Status: model.StatusDeployed, Owner: "admin", Locked: true}, ""},
	} {
		for name, change := range list {
			err := changes.Allowed(&test.machine, []model.Change{change})
			if (err == nil) != strings.Contains(test.allowed, name) || err != nil && (err.Code != api.CodeWrongState || err.Hint == "") {
				t.Errorf("%s while %s: %v", name, test.machine.Status, err)
			}
		}
	}
}
