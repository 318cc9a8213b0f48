package deployment

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

const (
	ci      = `stock: {callers: [ci]}, distro_series: noble, user_data: "#!/bin/sh\nbase", `
	takeOne = `{id: %s, kind: deploy, from: w, ttl: 1h, ssh_keys: [ssh-ed25519 hunter2], user_data: "#!/bin/sh\n%s"}`
)

func withCallers(w world) {
	w.Config.Callers = map[string]config.Caller{"ci": {}, "other": {}}
}

func (w world) awaitLevel(name string, ready int) {
	w.T.Helper()
	w.Eventually(fmt.Sprint(ready, " are ready in ", name), func() bool { return model.Deref(w.Allocation(name).Stock).Ready == ready })
}

func (w world) only(intent api.Intent, warm bool) simulator.Snapshot {
	w.T.Helper()
	w.expect(len(w.Succeeded(intent).Machines) == 1 && intent.Machines[0].Warm == warm, fmt.Sprint("one machine, with warm ", warm), intent)
	return w.Machine(intent.Machines[0].SystemID)
}

func TestAStockHandsOverARunningMachineAndRefills(t *testing.T) {
	run(t, 3, func(w world) {
		withCallers(w)
		w.apply(ci + `count: 2, set: {hostname: 'ci-{{.Index}}', tags: [ci]}`)
		w.hasNames("ci-0 ci-1")
		w.Pass(time.Minute)
		w.refused("other", `{kind: deploy, from: w}`, api.CodeForbidden)
		w.refused("ci", `{kind: deploy, from: nothing}`, api.CodeNotFound)
		w.refused("ci", `{kind: apply, allocation: mine, count: 1, stock: {}}`, api.CodeForbidden)

		job := w.as("ci", `{id: job, kind: deploy, from: w, ttl: 1h, set: {hostname: runner}, ssh_keys: [ssh-ed25519 hunter2], user_data: "#!/bin/sh\necho hunter2"}`)
		got := w.only(job, true)
		w.expect(took(job) < 3*time.Second && got.Deployments == 1 && got.ScriptRuns == 1 && got.Hostname == "runner" && got.Claimed.Hostname == "runner" &&
			slices.Equal(got.Claimed.SSHKeys, []string{"ssh-ed25519 hunter2"}), "the claim carried out at once", job, got)
		held := w.Allocation("job")
		w.expect(held.Caller == "ci" && time.Until(held.ExpiresAt) > 59*time.Minute && strings.Contains(got.Annotations[model.MarkKey], ":job:"), "the caller's, for an hour", held)
		w.Pass(time.Minute)
		w.awaitLevel("w", 2)
		w.expect(*w.Allocation("w").Stock == api.StockLevel{Ready: 2, Hits: 1} && !w.Allocation("w").Protected, "a hit", w.Allocation("w"))
		w.untouched(func() { w.apply(ci + `count: 2, set: {hostname: 'ci-{{.Index}}', tags: [ci]}`) })
		w.expect(!strings.Contains(sitetest.Show(w.Events("", ""))+w.Log(), "hunter2"), "no secret shown")

		w.awaitReleased("job")
		got = w.Machine(got.SystemID)
		w.expect(got.Status == "ready" && len(got.Tags) == 0 && got.Hostname != "runner" && !strings.HasPrefix(got.Hostname, "ci-"), "it put back", got)
		w.Must(`{kind: release, allocation: w}`)
		w.Pass(time.Hour)
		w.inStatus("ready", 3)
	})
}

func TestClaimsAtOnceGetDifferentMachines(t *testing.T) {
	run(t, 12, func(w world) {
		w.apply(`stock: {}, count: 10`)
		w.Pass(time.Minute)
		var ids []string
		resume := w.PauseIntake() // Or the first one's refill could be sent before the last is.
		for i := range 12 {
			ids = append(ids, w.Submit(takeOne, fmt.Sprint("job", i), "true"))
		}
		resume()
		got := map[string]bool{}
		for i, id := range ids {
			got[w.only(w.Await(id), i < 10).SystemID] = true
		}
		w.Pass(time.Minute)
		w.expect(len(got) == 12 && *w.Allocation("w").Stock == api.StockLevel{Hits: 10, Misses: 2}, "twelve machines, ten from stock", w.Allocation("w"))
	})
}

