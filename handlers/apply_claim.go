package handlers

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
)

// membersFresh spares MAAS a read of all the members each time that an apply looks for capacity again.
const membersFresh = 30 * time.Second

func (h *applyHandler) claimApply(ctx context.Context, c *engine.Claim) engine.Result {
	r := c.Intent.Request
	if r.Stock != nil {
		if refusal := h.checkService(); refusal != nil {
			return engine.Fail(refusal)
		}
		if _, err := h.http.TrustedCert(); err != nil {
			return engine.Refuse(api.CodeUnsupported, "correct the agent's config", "%v", err)
		}
	}
	if c.Intent.Trigger == model.TriggerRefill {
		return h.claimRefill(ctx, c)
	}
	if refusal := checkKernel(r.HWEKernel); refusal != nil {
		return engine.Fail(refusal)
	}
	if err := h.checkPhoneHome(ctx, c.Intent); err != nil {
		return ownership.Outcome(err)
	}
	if result := h.targets.Begin(c); !result.Passed() {
		return result
	}
	if refusal := h.chooser.CheckSpread(c.Intent); refusal != nil && h.fleet.Status().Complete {
		return engine.Fail(refusal)
	}
	if result := h.targets.WhenFree(ctx, c, h.fleet.Members(c.Allocation)...); !result.Passed() {
		return result
	}
	places, err := h.places(ctx, c)
	if err == nil {
		err = h.allocations.CheckTerms(ctx, c)
	}
	if err != nil {
		return ownership.Outcome(err)
	}

	comparer := h.drafter.Comparer(h.maas, h.owner, c.Intent)
	wanted := planner.Wanted(c.Intent)
	paired, surplus := planner.Pair(r, wanted, places)
	differences, missing, result := h.compare(ctx, c, comparer, wanted, paired)
	if !result.Passed() {
		return result
	}
	added, result := h.add(ctx, c, comparer, missing, differences)
	// A stock whose machines are out can still be changed, and is refilled as they come back.
	if short := model.Deref(result.Failure()).Code == api.CodeNoCapacity; !result.Passed() && (!short || r.Stock == nil || !h.store.Allocations.Get(c.Allocation).IsStock()) {
		return result
	}
	differences = append(differences, added...)
	installs := slices.DeleteFunc(slices.Clone(differences), func(d *planner.Difference) bool { return !d.Wipes && !slices.Contains(added, d) })
	if err := h.drafter.CheckInstall(ctx, h.maas, comparer.Texts, installs); err != nil {
		return ownership.Outcome(err)
	}
	removed, err := h.remove(ctx, c, surplus)
	if err != nil {
		return ownership.Outcome(err)
	}

	if c.Plan != nil {
		c.Plan.Changes = h.allocations.Changes(c.Intent)
		for _, place := range surplus {
			if place.Record == nil {
				c.Plan.Changes = append(c.Plan.Changes, api.Change{What: "lost member, left as it is", Old: place.Lost.Hostname + " (" + place.Lost.SystemID + ")"})
			}
		}
	}
	c.Commit = func(ctx context.Context) error {
		var replaced []string
		for _, member := range missing {
			replaced = append(replaced, member.Replaces)
		}
		whole, err := planner.WholeRequest(ctx, h.store, c.Intent)
		if err != nil {
			return err
		}
		return h.allocations.Declare(ctx, c.Intent, whole, replaced)
	}
	// An approve also stands for a plan that its sender has seen, so no other machine is wiped.
	protected := func(record *model.MachineRecord) bool {
		return h.owner.Protects(record) || record.Running() && (h.allocations.Protects(c.Intent) || len(r.Approve) > 0)
	}
	if result := planner.ProposeApproved(c, protected, schedule(r, append(differences, removed...))...); !result.Passed() {
		return result
	}
	for _, d := range added {
		if _, result := h.checkVacate(ctx, c, d.Draft); !result.Passed() {
			return result
		}
	}
	return engine.Done()
}

