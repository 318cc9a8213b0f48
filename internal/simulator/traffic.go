package simulator

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"
)

// Request is one API request that MAAS has answered.
type Request struct {
	Time        time.Time
	Method      string
	Path        string // in full, from /MAAS/api/2.0/
	Op          string
	Query, Form url.Values
	User        string // admin, user or other; empty when anonymous
	Status      int
	SystemID    string // the machine that it read, changed, made or allocated, if it was one
	Write       bool   // anything but a GET, even if refused
}

// Stats is what clients have asked of MAAS so far.
type Stats struct {
	Requests    int
	EventPolls  int
	Writes      int
	FullLists   int   // lists of machines with no filter
	Bytes       int64 // in reply bodies
	MAASSeconds float64
}

type traffic struct {
	stats    Stats
	requests []Request
}

// Requests returns the latest requests, in the order of their answers.
func (m *MAAS) Requests() []Request {
	m.lock()
	defer m.unlock()
	return slices.Clone(m.requests)
}

// Stats returns the totals since New. MAASSeconds is counted with or without Options.Costs, and ignores Speed.
func (m *MAAS) Stats() Stats {
	m.lock()
	defer m.unlock()
	return m.stats
}

func (m *MAAS) record(c *call, r reply) {
	write := c.method != http.MethodGet
	m.stats.Requests++
	m.stats.Bytes += int64(len(r.body))
	switch {
	case write:
		m.stats.Writes++
	case c.path == apiRoot+"events/":
		m.stats.EventPolls++
	case c.path == apiRoot+"machines/" && len(c.query) == 0:
		m.stats.FullLists++
	}
	if m.options.RequestLog < 0 {
		return
	}
	request := Request{
		Time: m.now, Method: c.method, Path: c.path, Op: c.op, Query: c.query, Form: c.form,
		User: c.user, Status: r.status, Write: write,
	}
	if c.mc != nil {
		request.SystemID = c.mc.systemID
	}
	m.requests = append(m.requests, request)
	m.requests = m.requests[max(0, len(m.requests)-m.options.RequestLog):]
}

func (m *MAAS) takeWorker(ctx context.Context) error {
	select {
	case m.worker <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-m.ctx.Done():
		return net.ErrClosed
	}
}

// charge counts a request's cost. The worker stays busy for all of it, even if the client hangs up.
func (m *MAAS) charge(c *call, answer any, worked chan<- struct{}) {
	seconds := c.cost(answer)
	m.stats.MAASSeconds += seconds
	if m.options.Costs {
		m.after(time.Duration(seconds*float64(time.Second)), func() {
			<-m.worker
			close(worked)
		})
	}
}

// Costs in seconds, fitted to measurements of MAAS 3.4 with 200 and with 1,000 machines.
const (
	cheapCost       = 0.03
	readCost        = 0.375
	emptyListCost   = 0.575
	firstHitCost    = 0.25
	hitCost         = 0.061
	powerRowCost    = 0.0043
	fleetCost       = 0.000125 // for each machine in the fleet, up to the largest that was measured
	largestMeasured = 1000
	rowCost         = 0.001 // not measured: an event or a fabric in a list
)

func (c *call) cost(answer any) float64 {
	fleetSize := fleetCost * float64(min(len(c.machines), largestMeasured))
	switch answer := answer.(type) {
	case []machineJSON:
		hits := float64(len(answer))
		return emptyListCost + fleetSize + firstHitCost*min(hits, 1) + hitCost*hits
	case machineJSON:
		return readCost + fleetSize
	case map[string]powerJSON:
		return cheapCost + powerRowCost*float64(max(len(answer)-1, 0))
	case eventPage:
		return cheapCost + rowCost*float64(answer.Count)
	case []fabricJSON:
		return cheapCost + rowCost*float64(len(answer))
	}
	return cheapCost
}
