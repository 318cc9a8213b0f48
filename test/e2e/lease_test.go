//go:build unix

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

const publicKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGrzFZlBvZ0vQ3vDqWrsBGpCcYe2kpBKPHmRHbDpMyEv me"

// awaitAllFree waits for the intents too, since a release ends only after its allocation has gone.
func (s *site) awaitAllFree() {
	s.t.Helper()
	eventually(s.t, "every machine to be free", func() bool {
		return s.inStatus("ready") == len(s.maas.Machines()) && len(answered(s, s.client.Allocations).Items) == 0
	})
	eventually(s.t, "every intent to end", func() bool {
		return !slices.ContainsFunc(answered(s, s.client.Intents).Items, func(i api.Intent) bool { return !i.State.Ended() })
	})
}

// startLease runs a command that ends with its lease process, at the latest.
func (s *site) startLease(flags ...string) *process {
	const command = `echo "has $MAAS_ALLOCATION"; while kill -0 $PPID; do sleep 0.1; done`
	return s.start(agentBinary, slices.Concat([]string{"lease"}, flags, []string{"--", "sh", "-c", command})...)
}

func TestLeaseGivesMachinesAndTheCommandsStatus(t *testing.T) {
	t.Parallel()
	s, _ := startSite(t, 2)
	out := s.input("typed").run(7, "lease", "--count", "2", "sh", "-c", `echo $(cat) $MAAS_ADDRESS $MAAS_ADDRESSES $MAAS_SYSTEM_IDS; exit 7`).stdout.String()
	words := strings.Fields(out)
	if len(words) != 6 || words[0] != "typed" || words[1] != words[2] || words[2] == words[3] || net.ParseIP(words[3]) == nil {
		t.Fatalf("the command printed %q", out)
	}
	if _, known := s.maas.Machine(words[5]); !known {
		t.Errorf("%s is no machine", words[5])
	}
	s.awaitAllFree()
	s.run(1, "lease", "--from", "nowhere", "--", "echo", "it ran").neverSaid("it ran")
	for _, flags := range [][]string{
		{"--ttl", "none"}, {"--count", "0"}, {"--where", "("}, {"--ssh-key", "absent"}, {"--ssh-key", s.write("empty", "# none\n")}, {"no-such-program"},
	} {
		s.run(2, slices.Concat([]string{"lease"}, flags, []string{"true"})...)
	}
	s.checkPromises(0, 2)
}

func TestLeaseFromStock(t *testing.T) {
	t.Parallel()
	s, _ := startSite(t, 2)
	s.input("{kind: apply, allocation: shelf, count: 1, match: {}, stock: {callers: [ci]}}").run(0, "apply", "-")
	s.input("{kind: deploy, from: shelf}").run(0, "plan", "-").says("deployed, warm")
	lease := s.startLease("--caller", "ci", "--from", "shelf", "--ssh-key", s.write("id.pub", publicKey+"\r\n"), "--user-data", s.write("job.sh", "#!/bin/sh\n"))
	lease.says("Warm:")
	if !slices.ContainsFunc(s.maas.Machines(), func(m simulator.Snapshot) bool {
		return m.ScriptRuns == 1 && slices.Equal(m.Claimed.SSHKeys, []string{publicKey})
	}) {
		t.Error("no machine has had the key and the script")
	}
	eventually(t, "the stock to be refilled", func() bool {
		return strings.Contains(s.run(0, "get", "allocations").output(), "1 ready, 1 hit, 0 missed")
	})
}

func TestLeaseReleasesOnASignal(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			s, _ := startSite(t, 2)
			must(t, s.maas.Fault(s.maas.Machines()[1].SystemID, "hang"))
			running := s.startLease("--where", fmt.Sprintf("machine.system_id == %q", s.maas.Machines()[0].SystemID))
			running.says("has lease-")
			deploying := s.startLease()
			deploying.says("(deploying)")
			queued := s.startLease()
			eventually(t, "three intents", func() bool { return len(answered(s, s.client.Intents).Items) == 3 })
			for _, p := range []*process{queued, deploying} {
				p.signal(signal)
				p.ends(1).neverSaid("has lease-")
			}
			running.signal(signal)
			running.ends(128 + int(syscall.SIGTERM))
			s.awaitAllFree()
			s.checkPromises(0, 2)
		})
	}
}

