package promises

import (
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/internal/simulator"
)

const (
	bmc      = `address: 192.0.2.11, user: u, password: ` + secret
	userData = `user_data: "#!/bin/sh\necho ` + secret + `"`
	labels   = `{hostname: 'web-{{.Seq}}', pool: pool-a, tags: [web], annotations: {team: shop}}`
	hardware = `{
		interfaces: [{name: bond0, type: bond, parents: [eth1, eth2]}, {type: vlan, parents: [eth0], vid: 100, links: [{subnet: data}]}],
		storage: {layout: blank, disks: [{name: a, match: {pick: smallest}, boot: true, partitions: [{size: 512MiB, fs: fat32, mount: /boot/efi}, {fs: ext4, mount: /}]}]}}`
)

var stories = slices.Concat(commissionStories, allocateStories, deployStories, releaseStories, otherStories, clusterStories)

// sends is a part of a story that sends intents all at once.
func sends(intents ...string) func(*rig) {
	return func(r *rig) {
		for _, intent := range intents {
			r.submit("%s", intent)
		}
	}
}

// did is a part of a story in which intents succeed one by one.
func did(intents ...string) func(*rig) {
	return func(r *rig) {
		for _, intent := range intents {
			r.must("%s", intent)
		}
	}
}

func then(parts ...func(*rig)) func(*rig) {
	return func(r *rig) {
		for _, part := range parts {
			part(r)
		}
	}
}

func racked(server simulator.Server) func(*rig) {
	server.PowerAddress = "192.0.2.11"
	return func(r *rig) { r.check(r.MAAS.Rack(server)) }
}

func faulty(machine int, what string) func(*rig) {
	return func(r *rig) { r.check(r.MAAS.Fault(r.nth(machine), what)) }
}

func once(status string, count int) func(*rig) {
	return func(r *rig) { r.awaitStatus(status, count) }
}

func after(length time.Duration) func(*rig) { return func(r *rig) { r.Pass(length) } }

// outsiderTakes has the holder of a key allocate a machine.
func outsiderTakes(key string, machine int) func(*rig) {
	return func(r *rig) {
		r.Outsider(key, http.MethodPost, "machines/?op=allocate", "system_id", r.nth(machine))
	}
}

var (
	enlisted     = then(racked(simulator.Server{Serial: "S1", PoweredOn: true}), once("new", 1))
	running      = racked(simulator.Server{PoweredOn: true, NeverEnlists: true})
	cancels      = sends(`{kind: cancel, intent: web}`)
	deployed     = did(`{id: web, kind: deploy, count: 1, set: ` + labels + `}`)
	commissionBy = func(power, more string) func(*rig) {
		return sends(`{id: web, kind: commission, set: {hostname: web}, bmc: {type: ` + power + `, ` + bmc + `}` + more + `}`)
	}
)

var commissionStories = []story{
	{name: "commission by IPMI", given: racked(simulator.Server{}), when: commissionBy("ipmi", ""), ends: "succeeded"},
	{name: "commission by Redfish", given: racked(simulator.Server{PowerType: "redfish"}), when: commissionBy("redfish", ""), ends: "succeeded"},
	{name: "commission with a restart", given: running, when: commissionBy("ipmi", ", boot: always"), ends: "succeeded"},
	{name: "commission a New machine", given: enlisted, when: commissionBy("ipmi", ""), ends: "succeeded"},
	{
		name: "commission again", machines: 1, ends: "succeeded",
		when: func(r *rig) { r.submit(`{kind: commission, recommission: true, machine: {system_id: %s}}`, r.nth(0)) },
	},
	{name: "commission fails", given: then(enlisted, faulty(0, "commissioning")), when: commissionBy("ipmi", ""), ends: "maas_failed"},
	{name: "commission with a dead BMC", given: racked(simulator.Server{Dead: true}), when: commissionBy("ipmi", ""), ends: "maas_failed"},
	{name: "commission times out", given: running, when: commissionBy("ipmi", ", timeout: 1m"), ends: "timeout"},
	{name: "commission cancelled while waiting", given: running, when: then(commissionBy("ipmi", ""), after(10*time.Second), cancels), ends: "cancelled succeeded"},
	{
		name: "commission cancelled while booting", given: racked(simulator.Server{PowerType: "redfish"}), racy: true,
		when: then(commissionBy("redfish", ""), after(5*time.Second), cancels), ends: "cancelled succeeded",
	},
	{
		name: "commission by policy", ends: "",
		given: func(r *rig) {
			r.SetPolicies(`[{name: all, trigger: discovered, commission: {}}, {name: named, trigger: ready, set: {hostname: web}}]`)
		},
		when: then(racked(simulator.Server{PoweredOn: true}), once("ready", 1)),
	},
}

