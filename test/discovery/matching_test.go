package discovery

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

// secondKeys has the parameters that tell machines apart for each type. The last one differs in these tests.
var secondKeys = map[string]string{
	"redfish": "node_id", "mscm": "node_id", "recs_box": "node_id", "virsh": "power_id", "lxd": "project instance_name",
	"proxmox": "power_vm_name", "vmware": "power_uuid", "moonshot": "power_hwaddress", "msftocs": "blade_id", "sm15k": "system_id",
	"ucsm": "uuid", "hmc": "server_name lpar", "hmcz": "power_partition_name", "apc": "node_outlet", "eaton": "node_outlet",
	"raritan": "node_outlet", "dli": "outlet_id", "ipmi": "", "amt": "", "openbmc": "", "wedge": "",
}

func node(powerType string, n int) map[string]string {
	parameters, names := map[string]string{}, strings.Fields(secondKeys[powerType])
	for i, name := range names {
		if parameters[name] = "shared"; i == len(names)-1 {
			parameters[name] = fmt.Sprint(n)
		}
	}
	return parameters
}

func TestEveryPowerType(t *testing.T) {
	types := slices.Sorted(maps.Keys(secondKeys))
	if rest := model.Without(model.PowerTypes(), types...); !slices.Equal(rest, []string{"manual", "webhook"}) {
		t.Fatalf("power types with no test: %v", rest)
	}
	run(t, func(w world) {
		const intent = `{kind: commission, bmc: {type: %s, address: %s, user: admin, password: p, parameters: %s}}`
		known, sent := map[string]string{}, map[string]string{}
		at := func(i int) string { return fmt.Sprintf("192.0.2.%d", i+1) }
		for i, powerType := range types {
			if secondKeys[powerType] != "" {
				known[powerType] = w.MAAS.AddReady(server{PowerType: powerType, PowerAddress: at(i), PowerParameters: node(powerType, 1)})
			}
			w.rack(server{PowerType: powerType, PowerAddress: at(i), PowerParameters: node(powerType, 2), Serial: powerType})
		}
		for i, powerType := range types {
			sent[powerType] = w.Submit(intent, powerType, at(i), sitetest.Show(node(powerType, 2)))
		}
		for i, powerType := range types {
			machine := w.ready(w.Await(sent[powerType]))
			w.want(machine.Serial == powerType && machine.PowerCycles == 0, "the unknown "+powerType+" server", machine)
			if secondKeys[powerType] == "" {
				continue
			}
			neighbour := w.ready(w.Do(intent, powerType, at(i), sitetest.Show(node(powerType, 1))))
			w.want(neighbour.SystemID == known[powerType] && neighbour.PowerCalls == 0, "its neighbour, untouched", neighbour)
			w.Failed(w.Do(intent, powerType, at(i), "{}"), api.CodeAmbiguous, machine.SystemID, neighbour.SystemID)
		}
		w.records(len(types) + len(known))
	})
}

func TestWebhookIsKnownByItsQueryURI(t *testing.T) {
	run(t, func(w world) {
		uri := func(n int) string { return fmt.Sprintf("https://192.0.2.10/power/%d", n) }
		var ids []string
		for n := range 2 {
			ids = append(ids, w.MAAS.AddReady(server{PowerType: "webhook", PowerParameters: map[string]string{"power_query_uri": uri(n)}}))
		}
		found := w.ready(w.Do(`{kind: commission, bmc: {type: webhook, parameters: {power_query_uri: "%s"}}}`, uri(1)))
		w.want(found.SystemID == ids[1], "the second", found)
		w.Failed(w.Do(`{kind: commission, bmc: {type: webhook, address: "%s"}}`, uri(2)), api.CodeInvalid, "power_on_uri and power_off_uri")
		w.noWrites()
	})
}

func TestManualPowerWaitsForAPerson(t *testing.T) {
	run(t, func(w world) {
		w.rack(server{PowerType: "manual", MACs: []string{mac}})
		id := w.Submit(`{kind: commission, machine: {mac: "%s"}, bmc: {type: manual}}`, mac)
		w.waitsFor(id, "switch the server on")
		w.boot(mac)
		w.readyOnce(w.Await(id))
	})
}

