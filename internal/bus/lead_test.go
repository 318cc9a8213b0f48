package bus

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/bus/bustest"
)

var (
	// A brief lease lapses while the test waits, and a lasting one never does.
	brief = LeadOptions{TTL: 600 * time.Millisecond, Renew: 200 * time.Millisecond, Grace: time.Hour}
	// Renew also bounds the one try at giving the lease up, which must not fail on a busy host.
	lasting = LeadOptions{TTL: time.Hour, Renew: time.Second}
)

type leadership struct {
	ctx  context.Context
	held func() error
	// end makes the leadership return.
	end chan error
}

type candidate struct {
	wins chan leadership
	stop func()
}

func startCandidate(t testing.TB, b *Bus, options LeadOptions) candidate {
	c := candidate{wins: make(chan leadership, 100)}
	c.stop = background(t, func(ctx context.Context) {
		_ = b.Lead(ctx, options, func(ctx context.Context, held func() error) error {
			end := make(chan error)
			c.wins <- leadership{ctx, held, end}
			select {
			case err := <-end:
				return err
			case <-ctx.Done():
				return nil
			}
		})
	})
	return c
}

// line is a connection that a test can stall: wholly, or only its replies.
type line struct {
	reads, writes sync.RWMutex
}

type lineConn struct {
	net.Conn
	line *line
}

func (l *line) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return lineConn{conn, l}, err
}

func (c lineConn) Read(data []byte) (int, error) {
	count, err := c.Conn.Read(data)
	c.line.reads.RLock()
	defer c.line.reads.RUnlock()
	return count, err
}

func (c lineConn) Write(data []byte) (int, error) {
	c.line.writes.RLock()
	defer c.line.writes.RUnlock()
	return c.Conn.Write(data)
}

func stall(t testing.TB, direction *sync.RWMutex) (resume func()) {
	direction.Lock()
	resume = sync.OnceFunc(direction.Unlock)
	t.Cleanup(resume)
	return resume
}

func leaseRevision(t testing.TB, b *Bus) uint64 {
	entry, err := b.leases.Get(t.Context(), leaseKey)
	must(t, err)
	return entry.Revision
}

func awaitRenewals(t testing.TB, b *Bus, count uint64) {
	t.Helper()
	from := leaseRevision(t, b)
	bustest.Eventually(t, "renewals", func() bool { return leaseRevision(t, b) >= from+count })
}

func TestOneLeadsAndAStandbyTakesOverWhenItStops(t *testing.T) {
	t.Parallel()
	node := bustest.Start(t)
	b := opened(t, node.Connect(), config.Default())
	first := startCandidate(t, b, lasting)
	old := receive(t, first.wins)
	standby := startCandidate(t, opened(t, node.Connect(), config.Default()), lasting)
	otherSite := startCandidate(t, opened(t, node.Connect(), siteConfig("other", 1)), lasting)
	must(t, receive(t, otherSite.wins).held())
	awaitRenewals(t, b, 3)
	must(t, old.held())
	same(t, "the standby's wins", len(standby.wins), 0)

	first.stop()
	is(t, old.held(), ErrLeaseLost)
	must(t, receive(t, standby.wins).held())
}

func TestAFrozenLeaderHoldsNothingOnceAStandbyLeads(t *testing.T) {
	t.Parallel()
	node, wire := bustest.Start(t), &line{}
	old := receive(t, startCandidate(t, opened(t, node.Connect(nats.SetCustomDialer(wire)), config.Default()), brief).wins)
	thaw := stall(t, &wire.writes)
	b := opened(t, node.Connect(), config.Default())
	patient := brief
	patient.Renew = 50 * time.Millisecond
	receive(t, startCandidate(t, b, patient).wins)
	is(t, old.held(), ErrLeaseLapsed)
	thaw()
	bustest.Eventually(t, "the old leadership to end", func() bool {
		same(t, "the old leader may write", old.held() == nil, false)
		return old.ctx.Err() != nil
	})
	is(t, context.Cause(old.ctx), ErrLeaseLost)
}

