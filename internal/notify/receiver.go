package notify

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"golang.org/x/time/rate"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	postTimeout = 15 * time.Second
	// longestPause is between tries, unless Retry-After asks for more, up to longestRetryAfter.
	longestPause      = time.Minute
	longestRetryAfter = 24 * time.Hour
	// longestAnswer is read, so that the connection can be used again.
	longestAnswer = 64 << 10
)

var errNoAnswer = fmt.Errorf("no answer within %s", postTimeout)

// receiver posts to one URL, in the order of the events.
type receiver struct {
	name     string
	settings config.Receiver
	options  Options
	url      *url.URL
	signer   *webhooks.Webhook
	pauses   backoff.ExponentialBackOff
	messages *rate.Limiter
	// done is the sequence of the last event that has been posted or is not wanted.
	done atomic.Uint64
}

func newReceiver(name string, settings config.Receiver, options Options) (*receiver, error) {
	target, badURL := url.Parse(strings.TrimSpace(string(settings.URL)))
	signer, badSecret := settings.Signer()
	if badURL != nil || badSecret != nil {
		return nil, fmt.Errorf("notify.%s has a malformed url or secret", name) // Their own errors would quote them.
	}
	return &receiver{
		name: name, settings: settings, options: options, url: target, signer: signer,
		pauses:   backoff.ExponentialBackOff{InitialInterval: time.Second, Multiplier: 2, MaxInterval: longestPause},
		messages: rate.NewLimiter(rate.Every(messageEvery), messagesAtOnce),
	}, nil
}

// run reads the stream again after each failure, so an event that is always refused holds up the rest only until it expires.
func (r *receiver) run(ctx context.Context) {
	deliver := r.postEvents
	if r.settings.Format == config.FormatSlack {
		deliver = r.postMessage
	}
	for ctx.Err() == nil {
		err := deliver(ctx)
		if errors.Is(err, api.ErrGap) {
			r.options.Logger.Error("events were gone before they could be posted", "receiver", r.name, "error", err)
			err = r.skipGap(ctx)
		}
		if err == nil || ctx.Err() != nil {
			continue
		}
		r.options.Posted(r.name, err)
		pause := r.pauses.NextBackOff()
		if refused, ok := errors.AsType[refusal](err); ok {
			pause = max(pause, refused.retryAfter)
		}
		model.Sleep(ctx, pause)
	}
}

// skipGap goes on from the oldest event that is kept, or from the end of a stream that has been restored.
func (r *receiver) skipGap(ctx context.Context) error {
	newest, err := r.options.Backend.LastSequence(ctx)
	switch {
	case err != nil:
	case newest < r.done.Load():
		r.done.Store(newest)
	default:
		r.done.Store(0)
	}
	return err
}

// postEvents posts each event as it is, until one fails.
func (r *receiver) postEvents(ctx context.Context) error {
	return r.options.Watch(ctx, api.WatchOptions{After: r.done.Load()}, func(event api.Event) error {
		if r.settings.Wants(event.Type) {
			body, err := event.MarshalJSON()
			if err == nil {
				err = r.post(ctx, event.ID, "application/cloudevents+json", body)
			}
			if err != nil {
				return err
			}
		}
		r.done.Store(event.Sequence)
		return nil
	})
}

func (r *receiver) post(ctx context.Context, id, contentType string, body []byte) error {
	ctx, cancel := context.WithTimeoutCause(ctx, postTimeout, errNoAnswer)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.url.String(), bytes.NewReader(body))
	if err != nil {
		return r.withoutURL(err)
	}
	now := time.Now()
	request.Header.Set("Content-Type", contentType)
	request.Header.Set("User-Agent", "maas-agent")
	request.Header.Set(webhooks.HeaderWebhookID, id)
	request.Header.Set(webhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	if r.signer != nil {
		signature, err := r.signer.Sign(id, now, body)
		if err != nil {
			return err
		}
		request.Header.Set(webhooks.HeaderWebhookSignature, signature)
	}
	// Unlike an http.Client, a transport follows no redirect.
	answer, err := r.options.Transport.RoundTrip(request)
	if err != nil {
		return r.withoutURL(err)
	}
	defer answer.Body.Close()
	_, _ = io.CopyN(io.Discard, answer.Body, longestAnswer)
	if answer.StatusCode/100 != 2 {
		return refusal{answer.StatusCode, retryAfter(answer.Header.Get("Retry-After"))}
	}
	r.pauses.Reset()
	r.options.Posted(r.name, nil)
	return nil
}

// withoutURL hides the path and the query. An error quotes an answer that is not HTTP, which may echo the request.
func (r *receiver) withoutURL(err error) error {
	if secret := r.url.RequestURI(); secret != "/" {
		return errors.New(strings.ReplaceAll(err.Error(), secret, "/(hidden)"))
	}
	return err
}

// refusal keeps none of the answer's text, which may quote the URL.
type refusal struct {
	status     int
	retryAfter time.Duration
}

func (r refusal) Error() string {
	return strings.TrimSpace(fmt.Sprintf("it answered %d %s", r.status, http.StatusText(r.status)))
}

func retryAfter(header string) time.Duration {
	if at, err := http.ParseTime(header); err == nil {
		return min(time.Until(at), longestRetryAfter)
	}
	seconds, _ := strconv.ParseUint(header, 10, 32) // Too large a number reads as the largest, and anything else as 0.
	return min(time.Duration(seconds)*time.Second, longestRetryAfter)
}
