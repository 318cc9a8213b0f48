package handlers

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/store"
)

// asPlanned gives a claim's plan a digest, and refuses an intent whose plan_digest is no longer that.
// A name or a system id is not enough to go by: a machine that is given back is often the next to be taken.
func asPlanned(records *store.Store, claim func(context.Context, *engine.Claim) engine.Result) func(context.Context, *engine.Claim) engine.Result {
	return func(ctx context.Context, c *engine.Claim) engine.Result {
		result, agreed := claim(ctx, c), c.Intent.Request.PlanDigest
		decided := result.Passed() || result.Failure() != nil && result.Failure().Code == api.CodeNeedsApproval
		if !decided || agreed == "" && c.Plan == nil {
			return result
		}
		digest := targetDigest(records, c)
		if agreed != "" && agreed != digest {
			return engine.Refuse(api.CodeWrongState, "read the plan again", "nothing was done, since the machines, their names or their use have changed since the plan")
		}
		if c.Plan != nil {
			c.Plan.Digest = digest
		}
		return result
	}
}

// targetDigest stands for the machines that a claim acts on, and for whose they are.
func targetDigest(records *store.Store, c *engine.Claim) string {
	var facts []string
	if allocation := records.Allocations.Get(c.Allocation); allocation.Active() {
		facts = append(facts, allocation.Intent)
	}
	for _, task := range c.Tasks {
		id := task.SystemID
		if c.Intent.Request.Kind == api.KindReplace {
			id = cmp.Or(task.Member.Replaces, id) // Any machine may take its place.
		}
		if r := records.Machines.Get(id); r != nil {
			facts = append(facts, fmt.Sprintln(id, r.Hostname, r.Owner, r.Hold.Allocation, r.Hold.Token, r.HasSystem()))
		}
	}
	slices.Sort(facts)
	return fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, "%q", facts)))
}
