package maas

import (
	"context"
	"errors"
	"net"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// slowMAAS takes delay for each request, and notes what it was asked.
type slowMAAS struct {
	mu           sync.Mutex
	delay        time.Duration
	fail         transportFunc
	asked        []string
	at           []time.Time
	active, most int
}

func (s *slowMAAS) RoundTrip(r *http.Request) (*http.Response, error) {
	s.mu.Lock()
	s.asked, s.at = append(s.asked, path.Base(r.URL.Path)), append(s.at, time.Now())
	s.active++
	s.most = max(s.most, s.active)
	delay, fail := s.delay, s.fail
	s.mu.Unlock()
	time.Sleep(delay)
	s.mu.Lock()
	s.active--
	s.mu.Unlock()
	if fail != nil {
		return fail(r)
	}
	return answer(200, `{"system_id": "abc"}`), nil
}

// readMany reads n machines at once, and returns the most that MAAS saw at a time.
func (s *slowMAAS) readMany(ctx context.Context, c *Client, n int) int {
	s.most = 0
	var all sync.WaitGroup
	for range n {
		all.Go(func() { _, _ = c.Machine(ctx, "abc") })
	}
	all.Wait()
	return s.most
}

func TestOrderOfRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &slowMAAS{delay: time.Second}
		c := clientWith(t, Options{Concurrency: 1, Transport: server})
		ctx := t.Context()
		cancelled, cancel := context.WithCancel(ctx)
		metered, spent := Meter(ctx)
		contexts := []context.Context{ctx, WithPriority(ctx, Background), ctx, cancelled, metered, WithPriority(ctx, Watch)}
		var all sync.WaitGroup
		for i, id := range []string{"first", "background", "second", "cancelled", "third", "urgent"} {
			all.Go(func() { _ = c.Delete(contexts[i], id) })
			synctest.Wait()
		}
		cancel()
		all.Wait()
		if got := strings.Join(server.asked, " "); got != "first urgent second third background" {
			t.Errorf("order: %s", got)
		}
		if spent() != time.Second {
			t.Errorf("metered %s for a request of one second", spent())
		}
	})
}

func TestTheEventLogPassesWritesThatWaitForBMCs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &slowMAAS{delay: time.Minute}
		c := clientWith(t, Options{Concurrency: 3, Transport: server})
		var all sync.WaitGroup
		for range 10 {
			all.Go(func() { _ = c.Delete(t.Context(), "abc") })
		}
		synctest.Wait()
		start := time.Now()
		if _, err := c.Machine(WithPriority(t.Context(), Watch), "abc"); err != nil || time.Since(start) != time.Minute {
			t.Errorf("after %s: %v", time.Since(start), err)
		}
		if all.Wait(); server.most != 3 {
			t.Errorf("%d requests at once", server.most)
		}
	})
}

func TestConcurrencyFollowsMAAS(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &slowMAAS{delay: 100 * time.Millisecond}
		c := clientWith(t, Options{Concurrency: 5, Transport: server})
		got := []int{server.readMany(WithPriority(t.Context(), Background), c, 10), server.readMany(t.Context(), c, 10)}
		server.delay = 10 * time.Second
		server.readMany(t.Context(), c, 4)
		got = append(got, server.readMany(t.Context(), c, 10))
		server.delay = 100 * time.Millisecond
		got = append(got, server.readMany(t.Context(), c, 50))
		if want := []int{1, 4, 1, 4}; !slices.Equal(got, want) {
			t.Errorf("background, healthy, slow and recovered: %v, want %v", got, want)
		}
	})
}

func TestRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &slowMAAS{}
		start := time.Now()
		server.readMany(t.Context(), clientWith(t, Options{Rate: 10, Transport: server}), 21)
		if took := time.Since(start).Round(time.Millisecond); took != 2*time.Second {
			t.Errorf("21 requests at 10 a second took %s", took)
		}
	})
}

func TestMayWriteIsAskedAfterTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &slowMAAS{delay: 2 * time.Second}
		errLease, lost := errors.New("the lease is lost"), time.Now().Add(time.Second)
		c := clientWith(t, Options{Concurrency: 1, Transport: server, MayWrite: func(context.Context, Write) error {
			if time.Now().After(lost) {
				return errLease
			}
			return nil
		}})
		go func() { _ = c.Delete(t.Context(), "first") }()
		synctest.Wait()
		if err := c.Delete(t.Context(), "late"); !errors.Is(err, errLease) || IsUncertain(err) {
			t.Errorf("the late write: %v", err)
		}
		if _, err := c.Machine(t.Context(), "read"); err != nil || !slices.Equal(server.asked, []string{"first", "read"}) {
			t.Errorf("asked %v: %v", server.asked, err)
		}
	})
}

func refused(*http.Request) (*http.Response, error) {
	return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
}

func TestOutage(t *testing.T) {
	for name, fail := range map[string]transportFunc{
		"refused": refused, "proxy": always(503, "<html>down</html>"), "gateway": always(502, ""), "key": always(401, "no"),
	} {
		synctest.Test(t, func(t *testing.T) {
			server := &slowMAAS{delay: time.Millisecond, fail: fail}
			var outages []error
			c := clientWith(t, Options{Concurrency: 1, Transport: server, OnOutage: func(cause error) { outages = append(outages, cause) }})
			if server.readMany(t.Context(), c, 100); len(server.asked) != outageAfter {
				t.Errorf("%s: %d of a queue of 100 were sent", name, len(server.asked))
			}
			for range 3600 {
				time.Sleep(time.Second)
				if err := c.Delete(t.Context(), "write"); !IsUnreachable(err) || IsUncertain(err) || errors.Is(err, ErrBadKey) != (name == "key") {
					t.Fatalf("%s: %v", name, err)
				}
			}
			probes := server.at[outageAfter:]
			if len(probes) < 235 || len(probes) > 250 || slices.Contains(server.asked, "write") {
				t.Errorf("%s: %d requests in an hour, the last for %s", name, len(probes), server.asked[len(server.asked)-1])
			}
			server.fail = nil
			time.Sleep(longestProbeGap)
			if err := c.Delete(t.Context(), "write"); err != nil || len(outages) != 1 || !IsUnreachable(outages[0]) {
				t.Errorf("%s: afterwards %v, with the outages %v", name, err, outages)
			}
		})
	}
}

func TestNoOutage(t *testing.T) {
	server := &slowMAAS{}
	c := clientWith(t, Options{Transport: server, OnOutage: func(cause error) { t.Errorf("an outage: %v", cause) }})
	for _, fail := range []transportFunc{always(500, "oops"), always(503, "No rack controllers can access the BMC of node a")} {
		server.fail = fail
		server.readMany(t.Context(), c, 10)
	}
	for range 10 {
		for _, server.fail = range []transportFunc{always(504, ""), nil} {
			server.readMany(t.Context(), c, 1)
		}
	}
}

func TestFlowsShareTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &slowMAAS{}
		c := clientWith(t, Options{Rate: 4, Transport: server})
		var all sync.WaitGroup
		for name, flow := range map[string]Flow{"a": {"a", Bulk}, "b": {"b", Bulk}, "small": {"a", Normal}} {
			for range 100 {
				all.Go(func() { _ = c.Delete(WithFlow(t.Context(), flow), name) })
			}
			synctest.Wait()
		}
		all.Wait()
		got := map[string]int{}
		for _, name := range server.asked[10:70] {
			got[name]++
		}
		if got["a"] != 10 || got["b"] != 10 || got["small"] != 40 {
			t.Errorf("60 turns went to %v", got)
		}
	})
}

func TestTheEventLogDoesNotTakeAllOfALowRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clientWith(t, Options{Rate: 0.5, Transport: &slowMAAS{}})
		polling, stop := context.WithTimeout(WithPriority(t.Context(), Watch), time.Minute)
		defer stop()
		go func() {
			for polling.Err() == nil {
				_, _ = c.Machine(polling, "abc")
			}
		}()
		synctest.Wait()
		for _, priority := range []Priority{Normal, Bulk, Background} {
			if _, _ = c.Machine(WithPriority(t.Context(), priority), "abc"); polling.Err() != nil {
				t.Errorf("priority %d had no turn while the log was polled", priority)
			}
		}
	})
}
