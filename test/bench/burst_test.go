package bench

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/maas-agent/maas-agent/api"
)

const burstSize = 10_000

func burstRows(b *testing.B) []row {
	r := startRig(b, 1000)
	intents := waitingIntents(burstSize)
	bare := r.bareLoop(intents)
	agent := r.rate(api.DefaultSite.IntentSubject(api.KindAllocate, ""), api.DefaultSite.EventSubject("intent", "*", "accepted"), intents)
	lost := burstSize
	for query := (api.Query{State: string(api.StateQueued), Limit: 1000}); ; {
		page, err := r.client.Intents(b.Context(), query)
		must(b, err)
		if lost, query.Next = lost-len(page.Items), page.Next; query.Next == "" {
			break
		}
	}
	return []row{{
		"A burst of 10,000 intents", fmt.Sprintf("%.0f accepted a second, %d lost; a bare loop does %.0f", agent, lost, bare),
		"at least half the bare loop's rate; none lost", 2*agent >= bare && lost == 0,
	}}
}

// rate is messages a second, from the first one sent to the last one's event.
func (r *rig) rate(subject, events string, messages [][]byte) float64 {
	answered, start := r.count(events), time.Now()
	r.publish(subject, messages)
	r.await("an event for each message", func() bool { return answered.Load() >= int64(len(messages)) })
	return float64(len(messages)) / time.Since(start).Seconds()
}

// bareLoop is the least that any agent must do with a message: store it, publish an event, acknowledge it.
func (r *rig) bareLoop(messages [][]byte) float64 {
	ctx := r.b.Context()
	queue, err := r.js.CreateStream(ctx, jetstream.StreamConfig{Name: "BARE_IN", Subjects: []string{"bare.in"}, Retention: jetstream.WorkQueuePolicy})
	must(r.b, err)
	_, err = r.js.CreateStream(ctx, jetstream.StreamConfig{Name: "BARE_EVENTS", Subjects: []string{"bare.event.*"}})
	must(r.b, err)
	bucket, err := r.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "BARE"})
	must(r.b, err)
	consumer, err := queue.CreateConsumer(ctx, jetstream.ConsumerConfig{AckPolicy: jetstream.AckExplicitPolicy, AckWait: time.Hour})
	must(r.b, err)
	handled := 0
	loop, err := consumer.Consume(func(message jetstream.Msg) {
		handled++
		id := strconv.Itoa(handled)
		_, err := bucket.Create(ctx, id, message.Data())
		if err == nil {
			_, err = r.js.Publish(ctx, "bare.event."+id, message.Data())
		}
		if err == nil {
			err = message.Ack()
		}
		if err != nil {
			r.b.Error(err)
		}
	})
	must(r.b, err)
	defer func() {
		loop.Drain()
		<-loop.Closed()
	}()
	return r.rate("bare.in", "bare.event.*", messages)
}
