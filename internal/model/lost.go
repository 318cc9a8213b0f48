package model

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

// maxLostBytes keeps an allocation within one NATS message.
const maxLostBytes = 100 << 10

// LostMember is a member as it last was while its allocation had it.
type LostMember struct {
	SystemID string `json:"system_id"`
	Hostname string `json:"hostname"`
	Zone     string `json:"zone,omitempty"`
	Member   Member `json:"member"`
	// Deployment is nil for one that was only allocated.
	Deployment *Deployment `json:"deployment,omitempty"`
	// Addresses are the static ones, which it may still be using.
	Addresses []string  `json:"addresses,omitempty"`
	Since     time.Time `json:"since"`
}

// AsLost is what a replacement needs of a held machine.
func (r *MachineRecord) AsLost() LostMember {
	lost := LostMember{
		SystemID: r.SystemID, Hostname: r.Hostname, Zone: r.Zone, Member: r.Hold.Member, Addresses: r.StaticAddresses(), Since: time.Now().UTC(),
	}
	switch {
	case r.Hold.Deployment != nil:
		lost.Deployment = new(*r.Hold.Deployment)
		lost.Deployment.Series = cmp.Or(lost.Deployment.Series, r.DistroSeries)
	case r.Status.Installed() || r.Running():
		lost.Deployment = &Deployment{Series: r.DistroSeries}
	}
	return lost
}

// Remember keeps a member that is about to be lost. The oldest go if there is no room.
func (a *Allocation) Remember(record *MachineRecord) {
	if _, known := a.LostMember(record.SystemID); known || !a.Active() || a.IsStock() {
		return
	}
	for a.Lost = append(slices.Clip(a.Lost), record.AsLost()); len(a.Lost) > 1; a.Lost = a.Lost[1:] {
		if data, _ := json.Marshal(a.Lost); len(data) <= maxLostBytes { // No LostMember fails to marshal.
			return
		}
	}
}

// LostMember finds one by its machine.
func (a *Allocation) LostMember(systemID string) (LostMember, bool) {
	if at := slices.IndexFunc(a.Lost, func(lost LostMember) bool { return lost.SystemID == systemID }); at >= 0 {
		return a.Lost[at], true
	}
	return LostMember{}, false
}

// Lose moves a member to those that an allocation is missing.
func (a *Allocation) Lose(systemID string) {
	if at := a.IndexOf(systemID); at >= 0 {
		member := a.Machines[at]
		member.Held = false
		if !a.Misses(systemID) && !a.IsStock() {
			a.Missing = append(slices.Clip(a.Missing), member)
		}
		a.Machines = slices.Delete(slices.Clone(a.Machines), at, at+1)
	} else if lost, known := a.LostMember(systemID); known && !a.Misses(systemID) {
		a.Missing = append(slices.Clip(a.Missing), api.MachineSummary{
			SystemID: systemID, Hostname: lost.Hostname, Zone: lost.Zone, Member: lost.Member.Name, IPAddresses: []string{}, Tags: []string{},
		})
	}
}

// Misses reports whether a machine is among those that are missing.
func (a *Allocation) Misses(systemID string) bool {
	return slices.ContainsFunc(a.Missing, func(member api.MachineSummary) bool { return member.SystemID == systemID })
}

// DoWithout stops missing the members that fit.
func (a *Allocation) DoWithout(fits func(api.MachineSummary) bool) {
	for _, member := range a.Missing {
		if fits(member) {
			a.Lost = slices.DeleteFunc(slices.Clone(a.Lost), func(lost LostMember) bool { return lost.SystemID == member.SystemID })
		}
	}
	a.Missing = slices.DeleteFunc(slices.Clone(a.Missing), fits)
}

// Undeclare is for an allocation that is given up as a whole, and must not be repaired meanwhile.
func (a *Allocation) Undeclare() { a.Spec, a.SpecIntent, a.Attention, a.Stock = nil, "", nil, nil }
