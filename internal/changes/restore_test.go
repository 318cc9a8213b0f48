package changes_test

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/internal/changes"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

// difference lists the lines that are new, then those that are gone.
func difference(before, after []string) []string {
	var found []string
	for _, line := range after {
		if !slices.Contains(before, line) {
			found = append(found, "+ "+line)
		}
	}
	for _, line := range before {
		if !slices.Contains(after, line) {
			found = append(found, "- "+line)
		}
	}
	return found
}

func TestRestoreKeepsWhatAnOperatorHasChanged(t *testing.T) {
	const vlan = `interfaces: [{type: vlan, parents: [eth0], vid: 100, links: [{address: 203.0.113.10, default_gateway: true}]}]`
	for _, test := range []struct{ name, ours, theirs, later, left, kept string }{
		{name: "a name", ours: `{hostname: web, pool: pool-a, tags: [web]}`, theirs: `{hostname: mine, tags: [x]}`, left: `
			+ mine maas default default [x] map[]
			- first maas default default [] map[]`,
			kept: `hostname stays "mine", since someone has changed it; it was "first"`},
		{name: "an MTU", ours: `interfaces: [{name: pxe0, match: {boot: true}, mtu: 9000}]`, theirs: `interfaces: [{name: pxe0, mtu: 4000}]`, left: `
			+ eth0 physical vlan=fabric-0/0 mtu=4000 [auto 198.51.100.0/24]
			- eth0 physical vlan=fabric-0/0 [auto 198.51.100.0/24]`,
			kept: `the mtu of eth0 is left, since someone has changed it`},
		{name: "an MTU between two of our sets", ours: `interfaces: [{name: a, match: {name: eth1}}]`, theirs: `interfaces: [{name: a, mtu: 4000}]`,
			later: `interfaces: [{name: a, mtu: 9000}]`, left: `
			+ eth1 physical mtu=4000
			- eth1 physical`},
		{name: "an address in place of ours", ours: `interfaces: [{name: eth0, links: [{address: 198.51.100.9}]}]`,
			theirs: `interfaces: [{name: eth0, links: [{address: 198.51.100.8}]}]`, left: `
			+ eth0 physical vlan=fabric-0/0 [static 198.51.100.0/24 198.51.100.8]
			- eth0 physical vlan=fabric-0/0 [auto 198.51.100.0/24]`,
			kept: `eth0 keeps static 198.51.100.8 on 198.51.100.0/24 in place of its first links, since someone has added that`},
		{name: "an address beside ours", ours: vlan, theirs: `interfaces: [{name: eth0.100, links: [{address: 203.0.113.10}, {address: 203.0.113.11}]}]`,
			left: `+ eth0.100 vlan on eth0 vlan=fabric-0/100 [static 203.0.113.0/25 203.0.113.11]`,
			kept: `eth0.100 is left, since someone has changed it or built on it`},
		{name: "a gateway", ours: vlan, theirs: `interfaces: [{name: eth0, links: [{subnet: pxe, default_gateway: true}]}]`, left: `
			+ eth0 physical vlan=fabric-0/0 [auto 198.51.100.0/24 gateway]
			- eth0 physical vlan=fabric-0/0 [auto 198.51.100.0/24]`},
		{name: "a VLAN on our bond", ours: `interfaces: [{name: b, type: bond, parents: [eth0, eth1]}]`, theirs: `interfaces: [{type: vlan, parents: [b], vid: 200}]`, left: `
			+ b bond on eth0+eth1 vlan=fabric-0/0 bond_downdelay=0 bond_lacp_rate=fast bond_miimon=100 bond_mode=balance-rr bond_num_grat_arp=1 bond_updelay=0 bond_xmit_hash_policy=layer2
			+ b.200 vlan on b vlan=fabric-0/200
			+ eth0 physical vlan=fabric-0/0
			+ eth1 physical vlan=fabric-0/0
			- eth0 physical vlan=fabric-0/0 [auto 198.51.100.0/24]
			- eth1 physical`,
			kept: `b is left, since someone has changed it or built on it`},
		{name: "another disk", ours: `storage: {layout: lvm}`, theirs: `storage: {disks: [{name: sdc, fs: xfs}]}`, left: `
			+ sdc 500000000000: Unmounted xfs formatted filesystem
			- sdc 500000000000`},
		{name: "our disk", ours: `storage: {disks: [{name: sdc, fs: ext4}]}`, theirs: `storage: {disks: [{name: sdc, fs: xfs}]}`, left: `
			+ sdc 500000000000: Unmounted xfs formatted filesystem
			- sdc 500000000000`,
			kept: `the storage on sdc is left, since someone has changed sdc`},
	} {
		t.Run(test.name, func(t *testing.T) {
			onBothVersions(t, simulator.Server{}, func(t *testing.T, s *site) {
				start := s.state()
				s.set(test.ours)
				s.given(test.theirs)
				s.set(test.later)
				equal(t, "kept", s.restore(false), lines(test.kept))
				equal(t, "left", difference(start, s.state()), lines(test.left))
			})
		})
	}
}