// places lists the members as MAAS has them now, and those that have been lost.
func (h *applyHandler) places(ctx context.Context, c *engine.Claim) (places []planner.Place, err error) {
	if !h.store.Allocations.Get(c.Allocation).Active() {
		return nil, nil
	}
	since := c.Intent.AcceptedAt.Add(c.Intent.Allowance)
	if recent := time.Now().Add(-membersFresh); recent.After(since) {
		since = recent
	}
	if !engine.Rechecking(ctx) {
		if _, err := h.owner.Compare(maas.WithLongLists(ctx), c.Allocation, since); err != nil {
			return nil, err
		}
	}
	for _, record := range h.fleet.Members(c.Allocation) {
		if record, err = h.owner.Settled(ctx, record); err != nil {
			return nil, err
		} else if record != nil {
			places = append(places, planner.Place{Record: record})
		}
	}
	allocation := h.store.Allocations.Get(c.Allocation)
	if allocation.Stale() && c.Intent.StoredAt.UnixMilli() <= allocation.StampInMAAS {
		return nil, ownership.Stale(allocation)
	}
	for _, lost := range allocation.Lost {
		taken := func(place planner.Place) bool { return place.Member().Index == lost.Member.Index }
		if !slices.ContainsFunc(places, taken) {
			places = append(places, planner.Place{Lost: lost})
		}
	}
	return places, nil
}

// compare drafts the members that have a machine, or are to adopt one, and returns the others.
func (h *applyHandler) compare(ctx context.Context, c *engine.Claim, comparer *planner.Comparer, wanted []model.Member, paired []*planner.Place) (
	differences []*planner.Difference, missing []model.Member, result engine.Result,
) {
	adoptable, result := h.adoptable(ctx, c, wanted, paired)
	if !result.Passed() {
		return nil, nil, result
	}
	token := newToken()
	for i, member := range wanted {
		var d *planner.Difference
		var err error
		switch place := paired[i]; {
		case place != nil && place.Record != nil:
			d, err = comparer.Begin(ctx, c.Allocation, place.Record, member, "")
		case adoptable[i] != nil:
			d, err = comparer.Begin(ctx, c.Allocation, adoptable[i], member, token)
		case place != nil:
			missing = append(missing, h.inPlaceOf(member, place.Lost, true))
			continue
		default:
			missing = append(missing, member)
			continue
		}
		if err != nil {
			return nil, nil, ownership.Outcome(err)
		}
		differences = append(differences, d)
	}
	return differences, missing, ownership.Outcome(comparer.Compare(ctx, differences))
}

// adoptable finds, by each member's place in the list, the running machines that the apply takes over.
func (h *applyHandler) adoptable(ctx context.Context, c *engine.Claim, wanted []model.Member, paired []*planner.Place) (map[int]*model.MachineRecord, engine.Result) {
	found := map[int]*model.MachineRecord{}
	for i, member := range wanted {
		if !c.Intent.Request.Adopt || paired[i] != nil && paired[i].Record != nil || !planner.NamesMachine(member.Matches) {
			continue
		}
		record, result := h.targets.FindRef(ctx, c, api.MachineRef{SystemID: member.Matches[0].SystemID, Hostname: member.Matches[0].Hostname})
		if result.Passed() {
			result = h.targets.WhenFree(ctx, c, record)
		}
		if !result.Passed() {
			return nil, result
		}
		switch left, err := h.hasLeft(ctx, c, record); {
		case err != nil:
			return nil, ownership.Outcome(err)
		case left:
			if record.Status != model.StatusDeployed {
				continue
			}
			return nil, engine.Refuse(api.CodeWrongState, "replace the member or take it off the list; to adopt this machine again, give its system id in approve",
				"%s has left allocation %s since it was adopted, and now runs as %s for %s", record.SystemID, c.Allocation, record.Hostname, record.Owner)
		case record.Held():
			return nil, engine.Refuse(api.CodeWrongState, "send a forget for it first", "%s is in allocation %s already", record.Hostname, record.Hold.Allocation)
		case record.Annotations[model.MarkKey] != "" && !record.Marked:
			return nil, engine.Refuse(api.CodeForbidden, "have that agent forget it", "%s is marked by the agent of another site", record.Hostname)
		case record.Status != model.StatusDeployed:
			return nil, engine.Refuse(api.CodeWrongState, "take it off the list, or apply without adopt to have a Ready machine installed",
				"%s is %s, and only a Deployed machine is adopted", record.Hostname, record.Status)
		case slices.ContainsFunc(slices.Collect(maps.Values(found)), func(other *model.MachineRecord) bool { return other.SystemID == record.SystemID }):
			return nil, engine.Refuse(api.CodeInvalid, "", "members: %s is listed twice", record.Hostname)
		}
		found[i] = record
	}
	return found, engine.Done()
}

