package web

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

const (
	// stallTimeout is how long a client may take over one batch of events.
	stallTimeout = 10 * time.Second
	// heartbeat keeps proxies from closing a quiet stream, and lets clients tell it from a dead one.
	heartbeat = 15 * time.Second
)

var errCaughtUp = errors.New("caught up")

// events serves the event stream as server-sent events until serving ends.
func (s *Server) events(serving context.Context) handler {
	return func(w http.ResponseWriter, r *http.Request, _ string) error {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(serving, cancel)()

		client := &stream{w: w, control: http.NewResponseController(w)}
		err := s.follow(ctx, r, client)
		if !client.opened {
			return err
		}
		if errors.Is(err, errTooSlow) || errors.Is(err, os.ErrDeadlineExceeded) {
			s.log.Info("dropped a slow event stream client", "remote", r.RemoteAddr, "sequence", client.sequence)
		}
		return nil
	}
}

func (s *Server) follow(ctx context.Context, r *http.Request, client *stream) error {
	wanted := &client.filter
	values, err := readParameters(r.URL.RawQuery, map[string]*string{"after": new(string), "allocation": &wanted.allocation, "caller": &wanted.caller}, "type")
	if err == nil {
		err = wanted.addTypes(values["type"])
	}
	if err != nil {
		return err
	}
	after, resuming, err := resumePoint(r, values)
	if err != nil {
		return err
	}
	asking, cancel := context.WithTimeout(ctx, backendTimeout)
	newest, err := s.backend.Sequence(asking)
	cancel()
	if err != nil {
		return err
	}
	if after > newest {
		// The sequence is from a stream that has since been made anew.
		return api.ErrGap
	}
	if r.Method == http.MethodHead {
		return client.send()
	}
	live, err := s.hub.join(newest)
	if err != nil {
		return err
	}
	defer s.hub.leave(live)

	client.sequence = after
	if !resuming {
		// This id lets a client that is cut off before its first event resume too.
		if err := client.send(place(newest)); err != nil {
			return err
		}
	}
	if err := client.catchUp(ctx, s.backend, live); err != nil {
		return err
	}
	return client.keepUp(ctx, live)
}

// resumePoint prefers Last-Event-ID, since a browser reconnects to the URL that it began with.
func resumePoint(r *http.Request, values url.Values) (after uint64, resuming bool, err error) {
	text := cmp.Or(r.Header.Get("Last-Event-ID"), values.Get("after"))
	if text == "" {
		return 0, false, nil
	}
	if after, err = strconv.ParseUint(text, 10, 64); err != nil {
		return 0, false, invalid("after", "Last-Event-ID and after take a sequence number", "use an event's id line, or a list's sequence")
	}
	return after, true, nil
}

// stream is one client's event stream.
type stream struct {
	w       http.ResponseWriter
	control *http.ResponseController
	// opened is false until the headers are sent, so that a gap can still be a status.
	opened bool
	// sequence is that of the last event sent or passed over.
	sequence uint64
	filter   filter
}

// place tells a client how far it has come, without an event.
func place(sequence uint64) frame {
	return frame{sequence: sequence, text: fmt.Appendf(nil, "id: %d\n\n", sequence)}
}

// catchUp reads from the backend the events that are older than the live feed.
func (c *stream) catchUp(ctx context.Context, backend Backend, live *feed) error {
	if live.covers(c.sequence) {
		return c.send()
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	err := backend.Events(ctx, c.sequence, func(event api.Event) error {
		next, err := newFrame(event)
		if err == nil {
			err = c.send(next)
		}
		if err == nil && live.covers(c.sequence) {
			err = errCaughtUp
		}
		if err != nil {
			stop(err)
		}
		return err
	})
	err = cmp.Or(context.Cause(ctx), err, errFeedEnded)
	if errors.Is(err, errCaughtUp) {
		return nil
	}
	return err
}

func (c *stream) keepUp(ctx context.Context, live *feed) error {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	for ctx.Err() == nil {
		frames, grown, err := live.after(c.sequence)
		if err != nil {
			return err
		}
		if len(frames) == 0 {
			select {
			case <-grown:
				continue
			case <-ctx.Done():
				continue
			case <-live.done:
				return errFeedEnded
			case <-ticker.C:
				frames = []frame{{sequence: c.sequence, text: []byte(": alive\n\n")}}
				if !c.filter.takesAll() {
					frames = append(frames, place(c.sequence)) // Its last event may expire long before it resumes.
				}
			}
		}
		if err := c.send(frames...); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (c *stream) send(frames ...frame) error {
	if !c.opened {
		c.opened = true
		c.w.Header().Set("Content-Type", "text/event-stream")
		// nginx would hold events back until its buffer was full.
		c.w.Header().Set("X-Accel-Buffering", "no")
	}
	if err := c.control.SetWriteDeadline(time.Now().Add(stallTimeout)); err != nil {
		return err
	}
	for _, next := range frames {
		if next.topic == nil || c.filter.takes(*next.topic) {
			if _, err := c.w.Write(next.text); err != nil {
				return err
			}
		}
		c.sequence = next.sequence
	}
	if err := c.control.Flush(); err != nil {
		return err
	}
	// The deadline must outlast the quiet until the next heartbeat, and still bound the stream's last bytes.
	return c.control.SetWriteDeadline(time.Now().Add(heartbeat + stallTimeout))
}
