package agent

import (
	"testing"

	"github.com/maas-agent/maas-agent/config"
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

func TestALeaderThatCannotOpenItsReceiversReportsAFault(t *testing.T) {
	cfg, _ := settings(t, bustest.Start(t).URL())
	cfg.Notify = map[string]config.Receiver{"chat": {URL: "://"}}
	a := start(t, cfg)
	bustest.Eventually(t, "the fault to be logged", func() bool { return a.journal.count(`cannot load the records; trying again" error="notify.chat`) > 0 })
}
