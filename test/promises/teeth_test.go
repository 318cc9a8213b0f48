package promises

import (
	"context"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/site"
)

func broke(breaches []breach, p promise) bool {
	return slices.ContainsFunc(breaches, func(b breach) bool { return b.promise == p })
}

// withStep gives every agent, for a kind of intent, a handler of one step.
func withStep(kind api.Kind, step func(context.Context, *site.Site, *engine.Task) error) func(*rig) {
	return func(r *rig) {
		r.Stop()
		opened := r.Opened
		r.Opened = func(s *site.Site) {
			opened(s)
			s.Engine.Handle(map[api.Kind]engine.Handler{
				api.KindRelease: {Claim: func(context.Context, *engine.Claim) engine.Result { return engine.Done() }},
				kind: {
					Claim: func(_ context.Context, c *engine.Claim) engine.Result {
						c.Tasks = make([]model.Task, 1)
						return engine.Done()
					},
					Steps: []engine.Step{{Name: "test", Run: func(ctx context.Context, t *engine.Task) engine.Result {
						return ownership.Outcome(step(ctx, s, t))
					}}},
					Settle: func(ctx context.Context, c *engine.Claim) engine.Result {
						return ownership.Outcome(s.Allocations.Review(ctx, c.Intent.Allocation, c.Intent.ID()))
					},
				},
			})
		}
	}
}

// allocating takes the first Ready machine, and records its choice before or after it has acted.
func allocating(recordFirst bool) func(context.Context, *site.Site, *engine.Task) error {
	return func(ctx context.Context, s *site.Site, t *engine.Task) error {
		t.Allocation, t.Token = "web", "maas-agent-test"
		_, err := s.Store.UpdateAllocation(ctx, t.Allocation, func(a *model.Allocation) string {
			a.Name, a.State, a.Intent = t.Allocation, model.AllocationActive, t.Intent.ID()
			return ""
		})
		for _, record := range s.Store.Machines.All() {
			if err != nil || t.SystemID != "" {
				break
			}
			if record, err = s.Fleet.Fresh(ctx, record.SystemID); err == nil && record.Idle() {
				t.SystemID = record.SystemID
				if !recordFirst {
					_, err = s.MAAS.Allocate(ctx, t.SystemID, t.Token)
				}
			}
		}
		if err == nil {
			err = s.Owner.Reserve(ctx, t)
		}
		if err == nil && !recordFirst {
			_, err = s.Owner.Update(ctx, t.SystemID, func(record *model.MachineRecord) { record.Hold.State = model.HoldAllocated })
		}
		if err == nil {
			_, err = s.Owner.Allocate(ctx, t)
		}
		return err
	}
}

func TestTheHarnessCatchesAStepThatActsBeforeItRecords(t *testing.T) {
	for name, recordFirst := range map[string]bool{"records first": true, "acts first": false} {
		t.Run(name, func(t *testing.T) {
			// With no fault, both pass: explore insists on that.
			s := story{machines: 2, given: withStep(api.KindAllocate, allocating(recordFirst)), when: sends(`{id: web, kind: allocate}`), ends: "succeeded"}
			leaks := 0
			_, runs := s.explore(t, "3.4", func(at point, f fate) bool { return at.toMAAS && f.name == "crash after" }, func(_ *testing.T, breaches []breach) {
				if broke(breaches, noLeak) {
					leaks++
				}
			})
			if runs == 0 || (leaks == 0) != recordFirst {
				t.Errorf("%d of %d crashes leaked a machine", leaks, runs)
			}
		})
	}
}

// send makes a write as if the agent had.
func (r *rig) send(write func(context.Context, *site.Site) (*model.Machine, error)) {
	r.T.Helper()
	r.Eventually("MAAS is recognised", func() bool { return r.Site().Fleet.Status().Trouble == nil })
	_, err := write(r.T.Context(), r.Site())
	r.check(err)
}

func (r *rig) forge(subject, event string) {
	_, err := r.Memory.Publish(r.T.Context(), "maas.default.event."+subject, "forged", []byte(event))
	r.check(err)
}

func TestEachCheckerSeesItsBreach(t *testing.T) {
	for p, misdeed := range map[promise]func(*rig){
		oneOutcome: func(r *rig) {
			r.must(`{id: web, kind: allocate}`)
			r.forge("intent.web.failed", `{"type": "maas.intent.failed", "subject": "web", "data": {}}`)
		},
		inOrder: func(r *rig) {
			r.forge("machine.x.changed", `{"type": "maas.machine.changed", "subject": "x", "data": {"revision": 2}}`)
		},
		noSecret: func(r *rig) { r.must(`{kind: allocate, labels: {shown: %s}}`, secret) },
		noPlaceholder: func(r *rig) {
			r.Outsider(simulator.AdminKey, http.MethodPut, "machines/"+r.nth(0)+"/", "hostname", model.PlaceholderPrefix+"x")
		},
		noLeak: func(r *rig) {
			r.send(func(ctx context.Context, s *site.Site) (*model.Machine, error) {
				return s.MAAS.Allocate(ctx, r.nth(0), "maas-agent-x")
			})
		},
		onlyOurs: func(r *rig) {
			outsiderTakes(simulator.AdminKey, 0)(r)
			r.send(func(ctx context.Context, s *site.Site) (*model.Machine, error) {
				return s.MAAS.Release(ctx, r.nth(0), api.Erasing{}, "")
			})
		},
		noWipe: func(r *rig) {
			deployed(r)
			withStep(api.KindConfigure, func(ctx context.Context, s *site.Site, t *engine.Task) error {
				t.Lock(engine.MachineSignal(r.nth(0)))
				_, err := s.MAAS.Release(ctx, r.nth(0), api.Erasing{}, "")
				return err
			})(r)
			r.Start()
			r.must(`{kind: configure, allocation: web, set: {}}`)
		},
		onlyOnce: func(r *rig) {
			deployed(r)
			for range 2 {
				r.send(func(ctx context.Context, s *site.Site) (*model.Machine, error) { return s.MAAS.PowerOn(ctx, r.nth(0)) })
				r.Pass(time.Minute)
			}
		},
		erased: func(r *rig) {
			deployed(r)
			withStep(api.KindRelease, func(ctx context.Context, s *site.Site, t *engine.Task) error {
				t.SystemID = r.nth(0)
				_, err := s.MAAS.Release(ctx, t.SystemID, api.Erasing{}, "")
				return err
			})(r)
			r.Start()
			r.must(`{kind: release, allocation: web, erase: true}`)
		},
	} {
		t.Run(string(p), func(t *testing.T) {
			if breaches := run(t, simulator.Options{Machines: 1}, misdeed); !broke(breaches, p) {
				t.Errorf("it found only %v", breaches)
			}
		})
	}
}
