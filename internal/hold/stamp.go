package hold

import (
	"context"
	"fmt"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
)

// A backup knows nothing of what came after it, but MAAS does: each renewal, and each deployment that an open
// intent could still undo, raises the allocation's stamp, and one member carries that as an annotation.

// Compare returns an allocation once its members have been read since a time, and its stamp held against theirs.
func (k *Keeper) Compare(ctx context.Context, name string, since time.Time) (*model.Allocation, error) {
	var ids []string
	for _, record := range k.Fleet.Members(name) {
		ids = append(ids, record.SystemID)
	}
	if err := k.Fleet.ReadSince(ctx, since, ids...); err != nil {
		return nil, err
	}
	return k.noteStamps(ctx, name)
}

// noteStamps compares by what is known, and asks for a person for as long as the record is stale.
func (k *Keeper) noteStamps(ctx context.Context, name string) (*model.Allocation, error) {
	members := k.Fleet.Members(name)
	allocation, err := k.Store.UpdateAllocation(ctx, name, func(allocation *model.Allocation) string {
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
			err = k.Attend(ctx, record, attention)
		}
	}
	return allocation, err
}

// Attend sets or clears what a person should know of a held machine.
func (k *Keeper) Attend(ctx context.Context, record *model.MachineRecord, attention api.Attention) error {
	_, err := k.Store.UpdateMachine(ctx, record.SystemID, func(latest *model.MachineRecord) string {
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
		"allocation %s was renewed or deployed at %s, and these records, from a backup or a copy, have missed that",
		allocation.Name, time.UnixMilli(allocation.StampInMAAS).UTC().Format(time.RFC3339))
}

// Unstamped returns the member that is to carry an allocation's stamp, or nil if one does or none can.
// MAAS takes annotations only from the owner.
func (k *Keeper) Unstamped(name string) (carrier *model.MachineRecord) {
	allocation := k.Store.Allocations.Get(name)
	if !allocation.Active() || allocation.Stamp == 0 || allocation.Stale() {
		return nil
	}
	for _, record := range k.Fleet.Members(name) {
		busy := k.Store.Intents.Get(k.Engine.LockedBy(engine.MachineSignal(record.SystemID)))
		leaves := record.Hold.Releasing() || busy != nil && (busy.Request.Kind == api.KindRelease || busy.Undoing())
		switch {
		case !record.Hold.Owned() || !k.LooksOurs(record):
		case record.Stamp() >= allocation.Stamp:
			return nil
		case !leaves && !record.Locked && record.Owner == k.Fleet.Status().User && (carrier == nil || record.Stamp() > carrier.Stamp()):
			carrier = record
		}
	}
	return carrier
}

// Stamp leaves an allocation's stamp in MAAS, and never over a higher one.
func (k *Keeper) Stamp(ctx context.Context, name string) error {
	if k.Unstamped(name) == nil {
		return nil
	}
	allocation, err := k.Compare(ctx, name, k.Engine.Started())
	carrier := k.Unstamped(name)
	if err != nil || carrier == nil {
		return err
	}
	id := carrier.SystemID
	if _, ours, err := k.Ours(ctx, id); err != nil || !ours {
		return err
	}
	if latest := k.Unstamped(name); latest == nil || latest.SystemID != id || latest.Stamp() >= allocation.Stamp {
		return nil // What has changed brings another look.
	}
	return k.Fleet.Write(ctx, id, func() (*model.Machine, error) {
		return k.MAAS.Annotate(ctx, id, map[string]string{model.StampKey: fmt.Sprint(carrier.Hold.Token, " ", allocation.Stamp)})
	})
}
