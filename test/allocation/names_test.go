package allocation

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

const numbered = `hostname: 'Web-{{.Seq | pad 2}}', interfaces: [{name: eth0, links: [{address: '{{ipAdd "198.51.100.100" .Seq}}'}]}]`

func TestConcurrentIntentsGetTheLowestFreeNames(t *testing.T) {
	both(t, 12, func(w *world) {
		add(w, server{Hostname: "WEB-02", CPUs: 64}, server{Hostname: "web-05", CPUs: 64})
		learn(w)
		var intents, want []string
		for range 6 {
			intents = append(intents, w.Submit(`{kind: allocate, count: 2, set: {%s}}`, numbered))
		}
		for _, id := range intents {
			w.Succeeded(w.Await(id))
		}
		for seq := 1; seq <= 14; seq++ {
			if seq != 2 && seq != 5 {
				want = append(want, fmt.Sprintf("web-%02d", seq))
			}
		}
		equal(w, "names", hostnames(w.InStatus("allocated")), want)
		inOrder(w)

		w.Must(`{kind: release, machine: {hostname: web-03}}`)
		equal(w, "the gap", w.Must(`{kind: allocate, set: {%s}}`, numbered).Machines[0].Hostname, "web-03")
	})
}

func TestRenamesThatLogNothingAreSeen(t *testing.T) {
	both(t, 2, func(w *world) {
		other := add(w, server{Hostname: "db", CPUs: 64})[0]
		learn(w)
		edit(w, other, "hostname", "web-01")
		equal(w, "beside a name just taken", w.Must(`{kind: allocate, set: {%s}}`, numbered).Machines[0].Hostname, "web-02")
		writesNothing(w, func() { w.Failed(w.Do(`{kind: allocate, set: {hostname: web-01}}`), api.CodeWrongState, "web-01") })
		edit(w, other, "hostname", "db")
		w.Must(`{kind: allocate, set: {hostname: web-01}}`)
	})
}

func TestNameTakenAtTheLastMomentGivesTheNextNumber(t *testing.T) {
	both(t, 2, func(w *world) {
		other := add(w, server{CPUs: 64})[0]
		beforeWrite(w, op("allocate"), func() { edit(w, other, "hostname", "web-01") })
		got := w.Must(`{kind: allocate, set: {%s}}`, numbered)
		contains(w, settings(w.Machine(idsOf(got)[0])), "web-02.maas", "198.51.100.102")

		before := w.InStatus("ready")[0]
		beforeWrite(w, op("allocate"), func() { edit(w, other, "hostname", "db") })
		w.Failed(w.Do(`{kind: allocate, set: {hostname: db}}`), api.CodeWrongState, "db")
		asBefore(w, before)
	})
}

// Controllers and devices share the machines' names, and are in no list of machines.
func TestNamesOfOtherNodesArePassedOver(t *testing.T) {
	both(t, 1, func(w *world) {
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			if name := r.FormValue("hostname"); r.Method == http.MethodPut && (name == "web-01" || name == "web-02") {
				return refusal(`{"hostname": ["Node with this Hostname already exists."]}`), nil
			}
			return next(), nil
		})
		equal(w, "name", w.Must(`{kind: allocate, set: {%s}}`, numbered).Machines[0].Hostname, "web-03")
	})
}

func TestNumberIsKeptUntilItsAddressIsFree(t *testing.T) {
	both(t, 3, func(w *world) {
		w.Must(`{id: c, kind: deploy, match: {}, set: {%s}}`, numbered)
		shrink := w.Submit(`{kind: release, machine: {hostname: web-01}, secure_erase: true}`)
		w.Pass(time.Minute)
		equal(w, "while the disks are erased", w.Must(`{kind: allocate, set: {%s}}`, numbered).Machines[0].Hostname, "web-02")
		w.Succeeded(w.Await(shrink))
		equal(w, "afterwards", w.Must(`{kind: allocate, set: {%s}}`, numbered).Machines[0].Hostname, "web-01")
	})
}

func TestReplacementRendersAsItsMemberDid(t *testing.T) {
	both(t, 2, func(w *world) {
		bad := idsOf(w.Must(`{id: c, kind: allocate, labels: {role: db}, set: {hostname: '{{.Intent.Labels.role}}-{{.Intent.ID}}-{{.Seq}}'}}`))[0]
		if err := w.MAAS.Fault(bad, "deploy"); err != nil {
			w.T.Fatal(err)
		}
		w.Must(`{kind: deploy, allocation: c, on_failure: replace, labels: {job: j7}, set: {tags: ['{{.Intent.Labels.job}}']}}`)
		contains(w, settings(w.InStatus("deployed")[0]), "db-c-1.maas", "tags=[j7]")
	})
}

func TestColdStartAsksMAASWhetherANameIsFree(t *testing.T) {
	both(t, 20, func(w *world) {
		add(w, server{Hostname: "web-01"}, server{Hostname: "web-02"})
		last := add(w, server{})[0]
		equal(w, "name", w.Must(`{kind: allocate, match: {system_id: %s}, set: {hostname: 'web-{{.Seq | pad 2}}'}}`, last).Machines[0].Hostname, "web-03")
		inOrder(w)
	})
}
