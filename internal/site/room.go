package site

import (
	"encoding/json"
	"slices"
	"sync"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/handlers"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// smallIntent is how many bytes of an intent are free: the number of intents bounds those.
	smallIntent = 2 << 10
	// largeBytes is how many further bytes the open intents may have between them, and the ended ones that are listed too.
	largeBytes = 32 << 20
)

// excessBytes is how much larger than a small one an intent is in memory, where it has no user data.
func excessBytes(intent *model.Intent) int {
	r := intent.Request
	r.UserData, r.Members = "", slices.Clone(r.Members)
	for i := range r.Members {
		r.Members[i].UserData = ""
	}
	data, _ := json.Marshal(r) // No Request fails to marshal.
	return max(len(data)-smallIntent, 0)
}

type usage struct{ intents, bytes int }

// room counts open intents by caller.
type room struct {
	mu       sync.Mutex
	byCaller map[string]usage
}

// add counts an open intent in, or with a sign of -1 out.
func (r *room) add(intent *model.Intent, sign int) {
	if intent == nil || !intent.Open() || handlers.Kinds[intent.Request.Kind].Relieves {
		return
	}
	bytes := excessBytes(intent)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byCaller == nil {
		r.byCaller = map[string]usage{}
	}
	used := r.byCaller[intent.Caller]
	r.byCaller[intent.Caller] = usage{used.intents + sign, used.bytes + sign*bytes}
}

func (r *room) intentChanged(before, after *model.Intent) {
	if before == nil || !after.Open() {
		r.add(before, -1)
		r.add(after, 1)
	}
}

// usedAgainst counts a caller's own intents twice, so that it gets at most half of what the others leave.
func (r *room) usedAgainst(caller string) (used usage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, own := range r.byCaller {
		weight := 1
		if name == caller && caller != "" {
			weight = 2
		}
		used = usage{used.intents + weight*own.intents, used.bytes + weight*own.bytes}
	}
	return used
}

// checkRoom says why there is no room for an intent, or nil. The pending ones are yet to be stored.
func (s *Site) checkRoom(intent *model.Intent, pending *room) *api.Error {
	open, more := s.room.usedAgainst(intent.Caller), pending.usedAgainst(intent.Caller)
	share := ""
	if intent.Caller != "" {
		share = "; a caller may use half of what the others leave"
	}
	switch limit := s.options.Config.Limits.OpenIntents; {
	case handlers.Kinds[intent.Request.Kind].Relieves:
	case open.intents+more.intents >= limit:
		return model.Hinted(api.CodeQuota, "send it again later under a new id, or raise limits.open_intents", "the limit of %d open intents is reached%s", limit, share)
	case open.bytes+more.bytes >= largeBytes && excessBytes(intent) > 0:
		return model.Hinted(api.CodeQuota, "send it again later under a new id, or make it smaller", "the limit of %d MiB of large open intents is reached%s", largeBytes>>20, share)
	}
	return nil
}
