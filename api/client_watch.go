package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// A read is held in memory until it has been handled, which may be for a slow HTTP client. It has at least one event.
	readCount = 512
	readBytes = 64 << 10
	// A subscriber hears of an event just before the stream has it, so a watch looks
	// again after firstLook, then ever more slowly. The slowest finds what it did not hear.
	firstLook   = 2 * time.Millisecond
	slowestLook = 2 * time.Second
	// boundsEvery is how often a quiet watch checks that the stream is still the same one.
	boundsEvery = 5 * time.Second
)

var validFilter = regexp.MustCompile(`^(([\w-]+|\*)\.)*([\w-]+|\*|>)$`)

// WatchOptions say which events a watch gets. The zero value is every event that is kept.
type WatchOptions struct {
	// After is the Sequence of the last event seen, or of a Page.
	After uint64
	// FromNow skips the events that are in the stream already, in place of After.
	FromNow bool
	// Since starts with the events that the stream has stored from that time on, in place of After and FromNow.
	Since time.Time
	// Subject narrows the events, and is made with Site.EventSubject.
	Subject string
}

// Watch calls handle for each event, in order and with none left out, until ctx
// ends or handle returns an error, and returns that error. It waits out outages.
// It gives ErrGap if events that it had yet to read have expired: list again, and
// watch from that page's Sequence.
func (c *Client) Watch(ctx context.Context, options WatchOptions, handle func(Event) error) error {
	subject := cmp.Or(options.Subject, c.site.EventsSubject())
	if !strings.HasPrefix(subject, c.site.subject("event.")) || !validFilter.MatchString(subject) {
		return &Error{
			Code: CodeInvalid, Field: "subject", Message: fmt.Sprintf("%.200q is not a subject of this site's events", subject),
			Hint: "use a part of " + c.site.EventsSubject(),
		}
	}
	last, err := c.lastSequence(ctx)
	if err != nil {
		return err
	}
	switch {
	case !options.Since.IsZero():
		if options.After, err = c.sequenceBefore(ctx, options.Since, last); err != nil {
			return err
		}
	case options.FromNow:
		options.After = last
	}
	return c.watch(ctx, subject, options.After, handle)
}

// sequenceBefore is the place in the stream just before a time, or last if no event is that late.
func (c *Client) sequenceBefore(ctx context.Context, since time.Time, last uint64) (uint64, error) {
	if last == 0 || !since.After(time.Unix(0, 0)) {
		return 0, nil // NATS counts time from 1970.
	}
	var events []Event
	err := c.persist(ctx, func() (err error) {
		events, err = c.readEvents(ctx, fmt.Appendf(nil, `{"start_time":%q,"batch":1}`, since.UTC().Format(time.RFC3339Nano)))
		return err
	})
	if len(events) == 0 {
		return last, err
	}
	return events[0].Sequence - 1, nil
}

// watch reads the stream with direct gets, which need no consumer and so no
// right to make one. Its subscription only says when to read.
func (c *Client) watch(ctx context.Context, subject string, after uint64, handle func(Event) error) error {
	heard := make(chan struct{}, 1)
	subscription, err := c.nc.Subscribe(subject, func(*nats.Msg) {
		select {
		case heard <- struct{}{}:
		default:
		}
	})
	if err != nil {
		return err
	}
	defer func() { _ = subscription.Unsubscribe() }()

	reader := eventReader{client: c, subject: subject, after: after, covered: after}
	for delay := firstLook; ; delay = min(2*delay, slowestLook) {
		var events []Event
		if err := c.persist(ctx, func() (err error) { events, err = reader.next(ctx); return err }); err != nil {
			return err
		}
		for _, event := range events {
			if err := ctx.Err(); err != nil {
				return err
			}
			if event.Type == "" {
				continue // Something else was published among the events.
			}
			if err := handle(event); err != nil {
				return err
			}
		}
		if len(events) > 0 {
			delay = firstLook
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-heard:
			delay = firstLook
		case <-time.After(delay):
		}
	}
}

// eventReader is one watch's place in the stream.
type eventReader struct {
	client  *Client
	subject string
	// after is the last event read.
	after uint64
	// covered is how far the stream is known to hold nothing more on the subject. It
	// decides what is a gap, but not where to read, since a replica may answer late.
	covered uint64
	// last is the stream's newest sequence as of checked.
	last    uint64
	checked time.Time
}

