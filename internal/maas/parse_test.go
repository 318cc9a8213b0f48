package maas

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/maas-agent/maas-agent/internal/model"
)

const oddList = `[
{"system_id": "c", "status": 99, "status_name": "Being upgraded", "interface_set": "none", "tag_names": [null, 3]},
null, 7, {"hostname": "no-id"},
{"system_id": "b", "status": 22, "pool": null, "zone": "flat", "cpu_count": "many", "memory": 2048, "last_sync": "2026-01-01T10:00:00+02:00", "tag_names": [],
 "workload_annotations": {}, "hardware_info": {"system_serial": " To Be Filled By O.E.M.", "system_vendor": "Unknown"}},
{"system_id": "a", "status": 21, "tag_names": ["y", "x"], "hardware_info": {"system_serial": "S1"},
 "boot_interface": {"id": 1, "mac_address": "02:00:5E:00:00:01"}, "default_gateways": {"ipv4": {"link_id": 8}, "ipv6": {"link_id": null}},
 "interface_set": [
  {"id": 2, "name": "br0", "parents": ["eth0"], "params": {"mtu": 9000, "bridge_stp": false, "bridge_fd": 15},
   "vlan": {"id": 5, "vid": 100, "fabric": "f", "space": "undefined", "relay_vlan": {"id": 4}},
   "links": [{"id": 9, "mode": "LINK_UP"}, {"id": 8, "mode": "static", "ip_address": "192.0.2.5", "subnet": {"id": 3, "cidr": "192.0.2.0/24"}}]},
  {"id": 1, "name": "eth0", "params": "", "vlan": null, "links": []}],
 "boot_disk": {"id": 2}, "raids": [{"id": 31}, {"id": 30}], "volume_groups": [{"id": 40}, {"id": 41}],
 "blockdevice_set": [
  {"id": 1, "name": "vg-a-lv", "type": "virtual"},
  {"id": 2, "name": "sda", "size": 250000000000, "partitions": [
   {"id": 7, "path": "/dev/disk/by-dname/sda-part2", "used_for": "Active raid-0 device for md1"},
   {"id": 6, "path": "/dev/disk/by-dname/sda-part1", "used_for": "Spare raid-1 device for md0"}]},
  {"id": 3, "name": "sdb", "used_for": "LVM volume for vg", "filesystem": {"fstype": "lvm-pv", "label": null}},
  {"id": 4, "name": "sdc", "used_for": "LVM volume for vg-a"}]}
]`

func TestOddMachinesAreRead(t *testing.T) {
	got, err := clientWith(t, Options{Transport: always(200, oddList)}).Machines(t.Context(), Filter{Zone: "z"})
	if err != nil {
		t.Fatal(err)
	}
	want := []*model.Machine{
		{
			SystemID: "a", Status: model.StatusTesting, Tags: []string{"x", "y"}, Serial: "S1", PXEMAC: "02:00:5e:00:00:01",
			Interfaces: []model.Interface{{ID: 1, Name: "eth0", Boot: true}, {
				ID: 2, Name: "br0", Parents: []string{"eth0"}, MTU: 9000, VLAN: model.VLAN{ID: 5, VID: 100, Fabric: "f"},
				Options: map[string]string{"bridge_stp": "false", "bridge_fd": "15"},
				Links: []model.Link{
					{ID: 8, Mode: "static", Address: "192.0.2.5", SubnetID: 3, CIDR: "192.0.2.0/24", DefaultGateway: true},
					{ID: 9, Mode: "link_up"},
				},
			}},
			Storage: model.Storage{
				Devices: []model.BlockDevice{
					{ID: 2, Name: "sda", Boot: true, Size: 250e9, Partitions: []model.Partition{{ID: 6, Name: "sda-part1"}, {ID: 7, Name: "sda-part2"}}},
					{ID: 3, Name: "sdb", Filesystem: model.Filesystem{Type: "lvm-pv"}},
					{ID: 4, Name: "sdc"},
					{ID: 1, Name: "vg-a-lv", Virtual: true},
				},
				RAIDs: []model.RAID{
					{ID: 30, Name: "md0", Level: "raid-1", Spares: []string{"sda-part1"}},
					{ID: 31, Name: "md1", Level: "raid-0", Devices: []string{"sda-part2"}},
				},
				VolumeGroups: []model.VolumeGroup{
					{ID: 40, Name: "vg", Devices: []string{"sdb"}},
					{ID: 41, Name: "vg-a", Devices: []string{"sdc"}, Volumes: []string{"vg-a-lv"}},
				},
			},
		},
		{SystemID: "b", Status: model.StatusFailedTesting, MemoryMiB: 2048},
		{SystemID: "c", Status: "being_upgraded"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

// checkRoundTrip holds that a stored machine is no different from one just read, or each restart would report changes.
func checkRoundTrip(t *testing.T, m *model.Machine) {
	t.Helper()
	data, err := json.Marshal(m)
	var back model.Machine
	if err != nil || json.Unmarshal(data, &back) != nil || !reflect.DeepEqual(m, &back) {
		t.Errorf("stored and read again: %v %s", err, cmp.Diff(m, &back))
	}
}

func FuzzMachineList(f *testing.F) {
	f.Add(oddList)
	f.Fuzz(func(t *testing.T, body string) {
		var list machineList
		_ = list.decode(json.NewDecoder(strings.NewReader(body)))
		for _, m := range list {
			checkRoundTrip(t, m)
		}
	})
}
