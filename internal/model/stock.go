package model

import (
	"slices"
	"time"
)

// Service is what the agent knows of the service in which a stock's member waits.
type Service struct {
	// Tokens are digests. There are several if the deploy call was made again.
	Tokens []string     `json:"tokens,omitempty"`
	State  ServiceState `json:"state,omitempty"`
	// Claim is the id of the task that has the machine, and Status the exit status that its script has had.
	Claim  string `json:"claim,omitempty"`
	Status int    `json:"status,omitempty"`
	// Started says that the service has been told to go ahead with its claim.
	Started bool `json:"started,omitempty"`
}

// ServiceState is how far a stock's member has come.
type ServiceState string

// A member that has left ServiceWaiting never returns to it.
const (
	ServiceStarting ServiceState = ""
	ServiceWaiting  ServiceState = "waiting"
	ServiceClaimed  ServiceState = "claimed"
	ServiceReported ServiceState = "reported"
)

// Claim is what a waiting service is to do to its machine. Its keys and script are secrets.
type Claim struct {
	ID       string   `json:"id"`
	Hostname string   `json:"hostname"`
	SSHKeys  []string `json:"ssh_keys,omitempty"`
	Script   string   `json:"script,omitempty"`
}

// ClaimReport is a service's word on its claim. With no Status the script is still running.
type ClaimReport struct {
	Claim  string `json:"claim"`
	Status *int   `json:"status,omitempty"`
}

// IsStock reports whether an allocation is active, and keeps its members waiting for others.
func (a *Allocation) IsStock() bool { return a.Active() && a.Spec != nil && a.Spec.Stock != nil }

// Serves reports whether a stock hands machines to a caller, or "" for the operator.
func (a *Allocation) Serves(caller string) bool {
	return a.IsStock() && (caller == "" || slices.Contains(a.Spec.Stock.Callers, caller))
}

// StockParty starts the name under which a stock's own installation counts in DataOf. No caller's name has a colon.
const StockParty = "stock:"

// Party is whose data the allocation's machines have.
func (a *Allocation) Party() string {
	if a.IsStock() {
		return StockParty + a.Name
	}
	return a.Caller
}

// FillsStock reports whether an intent takes machines only to have them wait.
func (i *Intent) FillsStock() bool { return i.Request.Stock != nil }

// Refills counts the intents that the agent has sent to fill a stock.
type Refills struct {
	Sent int `json:"sent,omitempty"`
	// Failures is how many in a row have failed, and NotBefore the pause that follows.
	Failures  int       `json:"failures,omitempty"`
	NotBefore time.Time `json:"not_before,omitzero"`
}
