package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/handlers"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/site"
	"github.com/maas-agent/maas-agent/internal/web"
)

const (
	// recordTimeout is how long an HTTP submission waits for the leader to record an intent that is stored.
	recordTimeout = 3 * time.Second
	// answerTime is how long the leader's answer to a poll may be on its way.
	answerTime = 2 * time.Second
	// powerTimeout is how long a power controller may take to answer.
	powerTimeout = 20 * time.Second
)

// backend is the agent as HTTP and the query service see it.
type backend struct{ agent *Agent }

func (b backend) Health() api.Health { return b.agent.health() }

func (b backend) Intents(ctx context.Context, query api.Query) (api.Page[api.Intent], error) {
	view, err := b.agent.view(ctx)
	if err != nil {
		return api.Page[api.Intent]{}, err
	}
	return view.Intents(ctx, query)
}

func (b backend) Machines(ctx context.Context, query api.Query) (api.Page[api.Machine], error) {
	view, err := b.agent.view(ctx)
	if err != nil {
		return api.Page[api.Machine]{}, err
	}
	return view.Machines(query)
}

func (b backend) Allocations(ctx context.Context, query api.Query) (api.Page[api.Allocation], error) {
	view, err := b.agent.view(ctx)
	if err != nil {
		return api.Page[api.Allocation]{}, err
	}
	return view.Allocations(query)
}

func (b backend) History(ctx context.Context, query api.Query) (api.Page[api.HistoryEntry], error) {
	view, err := b.agent.view(ctx)
	if err != nil {
		return api.Page[api.HistoryEntry]{}, err
	}
	return view.History(ctx, query)
}

func (b backend) Erasures(ctx context.Context, query api.Query) (api.Page[api.HistoryEntry], error) {
	view, err := b.agent.view(ctx)
	if err != nil {
		return api.Page[api.HistoryEntry]{}, err
	}
	return view.Erasures(ctx, query)
}

func (b backend) Usage(ctx context.Context, query api.UsageQuery) (api.Usage, error) {
	view, err := b.agent.view(ctx)
	if err != nil {
		return api.Usage{}, err
	}
	return view.Usage(ctx, query)
}

func (b backend) Plan(ctx context.Context, caller string, body []byte) (api.Plan, error) {
	var plan api.Plan
	err := b.agent.askLeader(ctx, planCall, planTimeout, nats.Header{api.CallerHeader: {caller}}, body, &plan)
	return plan, err
}

// Hint waits for no leader: a new one reads what has changed anyway.
func (b backend) Hint(_ context.Context, machine api.MachineRef) error {
	checked, refusal := handlers.Requests.Check(api.Request{Kind: api.KindRelease, Machine: &machine})
	if refusal != nil {
		return refusal
	}
	body, err := json.Marshal(checked.Machine)
	if err != nil {
		return err
	}
	return b.agent.nats.Publish(b.agent.leaderSubject(hintCall), body)
}

func (b backend) PhoneHome(ctx context.Context, token string) error {
	if !api.ValidName(token) {
		return model.Errorf(api.CodeNotFound, "no deployment has this token")
	}
	return b.agent.askLeader(ctx, phoneHomeCall, machineTimeout, nil, []byte(token), new(struct{}))
}

// AwaitClaim leaves it to the leader to end the poll, and gives up on one that has died.
func (b backend) AwaitClaim(ctx context.Context, token string) (claim *model.Claim, err error) {
	err = b.agent.askLeader(ctx, claimCall, web.ClaimWait+answerTime, nil, []byte(token), &claim)
	return claim, err
}

func (b backend) ReportClaim(ctx context.Context, token string, report model.ClaimReport) error {
	body, err := json.Marshal(claimReport{token, report})
	if err != nil {
		return err
	}
	return b.agent.askLeader(ctx, reportCall, machineTimeout, nil, body, new(struct{}))
}

