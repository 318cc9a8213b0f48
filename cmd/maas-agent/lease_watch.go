package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// lookTimeout bounds one query for the allocation.
	lookTimeout = 5 * time.Second
	// lookAgain is the pause after a query or a watch has failed.
	lookAgain = time.Second
)

// beingReleased are the statuses of a member that is lost to the command, though its allocation may hold it for hours yet.
var beingReleased = []model.Status{model.StatusReleasing, model.StatusDiskErasing, model.StatusFailedReleasing, model.StatusFailedDiskErasing}

// watch goes on until ctx ends, or one of the machines is lost. A renewal would not tell: it succeeds while any is left.
func (l lease) watch(ctx context.Context, machines []api.IntentMachine, lose func(error)) {
	for {
		if loss := l.awaitLoss(ctx, machines); loss != nil {
			lose(loss)
			return
		}
		select {
		case <-time.After(lookAgain):
		case <-ctx.Done():
			return
		}
	}
}

// awaitLoss returns nil if it can no longer follow the allocation. An outage is no loss.
func (l lease) awaitLoss(ctx context.Context, machines []api.IntentMachine) (loss error) {
	first, sequence, err := l.allocation(ctx)
	if err != nil {
		return nil
	}
	if loss = l.loss(first, machines); loss != nil {
		return loss
	}
	options := api.WatchOptions{After: sequence, Subject: l.conn.site.EventSubject("allocation", l.deploy.ID, "*")}
	_ = l.conn.Watch(ctx, options, func(event api.Event) error {
		var news api.Allocation
		if json.Unmarshal(event.Data, &news) == nil && news.Revision > first.Revision {
			loss = l.loss(news, machines)
		}
		return loss
	})
	return loss
}

// allocation returns the record, which is empty once it is released, and the place in the events to go on from.
func (l lease) allocation(ctx context.Context) (allocation api.Allocation, sequence uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	page, err := l.conn.Allocations(ctx, api.Query{Name: l.deploy.ID})
	if len(page.Items) > 0 {
		allocation = page.Items[0]
	}
	return allocation, page.Sequence, err
}

// loss says why the allocation no longer has all of the command's machines, or is nil.
func (l lease) loss(allocation api.Allocation, machines []api.IntentMachine) error {
	if allocation.State != model.AllocationActive {
		return fmt.Errorf("allocation %s has been released", l.deploy.ID)
	}
	for _, m := range machines {
		at := slices.IndexFunc(allocation.Machines, func(member api.MachineSummary) bool { return member.SystemID == m.SystemID })
		if at >= 0 && !slices.Contains(beingReleased, model.Status(allocation.Machines[at].Status)) {
			continue
		}
		for _, drift := range slices.Backward(allocation.Drift) {
			if drift.SystemID == m.SystemID && drift.What != "renamed" && drift.What != "locked" {
				return errors.New(drift.Message)
			}
		}
		return fmt.Errorf("%s (%s) was released from allocation %s", m.Hostname, m.SystemID, l.deploy.ID)
	}
	return nil
}
