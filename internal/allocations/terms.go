package allocations

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
)

// CheckTerms refuses a ttl or on_release that would reach machines which the intent has not allocated.
// Machines that it adopts must not come under terms that it has not given.
func (m *Manager) CheckTerms(ctx context.Context, c *engine.Claim, held ...*model.MachineRecord) (err error) {
	r, allocation := c.Intent.Request, m.store.Allocations.Get(c.Allocation)
	if !allocation.Active() || allocation.Intent == c.Intent.ID() {
		return nil
	}
	if allocation.Leased() {
		if allocation, err = m.owner.Compare(ctx, c.Allocation, m.engine.Started()); err != nil {
			return err
		}
	}
	refusal := func(hint, words string) error {
		return model.Hinted(api.CodeWrongState, hint, "allocation %s %s", c.Allocation, words)
	}
	const renewIt = "leave out ttl, or send a renew, which holds for all its machines"
	addsErase := func(record *model.MachineRecord) bool {
		return ownership.Owe(m.owner.OnRelease(record), model.Deref(r.OnRelease)) != m.owner.OnRelease(record)
	}
	if r.Kind == api.KindApply {
		r.Adopt = r.Adopt && allocation.Spec == nil
		if r.TTL == model.Deref(allocation.Spec).TTL {
			r.TTL = 0 // The same spec leaves the lease as renewals have made it.
		}
	}
	switch {
	case r.Kind != api.KindApply && allocation.IsStock():
		return refusal("take its machines with from, or change it with an apply", "is a stock")
	case r.Stock != nil && !allocation.IsStock():
		return refusal("release it first, or choose another name", "has machines that may have been used, and so cannot become a stock")
	case r.Kind != api.KindApply && model.Deref(r.Protect) && allocation.Leased():
		return refusal("lift it first with a renew that has ttl: none", "has a lease, and so cannot be protected")
	case r.Kind != api.KindApply && r.Protect != nil && !*r.Protect && allocation.Protected:
		return refusal("an apply with protect: false lifts that", "is protected")
	case allocation.Leased() && allocation.Stale():
		return ownership.Stale(allocation)
	case allocation.RunOut():
		return refusal("renew it first, or allocate again", "has run out its lease")
	case r.TTL > 0 && !allocation.Leased():
		return refusal(renewIt, "has no lease, and ttl would put one on the machines that it has")
	case r.TTL > 0 && time.Until(allocation.ExpiresAt) > time.Duration(r.TTL):
		return refusal(renewIt, "has a longer lease, and ttl would shorten it for the machines that it has")
	case r.Adopt && (allocation.Leased() && r.TTL == 0 || ownership.Owe(model.Deref(r.OnRelease), model.Deref(allocation.OnRelease)) != model.Deref(r.OnRelease)):
		return refusal("give the same ttl and on_release, or adopt into another allocation", "has a lease or on_release, which would reach the adopted machines")
	case slices.ContainsFunc(held, addsErase):
		return refusal("give the erase flags in the release", "holds the machine already, and on_release is only for machines that an intent allocates")
	}
	return nil
}

// Open makes the allocation that an intent takes machines for, or extends its lease.
func (m *Manager) Open(ctx context.Context, intent *model.Intent, name string) error {
	_, err := m.store.UpdateAllocation(ctx, name, func(allocation *model.Allocation) string {
		m.open(allocation, intent, name)
		return ""
	})
	return err
}

func (m *Manager) open(allocation *model.Allocation, intent *model.Intent, name string) {
	r := intent.Request
	sameTTL := r.Kind == api.KindApply && r.TTL == model.Deref(allocation.Spec).TTL
	if !allocation.Active() {
		*allocation = model.Allocation{Secrets: allocation.Secrets, Adopted: allocation.Adopted, Allocation: api.Allocation{
			Name: name, Caller: intent.Caller, By: intent.By(), State: model.AllocationActive, Intent: intent.ID(), Labels: r.Labels, CreatedAt: time.Now().UTC(),
		}}
		if model.Deref(r.OnRelease).Erase {
			allocation.OnRelease = r.OnRelease
		}
		if ttl := cmp.Or(r.TTL, m.options.Callers[intent.Caller].MaxTTL); ttl > 0 {
			allocation.SetLease(ttl)
		}
	} else if r.TTL > 0 && !sameTTL && allocation.Leased() && !allocation.Stale() && time.Until(allocation.ExpiresAt) < time.Duration(r.TTL) {
		allocation.SetLease(r.TTL)
		allocation.Restamp(intent.StoredAt)
	}
	allocation.SetSpread(cmp.Or(r.Spread, allocation.Spread()))
	allocation.Protected = allocation.Protected || m.Protects(intent)
	if intent.HasSecrets && (r.Members != nil || r.Kind == api.KindApply) {
		allocation.Secrets = model.With(allocation.Secrets, intent.ID())
	}
}
