package fleet

import (
	"context"
	"sync"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// maxHints wait at a time. More are dropped, and the event log and the polls make up for them.
	maxHints = 100
	// hintShare keeps hints to one part in this many of MAAS's time, however many come.
	hintShare = 4
)

type hints struct {
	mu   sync.Mutex
	refs map[api.MachineRef]struct{}
	wake chan struct{}
}

// Hint asks for a machine to be read soon.
func (f *Fleet) Hint(ref api.MachineRef) {
	f.hints.mu.Lock()
	if len(f.hints.refs) < maxHints {
		f.hints.refs[ref] = struct{}{}
	}
	f.hints.mu.Unlock()
	notify(f.hints.wake)
}

func (f *Fleet) runHints(ctx context.Context) {
	for {
		select {
		case <-f.hints.wake:
		case <-ctx.Done():
			return
		}
		f.hints.mu.Lock()
		refs := f.hints.refs
		f.hints.refs = map[api.MachineRef]struct{}{}
		f.hints.mu.Unlock()

		metered, spent := maas.Meter(background(ctx))
		f.warn(ctx, "following a hint", f.followHints(metered, refs))
		model.Sleep(ctx, max(time.Second, spent()*(hintShare-1)))
	}
}

// followHints makes at most one request for each kind of key.
func (f *Fleet) followHints(ctx context.Context, refs map[api.MachineRef]struct{}) error {
	var ids, macs, hostnames []string
	census := false
	for ref := range refs {
		candidates := f.candidates(f.KeysOf(ctx, &ref, nil))
		switch {
		case len(candidates) > 0:
			ids = model.With(ids, candidates...)
		case ref.MAC != "":
			macs = append(macs, ref.MAC)
		case ref.Hostname != "":
			hostnames = append(hostnames, shortName(ref.Hostname))
		default:
			census = true
		}
	}
	if census {
		f.censusIfDue(ctx)
	}
	if err := f.read(ctx, ids); err != nil {
		return err
	}
	for _, filter := range []maas.Filter{{MACs: macs}, {Hostnames: hostnames}} {
		if len(filter.MACs)+len(filter.Hostnames) == 0 {
			continue
		}
		if _, err := f.Search(ctx, filter); err != nil {
			return err
		}
	}
	return nil
}
