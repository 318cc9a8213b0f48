// Package handlers says how each kind of intent is carried out: a file for each kind lists its steps.
package handlers

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/request"
	"github.com/maas-agent/maas-agent/internal/store"
	"github.com/maas-agent/maas-agent/policies"
)

type handlers struct {
	*hold.Keeper
	config   config.Config
	policies func() *policies.List
	line     *line
	kinds    map[api.Kind]engine.Handler
}

// Register gives the keeper's engine a handler for every kind. It is for the agent's own use.
func Register(keeper *hold.Keeper, cfg config.Config, current func() *policies.List) {
	h := &handlers{Keeper: keeper, config: cfg, policies: current, line: newLine(keeper)}
	h.kinds = map[api.Kind]engine.Handler{
		api.KindCommission: h.commissionHandler(),
		api.KindAllocate:   h.allocateHandler(),
		api.KindConfigure:  h.configureHandler(),
		api.KindDeploy:     h.deployHandler(),
		api.KindRelease:    h.releaseHandler(),
		api.KindPower:      h.powerHandler(),
		api.KindRenew:      h.renewHandler(),
		api.KindCancel:     h.cancelHandler(),
	}
	keeper.Engine.Handle(h.kinds)
}

// outcome is hold.Outcome for a step that may have had nothing to do.
func outcome(worked bool, err error) engine.Result {
	if err == nil && !worked {
		return engine.Skip()
	}
	return hold.Outcome(err)
}

func refuse(code api.Code, hint, format string, args ...any) engine.Result {
	return engine.Fail(model.Hinted(code, hint, format, args...))
}

// when skips the steps for a task that they do not apply to.
func when(applies func(*engine.Task) bool, steps ...engine.Step) []engine.Step {
	steps = slices.Clone(steps)
	for i, step := range steps {
		steps[i].Run = func(ctx context.Context, t *engine.Task) engine.Result {
			if !applies(t) {
				return engine.Skip()
			}
			return step.Run(ctx, t)
		}
	}
	return steps
}

func (h *handlers) secrets(ctx context.Context, intent string) (request.Secrets, error) {
	var secrets request.Secrets
	stored, err := h.Store.Secrets(ctx, intent)
	if errors.Is(err, store.ErrSecretKey) {
		return secrets, model.Hinted(api.CodeInvalid, "restore the key, or send the intent again under a new id", "%v", err)
	}
	if err != nil || stored == nil {
		return secrets, err
	}
	return secrets, json.Unmarshal(stored, &secrets)
}

// wholeRequest is the intent as it was sent, secrets and all.
func (h *handlers) wholeRequest(ctx context.Context, intent *model.Intent) (api.Request, error) {
	if !intent.HasSecrets {
		return intent.Request, nil
	}
	secrets, err := h.secrets(ctx, intent.ID())
	return request.Join(intent.Request, secrets), err
}

// settle publishes what the intent has made of its allocation, and deletes its secrets.
func (h *handlers) settle(ctx context.Context, c *engine.Claim) engine.Result {
	id := c.Intent.ID()
	names := []string{c.Intent.Allocation}
	for _, task := range c.Tasks {
		names = model.With(names, task.Allocation)
	}
	if c.Intent.Request.TTL > 0 {
		if result := h.awaitStamp(c); !result.Passed() {
			return result
		}
	}
	if err := h.makeUp(ctx, c); err != nil {
		return hold.Outcome(err)
	}
	for _, name := range model.Without(names, "") {
		if err := h.Review(ctx, name, id); err != nil {
			return hold.Outcome(err)
		}
	}
	if allocation := h.Store.Allocations.Get(c.Intent.Allocation); !c.Intent.HasSecrets || allocation.Active() && slices.Contains(allocation.Secrets, id) {
		return engine.Done()
	}
	return hold.Outcome(h.Store.DropSecrets(ctx, id))
}

// needMAAS holds a claim back while MAAS cannot be used, so that claims go on in order once it can.
func (h *handlers) needMAAS(c *engine.Claim) engine.Result {
	c.Watch(fleet.StatusSignal)
	switch trouble := h.Fleet.Status().Trouble; {
	case trouble == nil:
		return engine.Done()
	case errors.Is(trouble, fleet.ErrStarting):
		return engine.Wait("")
	case errors.Is(trouble, fleet.ErrUnfamiliar):
		return engine.Wait("waiting for the operator: MAAS, or the agent's user in it, is not the same as before")
	}
	return engine.Wait("waiting for MAAS, which cannot be reached or refuses the API key")
}

// learning waits until the whole fleet has been read.
func learning(w watcher) engine.Result {
	w.Watch(fleet.StatusSignal)
	return engine.Wait("%v", fleet.ErrLearning)
}

// watcher is a claim or a task.
type watcher interface{ Watch(signals ...string) }

func deref[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}

// again asks for another turn at once, because what the step looked at has changed under it.
func again() engine.Result { return engine.Wait("").Until(time.Now()) }
