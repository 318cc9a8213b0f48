package site

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/request"
	"github.com/maas-agent/maas-agent/internal/store"
)

// parallelAccepts hides the round trips to NATS in a burst.
const parallelAccepts = 32

// Message is one message of the intent stream.
type Message struct {
	// Kind and Caller are the subject's last parts, unchecked.
	Kind, Caller string
	Data         []byte
	Sequence     uint64
	StoredAt     time.Time
	// Malformed says that the subject has too many parts.
	Malformed bool
}

// Accept records a batch of messages and starts their intents. Once it returns nil they may be acknowledged.
func (s *Site) Accept(ctx context.Context, messages []Message) error {
	// Intents that have nothing to do with each other are stored at once; the others in order, so that a crash cannot swap them.
	var batch []*model.Intent
	inBatch := map[string]bool{}
	unstored, pending := false, &room{}
	flush := func() error {
		announced, err := s.acceptAll(ctx, batch)
		batch, unstored, pending = nil, unstored || announced, &room{}
		clear(inBatch)
		return err
	}
	for _, message := range messages {
		intent, unreadable := s.read(message, pending)
		if intent == nil {
			s.options.Logger.Warn("dropped a message that has no usable id", "sequence", message.Sequence, "error", unreadable.Message)
			s.announce("unreadable", fmt.Sprintf("message %d of the intent stream: %s", message.Sequence, unreadable.Message), message.Sequence)
			unstored = true
			continue
		}
		keys := model.Without([]string{intent.ID(), engine.Topic(intent), intent.Request.Intent}, "")
		if slices.ContainsFunc(keys, func(key string) bool { return inBatch[key] }) {
			if err := flush(); err != nil {
				return err
			}
		}
		for _, key := range keys {
			inBatch[key] = true
		}
		batch = append(batch, intent)
		pending.add(intent, 1)
	}
	if err := flush(); err != nil || !unstored {
		return err
	}
	return s.Store.Drain(ctx)
}

// acceptAll reports whether it has queued an event that no record carries.
func (s *Site) acceptAll(ctx context.Context, intents []*model.Intent) (announced bool, err error) {
	answers := make([]string, len(intents))
	var group errgroup.Group
	group.SetLimit(parallelAccepts)
	for i, intent := range intents {
		group.Go(func() (err error) {
			answers[i], err = s.accept(ctx, intent)
			return err
		})
	}
	err = group.Wait()
	for i, intent := range intents {
		s.Engine.Start(intent)
		announced = announced || answers[i] != ""
	}
	return announced, err
}

// accept stores an intent, or else returns the event with which it has answered.
func (s *Site) accept(ctx context.Context, intent *model.Intent) (answer string, err error) {
	if request.Reserved(intent.ID()) && intent.Trigger == "" {
		// Storing it would use up an id that the agent may need.
		return "rejected", s.Store.AnnounceIntent(ctx, intent, "rejected", intent.Sequence)
	}
	first, err := s.add(ctx, intent)
	if errors.Is(err, store.ErrTooLarge) {
		reject(intent, model.Hinted(api.CodeInvalid, "make it smaller, or raise NATS's max_payload", "the intent is too large to record"))
		first, err = s.add(ctx, intent)
	}
	switch {
	case err != nil || first == nil:
		return "", err
	case first.Sequence == intent.Sequence && first.StoredAt.Equal(intent.StoredAt):
		return "", nil // The same message again, after a crash before its acknowledgement.
	case first.Digest == intent.Digest:
		answer = "duplicate"
	default:
		answer = "conflict"
	}
	s.options.Logger.Info("an intent's id was sent again", "intent", intent.ID(), "answer", answer)
	return answer, s.Store.AnnounceIntent(ctx, first, answer, intent.Sequence)
}

func (s *Site) add(ctx context.Context, intent *model.Intent) (first *model.Intent, err error) {
	record := *intent
	public, secrets := request.Split(intent.Request)
	record.Request = public
	var stored []byte
	if !secrets.Empty() {
		if stored, err = json.Marshal(secrets); err != nil {
			return nil, err
		}
	}
	if first, err = s.Store.AddIntent(ctx, &record, stored); err == nil && first == nil && record.Open() {
		s.options.Logger.Info("intent accepted", "intent", record.ID(), "kind", public.Kind, "caller", record.Caller, "by", record.By())
	}
	return first, err
}

// submitOwn stores and starts an intent of the agent's own.
func (s *Site) submitOwn(ctx context.Context, intent *model.Intent) error {
	s.begin(intent, time.Now())
	// It has no sequence, and NATS's clock may be ahead, so the time alone could put it before intents that came first.
	intent.Arrival = max(intent.Arrival, s.lastArrival.Load()+1)
	first, err := s.add(ctx, intent)
	if err == nil && first == nil {
		s.Engine.Start(intent)
	}
	return err
}
