package model

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

// HistoryNote is an entry on its way to a machine's history, or a span on its way to the usage.
type HistoryNote struct {
	api.HistoryEntry
	// FormerKeys no longer name the machine in memory, and must still lead to its history.
	FormerKeys []string `json:"former_keys,omitempty"`
	Span       *Span    `json:"span,omitempty"`
}

func newNote(what api.Happening, systemID, hostname, allocation string) HistoryNote {
	return HistoryNote{HistoryEntry: api.HistoryEntry{
		ID: strings.ToLower(rand.Text()[:12]), At: time.Now().UTC(), SystemID: systemID, Hostname: hostname, What: what, Allocation: allocation,
	}}
}

// HistoryKey gives a machine's key its one spelling.
func HistoryKey(key string) string {
	if mac, err := ParseMAC(key); err == nil {
		return mac
	}
	return strings.ToLower(strings.TrimSuffix(key, "."))
}

func historyKeys(keys ...string) (spelt []string) {
	for _, key := range keys {
		if key != "" {
			spelt = With(spelt, HistoryKey(key))
		}
	}
	return spelt
}

func (r *MachineRecord) historyKeys() []string {
	return historyKeys(append(r.MACs(), r.SystemID, r.Hostname, r.Serial, r.public.BMCMAC)...)
}

// MachineHistory tells of a change to a machine's record. Before is nil for a new machine, and after for a deleted one.
func MachineHistory(before, after *MachineRecord) (notes []HistoryNote) {
	record := cmp.Or(after, before)
	add := func(what api.Happening) *HistoryNote {
		notes = append(notes, newNote(what, record.SystemID, record.Hostname, record.Hold.Allocation))
		return &notes[len(notes)-1]
	}
	switch {
	case before == nil:
		add(api.HistoryDiscovered).Message = "MAAS has it as " + string(after.Status)
		return notes
	case after == nil:
		add(api.HistoryDeleted).FormerKeys = before.historyKeys()
		return notes
	case before.Hostname != after.Hostname:
		note := add(api.HistoryRenamed)
		note.Message, note.FormerKeys = "was "+before.Hostname, historyKeys(before.Hostname)
	}
	// The tag may show a moment before its reason is stored, so only a reason makes an entry.
	switch was, is := before.public.Quarantine, after.public.Quarantine; {
	case is != nil && (was == nil || was.Reason != is.Reason):
		note := add(api.HistoryQuarantined)
		note.Reason, note.By, note.Intent = is.Reason, is.By, after.QuarantinedIn
	case before.Quarantined() && !after.Quarantined():
		add(api.HistoryQuarantineLifted)
	}
	return notes
}

// DriftHistory tells of the drift that is new in after.
func DriftHistory(before, after *Allocation) (notes []HistoryNote) {
	for _, drift := range Deref(after).Drift {
		if before != nil && slices.Contains(before.Drift, drift) {
			continue
		}
		note := newNote(api.HistoryDrifted, drift.SystemID, "", after.Name)
		for _, m := range slices.Concat(Deref(before).Machines, after.Machines) {
			if m.SystemID == drift.SystemID {
				note.Hostname = m.Hostname
			}
		}
		note.Message = drift.Message
		notes = append(notes, note)
	}
	return notes
}

// History tells of an ended intent's outcome on each machine, but for the members that an apply left alone.
func (i *Intent) History() (notes []HistoryNote) {
	r := i.Request
	// The intent's record carries the notes of all its machines, so they share its room for text.
	room := min(1000, (32<<10)/max(len(i.Result), 1))
	for _, m := range i.Result {
		if m.SystemID == "" || m.Action == api.ActionKeep && m.Error == nil {
			continue
		}
		note := newNote(api.HistoryIntent, m.SystemID, m.Hostname, i.Allocation)
		note.Intent, note.Kind, note.State, note.Action, note.Outcome, note.By = i.ID(), r.Kind, r.State, m.Action, i.Outcome, i.By()
		note.Reason, note.Erasure = fmt.Sprintf("%.*s", room, cmp.Or(r.Reason, r.Comment)), m.Erasure
		if failure := cmp.Or(m.Error, i.Error); failure != nil {
			note.Message = fmt.Sprintf("%s: %.*s", failure.Code, room, failure.Message)
		}
		for _, result := range m.Results {
			result.Output = strings.ToValidUTF8(result.Output[max(len(result.Output)-room, 0):], "")
			note.Results = append(note.Results, result)
		}
		if m.Erasure != nil {
			note.FormerKeys = historyKeys(m.Erasure.Hostname, m.Erasure.Serial)
		}
		notes = append(notes, note)
	}
	return notes
}
