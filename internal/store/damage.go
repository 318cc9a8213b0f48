package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// LossKey stands for records that are lost and cannot be named. Its value says what is known.
const LossKey = recordPrefix + ".lost"

// Damage is a stored value that the agent cannot use.
type Damage struct {
	Entry
	Reason string
}

// DamageError keeps an agent from working: it cannot tell what a lost record would have forbidden.
type DamageError struct{ Records []Damage }

func (e *DamageError) Error() string {
	text := fmt.Sprintf("the record %s is damaged: %s", e.Records[0].Key, e.Records[0].Reason)
	if more := len(e.Records) - 1; more > 0 {
		text += fmt.Sprintf(" (and %d more)", more)
	}
	return text + "; restore a backup, or run maas-agent repair"
}

// ExplainDamage keeps a damaged record from seeming a passing fault to whoever has asked. Other errors stay as they are.
func ExplainDamage(err error) error {
	if damage, ok := errors.AsType[*DamageError](err); ok {
		return model.Errorf(api.CodeInternal, "%v", damage)
	}
	return err
}

func damaged(entry Entry, format string, args ...any) error {
	return &DamageError{[]Damage{{entry, fmt.Sprintf(format, args...)}}}
}

// collect adds the damage that err tells of, and returns any other error.
func (e *DamageError) collect(err error) error {
	if found, ok := errors.AsType[*DamageError](err); ok {
		e.Records = append(e.Records, found.Records...)
		return nil
	}
	return err
}

// incomplete finds the records that depend on one that is missing.
func (s *Store) incomplete() (found []Damage) {
	for _, intent := range s.Intents.All() {
		if missing := intent.Tasks - len(s.TasksOf(intent)); intent.Open() && missing > 0 {
			found = append(found, Damage{s.Intents.entry(intent.ID()), fmt.Sprintf("%d of its %d tasks are lost", missing, intent.Tasks)})
		}
	}
	for _, machine := range s.Machines.All() {
		if machine.Held() && s.Allocations.Get(machine.Hold.Allocation) == nil {
			found = append(found, Damage{s.Machines.entry(machine.SystemID), "its allocation " + machine.Hold.Allocation + " is lost"})
		}
	}
	return found
}

// Verify gives the error that Load would, for a new Store, and writes nothing.
func (s *Store) Verify(ctx context.Context) error {
	_, err := s.read(ctx)
	return err
}

// FindDamage reads a new Store's whole bucket, tombstones and history included, and writes nothing.
func (s *Store) FindDamage(ctx context.Context) ([]Damage, error) {
	var found DamageError
	if err := found.collect(s.Verify(ctx)); err != nil {
		return nil, err
	}
	err := s.backend.Load(ctx, tombstonePrefix, func(entry Entry) {
		_, err := decode[tombstones](entry)
		_ = found.collect(err) // A newer format has been refused above.
	})
	for _, prefix := range []string{historyPrefix, erasurePrefix, formerKeyPrefix, spanPrefix, totalPrefix} {
		err = errors.Join(err, s.backend.Load(ctx, prefix, func(entry Entry) {
			_, err := decode[[]struct{}](entry)
			_ = found.collect(err)
		}))
	}
	return found.Records, err
}

// Discard deletes a damaged record, unless it has been written since. An intent's id stays used.
func (s *Store) Discard(ctx context.Context, damage Damage) error {
	if damage.Revision == 0 {
		return fmt.Errorf("NATS can neither read nor delete %s, since its files are damaged: restore a backup, or start with empty state", damage.Key)
	}
	if table, id := splitKey(damage.Key); table == s.Intents.name {
		if err := s.addTombstone(ctx, id, nil); err != nil {
			return err
		}
	}
	return s.backend.Delete(ctx, damage.Key, damage.Revision)
}