func (r *eventReader) next(ctx context.Context) ([]Event, error) {
	request := fmt.Appendf(nil, `{"seq":%d,"next_by_subj":%q,"batch":%d,"max_bytes":%d}`, r.after+1, r.subject, readCount, readBytes)
	events, err := r.client.readEvents(ctx, request)
	if err != nil {
		r.checked = time.Time{}
		return nil, err
	}
	// What the read passed over was on other subjects, or has expired.
	skipped := r.last > r.covered
	if len(events) > 0 {
		skipped = events[0].Sequence > r.covered+1
	}
	if skipped || time.Since(r.checked) > boundsEvery {
		// Asked after the read, so that nothing can expire between the check and the read.
		first, last, err := r.client.bounds(ctx)
		if err != nil {
			return nil, err
		}
		if last < r.covered {
			return nil, fmt.Errorf("%w: it ends at %d, before %d, so it was made anew", ErrGap, last, r.covered)
		}
		if r.covered > 0 && first > r.covered+1 && (skipped || len(events) == 0) {
			return nil, fmt.Errorf("%w: those from %d to %d have expired", ErrGap, r.covered+1, first-1)
		}
		if len(events) == 0 {
			r.covered = max(r.covered, r.last)
		}
		r.last, r.checked = last, time.Now()
	}
	if len(events) > 0 {
		r.after = events[len(events)-1].Sequence
		r.covered = max(r.covered, r.after)
	}
	return events, nil
}

// readEvents returns all of one batch or none of it. The library's GetMsg has no batches, and
// a round trip for each event would make a distant client slow to catch up.
func (c *Client) readEvents(ctx context.Context, request []byte) ([]Event, error) {
	nc := c.nc
	reconnects := nc.Stats().Reconnects
	if nc.IsReconnecting() {
		return nil, nats.ErrDisconnected
	}
	replies, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return nil, err
	}
	defer func() { _ = replies.Unsubscribe() }()
	if err := nc.PublishRequest(c.prefix+"DIRECT.GET."+c.site.EventStream(), replies.Subject, request); err != nil {
		return nil, err
	}

	var events []Event
	for previous := "0"; ; {
		reply, err := c.nextReply(ctx, replies, reconnects)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", c.site.EventStream(), err)
		}
		switch status := reply.Header.Get("Status"); status {
		case "":
		case "204", "404":
			return events, nil
		default:
			return nil, fmt.Errorf("read %s: %s %s", c.site.EventStream(), status, reply.Header.Get("Description"))
		}
		// Each reply names the one before, which shows one lost between servers.
		switch lastValue(reply.Header, jetstream.LastSequenceHeader) {
		case previous:
		case "":
			return nil, errOldServer
		default:
			return nil, errors.New("a read of the event stream lost a reply")
		}
		previous = lastValue(reply.Header, jetstream.SequenceHeader)
		var event Event
		if json.Unmarshal(reply.Data, &event) != nil {
			event = Event{}
		}
		if event.Sequence, err = strconv.ParseUint(previous, 10, 64); err != nil {
			return nil, fmt.Errorf("read an event's sequence: %w", err)
		}
		events = append(events, event)
	}
}

// nextReply gives up early on a reply that a broken connection has lost.
func (c *Client) nextReply(ctx context.Context, replies *nats.Subscription, reconnects uint64) (*nats.Msg, error) {
	for waited := retryPause; ; waited += retryPause {
		wait, cancel := context.WithTimeout(ctx, retryPause)
		reply, err := replies.NextMsgWithContext(wait)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return reply, err
		}
		if waited >= natsTimeout || c.nc.Stats().Reconnects != reconnects {
			return nil, nats.ErrTimeout
		}
	}
}

// lastValue returns the server's value of a header, which comes after any that the publisher set.
func lastValue(header nats.Header, name string) string {
	values := header.Values(name)
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}

// bounds returns the sequences of the oldest and the newest event, from the stream's leader.
func (c *Client) bounds(ctx context.Context) (first, last uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, natsTimeout)
	defer cancel()
	stream, err := c.js.Stream(ctx, c.site.EventStream())
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound), errors.Is(err, nats.ErrNoResponders),
		errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return 0, 0, c.noAgent(ctx, "has made the stream "+c.site.EventStream()+": start one, or check the site and the JetStream domain")
	case err != nil:
		return 0, 0, fmt.Errorf("look at %s: %w", c.site.EventStream(), err)
	}
	info := stream.CachedInfo()
	if info.Config.Metadata["_nats.level"] == "" {
		return 0, 0, errOldServer
	}
	return info.State.FirstSeq, info.State.LastSeq, nil
}

// lastSequence waits out an outage. A site with no stream has had no events.
func (c *Client) lastSequence(ctx context.Context) (last uint64, err error) {
	err = c.persist(ctx, func() error {
		if _, last, err = c.bounds(ctx); errors.Is(err, ErrNoAgent) {
			return nil
		}
		return err
	})
	return last, err
}
