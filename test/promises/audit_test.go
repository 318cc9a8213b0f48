package promises

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
	"github.com/maas-agent/maas-agent/internal/store/storetest"
)

// lookToWrite is the longest that the agent may trust a look at a machine, not counting stalls on the way to MAAS.
// What an outsider does within it is a race that MAAS's API leaves open.
const lookToWrite = 5 * time.Second

// ledger is what the audit remembers. The rig's lock guards it.
type ledger struct {
	requests map[string]api.Request
	// revisions holds each record's latest in the event stream, and outcomes each intent's.
	revisions map[string]uint64
	outcomes  map[string]api.Intent
	// acts holds the deployments and power changes that MAAS has accepted.
	acts map[act]bool
	// dirty holds the machines that the agent has deployed, until they are next deployed.
	dirty map[string]deployment
	// installed is when each machine's deployment began, firstOutcomes is what no restore takes back, and
	// renewals holds each allocation's last.
	installed     map[string]time.Time
	firstOutcomes map[string]api.Intent
	renewals      map[string]api.Intent
	// meddled is when an outsider last changed whose a machine is, if the agent has not allocated it since;
	// stalls are when calls were held up.
	meddled map[string]time.Time
	stalls  []stall
	// races counts the writes that lost such a race, and raced holds their machines.
	races int
	raced map[string]bool
	// declared holds the allocations that an apply has made, rolled the machines that each has released, and
	// forgotten those that a forget has taken the mark from. Those that are adopted may have none.
	declared, forgotten, adopted map[string]bool
	rolled                       map[string][]string
}

type act struct{ intent, machine, op string }

type deployment struct {
	intent, allocation, mark string
	// erases is how many MAAS had finished before it.
	erases int
	owed   bool
}

type stall struct{ from, to time.Time }

func newLedger() ledger {
	return ledger{
		requests: map[string]api.Request{}, revisions: map[string]uint64{}, outcomes: map[string]api.Intent{},
		acts: map[act]bool{}, dirty: map[string]deployment{}, meddled: map[string]time.Time{}, raced: map[string]bool{},
		installed: map[string]time.Time{}, firstOutcomes: map[string]api.Intent{}, renewals: map[string]api.Intent{},
		declared: map[string]bool{}, forgotten: map[string]bool{}, adopted: map[string]bool{}, rolled: map[string][]string{},
	}
}

func (l *ledger) stalled(length time.Duration) {
	if length > 0 {
		l.stalls = append(l.stalls, stall{time.Now(), time.Now().Add(length)})
	}
}

// tooLateToKnow reports whether an outsider took a machine after the agent's last chance to look.
func (l *ledger) tooLateToKnow(machine string) bool {
	since, allowed := l.meddled[machine], lookToWrite
	for _, s := range l.stalls {
		if s.to.After(since) {
			allowed += s.to.Sub(s.from)
		}
	}
	return time.Since(since) <= allowed
}

// intentAt only names the intent for the ledger. Whether a write was right is judged from MAAS.
func (r *rig) intentAt(machine string) string {
	if r.leader == nil {
		return ""
	}
	return r.leader.Engine.LockedBy(engine.MachineSignal(machine))
}

// meddle has an outsider make a call about a machine, and reports whether MAAS accepted it.
func (r *rig) meddle(key, method, path, machine string, form url.Values) bool {
	var last time.Time
	r.locked(func() { last, r.ledger.meddled[machine] = r.ledger.meddled[machine], time.Now() })
	status, _ := r.MAAS.Do(key, method, path, form)
	r.trace("outsider %s: %s %s for %s: %d", key, method, path, machine, status)
	if status >= http.StatusMultipleChoices {
		r.locked(func() { r.ledger.meddled[machine] = last })
	}
	return status < http.StatusMultipleChoices
}

// agents reports whether MAAS has a machine allocated under the agent's name or mark.
func agents(m simulator.Snapshot) bool {
	return m.Owner == "admin" && (strings.HasPrefix(m.AgentName, "maas-agent-") || m.Annotations[model.MarkKey] != "")
}

// foreign reports whether someone else is using a machine. MAAS also gives a commissioning one an owner.
func foreign(m simulator.Snapshot) bool {
	inUse := m.Status == "allocated" || m.Status == "deploying" || m.Status == "deployed" || m.Status == "failed_deployment"
	return m.Owner != "" && !agents(m) && (m.Owner != "admin" || inUse)
}

