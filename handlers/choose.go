package handlers

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/place"
	"github.com/maas-agent/maas-agent/policies"
)

// maxSearch is the most machines that one search for overlooked capacity may make MAAS list.
const maxSearch = 100

// byPolicy starts the name of a constraint that a deny makes.
const byPolicy = "policy "

// order is a request for machines, from a claim or from a task that needs another.
type order struct {
	intent     *model.Intent
	allocation string
	members    []model.Member
	adopt      bool
	// place is the id under which the order stands in the line. A plan has none.
	place string
	// exclude are machines that have been tried.
	exclude []string
	// since is how recent MAAS's word must be before the answer is no.
	since  time.Time
	barred func(lock string) bool
}

// choose picks a machine for each member from the known fleet, and has MAAS confirm
// the choice or the shortfall, since tags, pools and new machines log nothing.
func (h *handlers) choose(ctx context.Context, o order) ([]*draft, place.Result, error) {
	want := h.want(o)
	read, searched := map[string]bool{}, false
	for {
		result, err := place.Choose(want, h.candidates(o))
		if err != nil || result.Shortfall != nil && searched {
			return nil, result, err
		}
		if result.Shortfall != nil {
			found, err := h.searchMore(ctx, o)
			if err != nil || len(found) == 0 {
				return nil, result, err
			}
			for _, id := range found {
				read[id] = true
			}
			searched = true
			continue
		}
		var unread []string
		want.Prefer = nil
		for _, chosen := range result.Chosen {
			id := chosen.Facts.SystemID
			if want.Prefer = append(want.Prefer, id); !read[id] {
				read[id], unread = true, append(unread, id)
			}
		}
		if len(unread) == 0 {
			drafts, err := h.draftChosen(ctx, o, want.Prefer)
			return drafts, result, err
		}
		if err := h.Fleet.Read(ctx, unread...); err != nil {
			return nil, result, err
		}
	}
}

func (h *handlers) want(o order) place.Want {
	want := place.Want{Facts: h.memberFacts(o.intent, o.allocation, o.members[0], nil), SpreadZones: o.intent.Request.Spread != ""}
	for _, member := range o.members {
		want.Slots = append(want.Slots, member.Matches)
	}
	if allocation := h.Store.Allocations.Get(o.allocation); allocation.Active() {
		want.SpreadZones = want.SpreadZones || allocation.SpreadZones
		want.InZone = h.zonesOf(o.allocation)
	}
	if list := h.policies(); list.Len() > 0 {
		facts := want.Facts
		want.Deny = func(candidate place.Candidate) string {
			facts.Machine = candidate.Public
			if policy, reason := list.Deny(facts); policy != "" {
				return fmt.Sprintf("%s%s (%s)", byPolicy, policy, reason)
			}
			return ""
		}
	}
	return want
}

func (h *handlers) candidates(o order) []place.Candidate {
	records := h.Store.Machines.All()
	candidates := make([]place.Candidate, len(records))
	for i, record := range records {
		candidates[i] = h.candidate(o, record)
	}
	return candidates
}

func (h *handlers) candidate(o order, record *model.MachineRecord) place.Candidate {
	c := place.Candidate{Facts: &record.Machine, Public: record.Public(), Unavailable: unavailable(record)}
	if o.adopt && !record.Held() && !record.Quarantined() {
		c.Unavailable = h.unadoptable(record)
	}
	c.NeedsErase = !o.adopt && len(record.DataOf) > 0 && h.HasOthersData(record, h.partyOf(o))
	switch {
	case slices.Contains(o.exclude, record.SystemID):
		c.Unavailable = "already tried"
		return c
	case c.Unavailable != "":
	case c.NeedsErase && record.DPU:
		c.Unavailable = "a DPU with someone else's data"
		return c
	case o.barred(engine.MachineSignal(record.SystemID)):
		c.Unavailable = "busy with another intent"
	case h.line.keptFrom(o.intent.Arrival, record.SystemID):
		c.Unavailable = "kept for an earlier request"
	}
	c.Later = !record.Quarantined() && !record.IsPlaceholder() && record.Status != model.StatusBroken &&
		record.Hold.Allocation != o.allocation && (record.Held() || !strings.HasPrefix(string(record.Status), "failed_"))
	return c
}

