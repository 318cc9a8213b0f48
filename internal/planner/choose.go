package planner

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/scheduler"
	"github.com/maas-agent/maas-agent/internal/store"
	"github.com/maas-agent/maas-agent/policies"
)

// maxSearch is the most machines that one search for overlooked capacity may make MAAS list.
const maxSearch = 100

// maxSearches is how many searches are remembered.
const maxSearches = 512

// byPolicy starts the name of a constraint that a deny makes.
const byPolicy = "policy "

// keptForAnother is why a request cannot have a machine that one ahead of it has reserved.
const keptForAnother = "kept for an earlier request"

// Chooser picks machines for the intents that allocate.
type Chooser struct {
	store    *store.Store
	fleet    *fleet.Fleet
	engine   *engine.Engine
	owner    *ownership.Manager
	drafter  *Drafter
	queue    *scheduler.Queue
	policies func() *policies.List
	callers  map[string]config.Caller
	giveWay  func(systemIDs ...string)

	mu sync.Mutex
	// searched is when MAAS was last asked for the Ready machines that fit a filter.
	searched map[string]time.Time
}

// NewChooser returns a chooser that keeps the queue up to date. giveWay has idle members of stocks released, and must not block.
func NewChooser(d *Drafter, owner *ownership.Manager, queue *scheduler.Queue, callers map[string]config.Caller, giveWay func(systemIDs ...string)) *Chooser {
	chooser := &Chooser{
		store: d.store, fleet: d.fleet, engine: d.engine, policies: d.policies, drafter: d,
		owner: owner, queue: queue, callers: callers, giveWay: giveWay, searched: map[string]time.Time{},
	}
	chooser.followRecords()
	return chooser
}

// Order is a request for machines, from a claim or from a task that needs another.
type Order struct {
	Intent     *model.Intent
	Allocation string
	Members    []model.Member
	Adopt      bool
	// ID is that under which the order stands in the queue. A plan has none.
	ID string
	// Exclude are machines that have been tried, unless ExcludedAs gives another reason.
	Exclude    []string
	ExcludedAs string
	// Preface goes before the words of a shortfall, in a refusal or a plan.
	Preface string
	// Since is how recent MAAS's word must be before the answer is no.
	Since time.Time
	// Barred reports whether another task has a lock.
	Barred func(lock string) bool
}

// choose picks a machine for each member from the known fleet, and has MAAS confirm
// the choice or the shortfall, since tags, pools and new machines log nothing.
func (p *Chooser) choose(ctx context.Context, o Order, reserve func(scheduler.Result) error) ([]*Draft, scheduler.Result, error) {
	want := p.want(o)
	confirmed, searched := map[string]bool{}, engine.Rechecking(ctx)
	var result scheduler.Result
	for {
		var err error
		if !p.stillFit(o, want, &result) {
			result, err = scheduler.Choose(want, p.candidates(o))
		}
		if err == nil {
			err = reserve(result)
		}
		if err != nil || result.Shortfall != nil && searched {
			return nil, result, err
		}
		if result.Shortfall != nil {
			found, err := p.searchMore(ctx, o)
			if err != nil || len(found) == 0 {
				return nil, result, err
			}
			for _, id := range found {
				confirmed[id] = true
			}
			searched = true
			continue
		}
		var unread []string
		want.Prefer = nil
		for _, chosen := range result.Chosen {
			id := chosen.Facts.SystemID
			if want.Prefer = append(want.Prefer, id); !confirmed[id] {
				confirmed[id], unread = true, append(unread, id)
			}
		}
		if len(unread) == 0 {
			drafts, err := p.DraftChosen(ctx, o, want.Prefer)
			noteLoans(drafts, result.Chosen)
			return drafts, result, err
		}
		if err := read(ctx, p.fleet, unread...); err != nil {
			return nil, result, err
		}
	}
}