// auditCall judges a write that MAAS accepts by what MAAS had of the machine just before.
func (r *rig) auditCall(c call, serve func() *http.Response) *http.Response {
	if c.machine == "" {
		return serve()
	}
	before, _ := r.MAAS.Machine(c.machine)
	response := serve()
	if response == nil {
		return nil
	}
	if r.trace("%s, for %s: %d", c.name, c.intent, response.StatusCode); response.StatusCode >= http.StatusMultipleChoices {
		return response
	}
	r.auditWipe(c, before)
	r.auditBatch(c, before)
	var trespass, twice, unerased bool
	r.locked(func() {
		l := &r.ledger
		request := l.requests[c.intent]
		allowed := request.Force && l.meddled[c.machine].IsZero() || request.Adopt || l.adopted[c.machine] && l.meddled[c.machine].IsZero() || liftsQuarantine(c)
		if trespass = foreign(before) && !allowed; trespass && l.tooLateToKnow(c.machine) {
			trespass, l.raced[c.machine] = false, true
			l.races++
		}
		if done := (act{c.intent, c.machine, c.op}); c.op == "deploy" || c.op == "commission" || c.op == "test" || strings.HasSuffix(c.op, "rescue_mode") || strings.HasPrefix(c.op, "power_") {
			// MAAS has such a server shut down as soon as it boots, so a start whose reply was lost leaves no trace.
			shutItselfDown := c.op == "power_on" && before.Status == "failed_testing" && !before.PoweredOn
			twice, l.acts[done] = l.acts[done] && !shutItselfDown, true
		}
		if c.op == "allocate" {
			delete(l.meddled, c.machine)
			delete(l.forgotten, c.machine)
		}
		if request.Kind == api.KindForget && c.form.Has(model.MarkKey) {
			l.forgotten[c.machine] = true
		}
		if request.From != "" && c.form.Has(model.MarkKey) {
			l.acts[act{c.intent, c.machine, "take"}] = true
		}
		if request.Kind == api.KindApply && request.Stock == nil {
			l.declared[request.Allocation] = true
		}
		if last := l.dirty[c.machine]; c.op == "deploy" {
			reinstalled := request.Kind == api.KindApply && last.mark == before.Annotations[model.MarkKey]
			unerased = last.owed && last.erases == before.Erases && !reinstalled
			l.dirty[c.machine] = r.deploymentOf(c.intent, before)
		} else if c.op == "release" && c.form.Has("erase") && last.allocation != "" {
			last.owed = true
			l.dirty[c.machine] = last
		}
	})
	if trespass {
		r.breach(onlyOurs, "%s, for intent %q, while it is %s for %s", c.name, c.intent, before.Status, before.Owner)
	}
	if twice {
		r.breach(onlyOnce, "%s again, for intent %q", c.name, c.intent)
	}
	if unerased {
		r.breach(erased, "%s, for intent %q, over disks that were to be erased", c.name, c.intent)
	}
	return response
}

// liftsQuarantine is the one write to another's machine that is allowed: it takes off the agent's own tag.
func liftsQuarantine(c call) bool {
	return strings.Contains(c.name, model.QuarantineTag) && c.form.Has("remove")
}

// deploymentOf takes the allocation from the mark, and what is owed from the intent that made it.
func (r *rig) deploymentOf(intent string, m simulator.Snapshot) deployment {
	d := deployment{intent: intent, allocation: allocationOf(m), mark: m.Annotations[model.MarkKey], erases: m.Erases}
	if record := r.leader.Store.Allocations.Get(d.allocation); record != nil {
		d.owed = r.ledger.requests[record.Intent].OnRelease != nil
	}
	return d
}

// auditEvent follows the stream as a subscriber would.
func (r *rig) auditEvent(published storetest.Published) {
	r.auditText("event "+published.Subject, published.Data)
	var event struct {
		Type, Subject string
		Data          struct{ Revision uint64 }
	}
	r.check(json.Unmarshal(published.Data, &event))
	record, what := api.Event{Type: event.Type}.Split()
	if record == "agent" || what == "duplicate" || what == "conflict" {
		return
	}
	key := record + " " + event.Subject
	var last uint64
	var ended bool
	r.locked(func() {
		last, r.ledger.revisions[key] = r.ledger.revisions[key], event.Data.Revision
		_, ended = r.ledger.outcomes[event.Subject]
	})
	if event.Data.Revision != last+1 {
		r.breach(inOrder, "%s %s has revision %d after %d", key, what, event.Data.Revision, last)
	}
	switch {
	case record != "intent":
	case ended:
		r.breach(oneOutcome, "%s has %s after its outcome", key, what)
	case what == "waiting" || api.State(what).Ended():
		var whole api.Event
		if r.check(json.Unmarshal(published.Data, &whole)); what == "waiting" {
			r.answerGate(sitetest.Data[api.Intent](whole))
		} else {
			r.auditOutcome(sitetest.Data[api.Intent](whole))
		}
	}
}

// auditOutcome checks that a release which says it has erased has done so.
func (r *rig) auditOutcome(intent api.Intent) {
	var request api.Request
	r.locked(func() { r.ledger.outcomes[intent.ID], request = intent, r.ledger.requests[intent.ID] })
	r.noteFirstOutcome(intent)
	for _, member := range intent.Machines {
		r.locked(func() {
			r.ledger.adopted[member.SystemID] = r.ledger.adopted[member.SystemID] || request.Adopt && member.Held
		})
	}
	r.trace("%s %s: %v", intent.ID, intent.State, intent.Error)
	if intent.Kind != api.KindRelease || intent.State != api.StateSucceeded {
		return
	}
	for _, member := range intent.Machines {
		var last deployment
		r.locked(func() { last = r.ledger.dirty[member.SystemID] })
		machine, exists := r.MAAS.Machine(member.SystemID)
		asked := last.owed || request.Erase || request.QuickErase || request.SecureErase
		if exists && asked && last.allocation == intent.Allocation && last.allocation != "" && machine.Erases == last.erases {
			r.breach(erased, "intent %s succeeded, and %s has not been erased", intent.ID, member.SystemID)
		}
	}
}

// auditValue checks what is written to the bucket: only the keys for secrets may hold any, and none if there is a key.
func (r *rig) auditValue(key string, value []byte) {
	if !strings.HasPrefix(key, "secret.") || r.Config.Secrets.Key != "" {
		r.auditText("key "+key, value)
	}
}

// forbidden is the secret and the API key's, as text and at each offset within base64.
var forbidden = func() [][]byte {
	forms := [][]byte{[]byte(secret), []byte(simulator.AdminKey)}
	for skip := range 3 {
		forms = append(forms, []byte(base64.StdEncoding.EncodeToString([]byte(secret[skip:skip+15]))))
	}
	return forms
}()

func (r *rig) auditText(where string, text []byte) {
	for _, form := range forbidden {
		if bytes.Contains(text, form) {
			r.breach(noSecret, "%s has %s", where, form)
		}
	}
}
