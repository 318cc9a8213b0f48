package fleet_test

import (
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

// proxy stands at the agent's URL, and can be turned to another MAAS.
type proxy struct{ atomic.Pointer[simulator.MAAS] }

func (p *proxy) RoundTrip(r *http.Request) (*http.Response, error) { return p.Load().RoundTrip(r) }

// deployed starts a test with two of four machines running in the allocation db, whose lease ends within two hours.
func deployed(t *testing.T, test func(w *sitetest.World, front *proxy)) {
	t.Helper()
	sitetest.Run(t, simulator.Options{Machines: 4}, func(w *sitetest.World) {
		front := &proxy{}
		front.Store(w.MAAS)
		w.Transport = front
		w.Must(`{id: db, kind: deploy, count: 2, ttl: 2h}`)
		w.Pass(time.Minute)
		test(w, front)
	})
}

// anotherMAAS has the world's own system ids if the seed is 0, as a backup of it would.
func anotherMAAS(w *sitetest.World, seed uint64, machines, rounds int) *simulator.MAAS {
	other, err := simulator.New(simulator.Options{Seed: seed, Machines: machines})
	if err != nil {
		w.T.Fatal(err)
	}
	w.T.Cleanup(other.Close)
	for range rounds {
		id := other.Machines()[machines-1].SystemID
		other.Do(simulator.OtherKey, http.MethodPost, "machines/?op=allocate", url.Values{"system_id": {id}})
		other.Do(simulator.OtherKey, http.MethodPost, "machines/"+id+"/?op=release", nil)
		w.Pass(7 * time.Second)
	}
	return other
}

// forgetIdentity leaves the store as the first release wrote it.
func forgetIdentity(w *sitetest.World) {
	err := w.Site().Store.UpdateSyncState(w.T.Context(), func(stored *model.SyncState) {
		*stored = model.SyncState{Cursor: stored.Cursor, Complete: stored.Complete}
	})
	if err != nil {
		w.T.Fatal(err)
	}
}

func health(w *sitetest.World) api.Health { return w.Site().Describe(api.Health{Ready: true}) }

func wantStopped(w *sitetest.World, words string) {
	w.T.Helper()
	if now := health(w); now.Ready || !strings.Contains(now.Message, words) || !strings.Contains(w.Log(), words) {
		w.T.Fatalf("health is %s; want it not ready, and %q there and in the log", sitetest.Show(now), words)
	}
}

func wantHeld(w *sitetest.World, count int) {
	w.T.Helper()
	if db := w.Allocation("db"); !health(w).Ready || len(db.Machines) != count || len(db.Drift) > 0 {
		w.T.Fatalf("health is %s, and db %s; want it ready with %d members", sitetest.Show(health(w)), sitetest.Show(db), count)
	}
}

func TestAnUnfamiliarMAASStopsAllWorkUntilItIsPutRight(t *testing.T) {
	for name, c := range map[string]struct {
		seed             uint64
		machines, rounds int
	}{
		"another, empty":           {1, 0, 0},
		"another, with no log":     {1, 4, 0},
		"another, with a long log": {1, 4, 60},
		"restored":                 {0, 4, 1},
		"restored, and used since": {0, 4, 60},
	} {
		for _, when := range []string{"at a start", "with a store of the first release", "while running", "between two polls"} {
			t.Run(name+"/"+when, func(t *testing.T) {
				deployed(t, func(w *sitetest.World, front *proxy) {
					other := anotherMAAS(w, c.seed, c.machines, c.rounds)
					told, writes, otherWrites := len(w.Events("machine.removed", "")), len(w.Writes()), other.Stats().Writes
					switch when {
					case "with a store of the first release":
						forgetIdentity(w)
						fallthrough
					case "at a start":
						w.Stop()
						front.Store(other)
						w.Start()
					case "while running":
						front.Store(other)
					default:
						front.Store(other)
						if err := w.Site().Fleet.Read(w.T.Context(), w.Allocation("db").Machines[0].SystemID); err == nil {
							w.T.Fatal("a read of the other MAAS was believed")
						}
					}
					w.Pass(10 * time.Second)
					waiting := w.Submit(`{kind: allocate, allocation: later, timeout: 9h}`)
					w.Pass(4 * time.Hour)
					wantStopped(w, "maas.generation to 1")
					if health(w).Machines != 4 || len(w.Events("machine.removed", "")) != told || other.Stats().Writes != otherWrites ||
						len(w.Writes()) != writes || health(w).OpenIntents != 1 {
						w.T.Fatalf("something was dropped, written or expired: %s", sitetest.Show(health(w)))
					}

					w.Must(`{kind: renew, allocation: db, ttl: 9h}`)
					w.Stop()
					front.Store(w.MAAS)
					w.Start()
					w.Succeeded(w.Await(waiting))
					wantHeld(w, 2)
				})
			})
		}
	}
}

func TestAnotherUsersKeyStopsAllWorkUntilItIsPutRight(t *testing.T) {
	for _, when := range []string{"at a start", "with a store of the first release", "after the key was refused"} {
		t.Run(when, func(t *testing.T) {
			deployed(t, func(w *sitetest.World, _ *proxy) {
				writes := len(w.Writes())
				switch when {
				case "with a store of the first release":
					forgetIdentity(w)
					fallthrough
				case "at a start":
					w.Config.MAAS.APIKey, w.Config.MAAS.PreviousUser = simulator.DeputyKey, "someone"
					w.Restart()
				default:
					answer(w, func(*http.Request) bool { return true }, http.StatusUnauthorized, "")
					w.Pass(time.Minute)
					answer(w, func(r *http.Request) bool { return r.URL.Query().Get("op") == "whoami" }, http.StatusOK, `{"username": "deputy", "is_superuser": true}`)
				}
				w.Pass(time.Hour)
				wantStopped(w, "maas.previous_user to admin")
				w.MAAS.Intercept(nil)
				w.Config.MAAS.APIKey = simulator.AdminKey
				w.Restart()
				w.Pass(time.Minute)
				if wantHeld(w, 2); len(w.Writes()) != writes {
					w.T.Errorf("wrote %s", sitetest.Show(w.Writes()[writes:]))
				}
			})
		})
	}
}

func TestAnIntentUnderWayOutlastsTheWrongKey(t *testing.T) {
	deployed(t, func(w *sitetest.World, _ *proxy) {
		id := w.Submit(`{kind: deploy, allocation: db, grow: true, match: {}}`)
		w.Pass(time.Minute)
		for _, key := range []config.Secret{simulator.DeputyKey, simulator.AdminKey} {
			w.Config.MAAS.APIKey = key
			w.Restart()
			w.Must(`{kind: renew, allocation: db, ttl: 9h}`)
			w.Pass(3 * time.Hour)
		}
		w.Succeeded(w.Await(id))
		wantHeld(w, 3)
	})
}

func TestTheSameMAASIsRecognised(t *testing.T) {
	for name, change := range map[string]func(*sitetest.World){
		"at a new URL":                      func(w *sitetest.World) { w.Config.MAAS.URL = "https://moved.test/MAAS" },
		"with a store of the first release": forgetIdentity,
		"when its latest events went with their machine": func(w *sitetest.World) {
			id := w.InStatus("ready")[0].SystemID
			act(w, id, "allocate")
			w.Pass(time.Minute)
			w.Stop()
			w.Outsider(simulator.AdminKey, http.MethodDelete, "machines/"+id+"/")
		},
	} {
		t.Run(name, func(t *testing.T) {
			deployed(t, func(w *sitetest.World, _ *proxy) {
				change(w)
				w.Restart()
				w.Pass(time.Minute)
				wantHeld(w, 2)
				w.Must(`{kind: release, allocation: db}`)
			})
		})
	}
}

func TestMachinesStayHeldAfterAMoveToANewUser(t *testing.T) {
	deployed(t, func(w *sitetest.World, _ *proxy) {
		w.Must(`{id: spare, kind: allocate}`)
		w.Config.MAAS.APIKey, w.Config.MAAS.PreviousUser = simulator.DeputyKey, "admin"
		w.Restart()
		w.Must(`{kind: deploy, allocation: db, grow: true, match: {}}`)
		w.Config.MAAS.PreviousUser = ""
		w.Restart()
		w.Must(`{kind: deploy, allocation: spare}`)
		w.Must(`{kind: power, allocation: db, state: cycle}`)
		wantHeld(w, 3)
		w.Must(`{kind: release, allocation: db}`)
		if len(w.InStatus("ready")) != 3 {
			w.T.Errorf("MAAS has %s", sitetest.Show(w.MAAS.Machines()))
		}

		w.Config.MAAS.APIKey = simulator.AdminKey
		w.Restart()
		w.Pass(time.Minute)
		wantStopped(w, "maas.previous_user to deputy")
	})
}

func TestAGenerationConsentsToOneRebuiltMAAS(t *testing.T) {
	for name, seed := range map[string]uint64{"restored": 0, "rebuilt": 1} {
		t.Run(name, func(t *testing.T) {
			deployed(t, func(w *sitetest.World, front *proxy) {
				other := anotherMAAS(w, seed, 5, 1)
				w.Stop()
				front.Store(other)
				w.Config.MAAS.Generation = 1
				w.Start()
				w.Pass(time.Minute)
				if now := health(w); !now.Ready || now.Machines != 5 || len(w.Allocation("db").Machines) > 0 {
					w.T.Fatalf("health is %s, and db %s", sitetest.Show(now), sitetest.Show(w.Allocation("db")))
				}
				w.Must(`{kind: allocate, count: 5}`)
				w.Pass(time.Minute)

				w.Stop()
				front.Store(w.MAAS)
				w.Start()
				w.Pass(time.Minute)
				wantStopped(w, "maas.generation to 2")
			})
		})
	}
}

// An idle agent's polls seldom show which MAAS answers, so the next intent must not count on them.
func TestAnIntentJustAfterASwitchOfMAASWritesNothing(t *testing.T) {
	for wait := range 5 {
		deployed(t, func(w *sitetest.World, front *proxy) {
			w.Config.Poll = logOnly
			w.Restart()
			other := anotherMAAS(w, 0, 4, 1)
			w.Pass(time.Minute + time.Duration(wait)*time.Second)
			front.Store(other)
			w.Pass(2500 * time.Millisecond)
			w.Submit(`{kind: allocate, allocation: later}`)
			w.Pass(time.Minute)
			if wantStopped(w, "maas.generation to 1"); other.Stats().Writes > 0 {
				w.T.Errorf("%d writes to the other MAAS", other.Stats().Writes)
			}
		})
	}
}
