package promises

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

func (r *rig) noteFirstOutcome(intent api.Intent) {
	r.locked(func() {
		l := &r.ledger
		if _, ended := l.firstOutcomes[intent.ID]; ended {
			return
		}
		l.firstOutcomes[intent.ID] = intent
		if intent.Kind == api.KindRenew && intent.State == api.StateSucceeded && !intent.CreatedAt.Before(l.renewals[intent.Allocation].CreatedAt) {
			l.renewals[intent.Allocation] = intent
		}
	})
}

// auditWipe judges a release or power-off of a Deployed machine by what really happened, whatever the records say.
func (r *rig) auditWipe(c call, before simulator.Snapshot) {
	if before.Status != "deployed" || !slices.Contains([]string{"release", "power_off", "mark_broken", "test", "rescue_mode"}, c.op) {
		return
	}
	var why string
	r.locked(func() {
		l := &r.ledger
		request, first, record := l.requests[c.intent], l.firstOutcomes[c.intent], r.leader.Store.Intents.Get(c.intent)
		switch {
		case record == nil || l.tooLateToKnow(c.machine):
		case (c.op != "release" || request.Kind == api.KindRetire) && strings.HasPrefix(record.Allocation, "auto-aside-"):
			// It has been replaced, though its annotation still names the allocation that it has left.
		case l.unapproved(c, before) != "":
			why = l.unapproved(c, before)
		case record.Trigger == model.TriggerGiveWay || record.Trigger == model.TriggerRefill:
			if before.Claimed.Hostname != "" {
				why = "it has been handed over"
			}
		case strings.HasPrefix(c.intent, "auto-expire-"):
			renewal := l.renewals[record.Allocation]
			if ttl := l.requests[renewal.ID].TTL; !l.redone(c.machine, renewal) && (ttl == api.NoTTL || time.Since(renewal.CreatedAt) < time.Duration(ttl)) {
				why = "its lease was renewed by " + renewal.ID
			}
		case first.ID != "" && record.StoredAt.Before(first.EndedAt) && l.installed[c.machine].After(first.EndedAt) &&
			!l.acts[act{c.intent, c.machine, "deploy"}] && !l.redone(c.machine, first):
			why = "it was deployed after that intent had ended"
		case slices.Contains([]api.Kind{api.KindRelease, api.KindPower, api.KindTest, api.KindMaintain, api.KindRetire}, request.Kind):
		case (record.Request.Kind == api.KindApply || record.Request.Kind == api.KindReplace) && !l.acts[act{c.intent, c.machine, "deploy"}]:
		case !l.acts[act{c.intent, c.machine, "deploy"}] && !l.acts[act{c.intent, c.machine, "take"}]:
			why = "that intent did not deploy it"
		// An apply that was stored after it had ended has been sent again, since a restore forgot its id.
		case first.State == api.StateSucceeded && l.installed[c.machine].Before(first.EndedAt) &&
			(request.Kind != api.KindApply || !record.StoredAt.After(first.EndedAt)):
			why = "that intent had succeeded"
		case record.Error != nil && record.Error.Code == api.CodeTimeout && request.OnFailure == "" && time.Since(before.StatusSince) > lookToWrite:
			why = "that intent only timed out"
		}
	})
	if why != "" {
		r.breach(noWipe, "%s, for intent %q, though %s", c.name, c.intent, why)
	}
}

// redone reports whether a machine was deployed anew, after a later intent had ended, by one that a restore has reopened.
// Such a machine has only what the restored records give it: their lease, and the intents still queued in them.
func (l *ledger) redone(machine string, later api.Intent) bool {
	deployer, ended := l.firstOutcomes[l.dirty[machine].intent]
	installed := l.installed[machine]
	return ended && !deployer.CreatedAt.After(later.CreatedAt) && installed.After(deployer.EndedAt) && installed.After(later.EndedAt)
}

// A restore takes back outcomes, events and holds, so only the promises about others' work are judged here.
func TestSoakWithRestores(t *testing.T) {
	for round := range uint64(max(*soak/roundSize, 4)) {
		seed := max(*soakSeed, defaultSeed) + round
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			options := simulator.Options{Version: sitetest.Versions[seed%2], Machines: chaosFleet, Seed: seed}
			for _, b := range run(t, options, func(r *rig) { chaosWithRestores(r, seed) }) {
				if b.promise == noWipe || b.promise == onlyOurs {
					t.Error(b)
				}
			}
		})
	}
}

func chaosWithRestores(r *rig, seed uint64) {
	storm := (&weather{rig: r, seed: seed, counts: map[string]uint64{}, total: &tally{counts: map[string]int{}}}).decide
	c := newCrowd(r, rand.New(rand.NewPCG(seed, 1)))
	c.clustered, c.stocked = seed%3 != 1, seed%3 == 0
	renewAll := func(ttls ...string) {
		for _, name := range c.live {
			c.submit(`{kind: renew, allocation: %s, ttl: %s}`, name, c.oneOf(ttls...))
		}
	}
	r.Start()
	for len(r.sent) < roundSize {
		var restore func()
		r.befall(storm)
		for i := range 25 {
			if c.act(); i == 5 {
				renewAll("2h")
				r.Pass(time.Minute)
				c.act()
				r.Pass(time.Duration(c.random.IntN(200)) * time.Millisecond)
				restore = r.Backup()
			}
			r.Pass(time.Duration(c.random.IntN(40_000)) * time.Millisecond)
		}
		renewAll("1m", "1d", "none")
		// What has not reached MAAS when the records are lost is lost with them.
		r.befall(nil)
		r.Pass(10 * time.Minute)
		if r.Stop(); !c.chance(4) {
			r.trace("restored")
			restore()
		}
		r.Pass([]time.Duration{time.Second, 3 * time.Hour, 3 * time.Hour}[c.random.IntN(3)])
		r.Start()
		r.Pass(20 * time.Minute)
	}
}