// hasLeft reports whether the allocation has adopted a machine before, and must not do so again unasked.
// Once it has ended, as by a forget, it may have back the very deployment that it adopted.
func (h *applyHandler) hasLeft(ctx context.Context, c *engine.Claim, record *model.MachineRecord) (bool, error) {
	allocation := h.store.Allocations.Get(c.Allocation)
	event, adopted := model.Deref(allocation).Adopted[record.SystemID]
	switch {
	case !adopted || slices.Contains(c.Intent.Request.Approve, record.SystemID):
		return false, nil
	case allocation.Active() || record.Status != model.StatusDeployed:
		return allocation.Active(), nil
	}
	_, same, err := h.owner.SameDeploymentSince(ctx, record.SystemID, event)
	return !same, err
}

// add chooses machines for the members that have none.
func (h *applyHandler) add(ctx context.Context, c *engine.Claim, comparer *planner.Comparer, members []model.Member, others []*planner.Difference) (
	added []*planner.Difference, result engine.Result,
) {
	if refusal := h.chooser.CheckQuota(c.Intent, c.Allocation, len(members)); refusal != nil {
		return nil, engine.Fail(refusal)
	}
	if len(members) == 0 {
		return nil, engine.Done()
	}
	if series := c.Intent.Request.DistroSeries; series != "" {
		if _, err := h.maas.FindImage(ctx, series); err != nil {
			return nil, ownership.Outcome(err)
		}
	}
	if allocation := h.store.Allocations.Get(c.Allocation); allocation.Active() {
		for i := range members {
			members[i].OnRelease = model.Deref(c.Intent.Request.OnRelease)
		}
	}
	drafts, result := h.chooseReplacements(ctx, c, members, func(lock string) bool {
		return h.drafter.Locked(lock) || slices.ContainsFunc(others, func(d *planner.Difference) bool { return slices.Contains(d.Task.Locks, lock) })
	})
	for _, d := range drafts {
		difference, err := comparer.Add(d)
		if err != nil {
			return nil, ownership.Outcome(err)
		}
		added = append(added, difference)
	}
	return added, result
}

func (h *applyHandler) remove(ctx context.Context, c *engine.Claim, surplus []planner.Place) (removed []*planner.Difference, err error) {
	r := c.Intent.Request
	for _, place := range surplus {
		record := place.Record
		switch {
		case record == nil:
			continue
		case record.Locked:
			return nil, ownership.Locked(record)
		case record.Status.InRescue():
			return nil, ownership.InRescue(record)
		}
		if err := h.owner.CheckRelease(ctx, record, ownership.ErasingOf(r)); err != nil {
			return nil, err
		}
		d := &planner.Draft{Task: planner.TaskFor(record), Record: record, Wipes: true}
		d.Task.Action = api.ActionRemove
		if c.Plan != nil {
			previewRelease(r, d)
		}
		removed = append(removed, &planner.Difference{Draft: d})
	}
	return removed, nil
}
