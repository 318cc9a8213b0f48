package handlers

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
	"github.com/maas-agent/maas-agent/internal/render"
	"github.com/maas-agent/maas-agent/internal/scheduler"
)

// What an apply and a replace both do about the machine that was a member before.

const stepSetAside = "set-aside"

// inPlaceOf is a member that takes over from an old machine. With again, that machine is taken if it is free.
func (h *deployHandler) inPlaceOf(member model.Member, old model.LostMember, again bool) model.Member {
	member.Replaces, member.Seq, member.Pins = old.SystemID, old.Member.Seq, nil
	record := h.store.Machines.Get(old.SystemID)
	if again && record != nil && scheduler.Unavailable(record) == "" && !h.drafter.Locked(engine.MachineSignal(old.SystemID)) &&
		!slices.ContainsFunc(member.Matches, func(match api.Match) bool { return !scheduler.MayFit(match, &record.Machine) }) {
		member.Matches = append(slices.Clip(member.Matches), api.Match{SystemID: old.SystemID})
	}
	return member
}

// chooseReplacements is choose for members of which some take over from an old machine, and lock that too.
func (h *deployHandler) chooseReplacements(ctx context.Context, c *engine.Claim, members []model.Member, barred func(string) bool) ([]*planner.Draft, engine.Result) {
	order := planner.Order{Members: members, Barred: barred}
	for _, member := range members {
		old := h.store.Machines.Get(member.Replaces)
		if old == nil || slices.ContainsFunc(member.Matches, func(match api.Match) bool { return match.SystemID == old.SystemID }) {
			continue
		}
		if order.Exclude = append(order.Exclude, old.SystemID); ownership.MayVacate(old, c.Allocation) {
			if result := h.targets.WhenFree(ctx, c, old); !result.Passed() {
				return nil, result
			}
		}
	}
	drafts, result := h.allocate.choose(ctx, c, order)
	for _, d := range drafts {
		old := d.Task.Member.Replaces
		if old == "" || old == d.Task.SystemID {
			continue
		}
		d.Task.Note("it takes the place of %s", old)
		if d.Task.Locks = model.With(d.Task.Locks, replacementLock(old)); ownership.MayVacate(h.store.Machines.Get(old), c.Allocation) {
			d.Task.Locks = model.With(d.Task.Locks, engine.MachineSignal(old))
		}
	}
	return drafts, result
}

// checkVacate refuses in the claim what the steps would refuse, and reports whether the old machine is on.
func (h *deployHandler) checkVacate(ctx context.Context, c *engine.Claim, d *planner.Draft) (on bool, result engine.Result) {
	id := d.Task.Member.Replaces
	if id == "" || id == d.Task.SystemID || engine.Rechecking(ctx) {
		return false, engine.Done()
	}
	old, _ := h.store.Allocations.Get(c.Allocation).LostMember(id)
	if record := h.store.Machines.Get(id); record.Held() && record.Hold.Allocation == c.Allocation {
		old = record.AsLost()
	}
	addresses, _ := render.Addresses(d.Task.Set)
	on, err := h.owner.CheckVacate(ctx, c.Intent, c.Allocation, old, addresses)
	return on, ownership.Outcome(err)
}

func (h *deployHandler) vacateSteps() []engine.Step {
	return engine.When(func(t *engine.Task) bool { return t.Member.Replaces != "" && t.Member.Replaces != t.SystemID },
		engine.Step{Name: "power-off-old", Run: func(ctx context.Context, t *engine.Task) engine.Result {
			addresses, _ := render.Addresses(t.Set)
			return h.owner.StopReplaced(ctx, t, addresses)
		}},
		engine.Step{Name: stepSetAside, Run: func(ctx context.Context, t *engine.Task) engine.Result {
			addresses, _ := render.Addresses(t.Set)
			why := fmt.Sprintf("replaced by intent %s: %s", t.Intent.ID(), cmp.Or(t.Intent.Request.Reason, "no reason was given"))
			return ownership.Outcome(h.owner.Vacate(ctx, t, addresses, why))
		}},
	)
}