var allocateStories = []story{
	{name: "allocate two", machines: 3, when: sends(`{id: web, kind: allocate, count: 2, set: ` + labels + `}`), ends: "succeeded"},
	{name: "allocate with network and storage", machines: 1, when: sends(`{id: web, kind: allocate, set: ` + hardware + `}`), ends: "succeeded"},
	{name: "allocate without a mark", machines: 1, when: sends(`{id: web, kind: allocate, mark: false, set: {pool: pool-a}}`), ends: "succeeded"},
	{
		name: "allocate by adopting", machines: 1, given: outsiderTakes(simulator.AdminKey, 0), ends: "succeeded",
		when: func(r *rig) {
			r.submit(`{id: web, kind: allocate, adopt: true, match: {system_id: %s}, set: %s}`, r.nth(0), labels)
		},
	},
	{
		name: "allocate one machine twice", machines: 2, given: outsiderTakes(simulator.UserKey, 0),
		when: sends(`{id: web, kind: allocate, set: {pool: pool-a}}`, `{id: db, kind: allocate, set: {pool: pool-a}}`), ends: "succeeded no_capacity",
	},
	{
		name: "allocate fails at its address", machines: 2, ends: "maas_refused",
		when: sends(`{id: web, kind: allocate, set: {tags: [web], interfaces: [{name: eth0, links: [{subnet: 198.51.100.0/24, mode: static, address: 198.51.100.210}]}]}}`),
	},
	{
		name: "allocate waits for a release", machines: 1, given: deployed, ends: "succeeded succeeded",
		when: sends(`{id: db, kind: allocate, wait: 1h, set: {hostname: db}}`, `{kind: release, allocation: web}`),
	},
	{name: "allocate cancelled while waiting", when: then(sends(`{id: web, kind: allocate, wait: 1h}`), after(time.Second), cancels), ends: "cancelled succeeded"},
}

var deployStories = []story{
	{name: "deploy two", machines: 3, when: sends(`{id: web, kind: deploy, count: 2, set: ` + labels + `, ` + userData + `}`), ends: "succeeded"},
	{
		name: "deploy an allocation", machines: 1, ends: "succeeded succeeded",
		when: sends(`{id: web, kind: allocate, members: [{name: a, `+userData+`}]}`, `{kind: deploy, allocation: web}`),
	},
	{
		name: "deploy behind a limit", machines: 2, given: func(r *rig) { r.Config.Limits.Deploying = 1 },
		when: sends(`{id: web, kind: deploy, count: 2}`), ends: "succeeded",
	},
	{
		name: "deploy fails and releases", machines: 1, given: faulty(0, "deploy"), ends: "maas_failed",
		when: sends(`{id: web, kind: deploy, count: 1, on_release: {quick_erase: true}, set: ` + labels + `, ` + userData + `}`),
	},
	{name: "deploy fails and keeps", machines: 1, given: faulty(0, "deploy"), when: sends(`{id: web, kind: deploy, count: 1, on_failure: keep}`), ends: "maas_failed"},
	{
		name: "deploy fails and replaces", machines: 2, given: faulty(0, "deploy"), ends: "succeeded",
		when: func(r *rig) {
			r.submit(`{id: web, kind: deploy, match: {system_id: %s}, on_failure: replace, set: {hostname: web}, %s}`, r.nth(0), userData)
		},
	},
	{
		name: "deploy a broken image", machines: 2, given: func(r *rig) { r.MAAS.BreakImage("jammy") }, ends: "maas_failed",
		when: sends(`{id: web, kind: deploy, count: 1, distro_series: jammy, on_failure: replace}`),
	},
	{
		name: "deploy a failed member again", machines: 1, when: sends(`{kind: deploy, allocation: web}`), ends: "succeeded",
		given: func(r *rig) {
			faulty(0, "deploy")(r)
			r.do(`{id: web, kind: deploy, count: 1, on_failure: keep, on_release: {quick_erase: true}, set: ` + labels + `}`)
			r.MAAS.ClearFault(r.nth(0))
		},
	},
	{
		name: "deploy replaces a member of an allocation", machines: 2, ends: "succeeded succeeded", given: faulty(0, "deploy"),
		when: func(r *rig) {
			r.submit(`{id: web, kind: allocate, match: {system_id: %s}, set: {hostname: web}}`, r.nth(0))
			r.submit(`{kind: deploy, allocation: web, on_failure: replace}`)
		},
	},
	{name: "deploy one more", machines: 2, given: deployed, when: sends(`{kind: deploy, allocation: web, grow: true, count: 1, set: ` + labels + `}`), ends: "succeeded"},
	{name: "deploy times out", machines: 1, given: faulty(0, "hang"), when: sends(`{id: web, kind: deploy, count: 1, timeout: 4m, set: {tags: [web]}}`), ends: "timeout"},
	{
		name: "deploy cancelled", machines: 2, given: then(faulty(0, "hang"), faulty(1, "hang")), ends: "cancelled succeeded",
		when: then(sends(`{id: web, kind: deploy, count: 2, set: {pool: pool-a}, `+userData+`}`), once("deploying", 2), cancels),
	},
}

