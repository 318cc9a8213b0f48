package promises

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
	"github.com/maas-agent/maas-agent/internal/store"
)

func TestOneOddMachineDoesNotSpoilTheList(t *testing.T) {
	keep(t, simulator.Options{Machines: 5}, func(r *rig) {
		var spoilt atomic.Bool
		r.MAAS.Intercept(func(request *http.Request, next func() *http.Response) (*http.Response, error) {
			response := next()
			if request.Method != http.MethodGet || !strings.HasSuffix(request.URL.Path, "/machines/") || request.URL.Query().Has("op") {
				return response, nil
			}
			var machines []map[string]any
			if err := json.NewDecoder(response.Body).Decode(&machines); err != nil {
				return nil, err
			}
			if len(machines) > 2 {
				odd := machines[2]
				odd["pool"] = nil
				odd["blockdevice_set"].([]any)[0].(map[string]any)["size"] = json.RawMessage("250000000000.0")
				odd["interface_set"].([]any)[0].(map[string]any)["vlan"].(map[string]any)["relay_vlan"] = map[string]any{"id": 7, "vid": 0}
				spoilt.Store(true)
			}
			body, err := json.Marshal(machines)
			response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
			return response, err
		})
		r.settle()
		for _, m := range r.MAAS.Machines() {
			if known := r.Known(m.SystemID); known.Status != "ready" || len(known.Disks) != 3 || known.Disks[0].Size != 250e9 || !spoilt.Load() {
				r.T.Errorf("%s is known as %s", m.SystemID, sitetest.Show(known))
			}
		}
	})
}

func TestPollsThatFailOrAreSlowRemoveNothingAndNeverOverlap(t *testing.T) {
	for name, spoilt := range map[string]struct {
		status int
		body   string
		delay  time.Duration
	}{
		"500":          {status: http.StatusInternalServerError, body: "oops"},
		"404":          {status: http.StatusNotFound, body: "Not Found"},
		"401":          {status: http.StatusUnauthorized, body: "Forbidden"},
		"a login page": {status: http.StatusOK, body: "<!DOCTYPE html>"},
		"cut short":    {status: http.StatusOK, body: "["},
		"null":         {status: http.StatusOK, body: "null"},
		"slow":         {delay: 100 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			keep(t, simulator.Options{Machines: 3}, func(r *rig) {
				r.Config.Poll.Waiting, r.Config.Poll.Census, r.Config.Poll.Resync = "@every 1m", "@every 30s", "@every 5m"
				r.must(`{id: web, kind: allocate}`)
				underWay := map[string]bool{}
				r.MAAS.Intercept(func(request *http.Request, next func() *http.Response) (*http.Response, error) {
					poll := request.URL.Path + request.URL.RawQuery
					r.locked(func() {
						if underWay[poll] {
							r.T.Errorf("two polls of %s at once", poll)
						}
						underWay[poll] = true
					})
					defer r.locked(func() { underWay[poll] = false })
					response := next()
					if time.Sleep(spoilt.delay); spoilt.status != 0 {
						response.StatusCode, response.Body, response.ContentLength = spoilt.status, io.NopCloser(strings.NewReader(spoilt.body)), -1
					}
					return response, nil
				})
				r.Pass(20 * time.Minute)
				r.MAAS.Intercept(nil)
				r.settle()
				r.wantEvents("machine.removed", 0)
				r.wantEvents("allocation.drifted", 0)
			})
		})
	}
}

func TestAFinishedIDSentAgainMuchLaterDoesNoNewWork(t *testing.T) {
	keep(t, simulator.Options{Machines: 2}, func(r *rig) {
		const intent = `{id: web, kind: deploy, count: 1, ` + userData + `}`
		r.must(intent)
		r.must(`{kind: release, allocation: web}`)
		r.Stop()
		r.Pass(400 * 24 * time.Hour)
		r.Start()
		r.Pass(2 * time.Minute)
		r.Restart()
		if r.Site().Store.Intents.Len() != 0 {
			r.T.Fatal("the old intents are still kept whole")
		}

		writes := len(r.Writes())
		r.submit(intent)
		r.submit(`{id: web, kind: deploy, count: 2}`)
		r.settle()
		for _, what := range []string{"intent.duplicate", "intent.conflict"} {
			if events := r.Events(what, "web"); len(events) != 1 || sitetest.Data[api.Intent](events[0]).State != api.StateSucceeded {
				r.T.Errorf("%s: got %s", what, sitetest.Show(events))
			}
		}
		if len(r.Writes()) != writes {
			r.T.Errorf("it wrote %v", r.Writes()[writes:])
		}
	})
}

