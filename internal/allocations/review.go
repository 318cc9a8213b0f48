package allocations

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
)

// Review brings an allocation's record up to date with its machines: it reports drift,
// publishes the members, and ends an allocation that has none. The intent that is ending, if any, no longer keeps it.
func (m *Manager) Review(ctx context.Context, name, ending string) error {
	if !m.store.Allocations.Get(name).Active() {
		return m.dropSecrets(ctx, name)
	}
	if _, err := m.owner.NoteStamps(ctx, name); err != nil {
		return err
	}
	for drifted := true; drifted; {
		_, err := m.store.UpdateAllocation(ctx, name, func(allocation *model.Allocation) string {
			// The members are read first, or one that is deleted in between would leave them without being missed.
			published := *allocation
			m.publishMembers(&published, ending)
			if drifted = allocation.Active() && m.noteDrift(allocation); drifted {
				return "drifted"
			}
			*allocation = published
			return ""
		})
		if err != nil {
			return err
		}
	}
	return m.dropSecrets(ctx, name)
}

// noteDrift records the first change to a member that no intent of ours has made.
func (m *Manager) noteDrift(allocation *model.Allocation) bool {
	for i, last := range allocation.Machines {
		record := m.store.Machines.Get(last.SystemID)
		if record == nil && !m.deleting(last.SystemID) {
			allocation.Lose(last.SystemID)
			allocation.AddDrift(last.SystemID, "deleted", fmt.Sprintf("%s (%s) was deleted from MAAS", last.Hostname, last.SystemID))
			return true
		}
		if record == nil || record.Hold.Allocation != allocation.Name || !m.owner.LooksOurs(record) {
			continue
		}
		seen := last
		var what, words string
		switch busy := m.engine.LockedBy(engine.MachineSignal(last.SystemID)) != ""; {
		case record.Locked && !slices.Contains(allocation.Locked, last.SystemID):
			what, words = "locked", "was locked"
			allocation.Locked = model.With(allocation.Locked, last.SystemID)
		case record.FQDN() != cmp.Or(last.FQDN, record.FQDN()) && (!busy || record.Hostname != last.Hostname && !namedByUs(record)):
			what, words, seen.Hostname, seen.FQDN = "renamed", "was renamed to "+record.FQDN(), record.Hostname, record.FQDN()
		default:
			continue
		}
		allocation.Machines = slices.Clone(allocation.Machines)
		allocation.Machines[i] = seen
		allocation.AddDrift(last.SystemID, what, fmt.Sprintf("%s (%s) %s outside the agent", last.Hostname, last.SystemID, words))
		return true
	}
	return false
}

// deleting reports whether a retire is to delete a machine, which it may do before the members have been published without it.
func (m *Manager) deleting(systemID string) bool {
	return slices.ContainsFunc(m.engine.OpenIntents(), func(intent *model.Intent) bool {
		return intent.Request.Delete && slices.ContainsFunc(m.store.TasksOf(intent), func(task *model.Task) bool { return task.SystemID == systemID })
	})
}

// namedByUs reports whether a machine's hostname is one that the agent has given it, or has put back.
func namedByUs(record *model.MachineRecord) bool {
	if record.Hold.Baseline == nil {
		return false
	}
	name := record.Hold.Baseline.Fields["hostname"]
	return record.Hostname == name.Old || slices.Contains(name.Ours, record.Hostname)
}

func (m *Manager) publishMembers(allocation *model.Allocation, ending string) {
	if !allocation.Active() {
		return
	}
	// Ask first: an intent that ends in between has its machines held by then.
	expected := slices.ContainsFunc(m.engine.About(allocation.Name), func(intent *model.Intent) bool {
		return intent.ID() != ending && (intent.Phase != model.PhaseClaim || intent.Request.Grow)
	})
	if maker := m.store.Intents.Get(allocation.Intent); maker != nil && maker.Open() && maker.ID() != ending {
		expected = true
	}
	var members []api.MachineSummary
	var locked []string
	for _, record := range m.fleet.Members(allocation.Name) {
		summary := record.Summary()
		// One that is about to be let go stays as it last was while it was ours.
		if record.Hold.Owned() && !record.Hold.Releasing() && !m.owner.OwnedByUs(record) {
			if at := allocation.IndexOf(record.SystemID); at >= 0 {
				summary = allocation.Machines[at]
			}
		}
		members = append(members, summary)
		if record.Locked && slices.Contains(allocation.Locked, record.SystemID) {
			locked = append(locked, record.SystemID)
		}
	}
	allocation.Machines, allocation.Locked = withinSize(members), locked
	// A declared one waits to be made whole.
	if len(members) == 0 && !expected && !allocation.IsStock() && (allocation.Spec == nil || len(allocation.Missing) == 0) {
		allocation.State, allocation.ReleasedAt, allocation.Lost, allocation.Attention = model.AllocationReleased, time.Now(), nil, nil
	}
}

// withinSize leaves out the members' tags, and then their addresses, if the record would not fit otherwise.
func withinSize(members []api.MachineSummary) []api.MachineSummary {
	const room = 250 << 10
	for _, drop := range []func(*api.MachineSummary){
		func(member *api.MachineSummary) { member.Tags = []string{} },
		func(member *api.MachineSummary) {
			member.IPAddresses, member.FQDN, member.PowerAddress = []string{}, "", ""
		},
	} {
		if data, _ := json.Marshal(members); len(data) <= room { // A summary has only text.
			break
		}
		for i := range members {
			drop(&members[i])
		}
	}
	return members
}

// dropSecrets deletes the members' user data once an allocation has been released.
func (m *Manager) dropSecrets(ctx context.Context, name string) error {
	allocation := m.store.Allocations.Get(name)
	if allocation == nil || allocation.Active() {
		return nil
	}
	return m.drop(ctx, name, allocation.Secrets)
}

func (m *Manager) drop(ctx context.Context, name string, secretsOf []string) error {
	for _, intent := range secretsOf {
		if err := m.store.DropSecrets(ctx, intent); err != nil {
			return err
		}
	}
	_, err := m.store.UpdateAllocation(ctx, name, func(latest *model.Allocation) string {
		latest.Secrets = model.Without(latest.Secrets, secretsOf...)
		return ""
	})
	return err
}