func TestRestoreAfterADeployment(t *testing.T) {
	onBothVersions(t, simulator.Server{}, func(t *testing.T, s *site) {
		await := func(status model.Status) {
			for s.machine().Status != status {
				time.Sleep(time.Minute)
			}
		}
		start := s.state()
		s.set(contractSet)
		s.allocate()
		s.set(`{annotations: {team: shop}, interfaces: [{name: eth0, links: [{subnet: pxe}, {subnet: pxe}]}]}`)
		s.post("machines/ID/?op=deploy", nil)
		await(model.StatusDeployed)
		equal(t, "changes while deployed", words(s.set(contractSet)), nil)

		s.post("machines/ID/?op=release", url.Values{"erase": {"true"}})
		list, _ := changes.Restore(s.machine(), s.baseline)
		s.round(s.machine(), slices.DeleteFunc(list, func(change model.Change) bool { return !change.AnyState() }), true)
		equal(t, "hostname while erasing", s.machine().Hostname, "first")
		await(model.StatusReady)

		equal(t, "kept", s.restore(true), nil)
		equal(t, "restored", s.state(), start)
	})
}

func TestAnnotationsAreRestoredWhileOwned(t *testing.T) {
	onBothVersions(t, simulator.Server{}, func(t *testing.T, s *site) {
		s.allocate()
		s.given(`annotations: {a: "1", b: "2"}`)
		s.set(`annotations: {a: "", b: "3", c: "4"}`)
		other := *s.machine()
		other.Owner = "user"
		list, _ := changes.Restore(&other, s.baseline)
		equal(t, "changes for another owner", words(list), nil)
		s.restore(false)
		equal(t, "annotations", s.machine().Annotations, map[string]string{"a": "1", "b": "2"})
	})
}

// A cut after a write is the same to MAAS as a reply that is lost, but Apply sees an error from the network.
func TestEveryReplyCanBeLost(t *testing.T) {
	onBothVersions(t, simulator.Server{}, func(t *testing.T, s *site) {
		start := s.state()
		s.set(contractSet)
		wanted := s.state()
		converge := func(next func(*model.Machine) []model.Change) {
			for range 100 {
				m := s.machine()
				list := next(m)
				if len(list) == 0 {
					return
				}
				s.baseline = changes.Remember(s.baseline, m, list)
				s.sim.Intercept(func(r *http.Request, act func() *http.Response) (*http.Response, error) {
					state := s.state()
					response := act()
					if r.Method == http.MethodPut && slices.Equal(state, s.state()) && strings.Contains(r.URL.Path, "interfaces") {
						return response, nil // it takes a second request to get any further
					}
					return nil, errors.Join(errors.New("connection reset"), response.Body.Close())
				})
				if _, err := s.connect(nil).Apply(t.Context(), m, list, nil); err == nil && len(list) > 2 {
					t.Fatal("Apply went on without a reply")
				}
				s.sim.Intercept(nil)
			}
			t.Fatal("it does not converge")
		}
		restore := func(m *model.Machine) []model.Change { list, _ := changes.Restore(m, s.baseline); return list }
		converge(restore)
		equal(t, "restored", s.state(), start)
		want := parse(contractSet)
		converge(func(m *model.Machine) []model.Change { return must(changes.Plan(m, want, s.catalog(want))) })
		equal(t, "applied", s.state(), wanted)
	})
}