func TestWhatNeedsAnInstallationIsDeployedFromTheStocksSpec(t *testing.T) {
	for fields, why := range map[string]string{
		`user_data: "#cloud-config\npackages: [git]"`: "not a script",
		`set: {storage: {layout: lvm}}`:               "disks",
		`distro_series: jammy`:                        "runs noble",
		`match: {zone: zone-a}`:                       "zone",
		`ephemeral: true`:                             "ephemeral",
	} {
		t.Run(why, func(t *testing.T) {
			run(t, 1, func(w world) {
				withCallers(w)
				w.apply(ci + `count: 1, set: {hostname: 'ci-{{.Seq}}'}`)
				w.MAAS.AddReady(simulator.Server{Zone: "zone-a"})
				w.Pass(10 * time.Minute)
				plan := w.Plan(`{kind: deploy, from: w, %s}`, fields)
				w.expect(len(plan.Machines) == 1 && !plan.Machines[0].Warm && mentions(plan.Machines[0].Notes, why), "a plan that says why", plan)
				got := w.only(w.Do(`{kind: deploy, from: w, ssh_keys: [ssh-ed25519 AAAA], %s}`, fields), false)
				data := string(got.UserData)
				w.expect(got.Hostname == "ci-2" && (got.Series == "noble") != strings.Contains(fields, "jammy") && strings.Contains(data, "ssh-ed25519 AAAA") &&
					strings.Contains(data, base64.StdEncoding.EncodeToString([]byte("#!/bin/sh\nbase"))) && strings.Contains(data, "hooks/stock") == (why == "zone"),
					"the stock's spec, and the service only where no installation was asked for", got.Hostname, data)
			})
		})
	}
}

func TestAShortStockGivesWhatItHas(t *testing.T) {
	run(t, 2, func(w world) {
		w.apply(`stock: {}, count: 1`)
		result := w.Must(`{kind: deploy, from: w, count: 2}`)
		w.expect(result.Machines[0].Warm && !result.Machines[1].Warm, "one warm, one cold", result)
	})
}

func TestAScriptThatFailsCostsItsMachineAReinstall(t *testing.T) {
	run(t, 1, func(w world) {
		w.apply(`stock: {}, count: 1`)
		w.Failed(w.Do(takeOne, "bad", "exit 7"), api.CodeMAASFailed, "exit status 7")
		w.Pass(time.Minute)
		w.awaitLevel("w", 1)
		got := w.only(w.Do(takeOne, "slow", "sleep 900"), true)
		w.expect(got.Deployments == 2 && got.ScriptRuns == 2, "a new installation between the scripts", got)
	})
}

func TestAMachineThatDoesNotReportIsSetAside(t *testing.T) {
	for name, count := range map[string]int{"another from stock": 2, "from cold": 1} {
		t.Run(name, func(t *testing.T) {
			run(t, 2, func(w world) {
				w.apply(`stock: {}, count: %d`, count)
				w.Pass(time.Minute)
				w.fault(w.ids[0], "service")
				got := w.only(w.Do(`{kind: deploy, from: w, set: {hostname: runner}}`), count == 2)
				silent := w.Machine(w.ids[0])
				w.expect(got.SystemID == w.ids[1] && got.Hostname == "runner" && silent.Status == "deployed" && len(w.quarantined()) == 1, "the other machine", got, silent)
			})
		})
	}
}

func TestAMemberThatStopsAskingIsReplacedUnlessMostDo(t *testing.T) {
	run(t, 6, func(w world) {
		w.apply(`stock: {}, count: 3`)
		w.fault(w.ids[0], "service")
		w.Pass(30 * time.Minute)
		w.awaitLevel("w", 3)
		w.expect(slices.Equal(w.quarantined(), w.ids[:1]) && len(w.calls("release")) == 0, "it quarantined, and not wiped", w.quarantined())
		w.untouched(func() {
			for _, member := range w.members()[:2] {
				w.fault(member.SystemID, "service")
			}
			w.Pass(time.Hour)
		})
		attention := w.Allocation("w").Attention
		w.expect(len(attention) == 1 && attention[0].Reason == "outage" && w.Allocation("w").Stock.Ready == 1, "attention", w.Allocation("w"))
	})
}

