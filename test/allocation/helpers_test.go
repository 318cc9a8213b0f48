// Package allocation tests choosing, configuring and restoring machines on a whole site, judged from MAAS's side.
package allocation

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

type (
	world  = sitetest.World
	server = simulator.Server
)

// Parts of a set that several tests use.
const (
	bondedBridge = `interfaces: [
		{name: br0, type: bridge, parents: [bond0.100], links: [{subnet: data, address: '{{ipAdd "203.0.113.10" .Seq}}', default_gateway: true}]},
		{type: vlan, parents: [bond0], vid: 100},
		{name: bond0, type: bond, parents: [eth1, eth2], bond_mode: 802.3ad, mtu: 9000}]`
	mirroredRoot = `storage: {layout: blank,
		disks: [{name: a, match: {min_size: 400GB}, boot: true, partitions: [{size: 512MiB, fs: fat32, mount: /boot/efi}, {name: a2}]},
			{name: b, match: {min_size: 400GB}, partitions: [{size: 512MiB}, {name: b2}]}],
		raids: [{name: md0, level: 1, devices: [a2, b2], fs: ext4, mount: /}]}`
	labels     = `hostname: 'node-{{.Seq}}', domain: example.test, pool: pool-a, zone: zone-a, description: ours, tags: [node]`
	everything = labels + `, annotations: {team: shop}, ` + bondedBridge + `, ` + mirroredRoot
)

// both runs a test on each MAAS version, beside the other tests.
func both(t *testing.T, machines int, test func(*world)) {
	t.Helper()
	t.Parallel()
	sitetest.RunBoth(t, machines, func(w *world) {
		w.Config.Poll.Events = api.Duration(20 * time.Second) // Idle polls would be much of the work.
		test(w)
	})
}

// add racks Ready machines, and returns their system ids.
func add(w *world, servers ...server) (ids []string) {
	for _, s := range servers {
		ids = append(ids, w.MAAS.AddReady(s))
	}
	return ids
}

// learn waits until the agent has read the whole fleet.
func learn(w *world) {
	w.Eventually("the fleet is known", func() bool { return w.Site().Fleet.Status().Complete })
}

func only(w *world) simulator.Snapshot { return w.MAAS.Machines()[0] }

func idsOf(intent api.Intent) (ids []string) {
	for _, machine := range intent.Machines {
		ids = append(ids, machine.SystemID)
	}
	return ids
}

func hostnames(machines []simulator.Snapshot) (names []string) {
	for _, machine := range machines {
		names = append(names, machine.Hostname)
	}
	slices.Sort(names)
	return names
}

func notesOf(intent api.Intent) string {
	var notes []string
	for _, machine := range intent.Machines {
		notes = append(notes, machine.Notes...)
	}
	return strings.Join(notes, "\n")
}

func equal[T any](w *world, what string, got, want T) {
	w.T.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		w.T.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func contains(w *world, text string, words ...string) {
	w.T.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			w.T.Errorf("want %q in:\n%s", word, text)
		}
	}
}

// settings is all that a set can change, and who has the machine.
func settings(m simulator.Snapshot) string {
	return fmt.Sprintf("%s.%s %s owner=%q pool=%s zone=%s description=%q tags=%v annotations=%v\n%s%s",
		m.Hostname, m.Domain, m.Status, m.Owner, m.Pool, m.Zone, m.Description, m.Tags, m.Annotations, m.Network, m.Storage)
}

// asBefore checks that each machine is as it was, and that the agent holds none of them.
func asBefore(w *world, before ...simulator.Snapshot) {
	w.T.Helper()
	for _, was := range before {
		equal(w, "settings of "+was.Hostname, settings(w.Machine(was.SystemID)), settings(was))
		equal(w, was.Hostname+" is held", w.Known(was.SystemID).Held, false)
	}
}

// writesNothing checks that the agent makes no write during act.
func writesNothing(w *world, act func()) {
	w.T.Helper()
	before := len(w.Writes())
	act()
	for _, write := range w.Writes()[before:] {
		w.T.Errorf("unwanted write: %s %s %s %v", write.Method, write.Path, write.Op, write.Form)
	}
}

func writesTo(w *world, id string) []simulator.Request {
	return slices.DeleteFunc(w.Writes(), func(write simulator.Request) bool {
		return write.SystemID != id && !strings.Contains(write.Form.Encode(), id)
	})
}

// beforeWrite calls act once, just before MAAS gets the first write that picks accepts. It reports whether that has happened.
func beforeWrite(w *world, picks func(*http.Request) bool, act func()) (happened func() bool) {
	var done atomic.Bool
	w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
		if r.Method != http.MethodGet && picks(r) && done.CompareAndSwap(false, true) {
			act()
		}
		return next(), nil
	})
	return done.Load
}

func op(name string) func(*http.Request) bool {
	return func(r *http.Request) bool { return r.URL.Query().Get("op") == name }
}

// nth picks the write with that number, from 1.
func nth(n int) func(*http.Request) bool {
	var seen atomic.Int64
	return func(*http.Request) bool { return seen.Add(1) == int64(n) }
}

func allocateAs(w *world, key, id string) {
	w.T.Helper()
	w.Outsider(key, http.MethodPost, "machines/?op=allocate", "system_id", id)
}

// operate has an administrator call one of a machine's operations in MAAS itself.
func operate(w *world, id, operation string, form ...string) {
	w.T.Helper()
	w.Outsider(simulator.AdminKey, http.MethodPost, "machines/"+id+"/?op="+operation, form...)
}

// edit has an administrator change a machine's fields in MAAS itself, which logs no event.
func edit(w *world, id string, form ...string) {
	w.T.Helper()
	w.Outsider(simulator.AdminKey, http.MethodPut, "machines/"+id+"/", form...)
}

// nicPath is where MAAS's API has a machine's interface.
func nicPath(w *world, id, name string) string {
	w.T.Helper()
	record, err := w.Site().Fleet.Fresh(w.T.Context(), id)
	if err != nil {
		w.T.Fatal(err)
	}
	for _, nic := range record.Interfaces {
		if nic.Name == name {
			return fmt.Sprintf("nodes/%s/interfaces/%d/", id, nic.ID)
		}
	}
	w.T.Fatalf("%s has no interface %s", id, name)
	return ""
}

// refusal is how MAAS turns down a form.
func refusal(body string) *http.Response {
	return &http.Response{
		StatusCode: http.StatusBadRequest, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body)),
	}
}
