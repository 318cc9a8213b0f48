// Package simulator is a MAAS region, with its servers, in memory. It answers the 2.0 API as MAAS 3.4 or 3.7
// does, awkward parts included, and shares no code with the agent.
package simulator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"
)

// The API keys of the admins admin and deputy, and of the plain users user and other.
const (
	AdminKey  = "sim:admin:secret"
	DeputyKey = "sim:deputy:secret"
	UserKey   = "sim:user:secret"
	OtherKey  = "sim:other:secret"
)

// MaxMachines is the most that Options.Machines may ask for.
const MaxMachines = 100_000

// Options says which MAAS to simulate. The zero value is an empty 3.4 in real time.
type Options struct {
	Version  string  // "3.4" (default) or "3.7"
	Machines int     // Ready machines, in the default zone and pool
	Speed    float64 // how many times faster than life; 0 means 1
	Seed     uint64  // the same seed and the same calls give the same ids and names
	// Costs makes each request take as long as on a real MAAS, queued for one worker.
	Costs bool
	// EventLag hides about one event in four for this long, so that ids appear out of order.
	EventLag time.Duration
	// RequestLog is how many of the latest requests Requests keeps: 0 means 100,000 and a negative number none.
	RequestLog int
	// Client makes the call-outs. Without one they go to loopback addresses only.
	Client *http.Client
}

// MAAS is the simulated region. It is an http.Handler and an http.RoundTripper, safe for concurrent use.
type MAAS struct {
	options Options
	v37     bool
	routes  routeTable
	worker  chan struct{} // holds a token while MAAS's one worker is busy
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu sync.Mutex // guards everything below; taken through lock and unlock
	clock
	site
	fleet
	traffic
	random  *rand.Rand
	lastID  map[string]int
	events  []event
	nonces  nonces
	closed  bool
	pending []func() // work that MAAS starts once the current transaction has committed

	rackDown, bmcsDown, composes bool
	erasing                      eraseSettings
	releaseScripts               []releaseScript
	siteKernelOptions            string
	images                       []*image
	vmHosts                      []*vmHost
	bmcDelay, queryDelay         time.Duration
	brokenImages                 map[string]bool

	interceptor     Interceptor
	onStatus        func(systemID, status string)
	onCommissioning func(Snapshot)
	notices         []func() // hook calls, made in order and without the mutex
	notifying       bool
}

// New returns a MAAS with the standard site and options.Machines Ready machines. Close it when done.
func New(options Options) (*MAAS, error) {
	options.Version = cmp.Or(options.Version, "3.4")
	options.Speed = cmp.Or(options.Speed, 1)
	options.RequestLog = cmp.Or(options.RequestLog, 100_000)
	switch {
	case options.Version != "3.4" && options.Version != "3.7":
		return nil, fmt.Errorf("cannot simulate MAAS %q: the versions are 3.4 and 3.7", options.Version)
	case options.Machines < 0 || options.Machines > MaxMachines:
		return nil, fmt.Errorf("machines must be from 0 to %d, not %d", MaxMachines, options.Machines)
	case !(options.Speed >= 0.001) || math.IsInf(options.Speed, 0):
		return nil, errors.New("speed must be a number from 0.001 up")
	}
	if options.Client == nil {
		options.Client = loopbackClient()
	}
	m := &MAAS{
		options:      options,
		v37:          options.Version == "3.7",
		routes:       newRouteTable(),
		worker:       make(chan struct{}, 1),
		fleet:        newFleet(),
		random:       rand.New(rand.NewPCG(options.Seed, 0x6d616173)),
		lastID:       map[string]int{},
		bmcDelay:     powerTime,
		erasing:      eraseSettings{wipe: wipe{secure: true}},
		images:       ubuntuImages(),
		brokenImages: map[string]bool{},
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.buildSite()
	for n := 1; n <= options.Machines; n++ {
		m.AddReady(Server{Serial: fmt.Sprintf("SIM%06d", n)})
	}
	return m, nil
}

// Close stops the clock, ends waiting requests and call-outs, and waits for them. Do not call it from a hook.
func (m *MAAS) Close() {
	m.mu.Lock()
	m.closed = true
	if m.timer != nil {
		m.timer.Stop()
	}
	m.mu.Unlock()
	m.cancel()
	m.running.Wait()
}

// lock takes the mutex and catches up with the clock, so that nobody sees a state that is overdue.
func (m *MAAS) lock() {
	m.mu.Lock()
	m.advance()
}

// unlock commits, then calls the hooks. One goroutine at a time calls them, which keeps them in order
// and lets a hook call back into m.
func (m *MAAS) unlock() {
	m.commit()
	m.arm()
	if !m.notifying {
		m.notifying = true
		for len(m.notices) > 0 {
			notices := m.notices
			m.notices = nil
			m.mu.Unlock()
			for _, notify := range notices {
				notify()
			}
			m.mu.Lock()
		}
		m.notifying = false
	}
	m.mu.Unlock()
}

func (m *MAAS) locked(f func()) {
	m.lock()
	defer m.unlock()
	f()
}

// postCommit puts f off until the reply has been made, which is why MAAS's replies are so often stale.
func (m *MAAS) postCommit(f func()) { m.pending = append(m.pending, f) }

func (m *MAAS) commit() {
	for i := 0; i < len(m.pending); i++ {
		m.pending[i]()
	}
	m.pending = nil
}

// spawn runs f, which must honour m.ctx, without the mutex. The caller holds the mutex.
func (m *MAAS) spawn(f func()) {
	if !m.closed {
		m.running.Go(f)
	}
}

// nextID numbers the rows of one table from 1.
func (m *MAAS) nextID(table string) int {
	m.lastID[table]++
	return m.lastID[table]
}
