//go:build unix

package e2e

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

// beforeBackup leaves two machines held, and a deployment with secrets waiting for capacity.
func (s *site) beforeBackup(a *agent) {
	web := deploy("web", 1)
	web.Set = &api.Set{Hostname: "web-01"}
	s.do(web)
	s.do(allocate("old", 1))
	waiting := deploy("waiting", 1)
	waiting.Match.Pool, waiting.Wait, waiting.UserData = "pool-a", api.Duration(5*patience), "data-secret"
	s.submit(waiting)
	a.awaitShown("/v1/intents/waiting", `"message"`)
}

// afterBackup deploys the free machine, and the one that the backup has in "old".
func (s *site) afterBackup() (later, reused string) {
	later = s.do(deploy("later", 1)).Machines[0].SystemID
	s.do(release("old"))
	return later, s.do(deploy("reused", 1)).Machines[0].SystemID
}

// afterRestore follows docs/backup.md.
func (s *site) afterRestore(a *agent, later, reused string) {
	s.t.Helper()
	a.awaitShown("/v1/machines/"+reused, `"attention"`)
	s.do(release("old"))
	if m, _ := s.maas.Machine(reused); m.Status != "deployed" {
		s.t.Errorf("the release of an allocation from before the backup left %s %s", m.Hostname, m.Status)
	}
	s.input("{id: web, kind: deploy, match: {}, count: 1, set: {hostname: web-01}}").run(0, "submit", "-").says("no new work")
	a.awaitShown("/v1/machines/"+later, "orphaned")
	s.run(0, "get", "machines", "--attention").says(later, "orphaned")
	for _, id := range []string{later, reused} {
		s.input("{kind: allocate, adopt: true, match: {system_id: '"+id+"'}}").run(0, "submit", "-")
	}

	web := s.do(release("web")).Machines[0]
	if web.Hostname == "web-01" {
		s.t.Error("the release did not put the old name back")
	}
	s.do(api.Request{ID: "move", Kind: api.KindConfigure, Machine: &api.MachineRef{SystemID: web.SystemID}, Set: &api.Set{Pool: "pool-a"}})
	s.await("waiting", api.StateSucceeded)
	if m, _ := s.maas.Machine(web.SystemID); string(m.UserData) != "data-secret" {
		s.t.Errorf("the waiting deployment got the user data %q", m.UserData)
	}
	s.checkPromises(3, 4)
}

func TestBackupAndRestoreOfTheEmbeddedServer(t *testing.T) {
	t.Parallel()
	s, a := startSite(t, 3, "MAAS_AGENT_SECRETS__KEY=a-key-of-some-length")
	s.beforeBackup(a)
	a.stop()
	s.start("tar", "-czf", "backup.tar.gz", "-C", "state", ".").ends(0)

	a = s.startAgent().awaitReady()
	later, reused := s.afterBackup()
	a.kill()

	s.start("sh", "-c", "rm -r state && mkdir -m 700 state && tar -xzf backup.tar.gz -C state").ends(0)
	s.with("MAAS_API_URL="+serve(t, s.maas.ServeHTTP), "MAAS_AGENT_SECRETS__KEY=some-other-long-key").run(1, "run").says("secrets.key does not open")
	s.afterRestore(s.startAgent().awaitReady(), later, reused)
}

func TestBackupAndRestoreWithTheNATSClient(t *testing.T) {
	t.Parallel()
	path, backups := natsCLI(t), t.TempDir()
	streams := []string{"MAAS_default_INTENTS", "MAAS_default_EVENTS", "KV_MAAS_default_RECORDS"}
	old := newServer(t).start()
	s, a := startSite(t, 3, "NATS_URL="+old.url(), "MAAS_AGENT_SECRETS__KEY=a-key-of-some-length")
	s.beforeBackup(a)
	for _, stream := range streams {
		s.start(path, "stream", "backup", "--no-consumers", stream, filepath.Join(backups, stream)).ends(0)
	}
	later, reused := s.afterBackup()
	a.kill()
	old.kill()

	s.shell = s.with("NATS_URL=" + newServer(t).start().url())
	for _, stream := range streams {
		s.start(path, "stream", "restore", filepath.Join(backups, stream)).ends(0)
	}
	s.connect()
	s.afterRestore(s.startAgent().awaitReady(), later, reused)
}

func TestAnOldBackupDoesNotEndALeaseThatWasRenewed(t *testing.T) {
	t.Parallel()
	s, a := startSite(t, 1)
	s.do(deploy("web", 1))
	a.stop()
	// An agent that cannot use MAAS lets no lease end before the backup is made.
	a = s.startAgent("MAAS_API_KEY=not:a:key")
	s.do(api.Request{ID: "short", Kind: api.KindRenew, Allocation: "web", TTL: api.Duration(time.Millisecond)})
	a.stop()
	s.start("cp", "-a", "state", "backup").ends(0)

	a = s.startAgent().awaitReady()
	s.do(api.Request{ID: "long", Kind: api.KindRenew, Allocation: "web", TTL: api.Duration(time.Hour)})
	a.stop()

	s.start("sh", "-c", "rm -r state && mv backup state").ends(0)
	a = s.startAgent("MAAS_AGENT_LEASES__GRACE=1ms").awaitReady()
	a.awaitShown("/v1/machines?attention=true", "stale")
	if status := s.maas.Machines()[0].Status; status != "deployed" {
		t.Errorf("the machine is %s", status)
	}
}
