package fleet

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

// ErrLearning means that a machine cannot be ruled out until the whole fleet has been read.
var ErrLearning = errors.New("the agent is still learning the fleet")

// Find is LookFor and Match. The machine that it returns has just been read.
func (f *Fleet) Find(ctx context.Context, keys Keys, since time.Time) (*model.MachineRecord, error) {
	if err := f.LookFor(ctx, keys, since); err != nil {
		return nil, err
	}
	record, err := f.Match(keys)
	if record == nil && err == nil && keys.ref.Serial != "" && !f.allRead() {
		return nil, ErrLearning
	}
	return record, err
}

// LookFor asks MAAS what it takes for a match to be sure as of since, because adding, renaming and deleting a machine log nothing.
func (f *Fleet) LookFor(ctx context.Context, keys Keys, since time.Time) error {
	ref := keys.ref
	// Addresses, BMC MACs and serials are no filters in MAAS.
	namesBMC := slices.ContainsFunc(keys.Signals(), func(token string) bool { return strings.HasPrefix(token, "bmc") })
	unfiltered := namesBMC || ref.Serial != "" && len(f.having(serialToken(ref.Serial))) == 0
	if unfiltered {
		if err := f.censusFor(ctx, since); err != nil {
			return err
		}
	}
	if namesBMC {
		if err := f.checkBMCs(ctx, keys, since); err != nil {
			return err
		}
	}
	if err := f.Read(ctx, f.candidates(keys)...); err != nil {
		return err
	}
	if ref.Hostname != "" && len(f.having(HostnameToken(ref.Hostname))) == 0 {
		short, _, _ := strings.Cut(ref.Hostname, ".")
		if _, err := f.Search(ctx, maas.Filter{Hostnames: model.With([]string{short}, strings.ToLower(short))}); err != nil {
			return err
		}
	}
	if ref.MAC == "" || len(f.having(macToken(ref.MAC))) > 0 || unfiltered && f.allRead() {
		return nil
	}
	// The rows of an inventory share their searches, each of which costs MAAS as much as a read.
	_, err := f.batches.join(ctx, macToken(""), []string{ref.MAC}, func(macs []string) ([]string, error) {
		return f.Search(ctx, maas.Filter{MACs: macs})
	})
	return err
}

func (f *Fleet) allRead() bool { return f.Status().Complete && len(f.unreadIDs()) == 0 }

// candidates are the machines, read or not, that seem to fit one of the keys.
func (f *Fleet) candidates(keys Keys) []string {
	var ids []string
	if keys.ref.SystemID != "" {
		ids = append(ids, keys.ref.SystemID)
	}
	for _, key := range keys.list {
		hits, _ := f.hits(key)
		for _, record := range hits {
			ids = model.With(ids, record.SystemID)
		}
	}
	signals := keys.Signals()
	f.mu.Lock()
	defer f.mu.Unlock()
	for id, power := range f.unread {
		if slices.ContainsFunc(powerTokens(power), func(token string) bool { return slices.Contains(signals, token) }) {
			ids = model.With(ids, id)
		}
	}
	return ids
}
