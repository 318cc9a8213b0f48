//go:build unix

package e2e

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

func TestTheHTTPAPIKeepsTheCallersRules(t *testing.T) {
	t.Parallel()
	s, a := startSite(t, 4)
	submit := func(token, id, rest string) answer { return a.post("/v1/intents", token, `{"id": "`+id+`", `+rest+`}`) }
	const one = `"kind": "allocate", "match": {}`

	submit("", "anon", one).is(401)
	submit(hookToken, "hook", one).is(403)
	submit(operatorToken, "ops", one).is(202, `"id":"ops"`)
	submit(callerToken, "build", one).is(202, `"caller":"ci"`)
	s.await("ops", api.StateSucceeded)
	build := s.await("build", api.StateSucceeded)
	submit(callerToken, "build", one).is(200, `"state":"succeeded"`)
	submit(callerToken, "build", one+`, "count": 2`).is(409, `"conflict"`)
	submit(callerToken, "ops", one).is(409, `"conflict"`)
	if got := decode[api.Intent](t, call(t, "GET", a.url+"/v1/intents/build", callerToken, "").is(200).body); !gocmp.Equal(got, build) {
		t.Errorf("HTTP and NATS differ: %s", gocmp.Diff(got, build))
	}

	// What can be refused at once uses up no id.
	submit(callerToken, "next", one+`, "cuont": 1`).is(400, `"field":"cuont"`)
	submit(callerToken, "next", `"kind": "commission", "machine": {"mac": "52:54:00:00:00:01"}`).is(403, "may not send commission")
	submit(callerToken, "next", `"kind": "release", "machine": {"hostname": "a"}, "force": true`).is(403, "force")
	submit(operatorToken, "auto-next", one).is(400, "auto-")
	a.get("/v1/intents/next").is(404)

	a.post("/v1/plan", callerToken, `{`+one+`, "count": 2}`).is(200, `"code":"quota"`)
	a.post("/v1/plan", operatorToken, `{`+one+`, "count": 2}`).is(200, `"status":"ready"`)
	for id, c := range map[string]struct {
		rest string
		code api.Code
	}{
		"greedy": {one + `, "count": 2`, api.CodeQuota},
		"theirs": {`"kind": "release", "allocation": "ops"`, api.CodeForbidden},
	} {
		submit(callerToken, id, c.rest).is(202)
		if got := s.await(id, api.StateFailed).Error; got.Code != c.code {
			t.Errorf("%s: %v", id, got)
		}
	}
	a.get("/v1/allocations?caller=ci").is(200, `"name":"build"`)
	a.get("/v1/machines/"+build.Machines[0].Hostname).is(200, `"allocation":"build"`)
	a.get("/v1/machines?state=ready").is(400, "status")
	a.neverSaid(operatorToken, callerToken, hookToken)
	s.checkPromises(2, 0)
}

// picture is a subscriber's copy of the records, kept as docs/http.md says.
type picture struct {
	Intents     map[string]api.Intent
	Machines    map[string]api.Machine
	Allocations map[string]api.Allocation
	// sequence is the lowest of the pages'.
	sequence uint64
	mu       sync.Mutex
}

func (a *agent) takePicture() *picture {
	p := &picture{sequence: ^uint64(0)}
	p.Intents = readPages(a, p, "intents", func(i api.Intent) string { return i.ID })
	p.Machines = readPages(a, p, "machines", func(m api.Machine) string { return m.SystemID })
	p.Allocations = readPages(a, p, "allocations", func(al api.Allocation) string { return al.Name })
	return p
}

// readPages takes short pages, so that records change between them.
func readPages[T any](a *agent, p *picture, list string, key func(T) string) map[string]T {
	records := map[string]T{}
	for next := ""; ; {
		page := decode[api.Page[T]](a.t, a.read("/v1/"+list+"?limit=3"+next).is(200).body)
		for _, item := range page.Items {
			records[key(item)] = item
		}
		if p.sequence, next = min(p.sequence, page.Sequence), "&next="+url.QueryEscape(page.Next); page.Next == "" {
			return records
		}
	}
}

func (p *picture) apply(event api.Event) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch record, what := event.Split(); record {
	case "intent":
		var intent api.Intent
		known := p.Intents[event.Subject]
		if err = json.Unmarshal(event.Data, &intent); intent.Revision <= known.Revision {
			break
		}
		if what == "progress" {
			// The stable sort keeps the news ahead of what it replaces.
			intent.Machines = append(intent.Machines, known.Machines...)
			slices.SortStableFunc(intent.Machines, func(a, b api.IntentMachine) int { return cmp.Compare(a.Index, b.Index) })
			intent.Machines = slices.CompactFunc(intent.Machines, func(a, b api.IntentMachine) bool { return a.Index == b.Index })
		}
		p.Intents[event.Subject] = intent
	case "machine":
		var machine api.Machine
		if err = json.Unmarshal(event.Data, &machine); what == "removed" {
			delete(p.Machines, event.Subject)
		} else if machine.Revision > p.Machines[event.Subject].Revision {
			p.Machines[event.Subject] = machine
		}
	case "allocation":
		var allocation api.Allocation
		if err = json.Unmarshal(event.Data, &allocation); what == "released" {
			delete(p.Allocations, event.Subject)
		} else if allocation.Revision > p.Allocations[event.Subject].Revision {
			p.Allocations[event.Subject] = allocation
		}
	}
	return err
}

