package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/vbauerster/mpb/v8/decor"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/handlers"
)

// byCount fails an intent for 9 machines, never ends one for 8, and lets the others succeed.
func byCount(r api.Request) api.Intent {
	machines := []api.IntentMachine{{MachineSummary: api.MachineSummary{SystemID: "abc123", Hostname: "web-01", Status: "allocated"}, Step: "configure"}}
	switch r.Count {
	case 9:
		return api.Intent{State: api.StateFailed, Error: &api.Error{Code: api.CodeNoCapacity, Message: "only 3 fit\x1b[2J", Hint: "add wait"}}
	case 8:
		return api.Intent{State: api.StateRunning, Machines: machines}
	}
	return api.Intent{State: api.StateSucceeded, Machines: machines}
}

func allocate(id string, count int) string {
	return fmt.Sprintf("---\nid: %s\nkind: allocate\nmatch: {}\ncount: %d\n", id, count)
}

func (f *fakeAgent) expectStarted(want string) {
	f.t.Helper()
	if got := f.ids(); got != want {
		f.t.Errorf("the agent started %q, want %q", got, want)
	}
}

func TestSubmit(t *testing.T) {
	f := startFakeAgent(t, byCount)
	f.run(allocate("a", 1)+allocate("b", 9), "submit", "-").
		expect(t, exitFailed, "a: allocate succeeded", "web-01 abc123 allocated", `no_capacity: only 3 fit\u001b[2J`, "Hint: add wait")
	f.run(allocate("a", 1), "submit", "-").expect(t, exitOK, "no new work")
	f.run(allocate("a", 2), "submit", "-").expect(t, exitFailed, "other content")
	f.run("", "get", "intents", "b").expect(t, exitOK, "b: allocate failed")
	f.run("", "get", "intents", "c").expect(t, exitFailed, `no intent "c"`)
	f.expectStarted("a b")

	got := f.run("{kind: allocate, match: {}}", "submit", "-", "--output", "json").expect(t, exitOK)
	if record := decode[api.Intent](t, got.stdout); !api.ValidName(record.ID) || !strings.Contains(got.stderr, "sent as "+record.ID) {
		t.Errorf("an intent with no id: %+v", got)
	}
	f.run(allocate("slow", 8), "submit", "-", "--no-wait").expect(t, exitOK, "slow: stored")
}

func TestOneBadFileStopsAll(t *testing.T) {
	f := startFakeAgent(t, byCount)
	bad, twin := filepath.Join(t.TempDir(), "bad.yaml"), filepath.Join(t.TempDir(), "twin.yaml")
	must(t, os.WriteFile(twin, []byte(allocate("a", 2)), 0o600))
	must(t, os.WriteFile(bad, []byte("kind: paint"), 0o600))
	f.run(allocate("a", 1), "submit", "-", twin, bad).expect(t, exitBadInput, "the id a is also", "bad.yaml:1")
	f.run(allocate("b", 1), "submit", "-").expect(t, exitOK)
	f.expectStarted("b")
}

func TestRetry(t *testing.T) {
	f := startFakeAgent(t, byCount)
	f.run(allocate("web", 9), "submit", "-", "--retry").expect(t, exitFailed)
	f.run(allocate("web", 9), "submit", "-").expect(t, exitFailed, "use --retry")
	f.run(allocate("web", 9), "submit", "-", "--retry").expect(t, exitFailed, "web-r2")
	f.run(allocate("web", 3), "submit", "-", "--retry").expect(t, exitOK, "web-r3: allocate succeeded")
	f.run(allocate("web", 3), "submit", "-", "--retry").expect(t, exitOK, "no new work")
	f.expectStarted("web web-r2(web) web-r3(web)")
}

func TestTheRetryOfANamedMachineKeepsTheAllocationsName(t *testing.T) {
	const deploy = `{id: db, kind: deploy, machine: {hostname: db}}`
	for holder, want := range map[string]string{"": "db db-r2(db)", "db": "db db-r2(db)", "other": "db db-r2"} {
		f := startFakeAgent(t, func(r api.Request) api.Intent {
			if r.ID == "db" {
				return api.Intent{State: api.StateFailed}
			}
			return api.Intent{State: api.StateSucceeded, Allocation: r.Allocation}
		}, api.Machine{Hostname: "db", Allocation: holder})
		f.run(deploy, "submit", "-").expect(t, exitFailed)
		f.run(deploy, "submit", "-", "--retry").expect(t, exitOK)
		f.run(deploy, "submit", "-", "--retry").expect(t, exitOK, "no new work")
		f.expectStarted(want)
	}
}

func TestInterruptLeavesTheIntentRunning(t *testing.T) {
	f := startFakeAgent(t, byCount)
	for range 2 {
		lines, interrupt := background(t, allocate("slow", 8), "submit", "-", "--retry", "--nats-url", f.url)
		awaitLine(t, lines, "slow: web-01: configure (allocated)")
		interrupt().expect(t, exitFailed, "maas-agent cancel slow")
	}
	f.expectStarted("slow")
	f.run("", "cancel", "slow").expect(t, exitOK, "cancel succeeded")
}

