package handlers

import (
	"context"
	"errors"
	"slices"
	"strings"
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

// queue puts an order in the line, and has it woken when there may be machines for it.
func (h *handlers) queue(w watcher, o order) { w.Watch(h.line.join(o), hold.CapacitySignal) }

// stillShort reports that an order in the line need not look again, and what it waits for.
func (h *handlers) stillShort(o order) (message string, short bool) {
	return h.line.unchanged(o, h.policies(), func(record *model.MachineRecord) bool { return h.candidate(o, record).Unavailable == "" })
}

// chooseInTurn is choose for an order that must not overtake earlier ones, nor be overtaken.
func (h *handlers) chooseInTurn(ctx context.Context, o order) ([]*draft, place.Result, error) {
	found := look{arrival: o.intent.Arrival, at: time.Now(), seen: h.line.position(), policies: h.policies()}
	complete := h.Fleet.Status().Complete
	drafts, result, err := h.choose(ctx, o)
	if o.place == "" {
		return drafts, result, err
	}
	found.earmarks = result.Reserved
	for _, candidate := range result.Chosen {
		found.earmarks = append(found.earmarks, candidate.Facts.SystemID)
	}
	if err == nil && result.Shortfall == nil && h.line.overtakes(o.intent.Arrival, found.earmarks) {
		err = errOutOfTurn
	}
	if err != nil && hold.Outcome(err).Retries() {
		h.line.join(o) // A passing fault must not let later requests by.
	}
	if err != nil || result.Shortfall == nil || !complete {
		found.seen = unseen
	} else {
		found.message = waitingFor(result.Shortfall)
	}
	denied := slices.ContainsFunc(result.RuledOut, func(r api.RuledOut) bool { return strings.HasPrefix(r.Constraint, byPolicy) })
	h.line.note(o.place, found, found.seen != unseen && len(found.earmarks) == 0 && o.plain() && !denied)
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
