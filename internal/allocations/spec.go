package allocations

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/request"
)

// Protects reports whether an intent makes its allocation protected.
func (m *Manager) Protects(intent *model.Intent) bool {
	if r := intent.Request; r.Protect != nil || r.Stock != nil {
		return model.Deref(r.Protect)
	}
	return m.liftsLease(intent)
}

func (m *Manager) liftsLease(intent *model.Intent) bool {
	return intent.Request.Kind == api.KindApply && intent.Request.TTL == 0 && m.options.Callers[intent.Caller].MaxTTL == 0
}

// Declare stores an apply, given whole, as its allocation's spec. The allocation goes on missing only the machines to be replaced.
func (m *Manager) Declare(ctx context.Context, intent *model.Intent, whole api.Request, replaced []string) error {
	var refusal error
	_, err := m.store.UpdateAllocation(ctx, intent.Allocation, func(allocation *model.Allocation) string {
		if allocation.Active() && m.Expiring(allocation) {
			refusal = model.Hinted(api.CodeWrongState, "apply it again once that is over", "allocation %s has expired and is being released", intent.Allocation)
			return ""
		}
		m.open(allocation, intent, intent.Allocation)
		if !intent.StoredAt.Before(m.engine.Started()) {
			allocation.Stamp = max(allocation.Stamp, allocation.StampInMAAS) // It is the holder's last word, as a renew is.
		}
		if allocation.Leased() && m.liftsLease(intent) {
			allocation.SetLease(api.NoTTL)
			allocation.Restamp(intent.StoredAt)
		}
		allocation.Salt = cmp.Or(allocation.Salt, rand.Text())
		allocation.Spec, allocation.SpecIntent = new(request.Spec(whole, allocation.Salt)), intent.ID()
		if allocation.Refills.Failures, allocation.Refills.NotBefore = 0, (time.Time{}); whole.Stock == nil {
			allocation.Stock = nil
		} else {
			allocation.Stock, allocation.Protected = cmp.Or(allocation.Stock, &api.StockLevel{}), false
		}
		allocation.Labels = whole.Labels
		allocation.SetSpread(whole.Spread)
		allocation.DoWithout(func(member api.MachineSummary) bool { return !slices.Contains(replaced, member.SystemID) })
		return ""
	})
	return cmp.Or(err, refusal)
}

// Changes lists what an apply would change about an allocation that exists, apart from its members.
func (m *Manager) Changes(intent *model.Intent) (changes []api.Change) {
	allocation, r := m.store.Allocations.Get(intent.Allocation), intent.Request
	if !allocation.Active() {
		return nil
	}
	differs := func(what string, old, wanted any) {
		if words := []string{inWords(old), inWords(wanted)}; words[0] != words[1] {
			changes = append(changes, api.Change{What: what, Old: words[0], New: words[1]})
		}
	}
	spec := model.Deref(allocation.Spec)
	differs("protect", allocation.Protected, m.Protects(intent) || allocation.Protected && r.Protect == nil)
	if allocation.Leased() && m.liftsLease(intent) {
		differs("ttl", api.Duration(allocation.TTL), nil)
	} else if r.TTL != 0 && r.TTL != spec.TTL {
		differs("ttl", api.Duration(allocation.TTL), r.TTL)
	}
	differs("repair", spec.Repair, r.Repair)
	if differs("stock", spec.Stock, r.Stock); r.Stock != nil {
		differs("count", spec.Count, r.Count)
	}
	return changes
}

// inWords is JSON without its quotes, or empty for nothing.
func inWords(value any) string {
	data, _ := json.Marshal(value) // No part of a Request fails to marshal.
	return strings.TrimPrefix(strings.ReplaceAll(string(data), `"`, ""), "null")
}

