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
	// refused is the last look whose answer holds for the requests behind it too.
	refused Look
}

// Look is what a request found when it last looked for machines.
type Look struct {
	Arrival uint64
	At      time.Time
	// Seen is the queue's Position at that time.
	Seen     int
	Policies *policies.List
	// Reserved are the free machines that the request would use.
	Reserved []string
	Message  string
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