func TestAddressSpellings(t *testing.T) {
	run(t, func(w world) {
		w.Names["bmc-5.example.test"], w.Names["bmc-6.example.test"] = []string{"192.0.2.5"}, []string{"2001:db8::6", "192.0.2.6"}
		spellings := map[string][]string{
			"192.0.2.1":          {"192.0.2.1:623", "https://192.0.2.1:443/redfish/v1", "ipmi://192.0.2.1", "192.000.002.001", "::ffff:192.0.2.1"},
			"192.0.2.1:6230":     {"ipmi://192.0.2.1:6230"},
			"192.0.2.2:623":      {"192.0.2.2"},
			"2001:db8::3":        {"2001:DB8:0:0:0:0:0:3", "[2001:db8::3]:623", "https://[2001:0db8::0003]/redfish/v1/"},
			"BMC-4.example.test": {"bmc-4.EXAMPLE.test.", "https://bmc-4.example.test"},
			"192.0.2.5":          {"bmc-5.example.test"},
			"bmc-6.example.test": {"192.0.2.6", "2001:db8::6"},
		}
		ids := map[string]string{}
		for stored := range spellings {
			ids[stored] = w.MAAS.AddReady(server{PowerAddress: stored})
		}
		for stored, typed := range spellings {
			for _, spelling := range typed {
				for _, field := range []string{`bmc: {type: ipmi, address: "%s"}`, `machine: {power_address: "%s"}`} {
					found := w.ready(w.Do(`{kind: commission, timeout: 1m, `+field+`}`, spelling))
					w.want(found.SystemID == ids[stored], spelling+" to find "+stored, found)
				}
			}
		}
		w.noWrites()
	})
}

func TestAddressIsWrittenAsMAASTakesIt(t *testing.T) {
	for powerType, typed := range map[string]string{"ipmi": "ipmi://192.000.002.010:623", "redfish": "https://192.0.2.10/redfish/v1/Systems/1/"} {
		runEach(t, []string{powerType}, func(w world, _ string) {
			w.rack(server{PowerType: powerType, PowerAddress: address})
			w.readyOnce(w.Do(`{kind: commission, bmc: {type: %s, address: "%s", user: u, password: p}}`, powerType, typed))
			w.want(w.Writes()[0].Form.Get("power_parameters_power_address") == address, "the bare address", w.Writes()[0])
		})
	}
}

func TestServerNamedByDNSEnlistsUnderItsIPAddress(t *testing.T) {
	runEach(t, []string{"resolved", "unresolved"}, func(w world, name string) {
		if name == "resolved" {
			w.Names["bmc.example.test"] = []string{address}
		}
		w.rack(server{PowerAddress: address})
		id := w.Submit(`{kind: commission, bmc: {type: ipmi, address: bmc.example.test, user: u, password: p}}`)
		w.waitsFor(id, "boot and enlist")
		w.boot(address) // The simulator resolves no names.
		if name == "resolved" {
			w.readyOnce(w.Await(id))
			return
		}
		result := w.Failed(w.Await(id), api.CodeTimeout, "did not enlist", "mac or serial")
		w.want(noted(result, "cannot resolve bmc.example.test") && w.records(1)[0].Status == "new", "a note, and the server left alone", result)
		w.want(w.calls("abort")+w.calls("power_off") == 0, "no power call for a server that may be in use", w.Writes())
	})
}

func TestEveryKeyInEveryStatus(t *testing.T) {
	post := func(w world, id, op string, form ...string) { w.admin("POST", "machines/"+id+"/?op="+op, form...) }
	after := func(fault, op string) func(world, server) string {
		return func(w world, s server) string {
			id := w.MAAS.AddReady(s)
			if fault != "" {
				w.fault(id, fault)
				defer w.MAAS.ClearFault(id)
				defer w.Pass(11 * time.Minute)
			}
			post(w, id, op)
			return id
		}
	}
	released := func(form ...string) func(world, server) string {
		return func(w world, s server) string {
			id := w.deployed(s)
			post(w, id, "release", form...)
			return id
		}
	}
	for status, test := range map[string]struct {
		reach  func(world, server) string
		unused bool
	}{
		"new":                  {world.enlisted, true},
		"ready":                {func(w world, s server) string { return w.MAAS.AddReady(s) }, true},
		"commissioning":        {after("", "commission"), true},
		"testing":              {after("", "test"), true},
		"failed_commissioning": {after("commissioning", "commission"), true},
		"failed_testing":       {after("testing", "commission"), true},
		"deploying":            {after("", "deploy"), false},
		"failed_deployment":    {after("deploy", "deploy"), false},
		"deployed":             {world.deployed, false},
		"disk_erasing":         {released("erase", "true"), false},
		"allocated": {func(w world, s server) string {
			id := w.MAAS.AddReady(s)
			w.Outsider(simulator.UserKey, "POST", "machines/?op=allocate", "system_id", id)
			return id
		}, false},
		"broken": {func(w world, s server) string {
			id := after("", "deploy")(w, s)
			post(w, id, "mark_broken")
			return id
		}, false},
	} {
		runEach(t, []string{status}, func(w world, _ string) {
			w.MAAS.AddReady(server{})
			id := test.reach(w, server{PowerAddress: address, MACs: []string{mac}, BMCMAC: "02:00:5e:aa:bb:02", Serial: "AB12CD1"})
			before := w.Machine(id)
			w.want(before.Status == status, status, before)
			var intents []string
			for _, key := range []string{
				"serial: ab12cd1", "system_id: " + id, "hostname: " + strings.ToUpper(before.Hostname), "hostname: " + before.Hostname + ".maas",
				"mac: '" + mac + "'", "bmc_mac: 02005EAABB02", "power_address: " + address,
			} {
				intents = append(intents, w.Submit(`{kind: commission, machine: {%s}}`, key))
			}
			for _, intent := range intents {
				if test.unused {
					w.want(w.ready(w.Await(intent)).SystemID == id, "the machine", intent)
				} else {
					w.Failed(w.Await(intent), api.CodeWrongState, id, status)
				}
			}
			commissions := map[bool]int{true: 1}[status == "new" || test.unused && strings.HasPrefix(status, "failed")]
			if status == "failed_testing" {
				commissions++ // It is marked broken first.
			}
			w.want(len(w.Writes()) == commissions, fmt.Sprint(commissions, " writes"), w.Writes())
		})
	}
}