var releaseStories = []story{
	{name: "release and restore", machines: 1, given: did(`{id: web, kind: deploy, count: 1, set: ` + hardware + `}`), when: sends(`{kind: release, allocation: web}`), ends: "succeeded"},
	{name: "release and erase", machines: 1, given: deployed, when: sends(`{kind: release, allocation: web, quick_erase: true}`), ends: "succeeded"},
	{
		name: "release fails to erase and is sent again", machines: 1, given: then(deployed, faulty(0, "erase")), racy: true, ends: "maas_failed succeeded",
		when: func(r *rig) {
			r.do(`{kind: release, allocation: web, quick_erase: true}`)
			r.MAAS.ClearFault(r.nth(0))
			r.submit(`{kind: release, allocation: web}`)
		},
	},
	{
		name: "release cancelled while erasing", machines: 1, given: deployed, racy: true, ends: "cancelled succeeded",
		when: then(sends(`{id: bye, kind: release, allocation: web, secure_erase: true}`), once("disk_erasing", 1), sends(`{kind: cancel, intent: bye}`), once("ready", 1)),
	},
	{
		name: "release by force", machines: 1, given: outsiderTakes(simulator.UserKey, 0), ends: "succeeded",
		when: func(r *rig) {
			r.submit(`{kind: release, force: true, quick_erase: true, machine: {system_id: %s}}`, r.nth(0))
		},
	},
	{
		name: "release erases a Ready machine", machines: 1, ends: "succeeded",
		when: func(r *rig) {
			r.submit(`{kind: release, force: true, quick_erase: true, machine: {system_id: %s}}`, r.nth(0))
		},
	},
	{
		name: "release of what another has taken", machines: 1, given: deployed, ends: "succeeded",
		when: func(r *rig) {
			id := r.nth(0)
			r.meddle(simulator.AdminKey, http.MethodPost, "machines/"+id+"/?op=release", id, nil)
			r.awaitStatus("ready", 1)
			r.meddle(simulator.UserKey, http.MethodPost, "machines/?op=allocate", id, url.Values{"system_id": {id}})
			r.submit(`{kind: release, allocation: web}`)
		},
	},
	{
		name: "release at the end of a lease", machines: 1, when: once("ready", 1),
		given: did(`{id: web, kind: deploy, count: 1, ttl: 4m, on_release: {quick_erase: true}, set: {hostname: web}}`),
	},
}

var otherStories = []story{
	{
		name: "configure a free machine", machines: 1, ends: "succeeded",
		when: func(r *rig) { r.submit(`{kind: configure, machine: {system_id: %s}, set: %s}`, r.nth(0), hardware) },
	},
	{name: "configure an allocation", machines: 1, given: did(`{id: web, kind: allocate}`), when: sends(`{kind: configure, allocation: web, set: ` + labels + `}`), ends: "succeeded"},
	{
		name: "configure fails and reverts", machines: 1, given: did(`{id: web, kind: allocate}`), ends: "maas_refused",
		when: sends(`{kind: configure, allocation: web, set: {hostname: web, interfaces: [{name: eth0, links: [{subnet: 198.51.100.0/24, mode: static, address: 198.51.100.210}]}]}}`),
	},
	{name: "power cycle", machines: 1, given: deployed, when: sends(`{kind: power, allocation: web, state: cycle}`), ends: "succeeded"},
	{
		name: "power off and on", machines: 1, given: deployed, ends: "succeeded succeeded",
		when: sends(`{kind: power, allocation: web, state: "off"}`, `{kind: power, allocation: web, state: "on"}`),
	},
	{name: "power fails", machines: 1, given: then(deployed, faulty(0, "power")), when: sends(`{kind: power, allocation: web, state: cycle}`), ends: "maas_failed"},
	{name: "renew", machines: 1, given: did(`{id: web, kind: allocate, ttl: 4m}`), when: then(sends(`{kind: renew, allocation: web, ttl: 1d}`), after(4*time.Minute)), ends: "succeeded"},
	{name: "cancel what has ended", machines: 1, given: did(`{id: web, kind: allocate}`), when: cancels, ends: "succeeded"},
	{
		name: "rejected and repeated", machines: 1, ends: "invalid succeeded succeeded",
		when: sends(`{id: bad, kind: deploy, count: 1000, `+userData+`}`, `{id: web, kind: allocate}`, `{id: web, kind: allocate}`),
	},
}
