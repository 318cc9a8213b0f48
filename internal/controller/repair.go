package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	defaultRepairAfter = 10 * time.Minute
	// repairWindow is the time in which repair.max counts, and repairRetry the least between tries at one member.
	repairWindow, repairRetry = time.Hour, 5 * time.Minute
)

// badMember is lost or unhealthy.
type badMember struct {
	systemID, zone, why string
	since               time.Time
	held                bool
}

func (c *Controller) badMembers(allocation *model.Allocation) (bad []badMember) {
	for _, lost := range allocation.Lost {
		if allocation.Misses(lost.SystemID) {
			bad = append(bad, badMember{lost.SystemID, lost.Zone, lost.Hostname + " has been lost", lost.Since, false})
		}
	}
	for _, record := range c.fleet.Members(allocation.Name) {
		// A person is seeing to one that is quarantined, and its alerts come of that.
		if alerts := record.Hold.Alerts; len(alerts) > 0 && !record.Quarantined() {
			bad = append(bad, badMember{record.SystemID, record.Zone, fmt.Sprintf("the alert %.200s is firing", alerts[0].Name), alerts[0].Since, true})
		}
	}
	return bad
}

// repair sends a replace for one member that has been bad for long enough, unless many have gone bad together.
func (c *Controller) repair(ctx context.Context, name string) (again time.Time, err error) {
	allocation := c.store.Allocations.Get(name)
	if allocation == nil || allocation.IsStock() {
		return again, nil
	}
	bad := c.badMembers(allocation)
	if !allocation.Active() || model.Deref(allocation.Spec).Repair == nil || len(bad) == 0 {
		c.doubts.forget(name)
		return again, c.attend(ctx, name)
	}
	if len(c.engine.About(name)) > 0 || allocation.Stale() || allocation.RunOut() {
		return again, nil // Each brings another look when it ends.
	}
	if why := c.outage(allocation, bad); why != "" {
		return time.Now().Add(outageCheck), c.holdOff(ctx, name, why)
	}
	member, due := c.nextRepair(allocation, bad)
	inOutage := slices.ContainsFunc(allocation.Attention, func(a api.Attention) bool { return a.Reason == model.ReasonOutage })
	if inOutage {
		due = c.doubts.since(name, time.Time{}).Add(outageCheck)
	} else if err := c.reportFailure(ctx, allocation, bad); err != nil {
		return again, err
	}
	if time.Now().Before(due) {
		return due, nil
	}
	switch dark, err := c.zoneIsDark(ctx, member); {
	case err != nil:
		return again, err
	case dark:
		return time.Now().Add(outageCheck), c.holdOff(ctx, name, "no machine that was asked has power in zone "+member.zone)
	case inOutage:
		c.doubts.note(name)
		return again, c.attend(ctx, name) // That brings another look.
	}
	if allocation, err = c.owner.Compare(ctx, name, due); err != nil || allocation.Stale() {
		return again, err
	}
	return again, c.sendRepair(ctx, allocation, member)
}

func (c *Controller) attend(ctx context.Context, name string, attention ...api.Attention) error {
	_, err := c.store.UpdateAllocation(ctx, name, func(allocation *model.Allocation) string {
		allocation.Attention = attention
		return ""
	})
	return err
}

// nextRepair returns the member whose turn comes first, and when.
func (c *Controller) nextRepair(allocation *model.Allocation, bad []badMember) (next badMember, due time.Time) {
	after := cmp.Or(time.Duration(allocation.Spec.Repair.After), defaultRepairAfter)
	var counted []time.Time
	tried := map[string]time.Time{}
	for _, repair := range allocation.Repairs {
		// One that has touched nothing, for want of a spare or an approval, uses up none of the hour's.
		if intent := c.store.Intents.Get(repair.Intent); intent == nil || intent.Tasks > 0 {
			counted = append(counted, repair.At)
		}
		tried[repair.SystemID] = repair.At
	}
	for _, member := range bad {
		at := c.doubts.since(allocation.Name, member.since).Add(after)
		if retry := tried[member.systemID].Add(max(after, repairRetry)); retry.After(at) {
			at = retry
		}
		if due.IsZero() || at.Before(due) {
			next, due = member, at
		}
	}
	if limit := max(allocation.Spec.Repair.Max, 1); len(counted) >= limit && counted[len(counted)-limit].Add(repairWindow).After(due) {
		due = counted[len(counted)-limit].Add(repairWindow)
	}
	return next, due
}

// reportFailure asks for a person if the last try at a member that is still bad has failed.
func (c *Controller) reportFailure(ctx context.Context, allocation *model.Allocation, bad []badMember) error {
	var attention []api.Attention
	for _, member := range bad {
		for _, repair := range slices.Backward(allocation.Repairs) {
			if repair.SystemID != member.systemID {
				continue
			}
			if failure := model.Deref(c.store.Intents.Get(repair.Intent)).Error; failure != nil && len(attention) < 10 {
				attention = append(attention, api.Attention{Reason: model.ReasonFailed, Message: fmt.Sprintf("intent %s could not replace %s: %.500s", repair.Intent, member.systemID, failure.Error())})
			}
			break
		}
	}
	return c.attend(ctx, allocation.Name, attention...)
}

// sendRepair counts the repair first, so that a crash can cost the hour one, and never give it one more.
func (c *Controller) sendRepair(ctx context.Context, allocation *model.Allocation, member badMember) error {
	repair := model.Repair{Intent: fmt.Sprintf("auto-repair-%s-%d", member.systemID, time.Now().Unix()), SystemID: member.systemID, At: time.Now().UTC()}
	_, err := c.store.UpdateAllocation(ctx, allocation.Name, func(latest *model.Allocation) string {
		latest.Repairs = append(slices.DeleteFunc(slices.Clone(latest.Repairs), func(old model.Repair) bool { return time.Since(old.At) > repairWindow }), repair)
		latest.Attention = nil
		return ""
	})
	if err != nil {
		return err
	}
	return c.options.Submit(ctx, &model.Intent{Trigger: model.TriggerRepair, Request: api.Request{
		ID: repair.Intent, Kind: api.KindReplace, Allocation: allocation.Name, Machine: &api.MachineRef{SystemID: member.systemID}, Reason: member.why,
	}})
}
