package api

import (
	"bytes"
	"encoding/json"
	"math"
	"strconv"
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
	// In JSON it is a string from 2147483648 on, since a CloudEvents integer has 32 bits.
	Cause uint64 `json:"cause,omitempty" jsonschema:"oneof_type=integer;string"`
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

// plainEvent is Event without its methods.
type plainEvent Event

// MarshalJSON writes a Cause that does not fit a CloudEvents integer as a string.
func (e Event) MarshalJSON() ([]byte, error) {
	if e.Cause <= math.MaxInt32 {
		return marshal(plainEvent(e))
	}
	return marshal(struct {
		plainEvent
		// Cause hides the embedded one.
		Cause uint64 `json:"cause,string"`
	}{plainEvent(e), e.Cause})
}

// UnmarshalJSON reads Cause from a number or a string.
func (e *Event) UnmarshalJSON(data []byte) error {
	wire := struct {
		*plainEvent
		// Cause hides the embedded one.
		Cause json.Number `json:"cause"`
	}{plainEvent: (*plainEvent)(e)}
	err := json.Unmarshal(data, &wire)
	if err == nil && wire.Cause != "" {
		e.Cause, err = strconv.ParseUint(wire.Cause.String(), 10, 64)
	}
	return err
}

// marshal leaves <, > and & alone: escaping would spend six bytes of a message's limit on each.
func marshal(value any) ([]byte, error) {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSpace(data.Bytes()), err
}