func (b backend) Alerts(ctx context.Context, notices []model.AlertNotice) error {
	for part := range slices.Chunk(notices, alertsPerCall) {
		body, err := json.Marshal(part)
		if err == nil {
			err = b.agent.askLeader(ctx, alertsCall, alertsTimeout, nil, body, new(struct{}))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b backend) Sequence(ctx context.Context) (uint64, error) {
	return b.agent.bus.Backend().LastSequence(ctx)
}

func (b backend) Events(ctx context.Context, after uint64, each func(api.Event) error) error {
	return b.agent.client.Watch(ctx, api.WatchOptions{After: after}, each)
}

// Submit refuses at once what the leader would reject, so that a mistake over HTTP uses up no id.
func (b backend) Submit(ctx context.Context, sender string, body []byte) (intent api.Intent, created bool, err error) {
	a := b.agent
	r, refusal := handlers.Requests.Parse("", body)
	if refusal == nil {
		refusal = site.Admit(a.config, sender, r)
	}
	if refusal != nil {
		return intent, false, refusal
	}
	sent := site.IntentFrom(a.config, sender, r)
	sent.Phase, sent.StoredAt = model.PhaseClaim, time.Now().UTC()
	sequence, err := a.bus.StoreIntent(ctx, r.Kind, sender, body)
	if err != nil {
		return intent, false, unavailable("the intent may not have been stored; sending it again is safe: %v", err)
	}

	ctx, cancel := context.WithTimeout(ctx, recordTimeout)
	defer cancel()
	for delay := time.Millisecond; model.Sleep(ctx, delay); delay = min(2*delay, 100*time.Millisecond) {
		if records := a.records.Load(); records != nil {
			if first, _ := records.FindIntent(ctx, r.ID); first != nil {
				if first.Caller != sent.Caller {
					return intent, false, api.TakenError{By: first.By()}
				}
				if first.Digest != sent.Digest {
					return intent, false, api.ErrConflict
				}
				return records.PublicIntent(first), first.Sequence == sequence, nil
			}
		}
	}
	// It is stored, and the next leader will take it up.
	return sent.Public(nil), true, nil
}

// Sender answers while the records are loading too, since it is how a person signs in.
func (b backend) Sender(name string) api.Sender {
	cfg := b.agent.config
	caller := cfg.Callers[name]
	sender := api.Sender{Name: cmp.Or(name, api.ByOperator), Caller: cfg.CallerOf(name), MayAct: true, MaxMachines: caller.MaxMachines, MaxTTL: caller.MaxTTL}
	sender.Kinds = slices.DeleteFunc(api.Kinds(), func(kind api.Kind) bool { return site.Admit(cfg, name, api.Request{Kind: kind}) != nil })
	if records := b.agent.records.Load(); records != nil {
		sender.Held = records.HeldByCaller()[sender.Caller]
	}
	return sender
}

func (b backend) Power(ctx context.Context, systemID, action string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, powerTimeout)
	defer cancel()
	subject := b.agent.config.Site.PowerSubject(systemID, action)
	message, err := b.agent.nats.RequestWithContext(ctx, subject, nil)
	if errors.Is(err, nats.ErrNoResponders) {
		return "", model.Errorf(api.CodeUnavailable, "no power controller listens on %s", subject)
	} else if err != nil {
		return "", model.Errorf(api.CodeUnavailable, "no answer on %s: %v", subject, err)
	}
	var reply struct{ State, Error string }
	err = json.Unmarshal(message.Data, &reply)
	switch state := strings.ToLower(reply.State); {
	case reply.Error != "":
		return "", model.Errorf(api.CodeUnavailable, "the power controller says: %.500s", reply.Error)
	case err == nil && (state == "on" || state == "off"):
		return state, nil
	}
	return "", model.Errorf(api.CodeUnavailable, `the answer on %s is not {"state": "on"} or {"state": "off"}`, subject)
}
