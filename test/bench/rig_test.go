package bench

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/bus/bustest"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

// rig is the real binary in a process of its own. NATS, with JetStream on disk, is in this process.
type rig struct {
	b      *testing.B
	nats   *nats.Conn
	js     jetstream.JetStream
	client *api.Client
	agent  *exec.Cmd
}

// startRig gives the agent a simulated MAAS that answers at once, over loopback.
func startRig(b *testing.B, machines int, settings ...string) *rig {
	maas, err := simulator.New(simulator.Options{Machines: machines, Speed: 600, RequestLog: -1})
	must(b, err)
	b.Cleanup(maas.Close)
	return startRigOn(b, maas, simulator.AdminKey, settings...)
}

func startRigOn(b *testing.B, maas http.Handler, key string, settings ...string) *rig {
	dir := b.TempDir()
	binary := filepath.Join(dir, "maas-agent")
	output, err := exec.CommandContext(b.Context(), "go", "build", "-o", binary, "../../cmd/maas-agent").CombinedOutput()
	if err != nil {
		b.Fatalf("%v\n%s", err, output)
	}
	web := httptest.NewServer(maas)
	b.Cleanup(web.Close)
	server := bustest.Start(b)

	r := &rig{b: b, nats: server.Connect(), agent: exec.Command(binary, "run")}
	r.js, err = jetstream.New(r.nats, jetstream.WithPublishAsyncMaxPending(1<<20))
	must(b, err)
	r.client, err = api.NewClient(r.nats, api.ClientOptions{})
	must(b, err)
	log, err := os.Create(filepath.Join(dir, "agent.log"))
	must(b, err)
	r.agent.Dir, r.agent.Stderr = dir, log
	r.agent.Env = append([]string{
		"HOME=" + dir, "MAAS_API_URL=" + web.URL, "MAAS_API_KEY=" + key, "NATS_URL=" + server.URL(), "MAAS_AGENT_HTTP__LISTEN=127.0.0.1:0",
	}, settings...)
	must(b, r.agent.Start())
	b.Cleanup(func() {
		r.stop()
		if text, _ := os.ReadFile(log.Name()); b.Failed() {
			b.Logf("the agent's log:\n%s", text[max(len(text)-4096, 0):])
		}
		log.Close()
	})
	r.await("the fleet is known", func() bool {
		health, err := r.client.Health(b.Context())
		return err == nil && health.Ready && health.Complete
	})
	return r
}

func (r *rig) stop() {
	_ = r.agent.Process.Kill() // It may have been stopped already.
	_ = r.agent.Wait()
}

func (r *rig) await(what string, holds func() bool) {
	r.b.Helper()
	for deadline := time.Now().Add(10 * time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.b.Fatalf("ten minutes went by without this: %s", what)
		}
	}
}

// do sends intents at once, each of which must succeed.
func (r *rig) do(requests ...api.Request) []api.Intent {
	results := make([]api.Intent, len(requests))
	var group errgroup.Group
	for n, request := range requests {
		group.Go(func() (err error) {
			results[n], err = r.client.Do(r.b.Context(), request, nil)
			if err == nil && results[n].State != api.StateSucceeded {
				err = fmt.Errorf("%s has %s: %w", request.ID, results[n].State, results[n].Error)
			}
			return err
		})
	}
	must(r.b, group.Wait())
	return results
}

// count counts the messages on a subject from now on.
func (r *rig) count(subject string) *atomic.Int64 {
	var seen atomic.Int64
	_, err := r.nats.Subscribe(subject, func(*nats.Msg) { seen.Add(1) })
	must(r.b, err)
	must(r.b, r.nats.Flush())
	return &seen
}

// waitingIntents are requests for a kind of machine that the fleet lacks, so they stay open.
func waitingIntents(count int) [][]byte {
	intents := make([][]byte, count)
	for n := range intents {
		intents[n], _ = json.Marshal(api.Request{
			ID: fmt.Sprintf("wait-%05d", n), Labels: map[string]string{"job": strconv.Itoa(n)},
			Match: &api.Match{MinCPUCount: 64 + n%10}, Wait: api.Duration(day),
		})
	}
	return intents
}

// publish sends all at once, and returns when NATS has stored them.
func (r *rig) publish(subject string, messages [][]byte) {
	acks := make([]jetstream.PubAckFuture, len(messages))
	for n, message := range messages {
		var err error
		acks[n], err = r.js.PublishAsync(subject, message)
		must(r.b, err)
	}
	for _, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			r.b.Fatal(err)
		}
	}
}

// memory reads one of Linux's figures for the agent, in bytes: VmRSS is its resident size, and VmHWM the peak of that.
func (r *rig) memory(name string) int64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.agent.Process.Pid))
	must(r.b, err)
	match := regexp.MustCompile(name + `:\s+(\d+) kB`).FindSubmatch(status)
	if match == nil {
		r.b.Fatalf("the agent's process status has no %s", name)
	}
	size, err := strconv.ParseInt(string(match[1]), 10, 64)
	must(r.b, err)
	return size << 10
}

// cpu is the time that the agent has run for, which other load changes far less than it does the time on the clock.
func (r *rig) cpu() (sum time.Duration) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", r.agent.Process.Pid))
	must(r.b, err)
	for _, field := range strings.Fields(string(stat))[13:15] { // In user mode and in the kernel.
		ticks, err := strconv.Atoi(field)
		must(r.b, err)
		sum += time.Duration(ticks) * 10 * time.Millisecond
	}
	return sum
}
