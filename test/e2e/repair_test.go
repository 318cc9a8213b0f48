//go:build unix

package e2e

import (
	"testing"

	"github.com/maas-agent/maas-agent/api"
)

func TestADamagedRecordStopsWorkUntilItIsDiscarded(t *testing.T) {
	t.Parallel()
	s, a := startSite(t, 3, "NATS_URL="+newServer(t).start().url())
	held := s.do(allocate("web", 1)).Machines[0].SystemID
	a.stop()
	_, err := s.jetStream().Publish(s.context(), "$KV.MAAS_default_RECORDS.r.allocation.web", []byte(`{}`))
	must(t, err)

	a = s.startAgent()
	s.submit(allocate("db", 1))
	a.awaitTrouble("r.allocation.web is damaged")
	listing := s.run(1, "repair")
	listing.says("r.allocation.web")
	listing.says("r.machine."+held, "its allocation web is lost")
	if a.writes.Load() > 0 {
		t.Error("it wrote to MAAS")
	}

	s.run(0, "repair", "--discard")
	s.await("db", api.StateSucceeded)
	a.awaitReady().awaitMetric("machines_needing_attention", 1, `reason="orphaned"`)
	s.run(0, "repair").says("No record is damaged")
}

func TestAStandbyOfAnOlderLeaderIsReadyAndMigratesWhenItLeads(t *testing.T) {
	t.Parallel()
	s, old := startSite(t, 1, "NATS_URL="+newServer(t).start().url())
	_, err := s.jetStream().Publish(s.context(), "$KV.MAAS_default_RECORDS.r.allocation.web",
		[]byte(`{"version": 1, "record": {"name": "web", "state": "released", "released_at": "2100-01-01T00:00:00Z"}}`))
	must(t, err)
	bucket, err := s.jetStream().KeyValue(s.context(), "MAAS_default_RECORDS")
	must(t, err)
	must(t, bucket.Purge(s.context(), "r.format"))

	standby := s.startAgent()
	standby.says("standing by", "older format")
	standby.get("/readyz").is(200)
	standby.get("/v1/machines").is(503, "older format")
	old.stop()
	standby.says("migrating the records")
	standby.awaitReady().read("/v1/allocations?name=web").is(200, "released")
}