// partyOf is the caller who gets an order's machines, even if the operator asks for them.
func (h *handlers) partyOf(o order) string {
	if allocation := h.Store.Allocations.Get(o.allocation); allocation.Active() {
		return allocation.Caller
	}
	return o.intent.Caller
}

// unadoptable says why a machine that no allocation holds cannot be adopted, or "".
func (h *handlers) unadoptable(record *model.MachineRecord) string {
	inUse := []model.Status{model.StatusAllocated, model.StatusDeploying, model.StatusDeployed, model.StatusFailedDeployment}
	switch {
	case !slices.Contains(inUse, record.Status) || !h.Fleet.OwnUser(record.Owner):
		return "not held by the agent's MAAS user"
	case record.Annotations[model.MarkKey] != "" && !record.Marked:
		return "marked by the agent of another site"
	case record.Locked:
		return "locked"
	}
	return ""
}

// searchMore asks MAAS for the Ready machines that fit each distinct member, where they can only be few.
func (h *handlers) searchMore(ctx context.Context, o order) (found []string, err error) {
	asked := map[string]bool{}
	for _, member := range o.members {
		filter := filterFor(member.Matches)
		key := fmt.Sprint(filter)
		if asked[key] || h.line.searchedSince(key, o.since) {
			continue
		}
		if asked[key] = true; !named(member.Matches) && !h.fewFit(filter) {
			continue
		}
		start := time.Now()
		ids, err := h.Fleet.Search(ctx, filter)
		if err != nil {
			return nil, err
		}
		h.line.noteSearch(key, start)
		found = append(found, ids...)
	}
	return found, nil
}

func filterFor(matches []api.Match) maas.Filter {
	filter := maas.Filter{Status: []model.Status{model.StatusReady}}
	for _, match := range matches {
		if match.SystemID != "" {
			return maas.Filter{IDs: []string{match.SystemID}}
		}
		if short, _, _ := strings.Cut(match.Hostname, "."); short != "" {
			return maas.Filter{Hostnames: model.With([]string{short}, strings.ToLower(short))}
		}
		filter.Zone, filter.Pool = cmp.Or(match.Zone, filter.Zone), cmp.Or(match.Pool, filter.Pool)
		filter.Tags, filter.NotTags = model.With(filter.Tags, match.Tags...), model.With(filter.NotTags, match.NotTags...)
		filter.MinCPUCount, filter.MinMemory = max(match.MinCPUCount, filter.MinCPUCount), max(match.MinMemory, filter.MinMemory)
	}
	return filter
}

func named(matches []api.Match) bool {
	return slices.ContainsFunc(matches, func(match api.Match) bool { return match.SystemID != "" || match.Hostname != "" })
}

// fewFit reports whether a search would list few machines, going by what is known.
func (h *handlers) fewFit(filter maas.Filter) bool {
	if !h.Fleet.Status().Complete {
		return false
	}
	count := 0
	for _, m := range h.Store.Machines.All() {
		if m.Status == model.StatusReady && m.CPUCount >= filter.MinCPUCount && m.MemoryMiB >= filter.MinMemory &&
			cmp.Or(filter.Zone, m.Zone) == m.Zone && cmp.Or(filter.Pool, m.Pool) == m.Pool &&
			len(model.Without(filter.Tags, m.Tags...)) == 0 && len(model.Without(filter.NotTags, m.Tags...)) == len(filter.NotTags) {
			count++
		}
	}
	return count <= maxSearch
}

func (h *handlers) draftChosen(ctx context.Context, o order, ids []string) ([]*draft, error) {
	r := o.intent.Request
	drafts := make([]*draft, len(ids))
	for i, id := range ids {
		record := h.Store.Machines.Get(id)
		if record == nil {
			return nil, fmt.Errorf("machine %s was deleted as it was chosen", id)
		}
		d := &draft{record: record, willAllocate: !o.adopt && (r.Mark == nil || *r.Mark), task: model.Task{
			SystemID: id, Allocation: o.allocation, Member: o.members[i], Locks: []string{engine.MachineSignal(id)},
		}}
		if d.set, d.chosen = o.members[i].Set, true; !o.adopt {
			h.decide(policies.Allocate, o.intent, d, d.set)
		}
		drafts[i] = d
	}
	return drafts, h.shape(ctx, o.intent, o.barred, drafts...)
}
