package api

import (
	"encoding/json"
	"strings"
	"time"
)

// Event is a CloudEvents 1.0 event in structured JSON.
type Event struct {
	// SpecVersion is always 1.0.
	SpecVersion string `json:"specversion"`
	// ID is the same when an event is delivered again.
	ID string `json:"id"`
	// Source is /maas/SITE.
	Source string `json:"source"`
	// Type is maas.RECORD.WHAT, such as maas.intent.succeeded.
	Type string `json:"type"`
	// Subject is the intent's id, the machine's system id or the allocation's name.
	Subject string `json:"subject,omitempty"`
	// Time is when the agent recorded what happened.
	Time time.Time `json:"time"`
	// DataContentType is always application/json.
	DataContentType string `json:"datacontenttype"`
	// Cause is on the event that answers a message: its sequence in the intent stream, as the publish ack gave it.
	Cause uint64 `json:"cause,omitempty"`
	// Data is an Intent, Machine, Allocation or Health, as Type says.
	Data json.RawMessage `json:"data"`

	// Sequence is the event's place in the stream. The Client fills it in.
	Sequence uint64 `json:"-"`
}

// Split returns the two parts of the event's type, such as "intent" and "succeeded".
func (e Event) Split() (record, what string) {
	record, what, _ = strings.Cut(strings.TrimPrefix(e.Type, "maas."), ".")
	return record, what
}
