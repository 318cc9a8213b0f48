package controller

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/rule"
	"github.com/maas-agent/maas-agent/policies"
)

const (
	// roundCheck is the time between looks for machines that have become idle.
	roundCheck = time.Minute
	// roundGrace is how late a round may still begin, as after a restart.
	roundGrace = 10 * time.Minute
	// maxFailures stops a round in which most tests fail, since a bad script would quarantine every idle machine.
	maxFailures = 3
)

// roundState is what this leader has learnt of a round. All of it follows from the stored intents.
type roundState struct {
	skipped, halted bool
	sent            map[string]bool
}

// lookAtSchedules sends the next few tests of each policy's round.
func (c *Controller) lookAtSchedules(ctx context.Context, _ string) (again time.Time, err error) {
	before := c.rounds
	c.rounds = map[string]*roundState{}
	rounds := c.options.Policies().Rounds(time.Now())
	for _, round := range rounds {
		prefix := prefixOf(round)
		if c.rounds[prefix] = before[prefix]; before[prefix] == nil {
			begun := slices.ContainsFunc(c.store.Intents.All(), func(intent *model.Intent) bool { return strings.HasPrefix(intent.ID(), prefix) })
			c.rounds[prefix] = &roundState{skipped: !begun && time.Since(round.Start) > roundGrace, sent: map[string]bool{}}
		}
	}
	for _, round := range rounds {
		next := round.End
		if state := c.rounds[prefixOf(round)]; !state.skipped {
			if err := c.continueRound(ctx, round, state); err != nil {
				return again, err
			}
			next = time.Now().Add(min(roundCheck, time.Until(round.End)))
		}
		if again.IsZero() || next.Before(again) {
			again = next
		}
	}
	return again, nil
}

// prefixOf starts the ids of a round's intents, which end with their machines'.
func prefixOf(round policies.Round) string {
	return fmt.Sprintf("auto-test-%.20s-%.3x-%d-", round.Policy, sha256.Sum256([]byte(round.Policy)), round.Start.Unix())
}

func (c *Controller) continueRound(ctx context.Context, round policies.Round, state *roundState) error {
	if status := c.fleet.Status(); status.Trouble != nil || !status.Complete || state.halted {
		return nil //nolint:nilerr // The round is looked at again in a minute.
	}
	prefix, room, ended, busy := prefixOf(round), round.Test.AtOnce, map[api.State]int{}, map[string]bool{}
	for _, intent := range c.store.Intents.All() {
		switch {
		case intent.Trigger != model.TriggerSchedule:
		case intent.Open():
			if busy[intent.Request.Machine.SystemID] = true; slices.Contains(intent.Policies, round.Policy) {
				room--
			}
		case strings.HasPrefix(intent.ID(), prefix):
			ended[intent.Outcome]++
		}
	}
	if failed := ended[api.StateFailed]; failed >= maxFailures && failed > ended[api.StateSucceeded] {
		state.halted = true
		c.options.Logger.Warn("most scheduled tests have failed, so no more are started until the next round", "policy", round.Policy, "failed", failed)
		return nil
	}
	for _, record := range c.store.Machines.All() {
		id := record.SystemID
		if room <= 0 {
			break
		}
		if state.sent[id] || busy[id] || !c.options.Idle(record) {
			continue
		}
		if fits, _ := round.Fits(rule.Facts{Machine: record.Public()}); !fits { // A rule that fails skips the machine.
			continue
		}
		sent, err := c.store.FindIntent(ctx, prefix+id)
		if err == nil && sent == nil {
			room--
			err = c.options.Submit(ctx, &model.Intent{Trigger: model.TriggerSchedule, Policies: []string{round.Policy}, Request: api.Request{
				ID: prefix + id, Kind: api.KindTest, Machine: &api.MachineRef{SystemID: id}, Scripts: round.Test.Scripts, ScriptParameters: round.Test.ScriptParameters,
			}})
		}
		if err != nil {
			return err
		}
		state.sent[id] = true
	}
	return nil
}

// scheduledTest returns the scheduled test that has a machine, or nil.
func (c *Controller) scheduledTest(id string) *model.Intent {
	if intent := c.store.Intents.Get(c.engine.LockedBy(engine.MachineSignal(id))); intent != nil && intent.Trigger == model.TriggerSchedule {
		return intent
	}
	return nil
}

// cancelTest has a scheduled test give way.
func (c *Controller) cancelTest(ctx context.Context, test *model.Intent) error {
	if test.Outcome != "" {
		return nil
	}
	return c.options.Submit(ctx, &model.Intent{Trigger: model.TriggerGiveWay, Author: test.By(), Request: api.Request{
		ID: fmt.Sprintf("auto-give-way-%s-%.6x", test.Request.Machine.SystemID, sha256.Sum256([]byte(test.ID()))), Kind: api.KindCancel, Intent: test.ID(),
	}})
}