func TestKeepGoesOnPastWhatHasBeenTakenSince(t *testing.T) {
	onBothVersions(t, simulator.Server{}, func(t *testing.T, s *site) {
		const address = `interfaces: [{name: eth0, links: [{address: 198.51.100.9}]}]`
		s.given(address)
		s.set(`{hostname: web, pool: pool-a, interfaces: [{name: eth0, links: [{mode: dhcp}]}], storage: {layout: lvm}}`)
		thief := &site{t: t, sim: s.sim, client: s.client, id: s.sim.AddReady(simulator.Server{Hostname: "first"})}
		thief.set(address)

		var refused []string
		for list, _ := changes.Restore(s.machine(), s.baseline); len(list) > 0 && len(refused) < 9; list, _ = changes.Restore(s.machine(), s.baseline) {
			_, err := s.client.Apply(t.Context(), s.machine(), list, nil)
			if failure, ok := errors.AsType[*model.ChangeError](err); ok {
				refused, s.baseline = append(refused, failure.Change.What), changes.Keep(s.baseline, failure.Change)
			}
		}
		equal(t, "refused", refused, []string{"hostname, pool", "hostname", "link eth0"})
		if m := s.machine(); m.Hostname != "web" || m.Pool != "default" || m.Interfaces[0].Links[0].Mode != "auto" || len(m.Storage.VolumeGroups) > 0 {
			t.Errorf("the rest is not restored:\n%s", strings.Join(s.state(), "\n"))
		}
	})
}

// MAAS moves a parent's links to a bridge that is made while Allocated, and on release moves the bridge's back.
func TestABridgeThatReleaseHasDeleted(t *testing.T) {
	vlan := model.VLAN{ID: 1, Fabric: "f"}
	catalog := &model.Catalog{VLANs: []model.VLAN{vlan}, Subnets: []model.Subnet{{ID: 1, CIDR: "192.0.2.0/24", VLAN: vlan}}}
	machine := func(status model.Status, link model.Link) *model.Machine {
		link.SubnetID, link.CIDR = 1, "192.0.2.0/24"
		return &model.Machine{Status: status, Interfaces: []model.Interface{{ID: 1, Name: "eth0", Type: "physical", VLAN: vlan, Links: []model.Link{link}}}}
	}
	m := machine(model.StatusAllocated, model.Link{ID: 1, Mode: "auto"})
	list := must(changes.Plan(m, parse(`interfaces: [{name: br0, type: bridge, parents: [eth0], links: [{address: 192.0.2.9}]}]`), catalog))
	equal(t, "changes", words(list), lines(`
		create bridge br0: => on eth0; f untagged
		link br0: auto on 192.0.2.0/24 => static 192.0.2.9 on 192.0.2.0/24`))

	list, kept := changes.Restore(machine(model.StatusReady, model.Link{ID: 2, Mode: "static", Address: "192.0.2.9"}), changes.Remember(nil, m, list))
	equal(t, "kept", kept, nil)
	equal(t, "restore", words(list), lines(`link eth0: static 192.0.2.9 on 192.0.2.0/24 => auto on 192.0.2.0/24`))
}

func TestNothingChangedIsNoBaseline(t *testing.T) {
	m := &model.Machine{}
	if b := changes.Remember(nil, m, []model.Change{{Op: model.OpCreatePool, Name: "a"}}); b != nil {
		t.Errorf("got %+v", b)
	}
	if list, kept := changes.Restore(m, nil); list != nil || kept != nil {
		t.Errorf("got %v, %v", list, kept)
	}
}
