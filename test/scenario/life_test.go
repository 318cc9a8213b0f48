// Package scenario holds whole-site tests on a fake clock, judged from MAAS's side.
package scenario

import (
	"testing"

	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

func TestFromBMCAddressToDeployedAndBack(t *testing.T) {
	sitetest.RunBoth(t, 0, func(w *sitetest.World) {
		t := w.T
		w.SetPolicies(`[{name: web, trigger: allocate, set: {hostname: 'web-{{.Seq | pad 2}}', pool: pool-a, tags: [web]}}]`)
		var ids []string
		for address, powerType := range map[string]string{"192.0.2.11": "ipmi", "192.0.2.12": "redfish"} {
			if err := w.MAAS.Rack(simulator.Server{PowerType: powerType, PowerAddress: address}); err != nil {
				t.Fatal(err)
			}
			ids = append(ids, w.Submit(`{kind: commission, bmc: {type: %s, address: %s, user: u, password: p}}`, powerType, address))
		}
		for _, id := range ids {
			result := w.Succeeded(w.Await(id)).Machines[0]
			if machine := w.Machine(result.SystemID); machine.Status != "ready" || machine.MACs[0] != result.PXEMAC || machine.Commissionings != 1 {
				t.Fatalf("commissioned as %s, but MAAS has %s", sitetest.Show(result), sitetest.Show(machine))
			}
		}
		before := w.MAAS.Machines()
		if len(before) != 2 {
			t.Fatalf("MAAS has %d records for 2 servers", len(before))
		}

		w.Submit(`{id: web, kind: allocate, count: 2, set: {interfaces: [{type: vlan, parents: [eth0], vid: 100, links: [{subnet: data}]}]}}`)
		w.Must(`{kind: deploy, allocation: web, distro_series: noble, user_data: "#!/bin/sh"}`)
		for _, machine := range w.MAAS.Machines() {
			if machine.Status != "deployed" || machine.Pool != "pool-a" || machine.Hostname[:5] != "web-0" || len(machine.Addresses) != 2 {
				t.Fatalf("deployed as %s", sitetest.Show(machine))
			}
		}

		w.Must(`{kind: release, allocation: web, quick_erase: true}`)
		for _, was := range before {
			now := w.Machine(was.SystemID)
			if now.Status != "ready" || now.Unerased || now.Hostname != was.Hostname || now.Pool != was.Pool || len(now.Tags) > 0 || now.Network != was.Network {
				t.Errorf("released as %s, was %s", sitetest.Show(now), sitetest.Show(was))
			}
		}
		if state := w.Allocation("web").State; state != "released" {
			t.Errorf("the allocation is %s", state)
		}
	})
}
