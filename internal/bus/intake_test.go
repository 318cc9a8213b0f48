package bus

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/bus/bustest"
	"github.com/maas-agent/maas-agent/internal/model"
)

// intake notes each message that a running Intake has handled without an error.
type intake struct {
	t       *testing.T
	handled chan Message
	health  chan error
	stop    func()
}

func startIntake(t *testing.T, b *Bus, before func(context.Context, []Message) error) intake {
	in := intake{t: t, handled: make(chan Message, 1000), health: make(chan error, 100)}
	in.stop = background(t, func(ctx context.Context) {
		wasWell := false
		err := b.Intake(ctx, func(ctx context.Context, batch []Message) error {
			if before != nil {
				if err := before(ctx, batch); err != nil {
					return err
				}
			}
			for _, message := range batch {
				in.handled <- message
			}
			return nil
		}, func(err error) {
			if well := err == nil; !well || !wasWell {
				in.health <- err
			}
			wasWell = err == nil
		})
		if err != nil {
			t.Error(err)
		}
	})
	return in
}

func (in intake) expect(bodies ...string) {
	in.t.Helper()
	for _, body := range bodies {
		same(in.t, "the next message", string(receive(in.t, in.handled).Data), body)
	}
}

func drained(t *testing.T, b *Bus) {
	t.Helper()
	bustest.Eventually(t, "an empty intent stream", func() bool {
		count, err := b.Backlog(t.Context())
		return err == nil && count == 0
	})
}

func TestIntakeReadsSubjectsAndKeepsOrder(t *testing.T) {
	t.Parallel()
	b := ensured(t, bustest.Start(t).Connect(), config.Default())
	var bodies []string
	for i := range intakeBatch + 44 {
		bodies = append(bodies, fmt.Sprint(i))
	}
	send(t, b, bodies...)
	same(t, "backlog", backlog(t, b), uint64(300))
	sizes := make(chan int, 10)
	in := startIntake(t, b, func(_ context.Context, batch []Message) error { sizes <- len(batch); return nil })
	in.expect(bodies...)
	same(t, "batches", []int{<-sizes, <-sizes}, []int{intakeBatch, 44})

	for i, test := range []struct {
		rest string
		want Message
	}{
		{"power", Message{Kind: "power"}},
		{"power.ci", Message{Kind: "power", Caller: "ci"}},
		{"power.ci.more", Message{Kind: "power", Caller: "ci", Malformed: true}},
	} {
		// Headers that look like NATS's own must not stall the intake.
		header := nats.Header{"Status": {"408"}, "Description": {"Request Timeout"}}
		must(t, second(b.js.PublishMsg(t.Context(), &nats.Msg{Subject: "maas.default.intent." + test.rest, Header: header})))
		got := receive(t, in.handled)
		same(t, "stored lately", time.Since(got.StoredAt).Abs() < time.Hour, true)
		test.want.Sequence, test.want.StoredAt, got.Data = uint64(301+i), got.StoredAt, nil
		same(t, test.rest, got, test.want)
	}
	drained(t, b)
}

func TestARefusedBatchComesAgainFirst(t *testing.T) {
	t.Parallel()
	b := ensured(t, bustest.Start(t).Connect(), config.Default())
	send(t, b, "a", "b")
	var calls atomic.Int32
	in := startIntake(t, b, func(context.Context, []Message) error {
		if calls.Add(1) > 1 {
			return nil
		}
		send(t, b, "c")
		return errors.New("the store is away")
	})
	in.expect("a", "b", "c")
	says(t, receive(t, in.health), "the store is away")
	must(t, receive(t, in.health))
}

func TestANewLeaderGetsWhatAFrozenOneHolds(t *testing.T) {
	t.Parallel()
	node := bustest.Start(t)
	b := ensured(t, node.Connect(), config.Default())
	send(t, b, "a", "b")
	frozen := make(chan struct{})
	startIntake(t, b, func(ctx context.Context, _ []Message) error {
		close(frozen)
		<-ctx.Done()
		return ctx.Err()
	})
	receive(t, frozen)
	send(t, b, "c")
	startIntake(t, opened(t, node.Connect(), config.Default()), nil).expect("a", "b", "c")
}