// stillFit brings a choice up to date if its machines still do, which spares a second look at the whole fleet.
func (p *Chooser) stillFit(o Order, want scheduler.Want, choice *scheduler.Result) bool {
	if choice.Chosen == nil || want.Spread != "" {
		return false
	}
	var free []scheduler.Candidate
	r := p.request(o)
	for _, chosen := range choice.Chosen {
		if record := p.store.Machines.Get(chosen.Facts.SystemID); record != nil {
			if c := p.candidate(o, r, record); c.Unavailable == "" {
				free = append(free, c)
			}
		}
	}
	again, _ := scheduler.Choose(want, free) // The look at the whole fleet gives any error again.
	choice.Chosen = again.Chosen
	return again.Chosen != nil
}

func (p *Chooser) want(o Order) scheduler.Want {
	want := scheduler.Want{Facts: p.drafter.memberFacts(o.Intent, o.Allocation, o.Members[0], nil), Spread: o.Intent.Request.Spread}
	for _, member := range o.Members {
		want.Slots = append(want.Slots, member.Matches)
	}
	if allocation := p.store.Allocations.Get(o.Allocation); allocation.Active() {
		want.Spread = cmp.Or(want.Spread, allocation.Spread())
		want.InZone = p.zonesOf(o.Allocation, o.Members, want.Spread)
	}
	if list := p.policies(); list.Len() > 0 {
		facts := want.Facts
		want.Deny = func(candidate scheduler.Candidate) string {
			facts.Machine = candidate.Public
			if policy, reason := list.Deny(facts); policy != "" {
				return fmt.Sprintf("%s%s (%s)", byPolicy, policy, reason)
			}
			return ""
		}
	}
	return want
}

func (p *Chooser) candidates(o Order) []scheduler.Candidate {
	records, r := p.store.Machines.All(), p.request(o)
	candidates := make([]scheduler.Candidate, len(records))
	for i, record := range records {
		candidates[i] = p.candidate(o, r, record)
	}
	return candidates
}

func (p *Chooser) candidate(o Order, r *scheduler.Request, record *model.MachineRecord) scheduler.Candidate {
	c := scheduler.Candidate{Facts: &record.Machine, Public: record.Public(), Unavailable: scheduler.Unavailable(record)}
	if o.Adopt && !record.Held() && !record.Quarantined() && !record.Retired() {
		c.Unavailable = p.unadoptable(record)
	}
	c.NeedsErase = !o.Adopt && len(record.DataOf) > 0 && p.owner.HasOthersData(record, p.PartyOf(o))
	switch {
	case slices.Contains(o.Exclude, record.SystemID):
		if c.Unavailable = cmp.Or(o.ExcludedAs, "already tried"); slices.ContainsFunc(o.Members, func(member model.Member) bool { return member.Replaces == record.SystemID }) {
			c.Unavailable = "being replaced"
		}
		return c
	case c.Unavailable != "":
	case c.NeedsErase && record.DPU:
		c.Unavailable = "a DPU with someone else's data"
		return c
	case o.Barred(engine.MachineSignal(record.SystemID)):
		c.Unavailable = "busy with another intent"
	default:
		kept, loan := p.queue.KeptFrom(r, record.SystemID)
		if kept {
			c.Unavailable = keptForAnother
		}
		if !c.NeedsErase { // The lease would start only after the erase.
			c.Loan = loan
		}
	}
	c.Later = !record.Quarantined() && !record.Retired() && !record.IsPlaceholder() && record.Status != model.StatusBroken &&
		record.Hold.Allocation != o.Allocation && (record.Held() || !strings.HasPrefix(string(record.Status), "failed_"))
	if c.Later && c.Unavailable != "" && !o.Adopt {
		p.foresee(r, record, &c)
	}
	return c
}

// PartyOf is the caller who gets an order's machines, even if the operator asks for them.
func (p *Chooser) PartyOf(o Order) string {
	if allocation := p.store.Allocations.Get(o.Allocation); allocation.Active() {
		return allocation.Party()
	} else if o.Intent.FillsStock() {
		return model.StockParty + o.Allocation
	}
	return o.Intent.Caller
}

