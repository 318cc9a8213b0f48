package fleet

import (
	"context"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/internal/model"
)

// MAAS gives a BMC's address only with its password, for which it may have to ask Vault. So power control is
// read when a machine is new or has been commissioned, when an intent depends on it, and otherwise seldom.

const (
	// powerLifetime is how long a change of BMC address may go unseen if no intent depends on it.
	powerLifetime = 24 * time.Hour
	// powerChunk machines take MAAS a few seconds even with Vault.
	powerChunk = 100
)

// ReadPower reads a machine's power control now. It alone shows the digest of the login.
func (f *Fleet) ReadPower(ctx context.Context, id string) (model.Power, error) {
	start := time.Now()
	powers, err := f.maas.Powers(ctx, []string{id})
	power, found := powers[id]
	if err != nil || !found {
		return power, err
	}
	return power, f.storePower(ctx, start, id, power)
}

// checkBMCs makes sure, as of since, of the BMCs of the machines that seem to fit the keys. If none does,
// any machine may have been given the address, and must not be taken for a new server.
func (f *Fleet) checkBMCs(ctx context.Context, keys Keys, since time.Time) error {
	if stale := f.stalePowers(f.candidates(keys), since); len(stale) > 0 {
		_, err := f.batches.join(ctx, bmcToken(""), stale, func(ids []string) ([]string, error) { return nil, f.readPowers(ctx, ids, time.Now()) })
		if err != nil {
			return err
		}
	}
	if len(f.candidates(keys)) > 0 {
		return nil
	}
	return f.powers.ensure(ctx, since, neededCensusShare, func(ctx context.Context) error {
		var ids []string
		for _, record := range f.store.Machines.All() {
			ids = append(ids, record.SystemID)
		}
		return f.readPowers(ctx, ids, since)
	})
}

// refreshPowers reads the power control that has outlived powerLifetime. A restart counts as a read.
func (f *Fleet) refreshPowers(ctx context.Context, ids []string) error {
	if time.Since(f.started) < powerLifetime {
		return nil
	}
	return f.readPowers(ctx, ids, time.Now().Add(-powerLifetime))
}

// stalePowers picks the known machines whose power control has not been read since then.
func (f *Fleet) stalePowers(ids []string, since time.Time) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		return f.store.Machines.Get(id) == nil || f.lastRead(id).power.After(since)
	})
}

func (f *Fleet) readPowers(ctx context.Context, ids []string, since time.Time) error {
	for chunk := range slices.Chunk(f.stalePowers(ids, since), powerChunk) {
		var known []*model.MachineRecord
		for _, id := range chunk {
			if record := f.store.Machines.Get(id); record != nil {
				known = append(known, record)
			}
		}
		start := time.Now()
		powers, err := f.maas.Powers(ctx, chunk)
		if err != nil {
			return err
		}
		missing, err := f.storePowers(ctx, start, known, powers)
		if err == nil {
			err = f.read(ctx, missing)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// storePowers takes in a read begun at start, and returns those of the machines known before it that it lacks.
func (f *Fleet) storePowers(ctx context.Context, start time.Time, known []*model.MachineRecord, powers map[string]model.Power) (missing []string, err error) {
	if err := f.mayStore(ctx, false); err != nil {
		return nil, err
	}
	for _, before := range known {
		power, listed := powers[before.SystemID]
		if !listed {
			missing = append(missing, before.SystemID)
			continue
		}
		// Power control that has been read since then may be the newer.
		if record := f.store.Machines.Get(before.SystemID); record != nil && record.Power == before.Power {
			if err := f.storePower(ctx, start, before.SystemID, power); err != nil {
				return nil, err
			}
		}
	}
	return missing, nil
}

func (f *Fleet) storePower(ctx context.Context, start time.Time, id string, power model.Power) error {
	withoutLogin := f.withoutLogin(ctx, power)
	_, err := f.store.UpdateMachine(ctx, id, func(record *model.MachineRecord) string {
		record.Power = withoutLogin
		return ""
	})
	if err == nil {
		f.updateRead(id, func(seen *readState) { seen.power = start })
	}
	return err
}
