package scheduler

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/policies"
)

// demand groups the requests that ask for the same machines, so that thousands of them
// share one look at the fleet, and sleep through the return of machines that they cannot use.
type demand struct {
	// signal fires when a machine that may fit has become free.
	signal  string
	members []model.Member
	waiters map[*waiter]struct{}
	// refused has, for each line, the last look whose answer holds for the requests behind it too.
	refused map[model.Line]refusal
}

type refusal struct {
	Look
	arrival uint64
	lease   time.Duration
}

// standsFor is false for a waiter that has machines kept for it, or could borrow what the refused one could not.
func (r refusal) standsFor(w *waiter) bool {
	return w.turn.Began.IsZero() && len(w.Reserved) == 0 && r.arrival < w.turn.Arrival && r.Seen >= w.Seen &&
		(w.lease == 0 || r.lease != 0 && r.lease <= w.lease || r.Reason == api.QueueNoFit)
}

// Look is what a request found when it last looked for machines.
type Look struct {
	At time.Time
	// Seen is what StartLook returned.
	Seen     int
	Policies *policies.List
	// Reserved are the machines that the request would use.
	Reserved []string
	Message  string
	// These are a Result's.
	Reason   api.QueueReason
	Awaited  []string
	Estimate time.Time
}

// With adds a result to a look. An estimate that has passed says nothing.
func (l Look) With(result Result) Look {
	if l.Reserved, l.Reason, l.Awaited = result.Wanted(), result.Reason, result.Awaited; result.Estimate.After(time.Now()) {
		l.Estimate = result.Estimate
	}
	return l
}

func signalFor(members []model.Member) string {
	digest := sha256.New()
	for _, member := range members {
		_ = json.NewEncoder(digest).Encode(member.Matches) // A Match has only text and numbers.
	}
	return fmt.Sprintf("demand:%.16x", digest.Sum(nil))
}

// mayUse leaves out the where rules, which need the intent. A full look will tell.
func (d *demand) mayUse(record *model.MachineRecord) bool {
	return record != nil && slices.ContainsFunc(d.members, func(member model.Member) bool {
		return !slices.ContainsFunc(member.Matches, func(match api.Match) bool { return !MayFit(match, &record.Machine) })
	})
}