func TestKeysThatFitNothingOrTwo(t *testing.T) {
	run(t, func(w world) {
		one, two := w.MAAS.AddReady(server{Hostname: "one", Serial: "SAME"}), w.MAAS.AddReady(server{Hostname: "two", Serial: "SAME", MACs: []string{mac}})
		w.Failed(w.Do(`{kind: commission, machine: {serial: SAME}}`), api.CodeAmbiguous, one, two)
		w.Failed(w.Do(`{kind: commission, machine: {hostname: one, mac: "%s"}}`, mac), api.CodeAmbiguous, "hostname one fits one", "but mac")
		w.want(w.ready(w.Do(`{kind: commission, machine: {hostname: two, serial: SAME}}`)).SystemID == two, "the one that fits both")
		for _, key := range []string{"hostname: three", "hostname: one.example.test", "system_id: zzzzzz"} {
			w.Failed(w.Do(`{kind: commission, machine: {%s}}`, key), api.CodeNotFound, "bmc, mac or serial")
			w.want(w.Plan(`{kind: commission, machine: {%s}}`, key).Error.Code == api.CodeNotFound, "the plan to say so too")
		}
		w.noWrites()
	})
}

func TestSecondKeyThatMAASLacks(t *testing.T) {
	const intent = `{kind: commission, bmc: {type: redfish, address: ` + address + `, user: u, password: p, parameters: {node_id: %d}}}`
	t.Run("is given to a server that was booted by it", func(t *testing.T) {
		run(t, func(w world) {
			w.rack(server{PowerType: "redfish", PowerAddress: address})
			machine := w.readyOnce(w.Do(intent, 1))
			_, power := w.MAAS.Do(simulator.AdminKey, "GET", "machines/"+machine.SystemID+"/?op=power_parameters", nil)
			w.want(strings.Contains(string(power), `"node_id": "1"`) && machine.PowerUser == "maas", "the node id, with MAAS's own login", string(power))
		})
	})
	t.Run("is not guessed among neighbours", func(t *testing.T) {
		run(t, func(w world) {
			keyless := w.MAAS.AddReady(server{PowerType: "redfish", PowerAddress: address})
			w.MAAS.AddReady(server{PowerType: "redfish", PowerAddress: address, PowerParameters: node("redfish", 2)})
			w.Failed(w.Do(intent, 3), api.CodeAmbiguous, keyless, "serial")
			w.noWrites()
		})
	})
	t.Run("may be the other of two", func(t *testing.T) {
		run(t, func(w world) {
			const vm = `{kind: commission, bmc: {type: vmware, address: ` + address + `, parameters: {%s}}}`
			id := w.MAAS.AddReady(server{PowerType: "vmware", PowerAddress: address, PowerParameters: map[string]string{"power_vm_name": "a"}})
			w.ready(w.Do(vm, "power_vm_name: a, power_uuid: u1"))
			w.Failed(w.Do(vm, "power_uuid: u2"), api.CodeAmbiguous, id)
			w.noWrites()
		})
	})
}
