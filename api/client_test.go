package api_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/bus/bustest"
)

// rig is a client, a NATS server with the site's streams, and an agent that is yet to start.
type rig struct {
	*testing.T
	ctx    context.Context
	node   *bustest.Node
	agent  *standIn
	client *api.Client
}

func newRig(t *testing.T) rig {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	node := bustest.Start(t)
	return rig{t, ctx, node, newStandIn(node.Connect()), orPanic(api.NewClient(node.Connect(), api.ClientOptions{}))}
}

func (r rig) start() (stop func()) {
	stop = r.agent.start()
	r.Cleanup(stop)
	return stop
}

func (r rig) stream(name string) jetstream.Stream {
	return orPanic(orPanic(jetstream.New(r.agent.nc)).Stream(r.ctx, name))
}

func (r rig) holdAtMost(intents int64) {
	settings := r.stream(testSite.IntentStream()).CachedInfo().Config
	settings.MaxMsgs = intents
	orPanic(orPanic(jetstream.New(r.agent.nc)).UpdateStream(r.ctx, settings))
}

func (r rig) same(what string, got, want any) {
	r.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		r.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func (r rig) is(got, want error) {
	r.Helper()
	if !errors.Is(got, want) {
		r.Fatalf("got %v, want %v", got, want)
	}
}

func (r rig) invalid(err error, field string) {
	r.Helper()
	var refusal *api.Error
	if !errors.As(err, &refusal) || refusal.Code != api.CodeInvalid || refusal.Field != field {
		r.Fatalf("got %v, want %q to be invalid", err, field)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func deploy(id string) api.Request { return api.Request{ID: id, Kind: api.KindDeploy} }

func TestSubmitStoresTheRequestWithNoMessageID(t *testing.T) {
	r := newRig(t)
	request := deploy("web-1")
	request.UserData = "a && b"
	r.is(orPanic(api.NewClient(r.node.Connect(), api.ClientOptions{Caller: "ci"})).Submit(r.ctx, request), nil)
	stored := orPanic(r.stream(testSite.IntentStream()).GetMsg(r.ctx, 1))
	r.same("stored", []any{stored.Subject, string(stored.Data), len(stored.Header)},
		[]any{"maas.default.intent.deploy.ci", `{"id":"web-1","kind":"deploy","user_data":"a && b"}`, 0})
}

func TestSubmitSaysWhyItCannot(t *testing.T) {
	r := newRig(t)
	r.invalid(r.client.Submit(r.ctx, deploy("")), "id")
	r.invalid(r.client.Submit(r.ctx, deploy("a.>")), "id")
	r.invalid(r.client.Submit(r.ctx, api.Request{ID: "a", Kind: "deploy.other"}), "kind")
	r.invalid(errorOf(api.NewClient(r.agent.nc, api.ClientOptions{Caller: "a b"})), "caller")
	r.invalid(errorOf(api.NewClient(r.agent.nc, api.ClientOptions{Site: "*"})), "site")
	r.invalid(errorOf(r.client.Wait(r.ctx, "*", nil)), "id")
	large := deploy("a")
	large.UserData = strings.Repeat("x", api.MaxRequestSize)
	r.invalid(r.client.Submit(r.ctx, large), "")

	elsewhere := orPanic(api.NewClient(r.agent.nc, api.ClientOptions{Site: "elsewhere"}))
	r.is(elsewhere.Submit(r.ctx, deploy("a")), api.ErrNoAgent)
	r.is(errorOf(elsewhere.Do(r.ctx, deploy("a"), nil)), api.ErrNoAgent)

	r.holdAtMost(1)
	r.is(r.client.Submit(r.ctx, deploy("a")), nil)
	r.is(r.client.Submit(r.ctx, deploy("b")), api.ErrFull)
}

func TestQueries(t *testing.T) {
	r := newRig(t)
	r.is(errorOf(r.client.Health(r.ctx)), api.ErrNoAgent)
	r.start()
	r.same("health", orPanic(r.client.Health(r.ctx)).Agent, "health")
	r.same("plan", orPanic(r.client.Plan(r.ctx, deploy("a"))), api.Plan{ID: "a", Kind: api.KindDeploy})
	r.same("allocations", orPanic(r.client.Allocations(r.ctx, api.Query{Name: "web"})).Items, []api.Allocation{{Name: "web"}})
	r.invalid(errorOf(r.client.Machines(r.ctx, api.Query{Limit: 1001})), "limit")
}

func TestAQueryIsAskedAgainOfAnAgentThatIsUnavailable(t *testing.T) {
	r := newRig(t)
	replies := make(chan *nats.Msg, 2)
	replies <- &nats.Msg{Header: nats.Header{micro.ErrorCodeHeader: {"503"}}, Data: []byte(`{"error":{"code":"unavailable"}}`)}
	replies <- &nats.Msg{Data: []byte(`{"sequence":7}`)}
	orPanic(r.agent.nc.Subscribe(testSite.QuerySubject("machines"), func(question *nats.Msg) {
		select {
		case reply := <-replies:
			_ = question.RespondMsg(reply)
		default:
		}
	}))
	r.is(r.agent.nc.Flush(), nil)
	page, err := r.client.Machines(r.ctx, api.Query{})
	r.is(err, nil)
	r.same("sequence", page.Sequence, uint64(7))
}

func TestAQueryOutlastsAReconnection(t *testing.T) {
	r := newRig(t)
	r.start()
	nc := r.node.Connect(nats.ReconnectBufSize(-1))
	client := orPanic(api.NewClient(nc, api.ClientOptions{}))
	r.is(nc.ForceReconnect(), nil)
	r.is(errorOf(client.Machines(r.ctx, api.Query{})), nil)

	down := nc.StatusChanged(nats.RECONNECTING)
	r.node.Stop()
	<-down
	if err := client.Submit(r.ctx, api.Request{ID: "web", Kind: api.KindAllocate}); err == nil || !strings.Contains(err.Error(), "NATS is down") {
		t.Errorf("got %v", err)
	}
}
