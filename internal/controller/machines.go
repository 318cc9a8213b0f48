package controller

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/rule"
	"github.com/maas-agent/maas-agent/policies"
)

const (
	// arrivalGrace gives the intents that wait for a New machine, and any still in the stream, time to claim it.
	arrivalGrace = 3 * time.Second
	// driftCheck holds a machine's lock while MAAS is asked whose it is.
	driftCheck = "auto-drift-check"
)

func needsLook(record *model.MachineRecord) bool {
	return record != nil && (record.Held() || record.EraseOwed.Erase || record.Due.Trigger != "" || unexpected(record))
}

func unexpected(record *model.MachineRecord) bool {
	return record.Status == model.StatusNew && !record.Expected
}

func (c *Controller) lookAtMachine(ctx context.Context, id string) (again time.Time, err error) {
	if time.Now().Before(c.resting[id]) {
		return c.resting[id], nil
	}
	delete(c.resting, id)
	record := c.store.Machines.Get(id)
	if record == nil || !unexpected(record) {
		delete(c.arrived, id)
	}
	if c.checked[id] != record {
		delete(c.checked, id)
	}
	// Its unlocking, MAAS's return, and a change by an intent that has only just ended each bring another look.
	usable := c.fleet.Status().Trouble == nil
	if !needsLook(record) || c.engine.LockedBy(engine.MachineSignal(id)) != "" || !usable || c.store.Machines.Get(id) != record {
		return again, nil
	}
	switch {
	case record.Held():
		return again, c.checkHold(ctx, record)
	case record.Due.Trigger != "":
		return again, c.applyPolicies(ctx, record)
	case unexpected(record):
		return c.checkNew(ctx, record)
	}
	return again, c.checkErase(ctx, record)
}

// checkHold lets go of a machine that someone else has released or taken, and never fights them for it.
func (c *Controller) checkHold(ctx context.Context, record *model.MachineRecord) error {
	id, lock := record.SystemID, engine.MachineSignal(record.SystemID)
	restoreSpent := false
	if record.Hold.Releasing() && record.Idle() {
		// A release that timed out or was cancelled has got there after all. It is finished once:
		// if the machine comes back to Ready after that has failed too, someone wants it there.
		restore := fmt.Sprintf("auto-restore-%s-%s", id, record.Hold.Token[len(record.Hold.Token)-8:])
		sent, err := c.store.FindIntent(ctx, restore)
		switch {
		case err != nil || sent != nil && sent.Open():
			return err
		case sent == nil:
			return c.options.Submit(ctx, &model.Intent{Trigger: model.TriggerCleanUp, Request: api.Request{
				ID: restore, Kind: api.KindRelease, Allocation: record.Hold.Allocation, Machine: &api.MachineRef{SystemID: id},
			}})
		}
		restoreSpent = true
	}
	if c.owner.LooksOurs(record) || c.checked[id] == record || !c.engine.TryLock(driftCheck, lock) {
		return nil
	}
	defer c.engine.Unlock(driftCheck, lock)
	c.checked[id] = record
	latest, ours, err := c.owner.Ours(ctx, id)
	if err == nil && ours {
		err = c.owner.NoteLostMark(ctx, latest)
	} else if err == nil && latest.Held() && (latest.Hold.Owned() || !c.owner.LooksOurs(latest)) && (restoreSpent || !latest.Hold.Releasing() || !latest.Idle()) {
		var message string
		if message, err = c.owner.LetGo(ctx, latest); err == nil {
			c.options.Logger.Warn("a held machine has drifted", "machine", id, "allocation", latest.Hold.Allocation, "drift", message)
		}
	}
	if err != nil {
		// Giving up the lock asks for another look at once, which must not go straight to MAAS again.
		c.resting[id] = time.Now().Add(retryAfter)
		delete(c.checked, id)
	}
	return err
}