// unadoptable says why a machine that no allocation holds cannot be adopted, or "".
func (p *Chooser) unadoptable(record *model.MachineRecord) string {
	inUse := []model.Status{model.StatusAllocated, model.StatusDeploying, model.StatusDeployed, model.StatusFailedDeployment}
	switch {
	case !slices.Contains(inUse, record.Status) || !p.fleet.OwnUser(record.Owner):
		return "not held by the agent's MAAS user"
	case record.Annotations[model.MarkKey] != "" && !record.Marked:
		return "marked by the agent of another site"
	case record.Locked:
		return "locked"
	}
	return ""
}

// searchMore asks MAAS for the Ready machines that fit each distinct member, where they can only be few.
func (p *Chooser) searchMore(ctx context.Context, o Order) (found []string, err error) {
	asked := map[string]bool{}
	for _, member := range o.Members {
		filter := filterFor(member.Matches)
		key := fmt.Sprint(filter)
		if asked[key] || p.searchedSince(key, o.Since) {
			continue
		}
		if asked[key] = true; !NamesMachine(member.Matches) && !p.fewFit(filter) {
			continue
		}
		start := time.Now()
		ids, err := p.fleet.Search(ctx, filter)
		if err != nil {
			return nil, err
		}
		p.noteSearch(key, start)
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

func NamesMachine(matches []api.Match) bool {
	return slices.ContainsFunc(matches, func(match api.Match) bool { return match.SystemID != "" || match.Hostname != "" })
}

// fewFit reports whether a search would list few machines, going by what is known.
func (p *Chooser) fewFit(filter maas.Filter) bool {
	if !p.fleet.Status().Complete {
		return false
	}
	count := 0
	for _, m := range p.store.Machines.All() {
		if m.Status == model.StatusReady && m.CPUCount >= filter.MinCPUCount && m.MemoryMiB >= filter.MinMemory &&
			cmp.Or(filter.Zone, m.Zone) == m.Zone && cmp.Or(filter.Pool, m.Pool) == m.Pool &&
			len(model.Without(filter.Tags, m.Tags...)) == 0 && len(model.Without(filter.NotTags, m.Tags...)) == len(filter.NotTags) {
			count++
		}
	}
	return count <= maxSearch
}

func (p *Chooser) DraftChosen(ctx context.Context, o Order, ids []string) ([]*Draft, error) {
	r := o.Intent.Request
	drafts := make([]*Draft, len(ids))
	for i, id := range ids {
		record := p.store.Machines.Get(id)
		if record == nil {
			return nil, fmt.Errorf("machine %s was deleted as it was chosen", id)
		}
		d := &Draft{Record: record, WillAllocate: !o.Adopt && (r.Mark == nil || *r.Mark), Task: model.Task{
			SystemID: id, Allocation: o.Allocation, Member: o.Members[i], Locks: []string{engine.MachineSignal(id)},
		}}
		if d.Set, d.chosen = o.Members[i].Set, true; !o.Adopt {
			p.drafter.ApplyPolicies(policies.Allocate, o.Intent, d, d.Set)
		}
		drafts[i] = d
	}
	return drafts, p.drafter.Render(ctx, o.Intent, o.Barred, drafts...)
}

// plain reports whether the order would fare the same as any other in its line, policies and lease aside.
func (o Order) plain() bool {
	r := o.Intent.Request
	return o.ID == o.Intent.ID() && Allocates(r) && !o.Adopt && !r.Grow && len(o.Exclude) == 0 && !slices.ContainsFunc(o.Members, func(member model.Member) bool {
		return slices.ContainsFunc(member.Matches, func(match api.Match) bool {
			return strings.Contains(match.Where, "intent") || strings.Contains(match.Where, "allocation")
		})
	})
}

// searchedSince reports whether a search of MAAS has begun after a time.
func (p *Chooser) searchedSince(filter string, since time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.searched[filter].After(since)
}

func (p *Chooser) noteSearch(filter string, start time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.searched) > maxSearches {
		clear(p.searched)
	}
	p.searched[filter] = start
}
