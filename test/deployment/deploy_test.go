package deployment

import (
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

func TestEachOptionReachesMAASAndNoOther(t *testing.T) {
	run(t, 1, func(w world) {
		for fields, want := range map[string]url.Values{
			``:                     {},
			`distro_series: noble`: {"distro_series": {"noble"}},
			`hwe_kernel: hwe-22.04, comment: für dich`: {"hwe_kernel": {"hwe-22.04"}, "comment": {"für dich"}},
			`install_kvm: true`:                        {"install_kvm": {"true"}},
			`register_vmhost: true`:                    {"register_vmhost": {"true"}},
			`ephemeral: true`:                          {"ephemeral_deploy": {"true"}},
			`enable_hw_sync: true`:                     {"enable_hw_sync": {"true"}},
		} {
			w.Must(`{kind: deploy, allocation: web, match: {}, %s}`, fields)
			machine := w.Machine(w.ids[0])
			want.Set("agent_name", machine.DeployOptions.Get("agent_name"))
			w.expect(machine.Status == "deployed" && reflect.DeepEqual(machine.DeployOptions, want), "the form for "+fields, machine.DeployOptions)
			// The VM host options overwrite the agent_name, and the machine must still be ours.
			w.Must(`{kind: release, allocation: web}`)
			w.inStatus("ready", 1)
		}
	})
}

func TestUserDataArrivesByteForByteAndShowsNowhere(t *testing.T) {
	run(t, 4, func(w world) {
		texts := []string{"#cloud-config\r\nmotd: Grüße 世界 🚀\n\n", "aGVsbG8gd29ybGQ=", "## template: jinja\n{{ v1.instance_id }} {{.Seq}}", " \ttabs+and%20signs&= "}
		var ids []string
		for _, text := range texts {
			ids = append(ids, w.Send("", api.Request{Kind: api.KindDeploy, Match: &api.Match{}, UserData: text}))
		}
		for i, id := range ids {
			got := w.Machine(w.Succeeded(w.Await(id)).Machines[0].SystemID).UserData
			w.expect(string(got) == texts[i], texts[i], string(got))
		}
		shown := sitetest.Show(w.Events("", "")) + w.Log()
		w.expect(!strings.Contains(shown, "motd") && !strings.Contains(shown, texts[1]), "no user data in events or the log")
	})
}

func TestMembersKeepTheirOwnUserDataUntilTheyAreDeployed(t *testing.T) {
	run(t, 2, func(w world) {
		w.Must(`{id: pair, kind: allocate, members: [{name: a, user_data: own}, {name: b}]}`)
		w.Restart()
		for _, member := range w.Must(`{kind: deploy, allocation: pair, user_data: shared}`).Machines {
			got := string(w.Machine(member.SystemID).UserData)
			w.expect(got == map[string]string{"a": "own", "b": "shared"}[member.Member], "each member's user data", member, got)
		}
	})
}

func TestWhatMAASRefusesIsAskedOnceAndLeavesNothingHeld(t *testing.T) {
	run(t, 1, func(w world) {
		before := w.Machine(w.ids[0])
		for i, c := range []struct {
			fields string
			code   api.Code
			word   string
		}{
			{`hwe_kernel: hwe-99.04, on_failure: replace`, api.CodeMAASRefused, "hwe-99.04"},
			{`hwe_kernel: hwe-99.04, on_failure: keep`, api.CodeMAASRefused, "hwe-99.04"},
			{`hwe_kernel: hwe-99.04, on_release: {erase: true}`, api.CodeMAASRefused, "hwe-99.04"},
			{`hwe_kernel: hwe-99.04`, api.CodeMAASRefused, "hwe-99.04"},
			{`install_rackd: true`, api.CodeUnsupported, "rackd"},
		} {
			result := w.Failed(w.Do(`{kind: deploy, match: {}, set: {hostname: web}, %s}`, c.fields), c.code, c.word)
			after := w.Machine(w.ids[0])
			w.expect(len(w.calls("deploy")) == i+1 && took(result) < time.Minute, "one quick call for "+c.fields, result)
			w.expect(after.Status == "ready" && after.Hostname == before.Hostname && len(after.Tags) == 0 && !result.Machines[0].Held, "it as it was", after)
		}
		w.refused("", `{kind: deploy, match: {}, hwe_kernel: lowlatency}`, api.CodeInvalid, "lowlatency")
	})
}

func TestTheHostnameIsSetBeforeTheDeployment(t *testing.T) {
	run(t, 1, func(w world) {
		w.Must(`{id: web, kind: allocate, match: {}}`)
		id := w.Submit(`{kind: deploy, allocation: web, set: {hostname: web-1, domain: example.test}}`)
		w.awaitCount("deploying", 1)
		writes := w.Writes()
		w.expect(w.Machine(w.ids[0]).Hostname == "web-1" && writes[len(writes)-1].Op == "deploy", "the name, then the deploy call", writes)
		result := w.Succeeded(w.Await(id)).Machines[0]
		w.expect(result.FQDN == "web-1.example.test" && result.Status == "deployed" && result.Held, "the deployed machine", result)
		w.expect(len(result.IPAddresses) == 1 && slices.Equal(result.IPAddresses, w.Machine(w.ids[0]).Addresses), "the address that MAAS gave it", result)
	})
}

func TestDeployByMachine(t *testing.T) {
	run(t, 3, func(w world) {
		free, theirs := w.Machine(w.ids[2]), w.ids[1]
		result := w.Must(`{id: one, kind: deploy, machine: {mac: "%s"}, ttl: 1h}`, free.MACs[0])
		allocation := w.Allocation("one")
		w.expect(result.Allocation == "one" && allocation.Machines[0].SystemID == free.SystemID && !allocation.ExpiresAt.IsZero(), "a leased allocation", allocation)

		w.Must(`{id: held, kind: allocate, match: {system_id: %s}}`, w.ids[0])
		w.Must(`{kind: deploy, match: {}, timeout: 1h, allocation: other}`)
		w.expect(w.Machine(w.ids[0]).Status == "allocated", "that a match leaves a held machine alone")
		w.Must(`{kind: release, allocation: other}`)
		result = w.Must(`{kind: deploy, machine: {system_id: %s}}`, w.ids[0])
		w.expect(result.Allocation == "held", "the allocation that it was in", result)

		w.refused("", `{kind: deploy, allocation: held, machine: {system_id: `+theirs+`}}`, api.CodeWrongState, "not in allocation held")
		w.Outsider(simulator.UserKey, "POST", "machines/?op=allocate", "system_id", theirs)
		w.refused("", `{kind: deploy, machine: {system_id: `+theirs+`}}`, api.CodeWrongState, "allocated")
		w.refused("", `{kind: deploy, machine: {hostname: nowhere}}`, api.CodeNotFound, "nowhere")
		w.refused("", `{kind: deploy, allocation: nothing}`, api.CodeNotFound, "nothing")
		w.refused("", `{kind: deploy, allocation: other}`, api.CodeWrongState, "released")

		waiting := w.Submit(`{kind: deploy, machine: {system_id: %s}, wait: 1h}`, theirs)
		w.Pass(10 * time.Minute)
		w.admin(theirs, "release")
		w.Succeeded(w.Await(waiting))
		w.inStatus("deployed", 3)
	})
}

func TestDeployedMembersAreSkipped(t *testing.T) {
	run(t, 2, func(w world) {
		first := w.deployed(`distro_series: focal`)
		w.Must(`{kind: allocate, allocation: web, grow: true, match: {}}`)
		result := w.Must(`{kind: deploy, allocation: web, distro_series: focal}`)
		w.inStatus("deployed", 2)
		w.expect(len(result.Machines) == 2 && len(w.calls("deploy")) == 2 && w.Machine(first).Series == "focal", "one more deployment", result)
		w.untouched(func() { w.Must(`{kind: deploy, allocation: web}`) })
	})
}

func TestDeployTakesTheFieldsOfAllocate(t *testing.T) {
	run(t, 0, func(w world) {
		for _, zone := range []string{"zone-a", "zone-a", "zone-a", "zone-b"} {
			w.MAAS.AddReady(simulator.Server{Zone: zone})
		}
		result := w.Must(`{kind: deploy, allocation: web, count: 2, spread: zone, labels: {team: shop}}`)
		w.expect(result.Machines[0].Zone != result.Machines[1].Zone && w.Allocation("web").Labels["team"] == "shop", "two zones", result)
		w.refused("", `{kind: deploy, allocation: web, match: {}}`, api.CodeWrongState, "grow")
		w.refused("", `{kind: deploy, count: 3}`, api.CodeNoCapacity)

		w.Must(`{id: quiet, kind: allocate, match: {}, mark: false}`)
		w.Must(`{kind: deploy, allocation: quiet}`)

		last := w.InStatus("ready")[0].SystemID
		w.Outsider(simulator.AdminKey, "POST", "machines/?op=allocate", "system_id", last)
		w.Must(`{id: mine, kind: deploy, match: {system_id: %s}, adopt: true}`, last)
		w.inStatus("deployed", 4)
		w.Must(`{kind: release, allocation: mine}`)
		w.inStatus("ready", 1)
	})
}

func TestIntentsSentTogetherTakeEffectInOrder(t *testing.T) {
	run(t, 1, func(w world) {
		var ids []string
		for _, intent := range []string{
			`{kind: allocate, allocation: web, match: {}}`, `{kind: deploy, allocation: web}`, `{kind: release, allocation: web}`,
			`{kind: deploy, allocation: web, match: {}, distro_series: noble}`,
		} {
			ids = append(ids, w.Submit("%s", intent))
		}
		for _, id := range ids {
			w.Succeeded(w.Await(id))
		}
		machine := w.Machine(w.ids[0])
		w.expect(machine.Status == "deployed" && machine.Series == "noble" && machine.Deployments == 2, "the second deployment", machine)
	})
}
