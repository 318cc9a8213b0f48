package api_test

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/bus/bustest"
)

func summary(intent api.Intent) string {
	text := string(intent.State)
	for _, machine := range intent.Machines {
		text += " " + machine.Hostname
	}
	return text
}

const finished = "succeeded web-01 web-02"

// following is a Do or Wait under way.
type following struct {
	rig
	shown chan string
	ended chan api.Outcome
}

func (r rig) follow(call func(progress func(api.Intent)) (api.Intent, error)) following {
	f := following{r, make(chan string, 100), make(chan api.Outcome, 1)}
	go func() {
		defer close(f.shown)
		intent, err := call(func(intent api.Intent) { f.shown <- summary(intent) })
		f.ended <- api.Outcome{Intent: intent, Err: err}
	}()
	return f
}

func (r rig) do(request api.Request) following {
	return r.follow(func(progress func(api.Intent)) (api.Intent, error) { return r.client.Do(r.ctx, request, progress) })
}

func (r rig) wait(id string) following {
	return r.follow(func(progress func(api.Intent)) (api.Intent, error) { return r.client.Wait(r.ctx, id, progress) })
}

func (f following) shows(want ...string) {
	f.Helper()
	for _, record := range want {
		f.same("progress", <-f.shown, record)
	}
}

func (f following) succeeds() {
	f.Helper()
	outcome := <-f.ended
	f.is(outcome.Err, nil)
	f.same("outcome", summary(outcome.Intent), finished)
}

func (r rig) awaitBacklog(count uint64) {
	bustest.Eventually(r, "the backlog", func() bool { return orPanic(r.agent.bus.Backlog(r.ctx)) == count })
}

func TestDoWorksWhenTheAgentIsDownAtFirst(t *testing.T) {
	r := newRig(t)
	doing := r.do(deploy("web"))
	r.awaitBacklog(1)
	r.start()
	doing.shows("queued", "running web-01", "running web-01 web-02", finished)
	doing.succeeds()
}

func TestDoJoinsARunningDuplicate(t *testing.T) {
	r := newRig(t)
	r.start()
	first := r.do(deploy("held"))
	first.shows("queued", "running web-01")
	again := r.do(deploy("held"))
	again.shows("running web-01")
	r.agent.finish("held")
	again.shows("running web-01 web-02", finished)
	first.succeeds()
	again.succeeds()
}

// Both senders see the same events: accepted, succeeded, conflict.
func TestDoNeverGivesAnotherSendersOutcome(t *testing.T) {
	r := newRig(t)
	first := r.do(deploy("web"))
	r.awaitBacklog(1)
	late := r.do(api.Request{ID: "web", Kind: api.KindDeploy, Count: 9})
	r.awaitBacklog(2)
	r.start()
	first.succeeds()
	outcome := <-late.ended
	r.is(outcome.Err, api.ErrConflict)
	r.same("the record, and progress", []any{outcome.Intent, len(late.shown)}, []any{api.Intent{}, 0})
}

func TestDoAllGivesEachRequestItsOwnOutcome(t *testing.T) {
	r := newRig(t)
	r.start()
	r.do(deploy("old")).succeeds()
	requests := []api.Request{deploy("new"), deploy("old"), {ID: "old", Kind: api.KindRelease}, deploy("not valid"), deploy("new")}
	for i := range 1000 {
		requests = append(requests, deploy(fmt.Sprint("many-", i)))
	}
	outcomes, err := r.client.DoAll(r.ctx, requests, nil)
	r.is(err, nil)
	r.is(outcomes[2].Err, api.ErrConflict)
	r.invalid(outcomes[3].Err, "id")
	for i, outcome := range outcomes {
		if i != 2 && i != 3 {
			r.same("outcome", []any{outcome.Intent.ID, summary(outcome.Intent), outcome.Duplicate, outcome.Err}, []any{requests[i].ID, finished, i == 1 || i == 4, nil})
		}
	}
}

