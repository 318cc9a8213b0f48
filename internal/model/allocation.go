package model

import (
	"cmp"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

// The states of an allocation.
const (
	AllocationActive   = "active"
	AllocationReleased = "released"
)

// Allocation is the stored record of a named set of machines. Each machine's own
// record says whether it is a member; Machines is the list as last published.
type Allocation struct {
	api.Allocation
	// TTL is the length of the current lease, and Warned says that its expiring event is out.
	TTL    time.Duration `json:"ttl,omitempty"`
	Warned bool          `json:"warned,omitempty"`
	// Expiry is the last intent that began to release the allocation because its lease had run out.
	Expiry string `json:"expiry,omitempty"`
	// Stamp rises with each change that an older copy of this record must not act without, and is left on a member in MAAS.
	// StampInMAAS is the highest that has been seen there.
	Stamp       int64 `json:"stamp,omitempty"`
	StampInMAAS int64 `json:"stamp_in_maas,omitempty"`
	// NextStamp becomes Stamp once MAAS has been found not to be ahead, which it would otherwise hide.
	NextStamp int64 `json:"next_stamp,omitempty"`
	// MadeUpBy is the last grow that was counted against Missing, so that a crash cannot count it twice.
	MadeUpBy string `json:"made_up_by,omitempty"`
	// SpreadZones and SpreadLabel, of which at most one is set, carry over to replacements.
	SpreadZones bool   `json:"spread_zones,omitempty"`
	SpreadLabel string `json:"spread_label,omitempty"`
	// Locked lists the members whose lock has been reported.
	Locked []string `json:"locked,omitempty"`
	// Secrets lists the intents whose secrets hold members' user data.
	Secrets []string `json:"secrets,omitempty"`
	// SpecIntent is the apply that Spec comes from, and Salt keeps Spec's digests from being guessed.
	SpecIntent string `json:"spec_intent,omitempty"`
	Salt       string `json:"salt,omitempty"`
	// Adopted has, for each machine that an apply has taken over, MAAS's newest event at the time. Whatever is deployed
	// on one later is not what the file meant. It outlasts the allocation, as the file does.
	Adopted map[string]int `json:"adopted,omitempty"`
	// Lost has what a replacement needs of the members that are missing.
	Lost []LostMember `json:"lost,omitempty"`
	// Refills is how a stock's have gone.
	Refills Refills `json:"refills,omitzero"`
	// Repairs are the replacements that the agent has lately sent, oldest first.
	Repairs    []Repair  `json:"repairs,omitempty"`
	ReleasedAt time.Time `json:"released_at,omitzero"`
	// ChangedAt is when Revision last rose.
	ChangedAt time.Time `json:"changed_at,omitzero"`
}

// Repair is one replace intent of the agent's own.
type Repair struct {
	Intent   string    `json:"intent"`
	SystemID string    `json:"system_id"`
	At       time.Time `json:"at"`
}

// Active reports whether the allocation exists and has not been released.
func (a *Allocation) Active() bool { return a != nil && a.State == AllocationActive }

// Public is the allocation as others see it.
func (a *Allocation) Public() api.Allocation {
	public := a.Allocation
	public.Machines, public.By = orEmpty(public.Machines), cmp.Or(a.By, a.Caller, api.ByOperator)
	return public
}

// Stale reports whether MAAS is ahead of the record, which is then from a backup or a second copy.
func (a *Allocation) Stale() bool { return a.StampInMAAS > a.Stamp }

// Restamp marks a change that was asked for at a time. The time orders it against changes that the record has missed.
func (a *Allocation) Restamp(at time.Time) { a.Stamp = max(a.Stamp+1, at.UnixMilli()) }

// Leased reports whether the allocation is active and has a lease.
func (a *Allocation) Leased() bool { return a.Active() && !a.ExpiresAt.IsZero() }

// RunOut reports whether the lease has run out, grace or no grace.
func (a *Allocation) RunOut() bool { return a.Leased() && !time.Now().Before(a.ExpiresAt) }

// WarnAt is when a quarter of the lease is left, but no more than an hour.
func (a *Allocation) WarnAt() time.Time { return a.ExpiresAt.Add(-min(a.TTL/4, time.Hour)) }

// ReleaseAt is the end of the lease, or of its grace.
func (a *Allocation) ReleaseAt() time.Time {
	if a.GraceUntil.After(a.ExpiresAt) {
		return a.GraceUntil
	}
	return a.ExpiresAt
}

// SetLease starts a lease now, or lifts it.
func (a *Allocation) SetLease(ttl api.Duration) {
	a.TTL, a.Warned, a.ExpiresAt, a.GraceUntil = 0, false, time.Time{}, time.Time{}
	if ttl != api.NoTTL {
		a.TTL = time.Duration(ttl)
		a.ExpiresAt = time.Now().Add(a.TTL).UTC()
	}
}

// maxDrift is how many entries an allocation keeps.
const maxDrift = 50

// AddDrift returns the event to publish. The same entry twice in a row is a repeat after a crash.
func (a *Allocation) AddDrift(systemID, what, message string) (event string) {
	if last := len(a.Drift) - 1; last >= 0 && a.Drift[last].Message == message && what != "locked" && what != "renamed" {
		return ""
	}
	kept := a.Drift[max(len(a.Drift)-maxDrift+1, 0):]
	a.Drift = append(slices.Clip(kept), api.Drift{SystemID: systemID, What: what, Message: message, At: time.Now().UTC()})
	return "drifted"
}

// IndexOf returns a machine's place in Machines, or -1.
func (a *Allocation) IndexOf(systemID string) int {
	return slices.IndexFunc(a.Machines, func(member api.MachineSummary) bool { return member.SystemID == systemID })
}
