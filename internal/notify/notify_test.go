package notify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/store/storetest"
)

// rig is a site's bucket and events, and the receivers at the other end, on a fake clock.
type rig struct {
	*testing.T
	*storetest.Memory
	began time.Time

	mu      sync.Mutex
	answer  func(w http.ResponseWriter, r *http.Request) error
	posts   []post
	reports []string
	// expired is how many of the first events are gone.
	expired uint64
	// grown is closed at each new event.
	grown chan struct{}
}

type post struct{ host, id, body string }

func run(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		test(&rig{T: t, Memory: storetest.NewMemory(), began: time.Now(), grown: make(chan struct{})})
	})
}

func (r *rig) with(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (r *rig) same(got, want any) {
	r.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		r.Fatalf("(-want +got):\n%s", diff)
	}
}

// start takes receivers by the host in their URL.
func (r *rig) start(format string, hosts ...string) (stop func()) {
	receivers := map[string]config.Receiver{}
	for _, host := range hosts {
		receivers[host] = config.Receiver{URL: config.Secret("https://" + host + "/s3cret?key=s3cret"), Format: format}
	}
	ctx, cancel := context.WithCancel(r.Context())
	n, err := Open(ctx, Options{
		Site: "lab", Receivers: receivers, Backend: r.Memory, Watch: r.watch, Transport: r, Logger: slog.New(slog.DiscardHandler),
		Posted: func(_ string, err error) { r.with(func() { r.reports = append(r.reports, fmt.Sprint(err)) }) },
	})
	r.same(err, nil)
	var running sync.WaitGroup
	running.Go(func() { n.Run(ctx) })
	stop = func() { cancel(); running.Wait() }
	r.Cleanup(stop)
	return stop
}

