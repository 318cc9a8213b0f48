// Package place decides which machines a request gets, and says why not the
// others. It does no I/O.
package place

import (
	"errors"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/rule"
)

// Candidate is one machine of the fleet.
type Candidate struct {
	Facts       *model.Machine
	Public      *api.Machine
	Unavailable string
	Later       bool
}

// Want is a request for machines.
type Want struct {
	Slots       [][]api.Match
	SpreadZones bool
	InZone      map[string]int
	Deny        func(Candidate) (constraint string)
	Prefer      []string
	Facts       rule.Facts
}

// Result is the answer to a Want.
type Result struct {
	Chosen    []Candidate
	RuledOut  []api.RuledOut
	Earmark   []string
	Shortfall *api.Error
}

// Check says what is wrong with a match.
func Check(match api.Match) *api.Error { return nil }

// Choose picks a machine for every slot, or none.
func Choose(want Want, fleet []Candidate) (Result, error) { return Result{}, errors.ErrUnsupported }

// Mismatch says each way in which a machine differs from a match.
func Mismatch(match api.Match, c Candidate) ([]string, error) { return nil, errors.ErrUnsupported }
