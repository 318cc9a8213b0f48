package api

import (
	"context"
	"time"
)

// HistoryEntry is one thing that happened to a machine.
type HistoryEntry struct {
	// ID tells the entry from all others.
	ID string `json:"id"`
	// At is when the agent recorded it.
	At time.Time `json:"at"`
	// SystemID names the machine.
	SystemID string `json:"system_id"`
	// Hostname is the name that the machine had then.
	Hostname string `json:"hostname"`
	// What is intent, discovered, renamed, quarantined, quarantine_lifted, drifted or deleted.
	What Happening `json:"what"`
	// Intent is the id of the intent that has ended, or that quarantined the machine.
	Intent string `json:"intent,omitempty"`
	// Kind is that intent's.
	Kind Kind `json:"kind,omitempty"`
	// State is what a power or maintain intent asked for.
	State Power `json:"state,omitempty"`
	// Action is what an apply did about the member.
	Action Action `json:"action,omitempty"`
	// Outcome is the intent's: succeeded, failed or cancelled.
	Outcome State `json:"outcome,omitempty"`
	// By is who asked for it, as in an intent.
	By string `json:"by,omitempty"`
	// Allocation names the allocation that held the machine.
	Allocation string `json:"allocation,omitempty"`
	// Reason is the intent's reason or comment, or the quarantine's.
	Reason string `json:"reason,omitempty"`
	// Message says what has changed, or why the intent did not succeed.
	Message string `json:"message,omitempty"`
	// Results are those of the tests that the intent ran.
	Results []ScriptResult `json:"results,omitempty"`
	// Erasure is what a retire has to show for the disks.
	Erasure *Erasure `json:"erasure,omitempty"`
}

// Happening says what a HistoryEntry is about.
type Happening string

// What can happen to a machine.
const (
	HistoryIntent           Happening = "intent"
	HistoryDiscovered       Happening = "discovered"
	HistoryRenamed          Happening = "renamed"
	HistoryQuarantined      Happening = "quarantined"
	HistoryQuarantineLifted Happening = "quarantine_lifted"
	HistoryDrifted          Happening = "drifted"
	HistoryDeleted          Happening = "deleted"
)

// History lists, oldest first, what has happened to the machines that have or had the query's Name as a key.
func (c *Client) History(ctx context.Context, query Query) (Page[HistoryEntry], error) {
	return ask[Page[HistoryEntry]](ctx, c, "history", query)
}

// Erasures is History for only the entries that have an Erasure. Without a Name it lists those of every machine.
func (c *Client) Erasures(ctx context.Context, query Query) (Page[HistoryEntry], error) {
	return ask[Page[HistoryEntry]](ctx, c, "erasures", query)
}
