// Package deployment tests deploy, release, power, leases, drift and callers on a whole site, judged from MAAS's side.
package deployment

import (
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
)

// world is a site, with the words that these tests share.
type world struct {
	*sitetest.World
	// ids are the machines' system ids in the order in which the agent picks them.
	ids []string
}

func run(t *testing.T, machines int, test func(world)) {
	t.Helper()
	runWith(t, simulator.Options{Machines: machines}, test)
}

func runWith(t *testing.T, options simulator.Options, test func(world)) {
	t.Helper()
	for _, options.Version = range sitetest.Versions {
		t.Run(options.Version, func(t *testing.T) {
			sitetest.Run(t, options, func(site *sitetest.World) {
				w := world{World: site}
				w.Config.Poll.Events = api.Duration(20 * time.Second) // Most tests wait for hours.
				for _, machine := range w.MAAS.Machines() {
					w.ids = append(w.ids, machine.SystemID)
				}
				slices.Sort(w.ids)
				test(w)
			})
		})
	}
}

// expect fails the test unless something holds of the records that it then shows.
func (w world) expect(holds bool, what string, records ...any) {
	w.T.Helper()
	if !holds {
		w.T.Fatalf("want %s; got %s", what, sitetest.Show(records))
	}
}

// inStatus fails the test unless MAAS has that many machines in a status.
func (w world) inStatus(status string, want int) {
	w.T.Helper()
	if got := len(w.InStatus(status)); got != want {
		var all []string
		for _, machine := range w.MAAS.Machines() {
			all = append(all, machine.Hostname+" "+machine.Status)
		}
		w.T.Fatalf("want %d machines %s; MAAS has %q", want, status, all)
	}
}

func (w world) awaitStatus(id, status string) {
	w.T.Helper()
	w.Eventually(id+" is "+status, func() bool { return w.Machine(id).Status == status })
}

func (w world) awaitCount(status string, count int) {
	w.T.Helper()
	w.Eventually("enough machines are "+status, func() bool { return len(w.InStatus(status)) == count })
}

func (w world) awaitReleased(allocation string) {
	w.T.Helper()
	w.Eventually(allocation+" is released", func() bool { return w.Allocation(allocation).State == "released" })
}

func (w world) fault(id, what string) {
	w.T.Helper()
	if err := w.MAAS.Fault(id, what); err != nil {
		w.T.Fatal(err)
	}
}

// as is Do for a named caller.
func (w world) as(caller, format string, args ...any) api.Intent {
	w.T.Helper()
	return w.Await(w.Send(caller, w.Request(format, args...)))
}

// deployed deploys one machine as the allocation web, with further fields, and returns its system id.
func (w world) deployed(fields string) string {
	w.T.Helper()
	return w.Must(`{id: web, kind: deploy, match: {}, %s}`, fields).Machines[0].SystemID
}

// admin has a person who shares the agent's MAAS user act on a machine.
func (w world) admin(id, op string, form ...string) {
	w.T.Helper()
	w.Outsider(simulator.AdminKey, http.MethodPost, "machines/"+id+"/?op="+op, form...)
}

func (w world) rename(id, hostname string) {
	w.T.Helper()
	w.Outsider(simulator.AdminKey, http.MethodPut, "machines/"+id+"/", "hostname", hostname)
}

// takeOver has someone release a machine in MAAS, and a user deploy it.
func (w world) takeOver(id, key string) {
	w.T.Helper()
	w.admin(id, "release")
	w.Pass(2 * time.Second)
	w.Outsider(key, http.MethodPost, "machines/"+id+"/?op=deploy")
}

// calls returns the agent's writes with an operation, such as deploy.
func (w world) calls(op string) []simulator.Request {
	return slices.DeleteFunc(w.Writes(), func(request simulator.Request) bool { return request.Op != op })
}

// untouched runs act, and fails the test if the agent writes anything but a stamp to MAAS meanwhile.
func (w world) untouched(act func()) {
	w.T.Helper()
	before := len(w.Writes())
	act()
	writes := slices.DeleteFunc(w.Writes()[before:], func(write simulator.Request) bool { return len(write.Form) == 1 && write.Form.Has(model.StampKey) })
	w.expect(len(writes) == 0, "no write to MAAS", writes)
}

// refused checks that a caller's intent ends with a code and a hint, and writes nothing.
func (w world) refused(caller, intent string, code api.Code, words ...string) {
	w.T.Helper()
	w.untouched(func() {
		w.T.Helper()
		result := w.Failed(w.as(caller, "%s", intent), code, words...)
		w.expect(result.Error.Hint != "", "a hint", result)
	})
}

func (w world) quarantined() (ids []string) {
	for _, id := range w.ids {
		if slices.Contains(w.Machine(id).Tags, "maas-agent-quarantined") {
			ids = append(ids, id)
		}
	}
	return ids
}

// attention returns the message with which the agent asks a person to look at a machine for a reason, or "".
func (w world) attention(id, reason string) string {
	for _, attention := range w.Known(id).Attention {
		if attention.Reason == reason {
			return attention.Message
		}
	}
	return ""
}

// answer gives the first calls of an operation this reply in MAAS's place. With acts, MAAS carries them out all the same.
func (w world) answer(op string, times int32, acts bool, status int, header http.Header, body string) {
	var seen atomic.Int32
	w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
		if r.URL.Query().Get("op") != op || seen.Add(1) > times {
			return next(), nil
		}
		if acts {
			next().Body.Close()
		}
		return &http.Response{StatusCode: status, Header: header, Body: io.NopCloser(strings.NewReader(body)), Request: r}, nil
	})
}

func mentions(lines []string, words string) bool {
	return strings.Contains(strings.Join(lines, "\n"), words)
}

func took(intent api.Intent) time.Duration { return intent.EndedAt.Sub(intent.CreatedAt) }
