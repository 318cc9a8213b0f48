package bus

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/maas-agent/maas-agent/api"
)

const (
	maxWaitingIntents = 100_000
	// smallestStream holds one message of any size.
	smallestStream = 1 << 20
	// repeatWindow is how long an event's id is remembered. It covers a takeover.
	repeatWindow = 10 * time.Minute
	// shortestWindow is the least that NATS allows for remembering ids.
	shortestWindow = 100 * time.Millisecond

	codeNoStorage    jetstream.ErrorCode = 10047
	codeNoPeers      jetstream.ErrorCode = 10005
	codeNotClustered jetstream.ErrorCode = 10074
)

// streamSpec is one of the site's streams.
type streamSpec struct {
	name string
	// shape sets what the agent relies on. An operator's other settings stay.
	shape func(*jetstream.StreamConfig)
	// size is the limit in bytes, for a stream that must have one.
	size int64
}

// Ensure makes or updates the site's streams and buckets. It writes
// nothing when all is as it should be, and several agents may call it at once.
func (b *Bus) Ensure(ctx context.Context) error {
	// The intent stream is last, so that whoever can submit can also follow.
	for _, spec := range []streamSpec{
		{b.leases.stream(), b.leases.shape, smallestStream},
		{b.records.stream(), b.records.shape, 1 << 30},
		{b.site.EventStream(), b.shapeEvents, 1 << 30},
		{b.site.IntentStream(), b.shapeIntents, 256 << 20},
	} {
		if err := b.repeat(ctx, func(ctx context.Context) error { return b.ensureStream(ctx, spec) }); err != nil {
			return fmt.Errorf("set up the NATS stream %s: %w", spec.name, explain(err))
		}
	}
	return nil
}

func (b *Bus) ensureStream(ctx context.Context, spec streamSpec) error {
	stream, err := b.js.Stream(ctx, spec.name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		if stream, err = b.createStream(ctx, spec); errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
			stream, err = b.js.Stream(ctx, spec.name)
		}
	}
	if err != nil {
		return err
	}
	current := stream.CachedInfo().Config
	wanted := current
	spec.shape(&wanted)
	// Never fewer: one agent started without nats.replicas must not strip a cluster of its copies.
	wanted.Replicas = max(wanted.Replicas, b.replicas)
	if reflect.DeepEqual(wanted, current) {
		return nil
	}
	if _, err = b.account(ctx); err == nil {
		_, err = b.js.UpdateStream(ctx, wanted)
	}
	return err
}

func (b *Bus) createStream(ctx context.Context, spec streamSpec) (jetstream.Stream, error) {
	account, err := b.account(ctx)
	if err != nil {
		return nil, err
	}
	fresh := jetstream.StreamConfig{Name: spec.name, Storage: jetstream.FileStorage, Replicas: b.replicas}
	spec.shape(&fresh)
	// Anyone may send intents while no agent runs, so that stream always has a limit.
	if required, room := b.room(account); required || fresh.Retention == jetstream.WorkQueuePolicy {
		fresh.MaxBytes = min(spec.size, room)
	}
	for {
		// NATS reserves the bytes up front, and does not tell an account how many its servers have left.
		stream, err := b.js.CreateStream(ctx, fresh)
		if fresh.MaxBytes /= 4; fresh.MaxBytes < smallestStream || !hasCode(err, codeNoStorage) && !hasCode(err, codeNoPeers) {
			return stream, err
		}
	}
}

// room says whether the account's streams must have a size, and the most that a new one should take:
// a quarter of what is free, which leaves some for the other streams and for other sites.
func (b *Bus) room(account *jetstream.AccountInfo) (required bool, bytes int64) {
	tier, copies := account.Tier, int64(b.replicas)
	if own, tiered := account.Tiers[fmt.Sprint("R", b.replicas)]; tiered {
		tier, copies = own, 1
	}
	bytes = math.MaxInt64
	if limit := tier.Limits.MaxStore; limit > 0 {
		bytes = max((limit-int64(tier.ReservedStore)*copies)/copies/4, smallestStream)
	}
	if limit := tier.Limits.StoreMaxStreamBytes; limit > 0 {
		bytes = min(bytes, limit)
	}
	return tier.Limits.MaxBytesRequired, bytes
}

var errOldServer = errors.New("the NATS server is too old: maas-agent needs 2.11 or later")

// account also checks JetStream's version, which behind a leaf node is not that of the connected server.
func (b *Bus) account(ctx context.Context) (*jetstream.AccountInfo, error) {
	account, err := b.js.AccountInfo(ctx)
	if err == nil && account.API.Level == 0 { // Levels began with 2.11.
		return nil, errOldServer
	}
	return account, err
}

// Check says why the agent could not use this NATS, and changes nothing.
func (b *Bus) Check(ctx context.Context) error {
	if _, err := b.account(ctx); err != nil {
		return explain(err)
	}
	if b.replicas > 1 && b.prefix == jetstream.DefaultAPIPrefix && b.nc.ConnectedClusterName() == "" {
		return fmt.Errorf("nats.replicas is %d, and this NATS server is not in a cluster: set it to 1", b.replicas)
	}
	return nil
}

func (b *Bus) shapeIntents(c *jetstream.StreamConfig) {
	c.Subjects = []string{b.site.IntentSubject(">", "")}
	c.Retention = jetstream.WorkQueuePolicy
	c.Discard, c.MaxAge = jetstream.DiscardNew, 0
	// Senders set no message id. With no window to speak of, one that does shadows nobody later.
	c.Duplicates = shortestWindow
	// NATS reports "no limit" as -1, so 0 is a stream that is yet to be made.
	if c.MaxMsgs == 0 {
		c.MaxMsgs, c.MaxMsgSize = maxWaitingIntents, 2*api.MaxRequestSize
	}
}

func (b *Bus) shapeEvents(c *jetstream.StreamConfig) {
	c.Subjects = []string{b.site.EventsSubject()}
	c.MaxAge, c.Duplicates = b.retention, repeatWindow
	if b.retention > 0 {
		c.Duplicates = min(repeatWindow, b.retention)
	}
	// Clients read with direct gets, and can see a hole only at the start.
	c.AllowDirect, c.DenyDelete = true, true
}

// explain adds what to do to the refusals that an operator meets first.
func explain(err error) error {
	switch {
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, jetstream.ErrJetStreamNotEnabled),
		errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return fmt.Errorf("%w; enable JetStream on the server and for the agent's account, or across a leaf node check nats.domain", err)
	case hasCode(err, codeNotClustered):
		return fmt.Errorf("%w; set nats.replicas to 1, or use a NATS cluster", err)
	}
	return err
}