func TestAMessageThatIsDeliveredAgainMakesOneWrite(t *testing.T) {
	keep(t, simulator.Options{Machines: 1}, func(r *rig) {
		deployed(r)
		id := r.submit(`{kind: power, allocation: web, state: cycle}`)
		for range 10 {
			r.Redeliver()
			r.Pass(time.Second)
		}
		r.Succeeded(r.Await(id))
		r.Redeliver()
		r.settle()
		r.wantEvents("intent.duplicate", 0)
		if calls := r.Machine(r.nth(0)).PowerCalls; calls != 3 {
			r.T.Errorf("%d power calls, want the deployment's, off and on", calls)
		}
	})
}

func TestAPowerIntentReadDaysLateMakesNoCall(t *testing.T) {
	for name, begun := range map[string]bool{"in the stream": false, "half done": true} {
		t.Run(name, func(t *testing.T) {
			keep(t, simulator.Options{Machines: 1}, func(r *rig) {
				const days = 3 * 24 * time.Hour
				deployed(r)
				writes, crashed := len(r.Writes()), false
				if !begun {
					r.Crash(days)
				}
				r.befall(func(c call) fault {
					if strings.HasSuffix(c.name, "query_power_state") && begun && !crashed {
						crashed = true
						return fault{down: days}
					}
					return fault{}
				})
				id := r.submit(`{kind: power, allocation: web, state: "off"}`)
				r.Pass(days)
				if r.Failed(r.Await(id), api.CodeTimeout); slices.ContainsFunc(r.Writes()[writes:], func(w simulator.Request) bool { return !w.Form.Has(model.StampKey) }) {
					r.T.Errorf("it wrote %v", r.Writes()[writes:])
				}
			})
		})
	}
}

// frozen stops one agent at its last look before a write, until a time.
type frozen struct {
	http.RoundTripper
	until  atomic.Int64
	writes atomic.Int32
}

func (f *frozen) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		f.writes.Add(1)
	} else if strings.Contains(request.URL.RawQuery, "agent_name") || strings.Contains(request.URL.RawQuery, "query_power_state") {
		response, err := f.RoundTripper.RoundTrip(request)
		time.Sleep(time.Until(time.Unix(0, f.until.Load())))
		return response, err
	}
	return f.RoundTripper.RoundTrip(request)
}

// The old leader has no lease to go by here, so only the store stops it.
func TestALeaderFrozenJustBeforeAWriteDoesNotMakeIt(t *testing.T) {
	for intent, given := range map[string]func(*rig){
		`{kind: deploy, allocation: web}`:              did(`{id: web, kind: allocate}`),
		`{kind: release, allocation: web}`:             deployed,
		`{kind: power, allocation: web, state: cycle}`: deployed,
	} {
		t.Run(intent, func(t *testing.T) {
			keep(t, simulator.Options{Machines: 1}, func(r *rig) {
				old := &frozen{RoundTripper: r.Transport}
				r.Transport = old
				given(r)
				r.settle()
				old.writes.Store(0)
				old.until.Store(time.Now().Add(3 * time.Second).UnixNano())
				id := r.submit("%s", intent)
				r.Pass(2500 * time.Millisecond)

				r.Transport, r.deposed = old.RoundTripper, true
				stop := r.Depose()
				r.Pass(time.Minute)
				if err := stop(); !errors.Is(err, store.ErrSuperseded) || old.writes.Load() > 0 {
					r.T.Errorf("the old leader ended with %v, after %d writes", err, old.writes.Load())
				}
				// A record that the old leader got to write ends the new one's term too, and it then leads again.
				r.Restart()
				r.Succeeded(r.Await(id))
			})
		})
	}
}
