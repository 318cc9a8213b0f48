package model

import (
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
	// SpreadZones carries over to replacements.
	SpreadZones bool `json:"spread_zones,omitempty"`
	// Locked lists the members whose lock has been reported.
	Locked []string `json:"locked,omitempty"`
	// Secrets lists the intents whose secrets hold members' user data.
	Secrets    []string  `json:"secrets,omitempty"`
	ReleasedAt time.Time `json:"released_at,omitzero"`
}

// Active reports whether the allocation exists and has not been released.
func (a *Allocation) Active() bool { return a != nil && a.State == AllocationActive }

// Public is the allocation as others see it.
func (a *Allocation) Public() api.Allocation {
	public := a.Allocation
	public.Machines = orEmpty(public.Machines)
	return public
}
