package allocation

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/api"
)

func runExample(w *world, name string) api.Intent {
	w.T.Helper()
	text, err := os.ReadFile("../../examples/" + name)
	if err != nil {
		w.T.Fatal(err)
	}
	return w.Must("%s", text)
}

// clusterOf checks each deployed node, and that there are just these, with these last parts of an address.
func clusterOf(w *world, addresses map[string]int) {
	w.T.Helper()
	nodes := w.InStatus("deployed")
	equal(w, "nodes", len(nodes), len(addresses))
	equal(w, "members", len(w.Allocation("cluster").Machines), len(addresses))
	for _, node := range nodes {
		contains(w, lineOf(node.Network, "bond0 "), "bond on eth1+eth2", "bond_mode=802.3ad", "bond_lacp_rate=fast", "mtu=9000")
		contains(w, node.Network, " vlan on bond0 vlan=fabric-0/100", " vlan on bond0 vlan=fabric-0/200",
			fmt.Sprintf("[static 203.0.113.0/25 203.0.113.%d]", addresses[node.Hostname]))
		contains(w, lineOf(node.Storage, "md0 "), "mounted at /\n")
		equal(w, "mirrors", strings.Count(node.Storage, "Active raid-1 device for md0"), 2)
		equal(w, "EFI mounts", strings.Count(node.Storage, "/boot/efi"), 1)
		equal(w, "deployments of noble", fmt.Sprint(node.Deployments, node.Series), "1noble")
	}
}

func TestClusterExample(t *testing.T) {
	const quickErase = "method: quick erase; a quick erase leaves most data readable, and MAAS may not report a disk on which it fails"
	both(t, 0, func(w *world) {
		for range 4 {
			add(w, server{}, server{Zone: "zone-a"}, server{Zone: "zone-b"})
		}
		before := w.MAAS.Machines()
		addresses := map[string]int{"control-1": 31, "control-2": 32, "control-3": 33}
		for seq := 1; seq <= 5; seq++ {
			addresses[fmt.Sprintf("worker-%02d", seq)] = 40 + seq
		}
		balanced := func() {
			w.T.Helper()
			zones := inZones(w.InStatus("deployed"))
			a, b, c := zones["default"], zones["zone-a"], zones["zone-b"]
			equal(w, fmt.Sprint("largest difference between ", zones), max(a, b, c)-min(a, b, c), 1)
		}

		created := runExample(w, "cluster/create.yaml")
		clusterOf(w, addresses)
		balanced()
		for i, zone := range []string{"default", "zone-a", "zone-b"} {
			contains(w, settings(w.Machine(created.Machines[i].SystemID)), fmt.Sprintf("control-%d.maas", i+1), "zone="+zone, "tags=[cluster control]")
		}

		first := w.InStatus("deployed")
		grown := runExample(w, "cluster/grow.yaml")
		addresses["worker-06"], addresses["worker-07"] = 46, 47
		clusterOf(w, addresses)
		balanced()

		equal(w, "notes", notesOf(runExample(w, "cluster/shrink.yaml")), quickErase+"\nMAAS has erased the disks of "+grown.Machines[1].SystemID)
		delete(addresses, "worker-07")
		clusterOf(w, addresses)
		equal(w, "erases", w.Machine(grown.Machines[1].SystemID).Erases, 1)
		for _, node := range first {
			now := w.Machine(node.SystemID)
			delete(now.Annotations, "maas_agent_stamp")
			delete(node.Annotations, "maas_agent_stamp")
			equal(w, "a node of the first eight", now, node)
		}

		for _, machine := range runExample(w, "cluster/release.yaml").Machines {
			equal(w, "notes", machine.Notes, []string{quickErase, "MAAS has erased the disks of " + machine.SystemID})
		}
		asBefore(w, before...)
		for _, machine := range w.MAAS.Machines() {
			equal(w, "unerased", machine.Unerased, false)
		}
	})
}

func TestAllocateExampleMeetsItsPolicy(t *testing.T) {
	both(t, 2, func(w *world) {
		text, err := os.ReadFile("../../examples/policies.yaml")
		if err != nil {
			w.T.Fatal(err)
		}
		w.SetPolicies(string(text))
		got := runExample(w, "allocate.yaml")
		equal(w, "policies", got.Policies, []string{"web"})
		contains(w, settings(w.Machine(idsOf(got)[1])), "web-02.example.test allocated", "pool=pool-a", "tags=[web]", "eth0.100")
	})
}
