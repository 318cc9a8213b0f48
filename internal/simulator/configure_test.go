package simulator

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestBondVLANAndBridge(t *testing.T) {
	m := start(t, Options{Machines: 1})
	first := m.Machines()[0]
	nics := "nodes/" + first.SystemID + "/interfaces/"
	eth1, eth2 := ok(t, m, "GET "+nics+"eth1/", ""), ok(t, m, "GET "+nics+"eth2/", "")
	bondForm := fmt.Sprintf("name=bond0&parents=%d&parents=%d&mtu=9000", eth1.ID, eth2.ID)
	expect(t, m, http.StatusBadRequest, "POST "+nics+"?op=create_bond", bondForm) // each is on a fabric of its own

	untagged, tagged := ok(t, m, "GET fabrics/fabric-0/vlans/0/", ""), ok(t, m, "GET fabrics/0/vlans/100/", "")
	for _, name := range []string{"eth1/", "eth2/"} {
		ok(t, m, "PUT "+nics+name, fmt.Sprint("vlan=", untagged.ID))
	}
	bond := ok(t, m, "POST "+nics+"?op=create_bond", bondForm)
	vlan := ok(t, m, "POST "+nics+"?op=create_vlan", fmt.Sprintf("parent=%d&vlan=%d", bond.ID, tagged.ID))
	ok(t, m, "POST "+nics+"?op=create_bridge", fmt.Sprint("name=br0&parent=", vlan.ID))
	ok(t, m, "POST "+nics+"br0/?op=link_subnet", "mode=static&subnet=data&ip_address=203.0.113.10&default_gateway=true")
	for _, want := range []string{"[static 203.0.113.0/25 203.0.113.10 gateway]", "eth1 physical vlan=fabric-0/0 mtu=9000", "br0 bridge on bond0.100"} {
		if got := m.Machines()[0].Network; !strings.Contains(got, want) {
			t.Errorf("no %q in\n%s", want, got)
		}
	}

	expect(t, m, http.StatusNoContent, "DELETE "+nics+"bond0/", "")
	expect(t, m, http.StatusBadRequest, "PUT "+nics+"eth1/", fmt.Sprint("vlan=", eth1.VLAN.ID)) // that fabric has gone
	for _, name := range []string{"eth1/", "eth2/"} {
		ok(t, m, "PUT "+nics+name, "mtu=")
		ok(t, m, "POST "+nics+name+"?op=disconnect", "")
	}
	if diff := cmp.Diff(first.Network, m.Machines()[0].Network); diff != "" {
		t.Error(diff)
	}
}

func TestBridgeMadeWhileAllocatedLastsUntilRelease(t *testing.T) {
	m := start(t, Options{Machines: 1})
	first := m.Machines()[0]
	nics := "nodes/" + first.SystemID + "/interfaces/"
	ok(t, m, "POST machines/?op=allocate", "")
	ok(t, m, "POST "+nics+"?op=create_bridge", fmt.Sprint("name=br0&parent=", ok(t, m, "GET "+nics+"eth0/", "").ID))
	for name, want := range map[string]int{"eth0": 0, "br0": 1} {
		if got := strings.Count(string(expect(t, m, http.StatusOK, "GET "+nics+name+"/", "")), `"auto"`); got != want {
			t.Errorf("%s has %d automatic links, want %d", name, got, want)
		}
	}
	operate(t, m, first.SystemID, "release", "")
	if diff := cmp.Diff(first.Network, m.Machines()[0].Network); diff != "" {
		t.Error(diff)
	}
}

func TestMirroredRootDeploysAndComesApart(t *testing.T) {
	simulate(t, Options{Machines: 1}, func(t *testing.T, m *MAAS) {
		first := m.Machines()[0]
		id, node := first.SystemID, "nodes/"+first.SystemID+"/"
		operate(t, m, id, "set_storage_layout", "storage_layout=blank")
		expect(t, m, http.StatusBadRequest, "POST "+node+"blockdevices/sda/?op=format", "fstype=ext4") // the boot disk
		expect(t, m, http.StatusOK, "POST "+node+"blockdevices/sdb/?op=set_boot_disk", "")
		b, c := ok(t, m, "POST "+node+"blockdevices/sdb/partitions/", ""), ok(t, m, "POST "+node+"blockdevices/sdc/partitions/", "")
		ok(t, m, "POST "+node+"raids/", fmt.Sprintf("name=md0&level=raid-1&partitions=%d&partitions=%d", b.ID, c.ID))
		ok(t, m, "POST "+node+"blockdevices/md0/?op=format", "fstype=ext4")
		ok(t, m, "POST "+node+"blockdevices/md0/?op=mount", "mount_point=/")
		built := m.Machines()[0].Storage
		operate(t, m, id, "deploy", "")
		statusAfter(t, m, 10*time.Minute, id, "deployed")
		operate(t, m, id, "release", "")
		if diff := cmp.Diff(built, statusAfter(t, m, time.Minute, id, "ready").Storage); diff != "" || built == first.Storage {
			t.Errorf("release did not keep the mirror: %s", diff)
		}
		expect(t, m, http.StatusBadRequest, fmt.Sprint("DELETE ", node, "blockdevices/sdb/partition/", b.ID), "")
		expect(t, m, http.StatusNoContent, "DELETE "+node+"raid/md0/", "")
		expect(t, m, http.StatusOK, "POST "+node+"blockdevices/sda/?op=set_boot_disk", "")
		operate(t, m, id, "set_storage_layout", "storage_layout=flat")
		if diff := cmp.Diff(first.Storage, m.Machines()[0].Storage); diff != "" {
			t.Error(diff)
		}
	})
}

func TestBcacheLayout(t *testing.T) {
	m := start(t, Options{})
	id := m.AddReady(Server{Disks: []Disk{{Size: 2e12}, {Size: 100e9, Tags: []string{"ssd"}}}})
	node := "nodes/" + id + "/"
	operate(t, m, id, "set_storage_layout", "storage_layout=bcache&cache_mode=writeback&cache_size=50%25")
	var list []struct {
		Mode     string `json:"cache_mode"`
		CacheSet struct {
			Device struct{ Size int64 } `json:"cache_device"`
		} `json:"cache_set"`
	}
	must(t, json.Unmarshal(expect(t, m, http.StatusOK, "GET "+node+"bcaches/", ""), &list))
	if len(list) != 1 || list[0].Mode != "writeback" || list[0].CacheSet.Device.Size != align(50e9) {
		t.Errorf("bcaches: %+v", list)
	}
	expect(t, m, http.StatusBadRequest, "DELETE "+node+"bcache-cache-set/cache0/", "")
	expect(t, m, http.StatusNoContent, "DELETE "+node+"bcache/bcache0/", "")
	expect(t, m, http.StatusNoContent, "DELETE "+node+"bcache-cache-set/cache0/", "")
	expect(t, m, http.StatusBadRequest, "POST machines/"+id+"/?op=deploy", "")
}