func TestLiveProgressFitsTheTerminal(t *testing.T) {
	var screen, rows strings.Builder
	live := newLiveProgress(&screen, 4, 20, 6)
	for n, count := range []int{1, 8, 8, 8} {
		intent := byCount(api.Request{Count: count})
		intent.ID = fmt.Sprint("i", n)
		live.show(intent)
	}
	must(t, live.drawOpen(&rows, decor.Statistics{}))
	live.stop()
	if want := "  i1: web-01: confi\n  i2: web-01: confi\n  and 1 more\n"; rows.String() != want {
		t.Errorf("drew %q", rows.String())
	}
}

func TestWatch(t *testing.T) {
	f := startFakeAgent(t, byCount)
	f.run(allocate("a", 1)+allocate("b", 9), "submit", "-").expect(t, exitFailed)
	lines, interrupt := background(t, "", "watch", "intents", "b", "--all", "-o", "json", "--nats-url", f.url)
	for _, want := range []string{"maas.intent.accepted", "maas.intent.failed"} {
		if event := decode[api.Event](t, awaitLine(t, lines, "specversion")); event.Type != want || event.Subject != "b" {
			t.Errorf("got %s of %s, want %s of b", event.Type, event.Subject, want)
		}
	}
	interrupt().expect(t, exitOK)
}

func TestGetPagesAndFilters(t *testing.T) {
	f := startFakeAgent(t, byCount, api.Machine{Hostname: "one"}, api.Machine{Hostname: "two"}, api.Machine{Hostname: "three"})
	got := f.run("", "get", "machines", "--zone", "zone-a", "--tag", "x,y", "-o", "json").expect(t, exitOK, "three")
	f.mu.Lock()
	defer f.mu.Unlock()
	if strings.Count(got.stdout, "\n") != 3 || f.asked.Zone != "zone-a" || len(f.asked.Tags) != 2 {
		t.Errorf("asked %+v and printed %s", f.asked, got.stdout)
	}
}

func TestPlan(t *testing.T) {
	f := startFakeAgent(t, byCount, api.Machine{Hostname: "old"})
	f.run(allocate("a", 1), "plan", "-").expect(t, exitOK, "hostname: old → web-01", "7 min_cpu_count")
	f.expectStarted("")
	startFakeAgent(t, byCount).run(allocate("a", 1), "plan", "-").expect(t, exitFailed, "would fail", "no_capacity")
}

func TestAnOldResultSaysSoAndFromWhen(t *testing.T) {
	ended := time.Date(2024, time.March, 5, 12, 0, 0, 0, time.Local)
	f := startFakeAgent(t, func(r api.Request) api.Intent {
		intent := byCount(r)
		intent.EndedAt = ended
		return intent
	})
	for count, status := range map[int]int{1: exitOK, 9: exitFailed} {
		id := fmt.Sprint("n", count)
		if got := f.run(allocate(id, count), "submit", "-"); strings.Contains(got.stdout+got.stderr, "old result") {
			t.Errorf("a new result is called old: %+v", got)
		}
		want := id + ": old result, from 2024-03-05 12:00:00"
		if got := f.run(allocate(id, count), "submit", "-").expect(t, status); !strings.HasPrefix(got.stdout, want) {
			t.Errorf("the result does not start with %q:\n%s", want, got.stdout)
		}
		got := f.run(allocate(id, count), "submit", "-", "-o", "json").expect(t, status, want, "2024-03-05 12:00:00 "+id)
		if !decode[api.Intent](t, got.stdout).EndedAt.Equal(ended) {
			t.Errorf("printed %s", got.stdout)
		}
	}
}

func TestAnEmptyFlagIsNotTakenForAnAbsentOne(t *testing.T) {
	f := startFakeAgent(t, byCount)
	for _, line := range []string{
		"submit - --caller=", "submit - --site=", "submit - --config=", "import - --apply --sheet=", "import - --credentials=",
		"get machines --allocation=", "get machines --tag=", "get machines --tag=a,", "get intents --by=",
	} {
		f.run(allocate("a", 1), strings.Fields(line)...).expect(t, exitBadInput, "is empty")
	}
	f.run("", "watch", "intents", "").expect(t, exitBadInput, "is empty")
	f.expectStarted("")
}

// The command line encodes what it has read again, which loses a null or an empty value.
func TestSubmitRefusesWhatTheAgentWouldAsWritten(t *testing.T) {
	f := startFakeAgent(t, byCount)
	for i, fields := range []string{
		`"release", "allocation": "db", "machine": null`, `"release", "allocation": "db", "machine": ""`,
		`"release", "allocation": "db", "machine": {}`, `"release", "allocation": "db", "machine": {"hostname": ""}`,
		`"release", "allocation": "", "machine": {"hostname": "db"}`, `"deploy", "allocation": "db", "match": null`,
		`"deploy", "allocation": "db", "members": []`, `"deploy", "allocation": "db", "members": null`, `"deploy", "match": {}`,
		`"allocate", "match": {"hostname": null}`, `"allocate", "match": {"pool": ""}`, `"allocate", "match": {"tags": []}`,
	} {
		body, want := fmt.Sprintf(`{"id": "n%d", "kind": %s}`, i, fields), exitOK
		if _, refusal := handlers.Requests.Parse("", []byte(body)); refusal != nil {
			want = exitBadInput
		}
		f.run(body, "submit", "-").expect(t, want)
	}
}