func TestASlowHandlerGetsItsBatchOnce(t *testing.T) {
	t.Parallel()
	b := ensured(t, bustest.Start(t).Connect(), config.Default())
	in := startIntake(t, b, func(ctx context.Context, _ []Message) error {
		consumer, err := b.js.Consumer(ctx, b.site.IntentStream(), consumerName)
		if err != nil {
			return err
		}
		hasty := consumer.CachedInfo().Config
		hasty.AckWait = 20 * time.Millisecond
		_, err = b.js.UpdateConsumer(ctx, b.site.IntentStream(), hasty)
		model.Sleep(ctx, 10*hasty.AckWait)
		return err
	})
	send(t, b, "a")
	in.expect("a")
	send(t, b, "b")
	in.expect("b")
}

func TestIntakeRecovers(t *testing.T) {
	t.Parallel()
	for name, disturb := range map[string]func(*testing.T, *bustest.Node, *Bus){
		"NATS restarts": func(_ *testing.T, node *bustest.Node, _ *Bus) { node.Restart() },
		"the consumer is deleted": func(t *testing.T, _ *bustest.Node, b *Bus) {
			must(t, b.js.DeleteConsumer(t.Context(), b.site.IntentStream(), consumerName))
		},
		"the stream is deleted": func(t *testing.T, _ *bustest.Node, b *Bus) {
			must(t, b.js.DeleteStream(t.Context(), b.site.IntentStream()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := bustest.Start(t)
			b := opened(t, node.Connect(), config.Default())
			in := startIntake(t, b, nil)
			must(t, receive(t, in.health))
			send(t, b, "before")
			in.expect("before")
			drained(t, b)
			disturb(t, node, b)
			same(t, "said to be unwell", receive(t, in.health) != nil, true)
			for receive(t, in.health) != nil {
				t.Log("not well yet")
			}
			send(t, b, "after")
			in.expect("after")
		})
	}
}

func TestIntakeGetsBackAMessageThatAnotherReaderTook(t *testing.T) {
	t.Parallel()
	b := ensured(t, bustest.Start(t).Connect(), config.Default())
	send(t, b, "a")
	var calls atomic.Int32
	startIntake(t, b, func(ctx context.Context, _ []Message) error {
		if calls.Add(1) > 1 {
			return nil
		}
		send(t, b, "taken")
		consumer, err := b.js.Consumer(ctx, b.site.IntentStream(), consumerName)
		if err == nil {
			_, err = consumer.Next(jetstream.FetchMaxWait(time.Minute))
		}
		return err
	}).expect("a", "taken")
}

func TestTheSiteOutlastsTheLossOfEachNode(t *testing.T) {
	t.Parallel()
	cluster, cfg := bustest.StartCluster(t), siteConfig("default", 3)
	b := ensured(t, cluster.Connect(), cfg)
	in := startIntake(t, b, nil)
	// An election on a busy host can outlast the default grace.
	leader := startCandidate(t, b, LeadOptions{Grace: time.Minute})
	leadership := receive(t, leader.wins)
	for i, node := range cluster.Nodes {
		node.Stop()
		body := fmt.Sprint(i)
		bustest.Eventually(t, "the intent to be stored", func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			return second(b.js.Publish(ctx, b.site.IntentSubject("power", ""), []byte(body))) == nil
		})
		for string(receive(t, in.handled).Data) != body {
			t.Log("an intent came again")
		}
		bustest.Eventually(t, "the lease", func() bool { return leadership.held() == nil || leadership.ctx.Err() != nil })
		is(t, context.Cause(leadership.ctx), nil)
		node.Restart()
		cluster.WaitReady()
	}
	drained(t, b)
}

func TestCaughtUpWaitsForWhatWasStoredBeforeIt(t *testing.T) {
	t.Parallel()
	node := bustest.Start(t)
	b := ensured(t, node.Connect(), config.Default())
	must(t, b.CaughtUp(t.Context()))

	send(t, b, "renew")
	entered, proceed := make(chan struct{}), make(chan struct{})
	startIntake(t, b, func(ctx context.Context, batch []Message) error {
		if string(batch[0].Data) != "renew" {
			<-ctx.Done()
			return ctx.Err()
		}
		close(entered)
		<-proceed
		return nil
	})
	receive(t, entered)
	is(t, b.CaughtUp(t.Context()), context.DeadlineExceeded)
	close(proceed)
	must(t, b.CaughtUp(t.Context()))

	node.Stop()
	bustest.Eventually(t, "the connection to drop", func() bool { return !b.nc.IsConnected() })
	is(t, b.CaughtUp(t.Context()), errDisconnected)
}