func (r *rig) watch(ctx context.Context, options api.WatchOptions, handle func(api.Event) error) error {
	var expired uint64
	if r.with(func() { expired = r.expired }); options.After > 0 && options.After < expired {
		return api.ErrGap
	}
	for after := max(options.After, expired); ctx.Err() == nil; {
		var grown chan struct{}
		r.with(func() { grown = r.grown })
		for _, published := range r.Events()[after:] {
			var event api.Event
			_ = json.Unmarshal(published.Data, &event)
			event.Sequence, after = published.Sequence, published.Sequence
			if err := handle(event); err != nil {
				return err
			}
		}
		select {
		case <-grown:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (r *rig) RoundTrip(request *http.Request) (*http.Response, error) {
	body, _ := io.ReadAll(request.Body)
	var answer func(http.ResponseWriter, *http.Request) error
	r.with(func() {
		answer = r.answer
		r.posts = append(r.posts, post{request.URL.Host, request.Header.Get("Webhook-Id"), string(body)})
	})
	recorder := httptest.NewRecorder()
	if answer != nil {
		if err := answer(recorder, request); err != nil {
			return nil, err
		}
	}
	return recorder.Result(), nil
}

func eventOf(id, eventType string, data any) api.Event {
	event := api.Event{ID: id, Type: "maas." + eventType}
	event.Data, _ = json.Marshal(data)
	return event
}

func (r *rig) publish(id, eventType string, data any) {
	body, _ := json.Marshal(eventOf(id, eventType, data))
	_, err := r.Publish(r.Context(), "", id, body)
	r.same(err, nil)
	r.with(func() { close(r.grown); r.grown = make(chan struct{}) })
}

func (r *rig) fail(ids ...string) {
	for _, id := range ids {
		r.publish(id, "intent.failed", api.Intent{ID: id, Kind: api.KindDeploy, By: "ci"})
	}
}

// after lets time pass, and returns the posts made since it was last called.
func (r *rig) after(pause time.Duration) (posts []post) {
	time.Sleep(pause)
	synctest.Wait()
	r.with(func() { posts, r.posts = r.posts, nil })
	return posts
}

func idsAt(host string, posts []post) string {
	var ids []string
	for _, p := range posts {
		if p.host == host {
			ids = append(ids, p.id)
		}
	}
	return strings.Join(ids, " ")
}

func TestAReceiverGetsWhatHappenedWhileItWasInTheConfig(t *testing.T) {
	run(t, func(r *rig) {
		r.fail("old")
		stop := r.start("", "a")
		r.fail("1")
		r.same(idsAt("a", r.after(time.Second/2)), "1")
		stop()
		r.fail("2")
		stop = r.start("", "a", "b")
		r.fail("3")
		posts := r.after(time.Minute)
		r.same([]string{idsAt("a", posts), idsAt("b", posts)}, []string{"2 3", "3"})
		stop()
		r.start("")()
		r.same(len(r.Entries()), 0)
		r.fail("4")
		r.start("", "a")
		r.same(len(r.after(time.Minute)), 0)
	})
}

func TestAPlaceThatCannotBeUsedBecomesTheNewestEvent(t *testing.T) {
	for _, stored := range []string{`{"a": 99}`, `{"a": "`} {
		run(t, func(r *rig) {
			r.fail("old")
			_, _ = r.Put(r.Context(), key, []byte(stored), 0)
			r.start("", "a")
			r.fail("new")
			r.same(idsAt("a", r.after(time.Minute)), "new")
		})
	}
}

func TestAFailedPostIsTriedAgainAndHoldsUpNoOtherReceiver(t *testing.T) {
	status := func(code int, header ...string) func(http.ResponseWriter, *http.Request) error {
		return func(w http.ResponseWriter, _ *http.Request) error {
			for i := 0; i < len(header); i += 2 {
				w.Header().Set(header[i], header[i+1])
			}
			w.WriteHeader(code)
			return nil
		}
	}
	for _, c := range []struct {
		answer func(http.ResponseWriter, *http.Request) error
		report string
		second time.Duration
	}{
		{status(400), "it answered 400 Bad Request", time.Second},
		{status(307, "Location", "https://elsewhere/"), "it answered 307 Temporary Redirect", time.Second},
		{status(429, "Retry-After", "600"), "it answered 429 Too Many Requests", 10 * time.Minute},
		{status(503, "Retry-After", "Sat, 01 Jan 2000 00:05:00 GMT"), "it answered 503 Service Unavailable", 5 * time.Minute},
		{status(503, "Retry-After", "99999999999999999999"), "it answered 503 Service Unavailable", longestRetryAfter},
		{status(503, "Retry-After", "-5"), "it answered 503 Service Unavailable", time.Second},
		{func(_ http.ResponseWriter, r *http.Request) error {
			<-r.Context().Done()
			return context.Cause(r.Context())
		}, "no answer within 15s", 16 * time.Second},
		{func(_ http.ResponseWriter, r *http.Request) error {
			return errors.New("malformed status " + r.URL.RequestURI())
		}, "malformed status /(hidden)", time.Second},
	} {
		run(t, func(r *rig) {
			r.answer = func(w http.ResponseWriter, request *http.Request) error {
				if request.URL.Host == "bad" && time.Since(r.began) < time.Second {
					return c.answer(w, request)
				}
				return nil
			}
			r.fail("old")
			stop := r.start("", "bad", "good")
			r.fail("1", "2")
			posts := r.after(time.Second / 2)
			r.same([]string{idsAt("bad", posts), idsAt("good", posts)}, []string{"1", "1 2"})
			time.Sleep(c.second - time.Second)
			r.same(len(r.after(0)), 0)
			r.same(idsAt("bad", r.after(time.Second)), "1 2")
			stop()
			r.same(strings.ReplaceAll(strings.Join(r.reports, ""), "<nil>", ""), c.report)
		})
	}
}

func TestAnEventThatIsAlwaysRefusedHoldsUpTheRestUntilItExpires(t *testing.T) {
	run(t, func(r *rig) {
		r.answer = func(w http.ResponseWriter, request *http.Request) error {
			if request.Header.Get("Webhook-Id") == "huge" {
				w.WriteHeader(http.StatusRequestEntityTooLarge)
			}
			return nil
		}
		r.fail("old")
		r.start("", "a")
		r.fail("huge", "next")
		r.same(idsAt("a", r.after(10*time.Minute)), strings.TrimSpace(strings.Repeat("huge ", 15)))
		r.with(func() { r.expired = 2 })
		r.same(idsAt("a", r.after(2*time.Minute)), "next")
	})
}
