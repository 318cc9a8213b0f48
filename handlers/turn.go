package handlers

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/place"
)

// giveWay is how long a request stands back for an earlier one, which has been woken already.
const giveWay = 200 * time.Millisecond

var errOutOfTurn = errors.New("an earlier request may want these machines")

// chooseInTurn is choose for an order that has a place in the line, which it keeps up to date.
func (h *handlers) chooseInTurn(ctx context.Context, o order, mayWait bool) ([]*draft, place.Result, error) {
	w := &waiter{intent: o.intent, seen: h.line.position(), policies: h.policies()}
	drafts, result, err := h.choose(ctx, o)
	if o.place == "" {
		return drafts, result, err
	}
	chosen := make([]string, len(result.Chosen))
	for i, candidate := range result.Chosen {
		chosen[i] = candidate.Facts.SystemID
	}
	if err == nil && h.line.overtakes(o.intent.Arrival, chosen) {
		err = errOutOfTurn
	}
	switch {
	case err != nil && hold.Outcome(err).Retries():
		// A passing fault must not let later requests by.
		w.earmarks, w.seen = slices.Concat(chosen, result.Earmark), unseen
		h.line.wait(o.place, w)
	case err == nil && result.Shortfall != nil && mayWait:
		w.earmarks, w.message = result.Earmark, waitingFor(result.Shortfall)
		if !h.Fleet.Status().Complete {
			w.seen = unseen
		}
		h.line.wait(o.place, w)
	default:
		h.line.stale(o.place)
	}
	return drafts, result, err
}

// notChosen is a step's answer to an error of chooseInTurn's.
func notChosen(err error) engine.Result {
	if errors.Is(err, errOutOfTurn) {
		return engine.Wait("").Until(time.Now().Add(giveWay))
	}
	return hold.Outcome(err)
}

func waitingFor(shortfall *api.Error) string { return "waiting for capacity: " + shortfall.Message }

// usefulTo reports whether a machine is free for an order and fits one of its members.
func (h *handlers) usefulTo(o order) func(id string) bool {
	return func(id string) bool {
		record := h.Store.Machines.Get(id)
		if record == nil {
			return false
		}
		candidate := h.candidate(o, record)
		return candidate.Unavailable == "" && slices.ContainsFunc(o.members, func(member model.Member) bool {
			return !slices.ContainsFunc(member.Matches, func(match api.Match) bool {
				match.Where = "" // It needs the intent, and a full look will tell.
				differences, _ := place.Mismatch(match, candidate)
				return len(differences) > 0
			})
		})
	}
}
