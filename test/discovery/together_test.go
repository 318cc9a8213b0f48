package discovery

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

const staticAddress = `set: {interfaces: [{name: eth0, links: [{subnet: pxe, mode: static, address: 198.51.100.50}]}]}`

func (w world) hasStaticAddress(intent api.Intent) {
	w.T.Helper()
	w.ready(intent)
	w.Pass(6 * time.Minute)
	machine := w.ready(intent)
	w.want(slices.Equal(machine.Addresses, []string{"198.51.100.50"}), "the static address, to last", machine)
}

func TestConfigureByAnyKeyWaitsForCommissioning(t *testing.T) {
	runEach(t, []string{"system_id: ID", "hostname: vm-1.maas", "mac: 02005EAABB01", "serial: s1", "bmc_mac: 02005EAABB02", "power_address: " + address},
		func(w world, key string) {
			id := w.MAAS.AddReady(server{Hostname: "vm-1", PowerAddress: address, MACs: []string{mac}, BMCMAC: "02:00:5e:aa:bb:02", Serial: "S1"})
			w.admin("POST", "machines/"+id+"/?op=commission")
			w.hasStaticAddress(w.Do(`{kind: configure, machine: {%s}, %s}`, strings.Replace(key, "ID", id, 1), staticAddress))
		})
}

func TestConfigureOfAMachineThatFailsCommissioning(t *testing.T) {
	run(t, func(w world) {
		w.fault(w.MAAS.AddVM(server{Hostname: "vm-1"}), "commissioning")
		w.Failed(w.Do(`{kind: configure, machine: {hostname: vm-1}, %s}`, staticAddress), api.CodeWrongState, "failed_commissioning")
		w.Failed(w.Do(`{kind: configure, machine: {hostname: vm-2}, %s}`, staticAddress), api.CodeNotFound, "vm-2")
		w.noWrites()
	})
}

func TestConfigureFollowsAnEarlierCommission(t *testing.T) {
	runEach(t, []string{"unknown", "new", "ready"}, func(w world, status string) {
		s := server{PowerType: "redfish", PowerAddress: address, MACs: []string{mac}}
		key := "mac: '" + mac + "'"
		switch w.Start(); status {
		case "unknown":
			w.rack(s)
			key = "power_address: " + address
		case "new":
			w.enlisted(s)
		case "ready":
			w.MAAS.AddReady(s)
		}
		w.Pass(time.Minute)
		w.Submit(byBMC, "redfish", "recommission: true")
		w.hasStaticAddress(w.Do(`{kind: configure, machine: {%s}, %s}`, key, staticAddress))
	})
}

func TestConfigureFollowsThePolicies(t *testing.T) {
	run(t, func(w world) {
		w.SetPolicies(rackPolicies)
		id := w.enlisting(server{PowerAddress: address, Serial: "S1"})
		named := w.Submit(`{kind: configure, machine: {system_id: %s}, set: {hostname: mine}}`, id)
		w.hasStaticAddress(w.Do(`{kind: configure, machine: {system_id: %s}, %s}`, id, staticAddress))
		machine := w.ready(w.Await(named))
		w.want(machine.Hostname == "mine" && machine.Zone == "zone-a", "its own name over the policies'", machine)
	})
}

func TestConfigureFollowsTheReadyPolicies(t *testing.T) {
	run(t, func(w world) {
		w.SetPolicies(rackPolicies)
		id := w.MAAS.AddVM(server{Serial: "S1"})
		machine := w.ready(w.Do(`{kind: configure, machine: {system_id: %s}, set: {hostname: mine}}`, id))
		w.want(machine.Hostname == "mine" && slices.Contains(machine.Tags, "checked"), "its own name over the policy's", machine)
	})
}

func TestDeployFollowsAnEarlierCommission(t *testing.T) {
	run(t, func(w world) {
		w.Start()
		id := w.enlisted(server{PowerAddress: address, MACs: []string{mac}})
		w.Submit(byBMC, "ipmi", "")
		w.Must(`{kind: deploy, machine: {mac: "%s"}}`, mac)
		w.want(w.Machine(id).Status == "deployed", "deployed", w.Machine(id))
	})
}

func TestLaterIntentForOneServerHasTheLastWord(t *testing.T) {
	runEach(t, bothEnds, func(w world, powerType string) {
		w.rack(server{PowerType: powerType, PowerAddress: address})
		first := w.Submit(byBMC, powerType, "set: {hostname: first}")
		second := w.Submit(`{kind: commission, bmc: {type: %s, address: "https://%s:443", user: u, password: p}, set: {hostname: second}}`, powerType, address)
		w.waitsFor(second, first)
		w.Succeeded(w.Await(first))
		w.want(w.readyOnce(w.Await(second)).Hostname == "second" && w.calls("") == 1, "the second name, and one create", w.Writes())
	})
}

func TestIntentThatOnlyWaitsHoldsUpNoneThatCanBoot(t *testing.T) {
	runEach(t, bothEnds, func(w world, powerType string) {
		w.Config.Limits.Commissioning = 1
		w.rack(server{PowerType: powerType, PowerAddress: address})
		waiting := w.Submit(`{kind: commission, timeout: 20m, machine: {power_address: %s}}`, address)
		w.Must(byBMC, powerType, "timeout: 20m")
		w.readyOnce(w.Await(waiting))
	})
}

func TestSecondIntentTakesOverFromACancelledOne(t *testing.T) {
	runEach(t, bothEnds, func(w world, powerType string) {
		w.rack(server{PowerType: powerType, PowerAddress: address})
		first, second := w.Submit(byBMC, powerType, ""), w.Submit(byBMC, powerType, "")
		w.waitsFor(first, "boot and enlist")
		w.Pass(20 * time.Second)
		w.Must(`{kind: cancel, intent: %s}`, first)
		w.readyOnce(w.Await(second))
	})
}
