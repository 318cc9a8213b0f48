package promises

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/site"
)

// answerGate is the operator's script, which has a member drained or checked in a few seconds.
func (r *rig) answerGate(intent api.Intent) {
	machine := intent.Machines[0]
	r.after(5*time.Second, func() {
		r.Send("", api.Request{
			ID: fmt.Sprint("resume-", intent.ID, "-", intent.Revision), Kind: api.KindResume,
			Intent: intent.ID, Gate: machine.Gate, Machine: &api.MachineRef{SystemID: machine.SystemID},
		})
	})
}

func allocationOf(m simulator.Snapshot) string {
	_, mark, _ := strings.Cut(m.Annotations[model.MarkKey], ":")
	allocation, _, _ := strings.Cut(mark, ":")
	return allocation
}

// unapproved says why an intent may not stop a Deployed member of a declared allocation, all of which are protected here, or "".
func (l *ledger) unapproved(c call, before simulator.Snapshot) string {
	request := l.requests[c.intent]
	repairs := strings.HasPrefix(c.intent, "auto-repair-")
	own := l.acts[act{c.intent, c.machine, "deploy"}]
	switch {
	case l.forgotten[c.machine] && (request.Kind == api.KindApply || request.Kind == ""):
		return "it has been forgotten"
	case (repairs || request.Kind == api.KindReplace) && c.op == "release" && !own:
		return "a replacement never wipes"
	case repairs || own || !l.declared[allocationOf(before)]:
	case !slices.ContainsFunc(request.Approve, func(name string) bool { return name == api.ApproveAll || name == c.machine || name == before.Hostname }):
		return "that intent does not approve it"
	}
	return ""
}

// auditBatch counts the members that a rollout has released, and that are not back.
func (r *rig) auditBatch(c call, before simulator.Snapshot) {
	var rolled []string
	var rollout *api.Rollout
	r.locked(func() {
		l := &r.ledger
		if rollout = l.requests[c.intent].Rollout; rollout != nil && c.op == "release" && before.Status == "deployed" && !l.acts[act{c.intent, c.machine, "deploy"}] {
			l.rolled[c.intent] = model.With(l.rolled[c.intent], c.machine)
			rolled = slices.DeleteFunc(slices.Clone(l.rolled[c.intent]), func(id string) bool { return !l.meddled[id].IsZero() })
		} else if c.op == "release" || c.op == "mark_broken" {
			for intent := range l.rolled {
				if intent != c.intent {
					l.rolled[intent] = model.Without(l.rolled[intent], c.machine) // Another intent has taken it down.
				}
			}
		}
	})
	down := slices.DeleteFunc(rolled, func(id string) bool {
		m, _ := r.MAAS.Machine(id)
		return m.Status == "deployed" || m.Status != "releasing" && allocationOf(m) != allocationOf(before)
	})
	if len(down) > max(model.Deref(rollout).Batch, 1) {
		r.breach(oneBatch, "intent %s has %v down", c.intent, down)
	}
}

// keepCluster acts as the operator of a declared allocation.
func (c *crowd) keepCluster() {
	const name = "cluster"
	approve := c.maybe(4, ", approve: [w-1]")
	if approve == "" {
		approve = ", approve: [all]"
	}
	machine := c.oneOf("w-1", "w-2", "w-3")
	switch roll := c.random.IntN(20); {
	case roll < 12:
		c.submit(`{kind: apply, allocation: %s, count: %d, revision: %s, rollout: {batch: %d%s}, repair: {after: 2m, max: 3}, %s, set: {hostname: 'w-{{.Seq}}'%s}%s}`,
			name, 2+c.random.IntN(2), c.oneOf("a", "a", "b"), 1+c.random.IntN(2), c.maybe(2, ", gates: [drain, ready]"), userData,
			c.maybe(3, `, interfaces: [{name: eth0, links: [{address: '{{ipAdd "198.51.100.150" .Seq}}'}]}]`), approve)
	case roll < 15:
		c.submit(`{kind: replace, machine: {hostname: %s}%s}`, machine, approve)
	case roll < 17:
		c.submit(`{kind: %s, machine: {hostname: %s}%s}`, c.oneOf("release", `power, state: "off"`), machine, approve)
	case roll < 18:
		c.submit(`{kind: forget, machine: {hostname: %s}}`, machine)
	default:
		c.after(0, func() {
			var leader *site.Site
			c.locked(func() { leader = c.leader })
			if leader != nil && c.Up() {
				// Alertmanager would send it again after a fault.
				_ = leader.Allocations.NoteAlerts(c.T.Context(), []model.AlertNotice{{ID: machine, Firing: roll == 18, Hostname: machine}})
			}
		})
	}
}

// withoutService leaves out user data with a token, which is new in each run.
func withoutService(userData []byte) []byte {
	if bytes.Contains(userData, []byte("maas-agent-stock")) {
		return []byte("with the service")
	}
	return userData
}

// useStock acts as the operator of a stock, and as its callers.
func (c *crowd) useStock() {
	if c.chance(4) {
		c.submit(`{kind: apply, allocation: stock, stock: {}, count: 2, revision: %s, %s}`, c.oneOf("a", "a", "b"), userData)
		return
	}
	name := fmt.Sprint("a", len(c.sent)+1)
	c.live = append(c.live, name)
	c.submit(`{id: %s, kind: deploy, from: stock, count: %s, ttl: 10m, user_data: "#!/bin/sh\n%s # %s"}`, name, c.oneOf("1", "1", "2"), c.oneOf("true", "true", "sleep 100", "exit 1"), secret)
}
