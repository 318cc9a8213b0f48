package deployment

import (
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

func TestALeaseWarnsAndThenReleases(t *testing.T) {
	run(t, 2, func(w world) {
		start := time.Now()
		w.Must(`{id: web, kind: deploy, count: 2, ttl: 1h, set: {hostname: 'web-{{.Seq}}'}}`)
		w.expect(w.Allocation("web").ExpiresAt.Sub(start).Round(time.Minute) == time.Hour, "an hour", w.Allocation("web"))
		for range 3 {
			w.Restart()
			w.Pass(16 * time.Minute)
		}
		warnings := w.Events("allocation.expiring", "web")
		w.expect(len(warnings) == 1 && warnings[0].Time.Sub(start).Round(time.Minute) == 45*time.Minute, "one warning, a quarter ahead", warnings)
		w.inStatus("deployed", 2)
		w.Pass(4 * time.Minute)
		w.inStatus("ready", 2)
		w.expect(len(w.Events("allocation.released", "web")) == 1 && len(w.calls("release")) == 2 && w.Machine(w.ids[0]).Hostname[:4] != "web-", "them restored")
		w.refused("", `{kind: renew, allocation: web, ttl: 1h}`, api.CodeWrongState, "released")
		w.refused("", `{kind: renew, allocation: nothing, ttl: 1h}`, api.CodeNotFound)
	})
}

func TestRenewCountsFromNow(t *testing.T) {
	run(t, 1, func(w world) {
		w.Submit(`{id: web, kind: allocate, match: {}}`)
		for _, ttl := range []time.Duration{time.Hour, 2 * time.Hour, 10 * time.Minute} {
			w.Must(`{kind: renew, allocation: web, ttl: %s}`, ttl)
			w.expect(time.Until(w.Allocation("web").ExpiresAt).Round(time.Second) == ttl, ttl.String(), w.Allocation("web"))
			w.Pass(ttl - time.Minute)
			w.inStatus("allocated", 1)
		}
		w.Pass(2 * time.Minute)
		w.inStatus("ready", 1)
		w.expect(len(w.Events("allocation.expiring", "web")) == 3, "a warning for each lease")
	})
}

func TestLeasesOutlastAnOutageOfMAAS(t *testing.T) {
	run(t, 2, func(w world) {
		w.Must(`{id: dead, kind: allocate, match: {}, ttl: 10m}`)
		w.Must(`{id: alive, kind: allocate, match: {}, ttl: 10m}`)
		w.MAAS.Intercept(func(*http.Request, func() *http.Response) (*http.Response, error) { return nil, errors.New("down") })
		w.Pass(5 * time.Minute)
		w.Must(`{kind: renew, allocation: alive, ttl: 1d}`)
		w.Pass(5 * time.Hour)
		w.MAAS.Intercept(nil)
		w.Pass(5 * time.Minute)
		w.expect(w.Allocation("dead").State == "released" && len(w.Allocation("alive").Machines) == 1, "the dead one released as soon as can be")
	})
}

func TestAnExpiryThatFailsIsSentAgain(t *testing.T) {
	run(t, 1, func(w world) {
		id := w.deployed(`ttl: 20m, on_release: {quick_erase: true}`)
		w.fault(id, "erase")
		w.awaitStatus(id, "disk_erasing")
		w.refused("", `{kind: renew, allocation: web, ttl: 1h}`, api.CodeWrongState, "expired")
		w.Pass(3 * time.Hour)
		w.expect(len(w.calls("release")) < 10, "few tries", len(w.calls("release")))
		w.MAAS.ClearFault(id)
		w.Pass(65 * time.Minute)
		w.erased(id)
	})
}

func TestWorkCannotOutlastItsLease(t *testing.T) {
	for _, onFailure := range []string{"release", "keep"} {
		t.Run(onFailure, func(t *testing.T) {
			run(t, 1, func(w world) {
				w.fault(w.ids[0], "hang")
				w.Submit(`{id: web, kind: deploy, match: {}, ttl: 20m, timeout: 30d, on_failure: %s, on_release: {quick_erase: true}}`, onFailure)
				w.Submit(`{id: more, kind: allocate, allocation: web, grow: true, match: {}, wait: 30d}`)
				w.Pass(25 * time.Minute)
				w.erased(w.ids[0])
				w.Failed(w.Intent("web"), api.CodeTimeout, "lease")
				w.Failed(w.Intent("more"), api.CodeTimeout, "lease")
				w.awaitReleased("web")
			})
		})
	}
}

func TestAnOldLeaseSparesANewAllocationOfItsName(t *testing.T) {
	run(t, 1, func(w world) {
		w.Must(`{kind: allocate, allocation: web, match: {}, ttl: 10m, on_release: {quick_erase: true}}`)
		w.Must(`{kind: release, allocation: web}`)
		w.Must(`{kind: allocate, allocation: web, match: {}}`)
		w.untouched(func() { w.Pass(time.Hour) })
		w.expect(w.Allocation("web").OnRelease == nil, "none of the old terms", w.Allocation("web"))
	})
}
