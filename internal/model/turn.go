package model

import (
	"cmp"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

// Line is the requests that keep their order of arrival: those of one caller and priority.
type Line struct {
	// FillsStock puts the line after all others.
	FillsStock bool `json:"fills_stock,omitempty"`
	Priority   int  `json:"priority,omitempty"`
	// Caller is whose share the machines would count for, and Weight the size of that share.
	Caller string `json:"caller,omitempty"`
	Weight int    `json:"weight,omitempty"`
}

// Turn is what orders the requests that wait for machines.
type Turn struct {
	Line
	Arrival uint64 `json:"arrival"`
	// Began is when its turn came, though it could not be served. From then on shares no longer count against it, or a large one could starve.
	Began time.Time `json:"began,omitzero"`
}

// Compare is negative if t goes before other. held counts the machines of a turn's caller, and is asked only if that decides.
func (t *Turn) Compare(other *Turn, held func(*Turn) int) int {
	switch {
	case t.FillsStock != other.FillsStock:
		return firstIf(other.FillsStock)
	case t.Priority != other.Priority:
		return firstIf(t.Priority > other.Priority)
	case t.Began.IsZero() != other.Began.IsZero():
		return firstIf(other.Began.IsZero())
	case !t.Began.IsZero():
		return cmp.Or(t.Began.Compare(other.Began), cmp.Compare(t.Arrival, other.Arrival))
	}
	return cmp.Or(held(t)*max(other.Weight, 1)-held(other)*max(t.Weight, 1), cmp.Compare(t.Arrival, other.Arrival))
}

func firstIf(first bool) int {
	if first {
		return -1
	}
	return 1
}

// Waiting is stored with an intent that waits for machines. It has all that its position follows from, but not the position,
// which would have to be written for thousands of intents at each change.
type Waiting struct {
	Turn
	Machines int             `json:"machines"`
	Since    time.Time       `json:"since"`
	Reason   api.QueueReason `json:"reason"`
	Estimate time.Time       `json:"estimate,omitzero"`
}

// Loan says that a machine was kept for a waiting intent, which wants it back by a time.
type Loan struct {
	For   string    `json:"for"`
	Until time.Time `json:"until"`
}

// Positions numbers the waiting intents from 1, in the order in which they would be served if no machine came back meanwhile.
func Positions(intents []*Intent, held map[string]int) map[string]int {
	type place struct {
		id       string
		turn     *Turn
		machines int
		// held is what its caller holds once its earlier requests are served.
		held int
	}
	var places []place
	for _, intent := range intents {
		if w := intent.Waiting; w != nil {
			places = append(places, place{id: intent.ID(), turn: &w.Turn, machines: w.Machines})
		}
	}
	slices.SortFunc(places, func(a, b place) int { return a.turn.Compare(b.turn, func(*Turn) int { return 0 }) })
	served := map[string]int{}
	for i, p := range places {
		places[i].held = held[p.turn.Caller] + served[p.turn.Caller]
		served[p.turn.Caller] += p.machines
	}
	slices.SortFunc(places, func(a, b place) int {
		return a.turn.Compare(b.turn, func(t *Turn) int {
			if t == a.turn {
				return a.held
			}
			return b.held
		})
	})
	positions := make(map[string]int, len(places))
	for i, p := range places {
		positions[p.id] = i + 1
	}
	return positions
}

// StopWaiting takes the intent out of the queue, and notes how long it was there.
func (i *Intent) StopWaiting() {
	if i.Waiting != nil {
		i.Waited, i.Waiting = time.Since(i.Waiting.Since), nil
	}
}
