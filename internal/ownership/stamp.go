package ownership

import (
	"context"
	"fmt"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// A backup knows nothing of what came after it, but MAAS does: each renewal, and the end of each intent that
// could stop a machine if it ran again, raises the allocation's stamp, and one member carries that as an annotation.

// Compare returns an allocation once its members have been read since a time, and its stamp held against theirs.
func (m *Manager) Compare(ctx context.Context, name string, since time.Time) (*model.Allocation, error) {
	var ids []string
	for _, record := range m.fleet.Members(name) {
		ids = append(ids, record.SystemID)
	}
	if err := m.fleet.ReadSince(ctx, since, ids...); err != nil {
		return nil, err
	}
	return m.NoteStamps(ctx, name)
}

// NoteStamps compares by what is known, and asks for a person for as long as the record is stale.
func (m *Manager) NoteStamps(ctx context.Context, name string) (*model.Allocation, error) {
	members := m.fleet.Members(name)
	allocation, err := m.store.UpdateAllocation(ctx, name, func(allocation *model.Allocation) string {
		for _, record := range members {
			if stamp := record.Stamp(); stamp > allocation.Stamp {
				allocation.StampInMAAS = max(allocation.StampInMAAS, stamp)
			}
		}
		return ""
	})
	if err != nil || allocation == nil {
		return allocation, err
	}
	var attention api.Attention
	if allocation.Stale() {
		attention = api.Attention{Reason: model.ReasonStale, Message: Stale(allocation).Error()}
	}
	for _, record := range members {
		if err == nil && allocation.Stale() != (record.Hold.Attention.Reason == model.ReasonStale) {
			err = m.Attend(ctx, record, attention)
		}
	}
	return allocation, err
}

// Attend sets or clears what a person should know of a held machine.
func (m *Manager) Attend(ctx context.Context, record *model.MachineRecord, attention api.Attention) error {
	_, err := m.store.UpdateMachine(ctx, record.SystemID, func(latest *model.MachineRecord) string {
		if latest.Held() && latest.Hold.Token == record.Hold.Token {
			latest.Hold.Attention = attention
		}
		return ""
	})
	return err
}

// Stale is the error for an allocation whose record MAAS is ahead of.
func Stale(allocation *model.Allocation) *api.Error {
	return model.Hinted(api.CodeWrongState, "make sure that no other agent serves this site, then renew it (ttl: none for no lease) or release it",
		"allocation %s was renewed, deployed or powered at %s, and these records, from a backup or a copy, have missed that",
		allocation.Name, time.UnixMilli(allocation.StampInMAAS).UTC().Format(time.RFC3339))
}

// WriteStamp annotates a machine that has just been found to be ours.
func (m *Manager) WriteStamp(ctx context.Context, record *model.MachineRecord, stamp int64) error {
	return m.fleet.Write(ctx, record.SystemID, func() (*model.Machine, error) {
		return m.maas.Annotate(ctx, record.SystemID, map[string]string{model.StampKey: stampOn(record, stamp)})
	})
}

func stampOn(record *model.MachineRecord, stamp int64) string {
	return fmt.Sprint(record.Hold.Token, " ", stamp)
}
