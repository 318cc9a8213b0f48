package agent

import (
	"testing"

	"github.com/maas-agent/maas-agent/internal/bus/bustest"
)

func TestAStandbyKnowsHowOldTheLeadersPictureIs(t *testing.T) {
	cfg, _ := settings(t, bustest.Start(t).URL())
	start(t, cfg).awaitReady(t)
	standby := start(t, cfg).awaitReady(t)
	bustest.Eventually(t, "the standby to tell of the last poll", func() bool {
		health := standby.health()
		return !health.Leader && !health.LastPoll.IsZero() && !health.MAASSlow
	})
}
