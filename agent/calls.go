package agent

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/web"
)

// These are what any agent may be asked, and only the leader can do. Even the leader's own go
// by way of NATS, so that each ends when it stops leading. They have a subject each, so that a flood of one holds up no other.
const (
	planCall      = "plan"
	hintCall      = "hint"
	healthCall    = "health"
	phoneHomeCall = "phone-home"
	alertsCall    = "alerts"
	claimCall     = "claim"
	reportCall    = "report"
)

const (
	// planTimeout is a little less than a client's, and leaves room for a slow MAAS.
	planTimeout = 55 * time.Second
	// machineTimeout is short, since cloud-init and the waiting service call again.
	machineTimeout = 5 * time.Second
	// alertsTimeout is short too, since Alertmanager sends again.
	alertsTimeout = 10 * time.Second
	// alertsPerCall fit one NATS message, whatever their labels.
	alertsPerCall = 100
	// openCalls of each kind are served at once, and web.OpenPolls of a stock's. Further ones are refused.
	openCalls = 64
)

// claimReport is the body of a reportCall.
type claimReport struct {
	Token  string            `json:"token"`
	Report model.ClaimReport `json:"report"`
}

// leaderSubject is private: callers' accounts do not import it.
func (a *Agent) leaderSubject(call string) string {
	return "maas." + string(a.config.Site) + ".leader." + call
}

// askLeader reads the leader's answer into result, and gives its refusal as an *api.Error.
func (a *Agent) askLeader(ctx context.Context, call string, timeout time.Duration, header nats.Header, body []byte, result any) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	answer, err := a.nats.RequestMsgWithContext(ctx, &nats.Msg{Subject: a.leaderSubject(call), Header: header, Data: body})
	if errors.Is(err, nats.ErrNoResponders) {
		return unavailable("no agent leads the site just now")
	} else if err != nil {
		return unavailable("the site's leader did not answer: %v", err)
	}
	if refusal := refusalIn(answer); refusal != nil {
		return refusal
	}
	return json.Unmarshal(answer.Data, result)
}

// answerCalls serves the calls until stop, which waits for those under way. They end with ctx.
func (a *Agent) answerCalls(ctx context.Context, l *leadership) (stop func(), err error) {
	plans, boots := newWorkers(ctx, a.nats, planTimeout, openCalls), newWorkers(ctx, a.nats, machineTimeout, openCalls)
	alerts := newWorkers(ctx, a.nats, alertsTimeout, openCalls)
	polls, reports := newWorkers(ctx, a.nats, web.ClaimWait, web.OpenPolls), newWorkers(ctx, a.nats, machineTimeout, web.OpenPolls)
	var subscriptions []*nats.Subscription
	stop = func() {
		for _, subscription := range subscriptions {
			_ = subscription.Unsubscribe() // It fails only on a closed connection.
		}
		plans.close()
		boots.close()
		alerts.close()
		polls.close()
		reports.close()
	}
	for call, handle := range map[string]nats.MsgHandler{
		planCall: func(m *nats.Msg) {
			plans.answer(m.Reply, func(ctx context.Context) (any, error) {
				return l.site.Plan(ctx, m.Header.Get(api.CallerHeader), m.Data)
			})
		},
		phoneHomeCall: func(m *nats.Msg) {
			boots.answer(m.Reply, func(ctx context.Context) (any, error) { return struct{}{}, l.site.Owner.PhoneHome(ctx, string(m.Data)) })
		},
		claimCall: func(m *nats.Msg) {
			polls.answer(m.Reply, func(poll context.Context) (any, error) {
				claim, err := l.site.Stock.AwaitClaim(poll, string(m.Data))
				if ctx.Err() != nil {
					return nil, unavailable("the agent has stopped leading")
				}
				return claim, err
			})
		},
		reportCall: func(m *nats.Msg) {
			reports.answer(m.Reply, func(ctx context.Context) (any, error) {
				var call claimReport
				if err := json.Unmarshal(m.Data, &call); err != nil {
					return nil, err
				}
				return struct{}{}, l.site.Stock.Report(ctx, call.Token, call.Report)
			})
		},
		alertsCall: func(m *nats.Msg) {
			alerts.answer(m.Reply, func(ctx context.Context) (any, error) {
				var notices []model.AlertNotice
				if err := json.Unmarshal(m.Data, &notices); err != nil {
					return nil, err
				}
				return struct{}{}, l.site.Allocations.NoteAlerts(ctx, notices)
			})
		},
		healthCall: func(m *nats.Msg) {
			boots.answer(m.Reply, func(context.Context) (any, error) { return l.site.Describe(a.ownHealth()), nil })
		},
		hintCall: func(m *nats.Msg) {
			var machine api.MachineRef
			if json.Unmarshal(m.Data, &machine) == nil {
				l.site.Fleet.Hint(machine)
			}
		},
	} {
		subscription, err := a.nats.Subscribe(a.leaderSubject(call), func(m *nats.Msg) {
			// A leader that was frozen finds calls waiting, which are its successor's.
			if l.held() == nil {
				handle(m)
			}
		})
		if err != nil {
			stop()
			return nil, err
		}
		subscriptions = append(subscriptions, subscription)
	}
	return stop, nil
}
