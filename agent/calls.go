package agent

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// These are what any agent may be asked, and only the leader can do. Even the leader's own go
// by way of NATS, so that each ends when it stops leading. They have a subject each, so that a flood of one holds up no other.
const (
	planCall      = "plan"
	hintCall      = "hint"
	phoneHomeCall = "phone-home"
	alertsCall    = "alerts"
)

const (
	// planTimeout is a little less than a client's, and leaves room for a slow MAAS.
	planTimeout = 55 * time.Second
	// phoneHomeTimeout is short, since cloud-init calls again.
	phoneHomeTimeout = 5 * time.Second
	// alertsTimeout is short too, since Alertmanager sends again.
	alertsTimeout = 10 * time.Second
	// alertsPerCall fit one NATS message, whatever their labels.
	alertsPerCall = 100
	// openCalls of each kind are served at once. Further ones are refused.
	openCalls = 64
)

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
	plans, boots := newWorkers(ctx, a.nats, planTimeout), newWorkers(ctx, a.nats, phoneHomeTimeout)
	alerts := newWorkers(ctx, a.nats, alertsTimeout)
	var subscriptions []*nats.Subscription
	stop = func() {
		for _, subscription := range subscriptions {
			_ = subscription.Unsubscribe() // It fails only on a closed connection.
		}
		plans.close()
		boots.close()
		alerts.close()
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
		alertsCall: func(m *nats.Msg) {
			alerts.answer(m.Reply, func(ctx context.Context) (any, error) {
				var notices []model.AlertNotice
				if err := json.Unmarshal(m.Data, &notices); err != nil {
					return nil, err
				}
				return struct{}{}, l.site.Allocations.NoteAlerts(ctx, notices)
			})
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