// checkErase clears an erase that is owed on a machine that we no longer hold, once it is done or past mending.
func (c *Controller) checkErase(ctx context.Context, record *model.MachineRecord) error {
	switch {
	case record.Status == model.StatusDeployed && !record.Marked:
		_, err := c.owner.Update(ctx, record.SystemID, func(record *model.MachineRecord) { record.EraseOwed = api.Erasing{} })
		return err
	case !record.Idle() || c.checked[record.SystemID] == record:
		return nil
	}
	_, err := c.owner.ClearErase(ctx, record)
	if err == nil {
		c.checked[record.SystemID] = record
	}
	return err
}

// applyPolicies sends the intent for a trigger that has fired, and clears the trigger when that has ended.
func (c *Controller) applyPolicies(ctx context.Context, record *model.MachineRecord) error {
	due := record.Due
	id := fmt.Sprintf("auto-%s-%s-%d", strings.ReplaceAll(string(due.Trigger), "_", "-"), record.SystemID, due.Revision)
	intent := &model.Intent{Trigger: due.Trigger, Request: api.Request{
		ID: id, Kind: api.KindConfigure, Machine: &api.MachineRef{SystemID: record.SystemID},
	}}
	if names := c.options.Policies().Decide(policies.Trigger(due.Trigger), rule.Facts{Machine: record.Public()}).Policies; len(names) > 0 {
		intent.Author = names[0]
	}
	ended, err := c.sendOnce(ctx, intent)
	if !ended {
		return err
	}
	_, err = c.owner.Update(ctx, record.SystemID, func(record *model.MachineRecord) {
		if record.Due == due {
			record.Due = model.Due{}
		}
	})
	return err
}

// checkNew deals with a New machine that no intent has asked for: by policy, or by saying so once.
func (c *Controller) checkNew(ctx context.Context, record *model.MachineRecord) (again time.Time, err error) {
	id := record.SystemID
	if c.arrived[id].IsZero() {
		c.arrived[id] = time.Now()
	}
	if settled := c.arrived[id].Add(arrivalGrace); time.Now().Before(settled) {
		return settled, nil
	}
	decision := c.options.Policies().Decide(policies.Discovered, rule.Facts{Machine: record.Public()})
	matched := len(decision.Policies) > 0 && !record.IsPlaceholder()
	if record.Unmatched && !matched {
		return again, nil
	}
	for _, problem := range decision.Problems {
		c.options.Logger.Warn(problem, "machine", id)
	}
	for _, intent := range c.engine.OpenIntents() {
		if r := intent.Request; r.Kind == api.KindCommission && c.fleet.Fit(c.fleet.KeysOf(ctx, r.Machine, r.BMC), record) {
			return time.Now().Add(retryAfter), nil
		}
	}
	if matched {
		if ended, err := c.sendOnce(ctx, discovered(id, decision)); !ended {
			return again, err
		}
	}
	_, err = c.store.UpdateMachine(ctx, id, func(record *model.MachineRecord) string {
		if record.Expected = record.Expected || matched; !unexpected(record) {
			return ""
		}
		record.Unmatched = true
		return "unmatched"
	})
	return again, err
}

// discovered is the intent for a machine's discovered policies. Its id is for good, so a machine that fails is not commissioned again.
func discovered(id string, decision policies.Decision) *model.Intent {
	r := api.Request{ID: "auto-discovered-" + id, Kind: api.KindConfigure, Machine: &api.MachineRef{SystemID: id}}
	if decision.Commission != nil {
		r.Kind, r.Set, r.Options = api.KindCommission, &decision.Set, decision.Commission
	}
	return &model.Intent{Trigger: model.TriggerDiscovered, Policies: decision.Policies, Request: r}
}

// sendOnce submits an intent unless its id is known. Its end brings another look at its machine.
func (c *Controller) sendOnce(ctx context.Context, intent *model.Intent) (ended bool, err error) {
	sent, err := c.store.FindIntent(ctx, intent.ID())
	if err == nil && sent == nil {
		err = c.options.Submit(ctx, intent)
	}
	return err == nil && sent != nil && !sent.Open(), err
}