func TestDoAllStopsSendingAtAFullStream(t *testing.T) {
	r := newRig(t)
	r.holdAtMost(1)
	refusals := orPanic(r.agent.nc.SubscribeSync("_INBOX.>"))
	orPanic(0, r.agent.nc.Flush())
	ended := make(chan []api.Outcome)
	go func() {
		ended <- orPanic(r.client.DoAll(r.ctx, []api.Request{deploy("a"), deploy("b"), deploy("c")}, nil))
	}()
	bustest.Eventually(t, "a refusal", func() bool {
		return bytes.Contains(orPanic(refusals.NextMsgWithContext(r.ctx)).Data, []byte("maximum messages"))
	})
	r.start()
	outcomes := <-ended
	r.same("the stored one", summary(outcomes[0].Intent), finished)
	r.is(outcomes[1].Err, api.ErrFull)
	r.is(outcomes[2].Err, api.ErrFull)
}

func TestDoEndsWithItsContextAndGivesTheLastRecord(t *testing.T) {
	r := newRig(t)
	r.start()
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	intent, err := r.client.Do(ctx, deploy("held"), func(api.Intent) { cancel() })
	r.is(err, context.Canceled)
	r.same("the last record", summary(intent), "queued")
}

func TestWaitFindsAnOutcomeWhoseEventsHaveExpired(t *testing.T) {
	r := newRig(t)
	r.start()
	r.do(deploy("web")).succeeds()
	orPanic(0, r.stream(testSite.EventStream()).Purge(r.ctx))
	r.wait("web").succeeds()
}

func TestWaitAndDoOutlastRestarts(t *testing.T) {
	r := newRig(t)
	waiting, doing := r.wait("held"), r.do(deploy("held"))
	stop := r.start()
	doing.shows("queued", "running web-01")
	for shown := range waiting.shown {
		if shown == "running web-01" {
			break
		}
	}
	stop()
	r.node.Restart()
	// The agent's connection may not know yet that it was cut, and its start would then fail.
	bustest.Eventually(t, "the agent to reconnect", func() bool { return r.agent.nc.Flush() == nil })
	r.start()
	r.agent.finish("held")
	for _, f := range []following{waiting, doing} {
		f.shows("running web-01 web-02", finished)
		f.succeeds()
	}
}

func TestWaitAndDoOutlastAGap(t *testing.T) {
	r := newRig(t)
	r.start()
	resume := make(chan struct{})
	stalled := func(progress func(api.Intent)) func(api.Intent) {
		return func(intent api.Intent) {
			if progress(intent); intent.State == api.StateRunning {
				<-resume
			}
		}
	}
	doing := r.follow(func(show func(api.Intent)) (api.Intent, error) {
		return r.client.Do(r.ctx, deploy("held"), stalled(show))
	})
	doing.shows("queued", "running web-01")
	waiting := r.follow(func(show func(api.Intent)) (api.Intent, error) { return r.client.Wait(r.ctx, "held", stalled(show)) })
	waiting.shows("running web-01")
	r.agent.finish("held")
	orPanic(0, r.stream(testSite.EventStream()).Purge(r.ctx))
	close(resume)
	waiting.succeeds()
	doing.succeeds()
}

func TestDoAsksForTheRecordThatADuplicateLeavesOut(t *testing.T) {
	r := newRig(t)
	t.Cleanup(r.agent.start())
	for range 2 {
		r.do(api.Request{ID: "large", Kind: api.KindDeploy}).succeeds()
	}
}

func TestAGapDoesNotMakeAnIntentItsOwnDuplicate(t *testing.T) {
	r := newRig(t)
	r.start()
	var gap sync.Once
	outcomes, err := r.client.DoAll(r.ctx, []api.Request{deploy("held")}, func(intent api.Intent) {
		if intent.State == api.StateRunning {
			gap.Do(func() {
				r.agent.finish("held")
				orPanic(0, r.stream(testSite.EventStream()).Purge(r.ctx))
			})
		}
	})
	if o := outcomes[0]; err != nil || o.Intent.State != api.StateSucceeded || o.Duplicate || o.Old {
		t.Errorf("got %+v, %v; want a success of this call's own", o, err)
	}
}
