package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

const tombstonePrefix = "tombstones"

// tombstones holds the JSON of a model.Intent for each id, so that a lookup decodes only one.
type tombstones map[string]json.RawMessage

// tombstoneKey spreads the ids over 65,536 keys, which hold some 100 million between
// them. NATS keeps every key in memory, so a key for each id would grow without end.
func tombstoneKey(id string) string {
	sum := sha256.Sum256([]byte(id))
	return fmt.Sprintf("%s.%x", tombstonePrefix, sum[:2])
}

// Prune replaces an ended intent with its tombstone.
func (s *Store) Prune(ctx context.Context, intent *model.Intent) error {
	if err := s.addTombstone(ctx, intent.ID(), encode(intent.Tombstone())); err != nil {
		return err
	}
	return s.Intents.Forget(ctx, intent.ID(), func(*model.Intent) bool { return true })
}

func (s *Store) addTombstone(ctx context.Context, id string, record json.RawMessage) error {
	group, revision, err := s.tombstonesWith(ctx, id)
	if err != nil {
		return err
	}
	group[id] = record
	_, err = s.put(ctx, tombstoneKey(id), encode(envelope[tombstones]{Version: formatVersion, Writer: s.writer, Record: &group}), revision)
	return err
}

func (s *Store) findTombstone(ctx context.Context, id string) (*model.Intent, error) {
	group, _, err := s.tombstonesWith(ctx, id)
	if err != nil || group[id] == nil {
		return nil, err
	}
	var intent model.Intent
	if json.Unmarshal(group[id], &intent) != nil || intent.ID() != id {
		// Its content and outcome are lost, but the id must still do no new work.
		return &model.Intent{ //nolint:nilerr // See above.
			Request: api.Request{ID: id}, Phase: model.PhaseEnded, Outcome: api.StateFailed,
			Error: model.Errorf(api.CodeInternal, "the record of this intent is damaged"),
		}, nil
	}
	return &intent, nil
}

func (s *Store) tombstonesWith(ctx context.Context, id string) (group tombstones, revision uint64, err error) {
	entry, err := s.get(ctx, tombstoneKey(id))
	if errors.Is(err, ErrNotFound) {
		return tombstones{}, 0, nil
	} else if err != nil {
		return nil, 0, err
	}
	stored, err := decode[tombstones](entry)
	if err != nil {
		return nil, 0, err
	}
	return *cmp.Or(stored.Record, &tombstones{}), entry.Revision, nil
}