func (p *picture) differsFrom(fresh *picture) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	// Only queries have the position.
	return gocmp.Diff(fresh, p, cmpopts.IgnoreUnexported(picture{}), cmpopts.EquateEmpty(), cmpopts.IgnoreFields(api.Queue{}, "Position"))
}

// followSSE hangs up after every few events, and resumes from the last id.
func (a *agent) followSSE(p *picture) error {
	for last := fmt.Sprint(p.sequence); ; {
		request, err := http.NewRequestWithContext(a.t.Context(), http.MethodGet, a.url+"/v1/events", nil)
		if err != nil {
			return err
		}
		request.Header.Set("Last-Event-ID", last)
		response, err := httpClient.Do(request)
		if err != nil {
			return err
		}
		lines := bufio.NewScanner(response.Body)
		for count, id := 0, last; err == nil && count < 40 && lines.Scan(); {
			switch field, value, _ := strings.Cut(lines.Text(), ": "); field {
			case "id":
				id = value
			case "data":
				var event api.Event
				err = cmp.Or(json.Unmarshal([]byte(value), &event), p.apply(event))
				count, last = count+1, id
			}
		}
		if response.Body.Close(); err != nil || response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s: %w", response.Status, err)
		}
	}
}

func TestASubscriberThatJoinsInMidRunGetsTheWholePicture(t *testing.T) {
	t.Parallel()
	s := newSite(t, 12, "NATS_URL="+newServer(t).start().url())
	leader := s.startAgent().awaitReady()
	standby := s.startAgent().awaitReady()
	s.connect()
	machines := s.maas.Machines()
	must(t, s.maas.Rack(simulator.Server{PowerType: "ipmi", PowerAddress: "192.0.2.10"}))
	must(t, s.maas.Fault(machines[0].SystemID, "deploy"))

	var following sync.WaitGroup
	t.Cleanup(following.Wait)
	pictures := map[string]*picture{}
	join := func(when string) {
		for name, a := range map[string]*agent{"leader": leader, "standby": standby} {
			overSSE, overNATS := a.takePicture(), a.takePicture()
			pictures["SSE from the "+name+" "+when], pictures["NATS from the "+name+" "+when] = overSSE, overNATS
			for _, follow := range []func() error{
				func() error { return a.followSSE(overSSE) },
				func() error {
					return s.client.Watch(t.Context(), api.WatchOptions{After: overNATS.sequence}, overNATS.apply)
				},
			} {
				following.Go(func() {
					if err := follow(); t.Context().Err() == nil {
						t.Errorf("following the %s %s: %v", name, when, err)
					}
				})
			}
		}
	}

	web, stuck := deploy("web", 5), allocate("stuck", 20)
	web.OnFailure, web.Set, stuck.Wait = api.OnFailureReplace, &api.Set{Hostname: "web-{{.Seq}}", Tags: []string{"web"}}, api.Duration(time.Hour)
	s.submit(api.Request{ID: "new", Kind: api.KindCommission, BMC: &api.BMC{Type: "ipmi", Address: "192.0.2.10", User: "admin", Password: "secret"}})
	s.submit(web)
	s.submit(deploy("short", 2))
	join("at the start")
	leader.awaitShown("/v1/machines", `"status":"deploy`)
	join("while deploying")
	s.await("short", api.StateSucceeded)
	s.submit(release("short"))
	join("while releasing")
	s.await("new", api.StateSucceeded)
	s.await("short-release", api.StateSucceeded)
	member := s.await("web", api.StateSucceeded).Machines[1].SystemID
	s.submit(stuck)
	s.asAdmin("PUT", "machines/"+member+"/", url.Values{"hostname": {"renamed"}})
	leader.post("/hooks/machine", hookToken, `{"system_id": "`+member+`"}`).is(202)
	gone := slices.DeleteFunc(s.maas.Machines(), isOwned)[0].SystemID
	s.asAdmin("DELETE", "machines/"+gone+"/", nil)
	leader.post("/hooks/machine", hookToken, `{"system_id": "`+gone+`"}`).is(202)
	leader.awaitShown("/v1/allocations/web", `"renamed"`)
	leader.awaitShown("/v1/intents/stuck", `"message"`)
	leader.awaitShown("/v1/machines/"+gone, "not_found")

	for name, p := range pictures {
		var difference string
		for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
			if difference = p.differsFrom(leader.takePicture()); difference == "" {
				break
			} else if time.Now().After(deadline) {
				t.Fatalf("%s (-fresh +followed):\n%s", name, difference)
			}
		}
	}
}
