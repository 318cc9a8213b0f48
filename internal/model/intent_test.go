package model

import (
	"testing"

	"github.com/maas-agent/maas-agent/api"
)

func TestAnIntentAndItsTombstoneSayWhoSentIt(t *testing.T) {
	for _, c := range []struct {
		want, id string
		intent   Intent
	}{
		{"operator", "web", Intent{Sequence: 1}},
		{"ada", "web", Intent{Sequence: 1, Author: "ada"}},
		{"ci", "auto-expire-web", Intent{Sequence: 1, Caller: "ci"}},
		{"expiry", "auto-expire-web", Intent{Trigger: TriggerExpiry}},
		{"repair", "auto-repair-abc123", Intent{Trigger: TriggerRepair}},
		{"clean_up", "auto-restore-abc123", Intent{Trigger: TriggerCleanUp}},
		{"stock", "auto-refill-warm", Intent{Trigger: TriggerRefill}},
		{"stock", "auto-give-way-abc123", Intent{Trigger: TriggerGiveWay}},
		{"nightly", "auto-test-nightly", Intent{Trigger: TriggerSchedule, Policies: []string{"nightly"}}},
		// Format 1 kept no policy's name for this trigger, and no trigger in a tombstone.
		{"ready", "auto-ready-abc123", Intent{Trigger: TriggerReady}},
		{"expiry", "auto-expire-web", Intent{}},
		{"agent", "auto-ready-abc123", Intent{}},
	} {
		c.intent.Request = api.Request{ID: c.id}
		if by, later := c.intent.Public(nil).By, c.intent.Tombstone().Public(nil).By; by != c.want || later != c.want {
			t.Errorf("%s is by %s, and then by %s; want %s", c.id, by, later, c.want)
		}
	}
}