// SettleMembers records what an apply or a replace has made whole, and deletes the user data that no member needs now.
func (m *Manager) SettleMembers(ctx context.Context, c *engine.Claim) error {
	name, r := c.Intent.Allocation, c.Intent.Request
	var filled []string
	adopted := map[string]int{}
	for _, task := range c.Tasks {
		if record := m.store.Machines.Get(task.SystemID); record.Held() && record.Hold.Allocation == name && record.Hold.Token == task.Token {
			if filled = append(filled, task.Member.Replaces); r.Adopt {
				adopted[task.SystemID] = m.fleet.LastEvent()
			}
		}
	}
	allocation, err := m.store.UpdateAllocation(ctx, name, func(allocation *model.Allocation) string {
		allocation.DoWithout(func(member api.MachineSummary) bool { return slices.Contains(filled, member.SystemID) })
		if len(adopted) > 0 {
			all := maps.Collect(maps.All(allocation.Adopted))
			maps.Copy(all, adopted)
			allocation.Adopted = all
		}
		if c.Intent.Trigger == model.TriggerRefill && r.Kind == api.KindApply && allocation.IsStock() {
			noteRefill(allocation, c)
		}
		// A first apply that fails leaves nothing behind that would try again by itself.
		if allocation.IsStock() && c.Intent.Undoing() && allocation.Intent == c.Intent.ID() {
			allocation.Undeclare()
		}
		if c.Intent.Outcome == api.StateSucceeded && r.Protect != nil && allocation.SpecIntent == c.Intent.ID() {
			allocation.Protected = *r.Protect
		}
		return ""
	})
	if err != nil || !allocation.Active() || r.Kind != api.KindApply || len(c.Tasks) == 0 {
		return err
	}
	needed := []string{allocation.SpecIntent}
	for _, record := range m.fleet.Members(name) {
		needed = model.With(needed, record.Hold.Member.Source, model.Deref(record.Hold.Deployment).Source, model.Deref(record.Hold.Deployment).LicenseSource)
	}
	for _, lost := range allocation.Lost {
		needed = model.With(needed, lost.Member.Source, model.Deref(lost.Deployment).Source, model.Deref(lost.Deployment).LicenseSource)
	}
	return m.drop(ctx, name, model.Without(allocation.Secrets, needed...))
}

// noteRefill has a stock whose refills fail try ever less often, and ask for a person.
func noteRefill(stock *model.Allocation, c *engine.Claim) {
	refills, others := &stock.Refills, slices.DeleteFunc(slices.Clone(stock.Attention), func(a api.Attention) bool { return a.Reason == model.ReasonFailed })
	if c.Error == nil {
		refills.Failures, refills.NotBefore, stock.Attention = 0, time.Time{}, others
		return
	}
	longest := 10 * time.Minute
	if c.Error.Code != api.CodeNoCapacity || len(c.Tasks) > 0 {
		longest = 6 * time.Hour
		stock.Attention = model.With(others, api.Attention{Reason: model.ReasonFailed, Message: fmt.Sprintf("intent %s could not refill it: %.500s", c.Intent.ID(), c.Error.Error())})
	}
	refills.NotBefore = time.Now().Add(min(time.Minute<<min(refills.Failures, 10), longest)).UTC()
	refills.Failures++
}

// Undeclare stops repair, and has the allocation end with its last member.
func (m *Manager) Undeclare(ctx context.Context, name string) error {
	_, err := m.store.UpdateAllocation(ctx, name, func(allocation *model.Allocation) string {
		allocation.Undeclare()
		return ""
	})
	return err
}

// Missing finds the allocation that has lost the machine which an intent names. The record, if any, is MAAS's of that name.
func (m *Manager) Missing(r api.Request, record *model.MachineRecord) (*model.Allocation, api.MachineSummary) {
	for _, allocation := range m.store.Allocations.All() {
		if !allocation.Active() || r.Allocation != "" && r.Allocation != allocation.Name {
			continue
		}
		missing := slices.Clone(allocation.Missing)
		for _, member := range allocation.Machines {
			if m.store.Machines.Get(member.SystemID) == nil {
				missing = append(missing, member) // It has only just been found to be deleted.
			}
		}
		for _, member := range missing {
			if record != nil && record.SystemID == member.SystemID || record == nil && names(r.Machine, member) {
				return allocation, member
			}
		}
	}
	return nil, api.MachineSummary{}
}
