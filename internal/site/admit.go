package site

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/handlers"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/request"
	"github.com/maas-agent/maas-agent/internal/store"
)

// read makes a message into an intent, which may be a rejected one. With no usable id there is only the error.
func (s *Site) read(message Message, pending *room) (*model.Intent, *api.Error) {
	r, refusal := handlers.Requests.Parse(api.Kind(message.Kind), message.Data)
	if r.ID == "" {
		return nil, refusal
	}
	intent := IntentFrom(s.options.Config, message.Caller, r)
	if intent.Sequence = message.Sequence; refusal != nil {
		intent.Digest = fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, message.Kind, 0, message.Caller, 0, message.Data)))
	}
	s.begin(intent, message.StoredAt)
	s.lastArrival.Store(intent.Arrival)

	if message.Malformed {
		refusal = model.Hinted(api.CodeInvalid, "it is maas.SITE.intent.KIND, or that and .CALLER", "the subject has too many parts")
	}
	if refusal == nil {
		refusal = Admit(s.options.Config, message.Caller, r)
	}
	if refusal == nil {
		refusal = s.checkRoom(intent, pending)
	}
	if refusal != nil {
		reject(intent, refusal)
	}
	return intent, nil
}

// IntentFrom is a request as that of a caller, a named operator or, for "", the operator.
func IntentFrom(cfg config.Config, sender string, r api.Request) *model.Intent {
	caller := cfg.CallerOf(sender)
	intent := &model.Intent{Request: r, Caller: fmt.Sprintf("%.64s", caller), Digest: request.Digest(caller, r)}
	if caller != sender {
		intent.Author = sender
	}
	return intent
}

// begin fills in what every new intent has.
func (s *Site) begin(intent *model.Intent, storedAt time.Time) {
	r := intent.Request
	intent.Phase, intent.StoredAt, intent.AcceptedAt = model.PhaseClaim, storedAt.UTC(), time.Now()
	// Time and sequence both rise along the stream, so their sum keeps its order through any restart.
	intent.Arrival = uint64(storedAt.UnixNano()) + intent.Sequence
	kind, known := handlers.Kinds[r.Kind]
	if !known {
		return // It is rejected.
	}
	intent.Deadline = intent.StoredAt.Add(time.Duration(cmp.Or(r.Timeout, r.Wait+kind.Timeout(s.options.Config.Timeouts))))
	if r.Force && !storedAt.Before(s.Engine.Started()) {
		intent.LastEvent = s.Fleet.LastEvent()
	} else if r.Force {
		intent.LastEvent = s.Fleet.LoadedEvent()
	}
	if intent.Allocation = r.Allocation; kind.MakesAllocation {
		intent.Allocation = cmp.Or(r.Allocation, r.ID)
	}
}

func reject(intent *model.Intent, cause *api.Error) {
	intent.Request, intent.Allocation = api.Request{ID: intent.ID(), Kind: intent.Request.Kind}, ""
	intent.Phase, intent.Outcome, intent.Error, intent.EndedAt = model.PhaseEnded, api.StateRejected, cause, time.Now()
}

// Admit says why the config does not let a sender send a well-formed intent, or nil.
func Admit(cfg config.Config, sender string, r api.Request) *api.Error {
	if name := cfg.CallerOf(sender); name != "" {
		caller, known := cfg.Callers[name]
		switch {
		case !known:
			return model.Hinted(api.CodeForbidden, "add it under callers in the agent's config", "there is no caller %.64s", name)
		case handlers.Kinds[r.Kind].Senders == handlers.NoCaller:
			return model.Hinted(api.CodeForbidden, "the operator can send it", "a caller may not send %s intents", r.Kind)
		case !slices.Contains(caller.Kinds, r.Kind) && (caller.Kinds != nil || handlers.Kinds[r.Kind].Senders != handlers.AnyCaller):
			return model.Hinted(api.CodeForbidden, "add it to callers."+name+".kinds", "caller %s may not send %s intents", name, r.Kind)
		case r.Stock != nil:
			return model.Hinted(api.CodeForbidden, "the operator can send it", "a caller may not declare a stock")
		case r.Priority != 0:
			return model.Hinted(api.CodeForbidden, "leave it out; the operator can raise callers."+name+".weight", "a caller may not give a priority")
		case r.Adopt || r.Force:
			return model.Hinted(api.CodeForbidden, "the operator can send it", "a caller may not use adopt or force")
		}
	}
	for _, caller := range model.Deref(r.Stock).Callers {
		if _, known := cfg.Callers[caller]; !known {
			return request.Invalid("stock.callers", "add it under callers in the agent's config", "there is no caller %.64q", caller)
		}
	}
	if r.BMC != nil && r.BMC.Credentials != "" {
		if _, known := cfg.Credentials[r.BMC.Credentials]; !known {
			return &api.Error{
				Code: api.CodeInvalid, Field: "bmc.credentials", Hint: "add them under credentials in the agent's config",
				Message: fmt.Sprintf("bmc.credentials: the config has none named %s", r.BMC.Credentials),
			}
		}
	}
	return nil
}

// Plan says what an intent would do now. It runs the intent's own claim, and writes nothing to MAAS.
func (s *Site) Plan(ctx context.Context, sender string, body []byte) (api.Plan, error) {
	r, refusal := parsePlan(body)
	if refusal != nil {
		return api.Plan{}, refusal
	}
	if refusal := Admit(s.options.Config, sender, r); refusal != nil {
		return api.Plan{ID: r.ID, Kind: r.Kind, Machines: []api.PlannedMachine{}, Error: refusal}, nil
	}
	select {
	case s.planTurn <- struct{}{}:
		defer func() { <-s.planTurn }()
	case <-ctx.Done():
		return api.Plan{}, ctx.Err()
	}
	// It is never stored, so it keeps its secrets for the claim to judge.
	intent := IntentFrom(s.options.Config, sender, r)
	intent.Request.ID = cmp.Or(r.ID, "plan")
	s.begin(intent, time.Now())
	intent.Arrival = math.MaxUint64 // It would come after every intent there is.
	plan := s.Engine.Plan(ctx, intent)
	if plan.ID = r.ID; r.ID == "" {
		return plan, nil
	}
	first, err := s.Store.FindIntent(ctx, r.ID)
	if first != nil && first.Caller != intent.Caller {
		plan.Message = api.TakenError{By: first.By()}.Error() + ", so sending it would do no work"
	} else if first != nil {
		plan.Message = "this id is in use, so sending it would do no new work"
	}
	return plan, store.ExplainDamage(err)
}

// parsePlan reads an intent that may lack an id.
func parsePlan(body []byte) (api.Request, *api.Error) {
	r, refusal := handlers.Requests.Parse("", body)
	if refusal == nil || refusal.Field != "id" || r.ID != "" {
		return r, refusal
	}
	requests, err := handlers.Requests.ReadFile("plan", body)
	if err != nil || len(requests) != 1 {
		return r, model.Errorf(api.CodeInvalid, "%v", cmp.Or(err, error(refusal)))
	}
	return requests[0], nil
}
