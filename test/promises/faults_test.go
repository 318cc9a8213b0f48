package promises

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/maas-agent/maas-agent/internal/store/storetest"
)

const apiRoot = "/MAAS/api/2.0/"

// call is one request to MAAS, or one write to NATS.
type call struct {
	// name is the same for the same call in another run, such as "put r.task.web.0" or "POST machines/8xk3fq/ deploy".
	name          string
	toMAAS, write bool
	// op, machine and form are those of a write to MAAS, and intent is at work on the machine.
	op, machine, intent string
	form                url.Values
}

// fault is what befalls a call. The zero value is nothing.
type fault struct {
	// stall comes before the call arrives.
	stall time.Duration
	// dropped calls never arrive, and late ones only after the caller has had its error.
	dropped, late bool
	// refused is dropped in a way that the caller can tell.
	refused bool
	// unanswered breaks the connection, and status replaces MAAS's answer.
	unanswered bool
	status     int
	// down is for how long the agent crashes at this call.
	down time.Duration
}

// lateBy is how long a late request takes to arrive: long enough to be overtaken, but less than a server takes to boot.
const lateBy = 50 * time.Second / speed

var errCut = errors.New("connection reset")

func (r *rig) faultOf(c call) (f fault) {
	r.locked(func() {
		if r.decide != nil {
			f = r.decide(c)
		}
		if f.late {
			r.ledger.stalled(lateBy)
		}
		r.ledger.stalled(f.stall)
	})
	if f != (fault{}) {
		r.trace("fault at %s: %+v", c.name, f)
	}
	return f
}

// suffer makes a call under a fault, and returns the error of the way there and back.
func (r *rig) suffer(ctx context.Context, f fault, arrive func()) error {
	if f.stall > 0 {
		select {
		case <-time.After(f.stall):
		case <-ctx.Done():
		}
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case f.refused:
		return &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	case f.late:
		r.after(lateBy, arrive)
	case !f.dropped:
		arrive()
	}
	if f.down > 0 {
		r.Crash(f.down)
	}
	if f.down > 0 || f.status == 0 && (f.dropped || f.late || f.unanswered) {
		return errCut
	}
	return nil
}

// wire is the agent's way to MAAS.
type wire struct{ *rig }

func (w wire) RoundTrip(request *http.Request) (*http.Response, error) {
	var body []byte
	if request.Body != nil {
		body, _ = io.ReadAll(request.Body) // It is in memory.
		_ = request.Body.Close()
	}
	again := func(ctx context.Context) *http.Request {
		clone := request.Clone(ctx)
		clone.Body = io.NopCloser(bytes.NewReader(body))
		return clone
	}
	if err := request.Context().Err(); err != nil {
		return nil, err
	}
	c := w.describe(again(request.Context()))
	f := w.faultOf(c)
	answers := make(chan *http.Response, 1)
	err := w.suffer(request.Context(), f, func() {
		answers <- w.auditCall(c, func() *http.Response { //nolint:bodyclose // It is in memory, and the agent closes those that it gets.
			// MAAS finishes what it has begun, whatever becomes of the caller.
			response, _ := w.MAAS.RoundTrip(again(context.WithoutCancel(request.Context())))
			return response
		})
	})
	if err := cmp.Or(err, request.Context().Err()); err != nil {
		return nil, err
	}
	if f.status != 0 {
		return &http.Response{StatusCode: f.status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(http.StatusText(f.status)))}, nil
	}
	if response := <-answers; response != nil {
		return response, nil
	}
	return nil, errCut
}

func (r *rig) describe(request *http.Request) call {
	path := strings.TrimPrefix(request.URL.Path, apiRoot)
	c := call{toMAAS: true, write: request.Method != http.MethodGet, op: request.URL.Query().Get("op")}
	c.name = strings.TrimSpace(request.Method + " " + path + " " + c.op)
	if !c.write {
		return c
	}
	_ = request.ParseMultipartForm(1 << 20) // It reads a plain form too, and then says that it is not multipart.
	c.form = request.Form
	c.machine = cmp.Or(c.form.Get("system_id"), c.form.Get("add"), c.form.Get("remove"))
	if parts := strings.Split(path, "/"); c.machine != "" {
		c.name += " " + c.machine
	} else if parts[0] == "machines" || parts[0] == "nodes" {
		c.machine = parts[1]
	}
	r.locked(func() { c.intent = r.intentAt(c.machine) })
	return c
}

// bucket is the agent's way to NATS.
type bucket struct {
	*storetest.Memory
	rig *rig
}

func (b bucket) Put(ctx context.Context, key string, value []byte, revision uint64) (uint64, error) {
	b.rig.auditValue(key, value)
	return b.through(ctx, "put "+key, func() (uint64, error) { return b.Memory.Put(ctx, key, value, revision) })
}

func (b bucket) Delete(ctx context.Context, key string, revision uint64) error {
	_, err := b.through(ctx, "delete "+key, func() (uint64, error) { return 0, b.Memory.Delete(ctx, key, revision) })
	return err
}

func (b bucket) Publish(ctx context.Context, subject, id string, data []byte) (uint64, error) {
	name := "publish " + strings.TrimPrefix(subject, "maas.default.event.")
	return b.through(ctx, name, func() (uint64, error) { return b.Memory.Publish(ctx, subject, id, data) })
}

func (b bucket) through(ctx context.Context, name string, write func() (uint64, error)) (result uint64, err error) {
	if ctx.Err() != nil {
		return 0, ctx.Err()
	}
	if cut := b.rig.suffer(ctx, b.rig.faultOf(call{name: name, write: true}), func() { result, err = write() }); cut != nil {
		return 0, cut
	}
	return result, err
}