func TestALostReplyDoesNotCostTheLease(t *testing.T) {
	t.Parallel()
	node, wire := bustest.Start(t), &line{}
	leader := receive(t, startCandidate(t, opened(t, node.Connect(nats.SetCustomDialer(wire)), config.Default()), brief).wins)
	resume := stall(t, &wire.reads)
	bustest.Eventually(t, "the lease to lapse", func() bool { return leader.held() != nil })
	resume()
	awaitRenewals(t, opened(t, node.Connect(), config.Default()), 2)
	bustest.Eventually(t, "the same leadership to hold the lease again", func() bool { return leader.held() == nil })
	must(t, leader.ctx.Err())
}

func TestALongOutageEndsLeadingUntilTheNextElection(t *testing.T) {
	t.Parallel()
	node, options := bustest.Start(t), brief
	options.Grace = time.Millisecond
	leader := startCandidate(t, opened(t, node.Connect(), config.Default()), options)
	first := receive(t, leader.wins)
	node.Stop()
	receive(t, first.ctx.Done())
	node.Restart()
	receive(t, leader.wins)
}

func TestADeletedLeaseOrAnErrorEndsLeadingUntilTheNextElection(t *testing.T) {
	t.Parallel()
	b := opened(t, bustest.Start(t).Connect(), config.Default())
	leader := startCandidate(t, b, lasting)
	receive(t, leader.wins).end <- errors.New("the store is away")
	next := receive(t, leader.wins)
	must(t, b.js.DeleteStream(t.Context(), b.leases.stream()))
	receive(t, next.ctx.Done())
	must(t, receive(t, leader.wins).held())
}

func TestAloneTakesTheLeaseAtOnceAndKeepsItWhenSlow(t *testing.T) {
	t.Parallel()
	node, wire := bustest.Start(t), &line{}
	b := ensured(t, node.Connect(), config.Default())
	must(t, second(b.leases.Put(t.Context(), leaseKey, []byte(`{"agent":"killed"}`), 0)))
	alone := lasting
	alone.Alone = true
	first := startCandidate(t, b, alone)
	receive(t, first.wins)
	first.stop()

	alone.TTL = time.Nanosecond
	leader := receive(t, startCandidate(t, opened(t, node.Connect(nats.SetCustomDialer(wire)), config.Default()), alone).wins)
	resume := stall(t, &wire.writes)
	must(t, leader.held())
	resume()
	awaitRenewals(t, b, 2)
	must(t, leader.ctx.Err())
}

func TestTheLeaseIsKeptUntilTheLeaderHasReturned(t *testing.T) {
	t.Parallel()
	b := opened(t, bustest.Start(t).Connect(), config.Default())
	ctx, cancel := context.WithCancel(t.Context())
	var returned atomic.Bool
	must(t, b.Lead(ctx, lasting, func(_ context.Context, held func() error) error {
		cancel()
		awaitRenewals(t, b, 2)
		returned.Store(true)
		return held()
	}))
	entry, err := b.leases.Get(t.Context(), leaseKey)
	must(t, err)
	same(t, "returned, and given up", []bool{returned.Load(), len(entry.Value) == 0}, []bool{true, true})
}

// BenchmarkTakeover times a standby's takeover with the default timings.
func BenchmarkTakeover(b *testing.B) {
	for _, how := range []string{"killed", "stopped"} {
		b.Run(how, func(b *testing.B) {
			node := bustest.Start(b)
			nc := node.Connect()
			leader := startCandidate(b, opened(b, nc, config.Default()), LeadOptions{})
			receive(b, leader.wins)
			for b.Loop() {
				b.StopTimer()
				next := opened(b, node.Connect(), config.Default())
				standby := startCandidate(b, next, LeadOptions{})
				awaitRenewals(b, next, 1)
				b.StartTimer()
				if how == "killed" {
					nc.Close()
				}
				leader.stop()
				receive(b, standby.wins)
				leader, nc = standby, next.nc
			}
		})
	}
}
