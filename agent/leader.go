package agent

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/site"
)

const (
	leaderTimeout = time.Minute
	// leaderCalls are served at once. Further ones are refused rather than queued.
	leaderCalls = 64
)

// leaderCall is something that any agent may be asked, and only the leader can do. One field is set.
type leaderCall struct {
	Plan      []byte          `json:"plan,omitempty"`
	Caller    string          `json:"caller,omitempty"`
	Hint      *api.MachineRef `json:"hint,omitempty"`
	PhoneHome string          `json:"phone_home,omitempty"`
}

type leaderReply struct {
	Plan  api.Plan   `json:"plan,omitzero"`
	Error *api.Error `json:"error,omitempty"`
}

// leaderSubject is private: callers' accounts do not import it.
func (a *Agent) leaderSubject() string { return "maas." + string(a.config.Site) + ".leader" }

func unavailable(format string, args ...any) *api.Error {
	return model.Hinted(api.CodeUnavailable, "try again in a few seconds", format, args...)
}

// asAPIError keeps an error's own code, and calls any other a passing one.
func asAPIError(err error) *api.Error {
	if known, ok := errors.AsType[*api.Error](err); ok || err == nil {
		return known
	}
	return unavailable("%v", err)
}

func (a *Agent) askLeader(ctx context.Context, call leaderCall) (api.Plan, error) {
	ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	if leader := a.leading.Load(); leader != nil {
		return answer(ctx, leader, call)
	}
	data, err := json.Marshal(call)
	if err != nil {
		return api.Plan{}, err
	}
	message, err := a.nats.RequestWithContext(ctx, a.leaderSubject(), data)
	if err != nil {
		return api.Plan{}, unavailable("the site's leader did not answer: %v", err)
	}
	var reply leaderReply
	if err := json.Unmarshal(message.Data, &reply); err != nil || reply.Error == nil {
		return reply.Plan, err
	}
	return api.Plan{}, reply.Error
}

func answer(ctx context.Context, leader *site.Site, call leaderCall) (api.Plan, error) {
	switch {
	case call.Hint != nil:
		leader.Fleet.Hint(*call.Hint)
		return api.Plan{}, nil
	case call.PhoneHome != "":
		return api.Plan{}, leader.PhoneHome(ctx, call.PhoneHome)
	}
	return leader.Plan(ctx, call.Caller, call.Plan)
}

// serveLeader answers the standbys until the term ends.
func (a *Agent) serveLeader(ctx context.Context, leader *site.Site) error {
	inbox := make(chan *nats.Msg, leaderCalls)
	subscription, err := a.nats.ChanSubscribe(a.leaderSubject(), inbox)
	if err != nil {
		return err
	}
	var calls errgroup.Group
	calls.SetLimit(leaderCalls)
	for {
		select {
		case message := <-inbox:
			calls.Go(func() error {
				ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
				defer cancel()
				var call leaderCall
				var reply leaderReply
				err := json.Unmarshal(message.Data, &call)
				if err == nil {
					reply.Plan, err = answer(ctx, leader, call)
				}
				reply.Error = asAPIError(err)
				data, _ := json.Marshal(reply)
				_ = message.Respond(data) // The standby's own time-out covers a reply that cannot be sent.
				return nil
			})
		case <-ctx.Done():
			_ = subscription.Unsubscribe() // It fails only on a closed connection.
			return calls.Wait()
		}
	}
}
