package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// outageCheck is the time between looks at whether an outage is over.
	outageCheck = 5 * time.Minute
	// witnesses is how many other BMCs in its zone are asked when a member's is dark.
	witnesses = 3
)

// doubts remembers when each allocation was last in an outage, and MAAS last away. A member's time counts from then,
// since those that are still starting up would look as if they had been bad all along.
type doubts struct {
	mu   sync.Mutex
	last map[string]time.Time
}

// everything is the key of a doubt about all allocations.
const everything = ""

func (d *doubts) note(name string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.last[name] = time.Now()
}

func (d *doubts) since(name string, since time.Time) time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.MaxFunc([]time.Time{since, d.last[name], d.last[everything]}, time.Time.Compare)
}

func (d *doubts) forget(name string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.last, name)
}

// outage says why the bad members are not to be judged one by one, or "".
func (c *Controller) outage(allocation *model.Allocation, bad []badMember) string {
	looksBad := func(record *model.MachineRecord) bool {
		return len(record.Hold.Alerts) > 0 || record.Status == model.StatusDeployed && record.PowerState == "error"
	}
	members := c.fleet.Members(allocation.Name)
	total, count := len(members), 0
	for _, record := range members {
		if looksBad(record) || !record.Running() || record.PowerState == "off" {
			count++
		}
	}
	for _, member := range bad {
		if !member.held {
			total, count = total+1, count+1
		}
	}
	if total > 1 && 2*count > total {
		return fmt.Sprintf("%d of its %d members look bad at once", count, total)
	}
	inZone, badInZone := map[string]int{}, map[string]int{}
	for _, record := range c.store.Machines.All() {
		if record.Held() && !record.Quarantined() {
			if inZone[record.Zone]++; looksBad(record) {
				badInZone[record.Zone]++
			}
		}
	}
	for _, member := range bad {
		if count, total := badInZone[member.zone], inZone[member.zone]; count > 1 && 2*count > total {
			return fmt.Sprintf("%d of the %d held machines in zone %s look bad at once", count, total, member.zone)
		}
	}
	return ""
}

// zoneIsDark asks BMCs, for a zone in which the agent has too few members to tell by them.
func (c *Controller) zoneIsDark(ctx context.Context, member badMember) (bool, error) {
	own := c.store.Machines.Get(member.systemID)
	if !member.held || own == nil {
		return false, nil
	}
	others := slices.DeleteFunc(c.store.Machines.All(), func(record *model.MachineRecord) bool {
		return record.Zone != member.zone || record.SystemID == own.SystemID || record.Quarantined() || record.PowerType == "manual" ||
			record.Status != model.StatusDeployed && record.Status != model.StatusReady
	})
	slices.SortFunc(others, func(a, b *model.MachineRecord) int {
		return cmp.Or(len(a.Hold.Alerts)-len(b.Hold.Alerts), cmp.Compare(a.Status, b.Status), cmp.Compare(a.SystemID, b.SystemID))
	})
	if len(others) == 0 {
		return false, nil
	}
	for _, record := range slices.Insert(others[:min(len(others), witnesses)], 0, own) {
		power, err := c.maas.QueryPower(ctx, record.SystemID)
		switch {
		case maas.IsBMCFailure(err):
		case err != nil:
			return false, err
		case power != "off" || record.Status != model.StatusDeployed:
			return false, nil
		}
	}
	return true, nil
}

func (c *Controller) holdOff(ctx context.Context, name, why string) error {
	c.doubts.note(name)
	return c.attend(ctx, name, api.Attention{Reason: model.ReasonOutage, Message: "nothing is replaced, since " + why})
}
