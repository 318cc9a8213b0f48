package simulator

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

// Any calls in any order get an answer, and leave the indexes true and no address given out twice.
func TestRandomCallsKeepMAASConsistent(t *testing.T) {
	var calls []string
	for pattern, routes := range newRouteTable() {
		for name := range routes {
			if strings.HasPrefix(pattern, "machines/") || strings.HasPrefix(pattern, "nodes/") {
				method, op, _ := strings.Cut(name, " ")
				calls = append(calls, method+" "+pattern+"?op="+op)
			}
		}
	}
	calls = slices.Sorted(slices.Values(calls))
	fields := map[string][]string{
		"name": {"bond0", "eth1", "md0"}, "parents": {"1", "2", "3", "4"}, "vlan": {"", "5001", "5002"}, "mtu": {"9000", "1"},
		"mode": {"auto", "static", "dhcp", "link_up"}, "subnet": {"1", "2"}, "force": {"true"}, "id": {"1", "4"},
		"storage_layout": {"lvm", "blank", "bcache"}, "cache_device": {"2"}, "size": {"1G", "0"}, "level": {"raid-0", "raid-1"},
		"block_devices": {"1", "2", "3"}, "fstype": {"ext4"}, "mount_point": {"/", "/a"}, "erase": {"true"}, "install_kvm": {"true"},
	}
	rapid.Check(t, func(rt *rapid.T) {
		rapid.SyncTest(rt, func(rt *rapid.T) {
			m, _ := New(Options{Machines: 1, Version: rapid.SampledFrom([]string{"3.4", "3.7"}).Draw(rt, "version")})
			defer m.Close()
			id := m.Machines()[0].SystemID
			for range 60 {
				method, path, _ := strings.Cut(rapid.SampledFrom(calls).Draw(rt, "call"), " ")
				path = strings.Replace(path, "*", id, 1)
				path = strings.ReplaceAll(path, "*", rapid.SampledFrom([]string{"1", "2", "3", "4"}).Draw(rt, "id"))
				form := url.Values{}
				for _, key := range sortedKeys(fields) {
					form[key] = rapid.SliceOfN(rapid.SampledFrom(fields[key]), 0, 2).Draw(rt, key)
				}
				if status, body := m.Do(AdminKey, method, path, form); status >= http.StatusInternalServerError && !strings.Contains(string(body), "already in progress") {
					rt.Fatalf("%s %s: %d %s", method, path, status, body)
				}
				time.Sleep(rapid.SampledFrom([]time.Duration{0, time.Second, time.Hour}).Draw(rt, "pause"))
				synctest.Wait()
				m.locked(func() { checkConsistent(rt, m) })
			}
		})
	})
}

func checkConsistent(t *rapid.T, m *MAAS) {
	macs, held := 0, 1 // the rack controller holds an address
	for _, mc := range m.machines {
		macs += len(m.snapshot(mc).MACs)
		held += len(filter(mc.links(), func(l *link) bool { return l.address.IsValid() }))
		for _, n := range mc.nics {
			if n.vlan != nil && m.vlans[n.vlan.id] == nil {
				t.Fatalf("%s is on a deleted VLAN", n.name)
			}
		}
	}
	for _, s := range m.subnets {
		held -= len(s.used)
	}
	if macs != len(m.byMAC) || held != 0 {
		t.Fatalf("%d MACs against %d indexed; %d addresses unaccounted for", macs, len(m.byMAC), held)
	}
}
