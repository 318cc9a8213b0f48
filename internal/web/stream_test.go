package web

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

// subscriber reads an event stream whose nth event is a machine at revision n.
type subscriber struct {
	t     testing.TB
	lines *bufio.Reader
	last  uint64
}

func subscribe(t testing.TB, conn net.Conn, after uint64) *subscriber {
	t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // Its connection is closed.
	if err != nil || response.StatusCode != http.StatusOK || response.Header.Get("Content-Type") != "text/event-stream" {
		t.Fatalf("the stream began with %+v, %v", response, err)
	}
	return &subscriber{t, bufio.NewReader(response.Body), after}
}

// readTo fails the test on any gap or repeat, and returns the error that cut the stream short.
func (s *subscriber) readTo(sequence uint64) error {
	var id uint64
	for s.last < sequence {
		line, err := s.lines.ReadString('\n')
		if err != nil {
			return err
		}
		switch field, value, _ := strings.Cut(strings.TrimSpace(line), ": "); field {
		case "id":
			id, _ = strconv.ParseUint(value, 10, 64)
		case "data":
			if id != s.last+1 || !strings.HasSuffix(value, fmt.Sprintf(`"revision":%d}}`, id)) {
				s.t.Errorf("event %d came after %d: %.200s", id, s.last, value)
			}
			s.last = id
		}
	}
	return nil
}

func (s *subscriber) want(sequence uint64) {
	s.t.Helper()
	if err := s.readTo(sequence); err != nil {
		s.t.Errorf("the stream ended after event %d of %d: %v", s.last, sequence, err)
	}
}

// churn publishes count changes of one machine, of about size bytes each.
func (a *fakeAgent) churn(count, size int) {
	for range count {
		var revision uint64
		a.with(func() { revision = uint64(len(a.events)) + 1 })
		a.publish("changed", api.Machine{SystemID: "abc123", Description: "\n\nid: 0\n" + strings.Repeat("x", size), Revision: revision})
	}
}

func (r *rig) wantReaders(count int) {
	r.t.Helper()
	synctest.Wait()
	r.agent.with(func() {
		if r.agent.readers != count {
			r.t.Errorf("the agent's events have %d readers, want %d", r.agent.readers, count)
		}
	})
}

func TestStreamStartsWhereItIsAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		p := r.servePipes()
		r.agent.churn(5, 0)
		fresh := subscribe(t, p.send(rawRequest("GET /v1/events")), 5)
		if line, _ := fresh.lines.ReadString('\n'); line != "id: 5\n" {
			t.Errorf("a fresh stream began with %q", line)
		}
		subscribers := []*subscriber{
			fresh,
			subscribe(t, p.send(rawRequest("GET /v1/events?after=0")), 0),
			subscribe(t, p.send(rawRequest("GET /v1/events?after=5")), 5),
			subscribe(t, p.send(rawRequest("GET /v1/events?after=1", "Last-Event-ID: 3")), 3),
		}
		r.agent.churn(2, 0)
		for _, s := range subscribers {
			s.want(7)
		}
		r.wantReaders(1)
	})
}

func TestJoiningInMidRunMissesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		p := r.servePipes()
		r.agent.churn(20, 0)
		var group sync.WaitGroup
		group.Go(func() { r.agent.churn(480, 0) })
		var conns []net.Conn
		for i := range 20 {
			var page api.Page[api.Machine]
			_ = json.Unmarshal(r.do("GET /v1/machines", callerToken, "").Body.Bytes(), &page)
			after := page.Sequence - uint64(i)
			conns = append(conns, p.send(rawRequest(fmt.Sprint("GET /v1/events?after=", after))))
			s := subscribe(t, conns[i], after)
			group.Go(func() { s.want(500) })
		}
		group.Wait()
		r.wantReaders(1)
		for _, conn := range conns {
			_ = conn.Close()
		}
		r.wantReaders(0)
	})
}

func TestExpiredEventsAreAGap(t *testing.T) {
	r := newRig(t)
	r.agent.churn(5, 0)
	r.agent.expired = 3
	r.want(r.do("GET /v1/events", callerToken, "", "Last-Event-ID", "2"), 410, `"gap"`)
	r.want(r.do("GET /v1/events?after=6", callerToken, ""), 410, `"gap"`)
}

func TestSlowSubscribersAreDroppedAndHoldNobodyUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		p := r.servePipes()
		open := func() *subscriber { return subscribe(t, p.send(rawRequest("GET /v1/events?after=0")), 0) }
		quick, behind, stalled := open(), open(), open()
		started := time.Now()
		const events = 20
		for i := range uint64(events) {
			r.agent.churn(1, feedSize/16)
			quick.want(i + 1)
		}
		if waited := time.Since(started); waited > 0 {
			t.Errorf("the quick subscriber waited %s", waited)
		}
		if behind.readTo(events) == nil {
			t.Error("a subscriber that fell out of the feed was kept")
		}
		time.AfterFunc(stallTimeout+time.Second, func() { r.agent.churn(1, 0) })
		quick.want(events + 1)
		if stalled.readTo(1) == nil {
			t.Error("a subscriber that read nothing was kept")
		}
		subscribe(t, p.send(rawRequest(fmt.Sprint("GET /v1/events?after=", behind.last))), behind.last).want(events)
	})
}

func TestQuietStreamOutlivesEveryTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		s := subscribe(t, r.servePipes().send(rawRequest("GET /v1/events")), 0)
		time.AfterFunc(time.Hour, func() { r.agent.churn(1, 0) })
		s.want(1)
	})
}

func TestStreamsEndWithTheirSourceAndWithTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		p := r.servePipes()
		s := subscribe(t, p.send(rawRequest("GET /v1/events")), 0)
		r.agent.with(func() { r.agent.eventsErr = errors.New("NATS restarted") })
		if err := s.readTo(1); !errors.Is(err, io.EOF) {
			t.Errorf("the stream ended with %v", err)
		}

		r.agent.with(func() { r.agent.eventsErr = nil })
		r.agent.churn(1, 0)
		s = subscribe(t, p.send(rawRequest("GET /v1/events", "Last-Event-ID: 0")), 0)
		s.want(1)
		started := time.Now()
		go p.stop()
		if err := s.readTo(2); !errors.Is(err, io.EOF) || time.Since(started) > 0 {
			t.Errorf("the stream ended with %v after %s", err, time.Since(started))
		}
	})
}

func TestStreamsAreCapped(t *testing.T) {
	r := newRig(t)
	r.server.hub.streams = maxStreams
	r.want(r.do("GET /v1/events", callerToken, ""), 429)
}

// BenchmarkTwoHundredStreams reports the heap and stacks that 200 clients add once
// the shared feed is full. The clients' own buffers are counted too.
func BenchmarkTwoHundredStreams(b *testing.B) {
	const clients, round, size = 200, 100, 2000
	inUse := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapInuse+stats.StackInuse) / 1e6
	}
	var added float64
	for b.Loop() {
		r := newRig(b)
		listener := loopback(b)
		stop := r.serve(listener)
		// The events are made first and held back, so that the fake agent's log is not counted.
		r.agent.churn(feedSize/size/round*round, size)
		events := r.agent.events
		r.agent.events = events[:0]
		before := inUse()

		var subscribers []*subscriber
		for range clients {
			conn, err := net.Dial("tcp", listener.Addr().String())
			if err != nil {
				b.Fatal(err)
			}
			b.Cleanup(func() { _ = conn.Close() })
			_, _ = io.WriteString(conn, rawRequest("GET /v1/events"))
			subscribers = append(subscribers, subscribe(b, conn, 0))
		}
		for sent := round; sent <= len(events); sent += round {
			r.agent.with(func() { r.agent.events = events[:sent] })
			for _, s := range subscribers {
				s.want(uint64(sent))
			}
		}
		added = max(added, inUse()-before)
		runtime.KeepAlive(subscribers)
		stop()
	}
	b.ReportMetric(added, "MB-added")
}

func TestStreamFilters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		p := r.servePipes()
		publish := func() {
			r.agent.publish("accepted", api.Intent{ID: "a", Caller: "ci", Allocation: "job"})
			r.agent.publish("created", api.Allocation{Name: "job", Caller: "ci"})
			r.agent.publish("status", api.Machine{SystemID: "abc123", Allocation: "job"})
			r.agent.publish("failed", api.Intent{ID: "b", Allocation: "web"})
		}
		publish()
		// Each ends with the place that a quiet stream tells of.
		streams := map[string]*subscriber{}
		wanted := map[string]string{
			"type=maas.intent.failed": "4 8 8", "type=intent.*": "1 4 5 8 8", "type=machine,*.created": "2 3 6 7 8", "type=agent&type=machine": "3 7 8",
			"allocation=job": "1 2 3 5 6 7 8", "caller=ci": "1 2 5 6 8", "caller=ci&type=allocation": "2 6 8", "allocation=none": "8",
		}
		for query := range wanted {
			streams[query] = subscribe(t, p.send(rawRequest("GET /v1/events?after=0&"+query)), 0)
		}
		publish()
		var readers sync.WaitGroup
		for query, want := range wanted {
			readers.Go(func() {
				var ids []string
				for len(ids) < len(strings.Fields(want)) {
					line, err := streams[query].lines.ReadString('\n')
					if id, isID := strings.CutPrefix(line, "id: "); isID || err != nil {
						ids = append(ids, strings.TrimSpace(id))
					}
				}
				if got := strings.Join(ids, " "); got != want {
					t.Errorf("%s gave %s, want %s", query, got, want)
				}
			})
		}
		readers.Wait()
		for _, query := range []string{"type=", "type=failed", "type=intent.[", "caller=", "allocation=a&allocation=b", "kind=deploy"} {
			r.want(r.do("GET /v1/events?"+query, operatorToken, ""), 400)
		}
	})
}
