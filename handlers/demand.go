package handlers

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/place"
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
	refused look
}

// look is what a request found when it last looked for machines.
type look struct {
	arrival uint64
	at      time.Time
	// seen is how many machines had been freed by then.
	seen     int
	policies *policies.List
	// earmarks are the free machines that the request would use.
	earmarks []string
	message  string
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
		return !slices.ContainsFunc(member.Matches, func(match api.Match) bool { return !place.MayFit(match, &record.Machine) })
	})
}

// plain reports whether the order would fare the same whoever had sent it, policies aside.
func (o order) plain() bool {
	r := o.intent.Request
	return o.place == o.intent.ID() && !o.adopt && !r.Grow && !slices.ContainsFunc(o.members, func(member model.Member) bool {
		return slices.ContainsFunc(member.Matches, func(match api.Match) bool {
			return strings.Contains(match.Where, "intent") || strings.Contains(match.Where, "allocation")
		})
	})
}
