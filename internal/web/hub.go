package web

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sort"
	"sync"

	"github.com/maas-agent/maas-agent/api"
)

const (
	// feedSize is how many bytes of events are kept for all clients together,
	// and so how far one may fall behind before it is dropped.
	feedSize = 8 << 20
	// batchSize bounds what a stalled client keeps from being freed.
	batchSize = 64 << 10
	// maxStreams keeps event streams from taking all of the process's file descriptors.
	maxStreams = 1000
)

var (
	errTooSlow   = errors.New("the client fell too far behind")
	errFeedEnded = errors.New("the agent's event stream ended")
)

// hub gives all live clients one feed, which runs only while it has any.
type hub struct {
	backend Backend
	log     *slog.Logger

	mu      sync.Mutex
	feed    *feed
	streams int
}

// join returns the shared feed, starting one after newest if none runs. Call leave when done with it.
func (h *hub) join(newest uint64) (*feed, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.streams >= maxStreams {
		return nil, refuse(http.StatusTooManyRequests, api.CodeQuota,
			fmt.Sprintf("the agent already serves %d event streams", maxStreams), "follow the events on NATS")
	}
	if h.feed == nil || h.feed.ended() {
		h.feed = h.start(newest)
	}
	h.streams++
	h.feed.clients++
	return h.feed, nil
}

func (h *hub) leave(f *feed) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.streams--
	if f.clients--; f.clients > 0 {
		return
	}
	f.stop()
	if h.feed == f {
		h.feed = nil
	}
}

func (h *hub) start(after uint64) *feed {
	ctx, stop := context.WithCancel(context.Background())
	f := &feed{floor: after, grown: make(chan struct{}), done: make(chan struct{}), stop: stop}
	go func() {
		defer close(f.done)
		if err := h.backend.Events(ctx, after, f.add); ctx.Err() == nil {
			h.log.Warn("event streams closed; their clients will resume", "error", err)
		}
	}()
	return f
}

// frame is an event as it is written to every client.
type frame struct {
	sequence uint64
	text     []byte
	// topic is nil for a frame that has no event.
	topic *topic
}

func newFrame(event api.Event) (frame, error) {
	// Marshal compacts the data and escapes line breaks, so that an event is one line.
	data, err := json.Marshal(event)
	if err != nil {
		return frame{}, fmt.Errorf("encode event %d: %w", event.Sequence, err)
	}
	return frame{event.Sequence, fmt.Appendf(nil, "id: %d\ndata: %s\n\n", event.Sequence, data), new(topicOf(event))}, nil
}

// feed keeps the newest events. Each client reads at its own place, so adding waits for none.
type feed struct {
	stop context.CancelFunc
	done chan struct{}
	// clients is guarded by the hub.
	clients int

	mu sync.Mutex
	// frames holds every event after floor.
	frames []frame
	floor  uint64
	size   int
	// grown is closed and replaced when an event is added.
	grown chan struct{}
}

func (f *feed) add(event api.Event) error {
	next, err := newFrame(event)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.frames = append(f.frames, next)
	f.size += len(next.text)
	for f.size > feedSize {
		f.floor = f.frames[0].sequence
		f.size -= len(f.frames[0].text)
		f.frames[0] = frame{}
		f.frames = f.frames[1:]
	}
	close(f.grown)
	f.grown = make(chan struct{})
	return nil
}

// covers reports whether the feed has every event after sequence.
func (f *feed) covers(sequence uint64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return sequence >= f.floor
}

// after returns the next few frames, and a channel that closes when the feed has grown.
func (f *feed) after(sequence uint64) ([]frame, <-chan struct{}, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if sequence < f.floor {
		return nil, nil, errTooSlow
	}
	first := sort.Search(len(f.frames), func(i int) bool { return f.frames[i].sequence > sequence })
	end := first
	for size := 0; end < len(f.frames) && size < batchSize; end++ {
		size += len(f.frames[end].text)
	}
	return slices.Clone(f.frames[first:end]), f.grown, nil
}

func (f *feed) ended() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}