func TestDisksAreErasedWhileRefilling(t *testing.T) {
	for callers, erases := range map[string]int{"[ci]": 0, "[ci, other]": 1} {
		t.Run(callers, func(t *testing.T) {
			run(t, 1, func(w world) {
				withCallers(w)
				w.apply(`stock: {callers: %s}, count: 1`, callers)
				w.only(w.as("ci", takeOne, "a", "true"), true)
				w.Must(`{kind: release, allocation: a}`)
				w.awaitLevel("w", 1)
				w.Pass(time.Minute)
				job := w.as(strings.Trim(callers[strings.LastIndexAny(callers, "[ "):], "[] "), takeOne, "b", "true")
				w.expect(w.only(job, true).Erases == erases && took(job) < 3*time.Second, "any erase done ahead", job)
			})
		})
	}
}

func TestARefillThatKeepsFailingSlowsDown(t *testing.T) {
	run(t, 5, func(w world) {
		w.apply(`stock: {}, count: 1, distro_series: noble`)
		w.MAAS.BreakImage("noble")
		w.Must(`{kind: deploy, from: w}`)
		w.Pass(24 * time.Hour)
		w.expect(len(w.calls("deploy")) < 45 && len(w.Allocation("w").Attention) == 1, "few tries, and attention", len(w.calls("deploy")), w.Allocation("w"))
		w.Must(`{kind: deploy, count: 3, distro_series: jammy, wait: 1h}`)
		w.MAAS.FixImage("noble")
		w.awaitLevel("w", 1)
		w.Pass(time.Minute)
		w.expect(len(w.Allocation("w").Attention) == 0, "no attention", w.Allocation("w"))
	})
}

func TestChangingAStockReinstallsWhatWaits(t *testing.T) {
	run(t, 3, func(w world) {
		w.apply(`stock: {}, count: 3, distro_series: jammy`)
		out := w.only(w.Do(`{kind: deploy, from: w}`), true)
		w.apply(`stock: {}, count: 3, distro_series: noble`)
		w.hasSeries("noble noble")
		w.expect(w.only(w.Do(`{kind: deploy, from: w}`), true).Series == "noble" && w.Machine(out.SystemID).Deployments == 1, "the new series")
	})
}

func TestNoUsedMachineGetsIntoStock(t *testing.T) {
	run(t, 3, func(w world) {
		w.deployed(``)
		w.refused("", `{kind: apply, allocation: web, count: 1, stock: {}}`, api.CodeWrongState, "used")
		w.apply(`stock: {}, count: 1`)
		w.refused("", `{kind: deploy, allocation: w, grow: true, count: 1}`, api.CodeWrongState, "is a stock")
	})
}

func TestAStockIsRefusedInTheClear(t *testing.T) {
	run(t, 1, func(w world) {
		w.Config.HTTP.PublicURL = "http://agent.test:8080"
		w.refused("", spec(`stock: {}, count: 1`), api.CodeUnsupported, "http.tls_cert")
	})
}

func TestRestoredRecordsNeverTakeBackAMachineThatWasHandedOver(t *testing.T) {
	run(t, 1, func(w world) {
		w.apply(`stock: {}, count: 1`)
		w.Pass(time.Minute)
		restore := w.Backup()
		w.only(w.Do(`{kind: deploy, from: w}`), true)
		restore()
		w.untouched(func() {
			w.Start()
			w.Failed(w.Do(`{id: again, kind: deploy, from: w, wait: 1h}`), api.CodeNoCapacity)
			w.Must(`{id: bye, kind: release, allocation: w}`)
		})
	})
}

func TestAStockOutlastsARestart(t *testing.T) {
	run(t, 1, func(w world) {
		w.apply(`stock: {}, count: 1`)
		w.Stop()
		w.Pass(3 * time.Hour)
		w.Start()
		w.only(w.Do(`{kind: deploy, from: w}`), true)
	})
}

func TestSSHKeysWorkForEveryDeploy(t *testing.T) {
	run(t, 2, func(w world) {
		w.refused("", `{kind: deploy, match: {}, ssh_keys: ["-----BEGIN OPENSSH PRIVATE KEY-----"]}`, api.CodeInvalid, "ssh_keys[0]")
		id := w.deployed(`ssh_keys: ["ssh-ed25519 AAAA me\n"]`)
		w.expect(strings.Contains(string(w.Machine(id).UserData), "ssh-ed25519 AAAA me"), "the key", string(w.Machine(id).UserData))
		w.apply(`count: 1, ssh_keys: [ssh-ed25519 A]`)
		w.plans("reinstall", `count: 1, ssh_keys: [ssh-ed25519 B]`)
	})
}