func TestLeaseIsRenewedUntilItIsKilled(t *testing.T) {
	t.Parallel()
	s, _ := startSite(t, 1)
	lease := s.startLease("--ttl", "4s")
	lease.says("has lease-")
	eventually(t, "renewals past the first lease", func() bool {
		page, _ := s.client.Intents(s.context(), api.Query{Kind: api.KindRenew, State: "succeeded"})
		return len(page.Items) > 6
	})
	if !lease.running() || s.inStatus("deployed") != 1 {
		t.Fatalf("the machine was not kept:\n%s", lease.output())
	}
	lease.kill()
	s.awaitAllFree()
}

func TestALostLeaseStopsTheCommand(t *testing.T) {
	t.Parallel()
	for name, take := range map[string]func(s *site, allocation, id string){
		"the allocation is released": func(s *site, allocation, _ string) { s.do(release(allocation)) },
		"a member is released": func(s *site, _, id string) {
			s.do(api.Request{ID: "taken-back", Kind: api.KindRelease, Machine: &api.MachineRef{SystemID: id}})
		},
		"a member is released in MAAS": func(s *site, _, id string) {
			if status, body := s.maas.Do(simulator.AdminKey, http.MethodPost, "machines/"+id+"/?op=release", nil); status != http.StatusOK {
				s.t.Fatalf("%d %s", status, body)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, _ := startSite(t, 2)
			// No renewal is due within the test.
			lease := s.startLease("--count", "2", "--ttl", "4h")
			take(s, strings.Fields(lease.says("has lease-"))[1], s.maas.Machines()[0].SystemID)
			lease.ends(1).says("the lease is lost")
			s.awaitAllFree()
		})
	}
}

func TestALossOutweighsTheCommandsSuccess(t *testing.T) {
	t.Parallel()
	s, _ := startSite(t, 1)
	const command = `trap '' TERM; echo "{kind: release, allocation: $MAAS_ALLOCATION}" | "$0" submit -; exit 0`
	s.run(1, "lease", "--", "sh", "-c", command, agentBinary).says("the lease", "lost")
}

func TestLeaseQueuesRatherThanBorrows(t *testing.T) {
	t.Parallel()
	s, _ := startSite(t, 2)
	busy, large := allocate("busy", 1), allocate("large", 2)
	busy.TTL, large.Wait = api.Duration(time.Hour), api.Duration(time.Hour)
	s.do(busy)
	s.submit(large)
	awaitQueue := func(length int) {
		eventually(t, "the queue to grow", func() bool {
			return slices.ContainsFunc(answered(s, s.client.Intents).Items, func(i api.Intent) bool { return i.Queue != nil && i.Queue.Position == length })
		})
	}
	awaitQueue(1)
	lease := s.startLease("--ttl", "10s")
	awaitQueue(2)
	s.do(release("busy"))
	s.await("large", api.StateSucceeded)
	lease.neverSaid("has lease-")
	s.do(release("large"))
	lease.says("has lease-")
}

func TestAnEraseStopsTheCommandWhileTheMachineIsStillHeld(t *testing.T) {
	t.Parallel()
	s, _ := startSite(t, 1)
	lease := s.startLease("--ttl", "4h")
	erase := release(strings.Fields(lease.says("has lease-"))[1])
	erase.Erase = true
	// A secure erase would be over in 2 s. Writing zeros takes 48 s.
	s.asAdmin(http.MethodPost, "maas/?op=set_config", url.Values{"name": {"disk_erase_with_secure_erase"}, "value": {"false"}})
	s.submit(erase)
	lease.ends(1).says("the lease is lost", "was released from allocation")
	if s.inStatus("disk_erasing") != 1 {
		t.Error("the erase had ended")
	}
}
