package hold

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
)

// Review brings an allocation's record up to date with its machines: it reports drift,
// publishes the members, and ends an allocation that has none. The intent that is ending, if any, no longer keeps it.
func (k *Keeper) Review(ctx context.Context, name, ending string) error {
	if !k.Store.Allocations.Get(name).Active() {
		return k.dropSecrets(ctx, name)
	}
	if _, err := k.noteStamps(ctx, name); err != nil {
		return err
	}
	for drifted := true; drifted; {
		_, err := k.Store.UpdateAllocation(ctx, name, func(allocation *model.Allocation) string {
			if drifted = allocation.Active() && k.noteDrift(allocation); drifted {
				return "drifted"
			}
			k.publishMembers(allocation, ending)
			return ""
		})
		if err != nil {
			return err
		}
	}
	return k.dropSecrets(ctx, name)
}

// noteDrift records the first change to a member that no intent of ours has made.
func (k *Keeper) noteDrift(allocation *model.Allocation) bool {
	for i, last := range allocation.Machines {
		record := k.Store.Machines.Get(last.SystemID)
		if record == nil {
			lose(allocation, last.SystemID)
			addDrift(allocation, last.SystemID, "deleted", fmt.Sprintf("%s (%s) was deleted from MAAS", last.Hostname, last.SystemID))
			return true
		}
		if record.Hold.Allocation != allocation.Name || !k.LooksOurs(record) {
			continue
		}
		seen := last
		var what, words string
		switch busy := k.Engine.LockedBy(engine.MachineSignal(last.SystemID)) != ""; {
		case record.Locked && !slices.Contains(allocation.Locked, last.SystemID):
			what, words = "locked", "was locked"
			allocation.Locked = model.With(allocation.Locked, last.SystemID)
		case record.FQDN() != last.FQDN && (!busy || record.Hostname != last.Hostname && !namedByUs(record)):
			what, words, seen.Hostname, seen.FQDN = "renamed", "was renamed to "+record.FQDN(), record.Hostname, record.FQDN()
		default:
			continue
		}
		allocation.Machines = slices.Clone(allocation.Machines)
		allocation.Machines[i] = seen
		addDrift(allocation, last.SystemID, what, fmt.Sprintf("%s (%s) %s outside the agent", last.Hostname, last.SystemID, words))
		return true
	}
	return false
}

// namedByUs reports whether a machine's hostname is one that the agent has given it, or has put back.
func namedByUs(record *model.MachineRecord) bool {
	if record.Hold.Baseline == nil {
		return false
	}
	name := record.Hold.Baseline.Fields["hostname"]
	return record.Hostname == name.Old || slices.Contains(name.Ours, record.Hostname)
}

func (k *Keeper) publishMembers(allocation *model.Allocation, ending string) {
	if !allocation.Active() {
		return
	}
	// Ask first: an intent that ends in between has its machines held by then.
	expected := slices.ContainsFunc(k.Engine.About(allocation.Name), func(intent *model.Intent) bool {
		return intent.ID() != ending && (intent.Phase != model.PhaseClaim || intent.Request.Grow)
	})
	if maker := k.Store.Intents.Get(allocation.Intent); maker != nil && maker.Open() && maker.ID() != ending {
		expected = true
	}
	var members []api.MachineSummary
	var locked []string
	for _, record := range k.Fleet.Members(allocation.Name) {
		summary := record.Summary()
		// One that is about to be let go stays as it last was while it was ours.
		if record.Hold.Owned() && !record.Hold.Releasing() && !k.ownedByUs(record) {
			if at := slices.IndexFunc(allocation.Machines, isMachine(record.SystemID)); at >= 0 {
				summary = allocation.Machines[at]
			}
		}
		members = append(members, summary)
		if record.Locked && slices.Contains(allocation.Locked, record.SystemID) {
			locked = append(locked, record.SystemID)
		}
	}
	allocation.Machines, allocation.Locked = members, locked
	if len(members) == 0 && !expected {
		allocation.State, allocation.ReleasedAt = model.AllocationReleased, time.Now()
	}
}

func isMachine(id string) func(api.MachineSummary) bool {
	return func(member api.MachineSummary) bool { return member.SystemID == id }
}

// dropSecrets deletes the members' user data once an allocation has been released.
func (k *Keeper) dropSecrets(ctx context.Context, name string) error {
	allocation := k.Store.Allocations.Get(name)
	if allocation == nil || allocation.Active() {
		return nil
	}
	for _, intent := range allocation.Secrets {
		if err := k.Store.DropSecrets(ctx, intent); err != nil {
			return err
		}
	}
	_, err := k.Store.UpdateAllocation(ctx, name, func(latest *model.Allocation) string {
		latest.Secrets = model.Without(latest.Secrets, allocation.Secrets...)
		return ""
	})
	return err
}
