package controller

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/scheduler"
)

const (
	// stockCheck is the time between looks at who is still asking, and stockSilence how long a member may not be.
	stockCheck, stockSilence = 30 * time.Second, 5 * time.Minute
	// refillsAtOnce bounds the intents that one look sends.
	refillsAtOnce = 10
)

// lookAtStock publishes a stock's level, sets aside a member that has stopped asking, and has the stock refilled.
func (c *Controller) lookAtStock(ctx context.Context, name string) (again time.Time, err error) {
	stock, err := c.options.Stock.Publish(ctx, name)
	if err != nil || !stock.IsStock() {
		c.stocks.Delete(name)
		return again, err
	}
	again = time.Now().Add(stockCheck)
	open := c.engine.About(name)
	if at := slices.IndexFunc(open, func(intent *model.Intent) bool { return intent.Trigger == "" && intent.Request.Machine == nil }); at >= 0 {
		return again, c.stopRefills(ctx, open[at], open)
	}
	if usable := c.fleet.Status().Trouble == nil; !usable || !c.fleet.Status().Complete {
		return again, nil
	}
	if err := c.setAsideSilent(ctx, stock); err != nil {
		return again, err
	}
	return again, c.refill(ctx, stock, open)
}

// stopRefills spares a release of the whole stock the wait for machines that it would give back at once.
func (c *Controller) stopRefills(ctx context.Context, operators *model.Intent, open []*model.Intent) error {
	for _, intent := range open {
		if operators.Request.Kind == api.KindRelease && intent.FillsStock() && intent.Trigger != "" {
			if err := c.engine.Stop(ctx, intent.ID(), api.StateCancelled, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Controller) setAsideSilent(ctx context.Context, stock *model.Allocation) error {
	idle := slices.DeleteFunc(c.fleet.Members(stock.Name), func(record *model.MachineRecord) bool {
		return c.engine.LockedBy(engine.MachineSignal(record.SystemID)) != "" || record.Hold.Releasing() && (record.Idle() || ownership.Erasing(record))
	})
	silent := slices.DeleteFunc(slices.Clone(idle), func(record *model.MachineRecord) bool {
		return c.options.Stock.Waiting(record) && len(record.Hold.Alerts) == 0 || record.Status == model.StatusDeploying
	})
	attention := slices.DeleteFunc(slices.Clone(stock.Attention), func(a api.Attention) bool { return a.Reason == model.ReasonOutage })
	if len(idle) > 1 && 2*len(silent) > len(idle) {
		// It is the way to the agent, or the power, and new machines would fare no better.
		if c.doubts.note(stock.Name); time.Since(c.doubts.since(everything, time.Time{})) < stockSilence {
			return nil
		}
		return c.attend(ctx, stock.Name, append(attention, api.Attention{
			Reason: model.ReasonOutage, Message: "nothing is replaced, since over half of its members have stopped asking for a claim",
		})...)
	}
	if len(attention) < len(stock.Attention) {
		if err := c.attend(ctx, stock.Name, attention...); err != nil {
			return err
		}
	}
	for _, record := range silent {
		since, why := c.options.Stock.Heard(record.SystemID), "it has stopped asking for its claim"
		if alerts := record.Hold.Alerts; len(alerts) > 0 {
			since, why = alerts[0].Since, fmt.Sprintf("the alert %.200s is firing", alerts[0].Name)
		}
		if time.Since(c.doubts.since(stock.Name, since)) < stockSilence {
			continue
		}
		err := c.options.Submit(ctx, &model.Intent{Trigger: model.TriggerRefill, Request: api.Request{
			ID: hourly("set-aside", record), Kind: api.KindReplace, Allocation: stock.Name, Machine: &api.MachineRef{SystemID: record.SystemID}, Reason: why,
		}})
		if err != nil {
			return err
		}
	}
	return nil
}

// hourly is an id under which something is done about one hold at most once an hour.
func hourly(what string, record *model.MachineRecord) string {
	return fmt.Sprintf("auto-%s-%s-%.3x", what, record.SystemID, sha256.Sum256(fmt.Append(nil, record.Hold.Token, time.Now().Unix()/3600)))
}

// level counts a stock's members, with those that open refills are about to add.
func (c *Controller) level(stock *model.Allocation, open []*model.Intent) (members, refills int) {
	counted := map[string]bool{}
	for _, intent := range open {
		if intent.FillsStock() && !intent.Undoing() {
			refills++
			for _, task := range c.store.TasksOf(intent) {
				counted[task.SystemID] = true
			}
		}
	}
	for _, record := range c.fleet.Members(stock.Name) {
		if !record.Hold.Releasing() && !counted[record.SystemID] {
			members++
		}
	}
	return members + refills, refills
}

// refill sends an intent for each missing member for which a machine is free that no waiting request could use.
func (c *Controller) refill(ctx context.Context, stock *model.Allocation, open []*model.Intent) error {
	has, refills := c.level(stock, open)
	count := min(stock.Spec.Count-has, refillsAtOnce)
	if stock.Refills.Failures > 0 {
		count = min(count, 1-len(open))
	}
	// One that has yet to choose would be counted on the same machine.
	choosing := slices.ContainsFunc(open, func(intent *model.Intent) bool { return intent.Phase == model.PhaseClaim })
	if count <= 0 || refills > 0 && choosing || time.Now().Before(stock.Refills.NotBefore) {
		return nil
	}
	rivals := c.emptierStocks(stock, has)
	for _, record := range c.store.Machines.All() {
		if count == 0 {
			break
		}
		if scheduler.Unavailable(record) != "" || !fits(stock, record) || c.engine.LockedBy(engine.MachineSignal(record.SystemID)) != "" || c.options.Wanted(record.SystemID) {
			continue
		}
		if at := slices.IndexFunc(rivals, func(rival *model.Allocation) bool { return fits(rival, record) }); at >= 0 {
			rivals = slices.Delete(rivals, at, at+1)
			continue
		}
		if err := c.sendRefill(ctx, stock); err != nil {
			return err
		}
		count--
	}
	return nil
}

func fits(stock *model.Allocation, record *model.MachineRecord) bool {
	return scheduler.MayFit(model.Deref(stock.Spec.Match), &record.Machine)
}

// emptierStocks are those that get a free machine first.
func (c *Controller) emptierStocks(stock *model.Allocation, has int) (rivals []*model.Allocation) {
	for name := range c.stocks.Range {
		if other := c.store.Allocations.Get(name.(string)); other.IsStock() && other.Refills.Failures == 0 {
			if level, _ := c.level(other, c.engine.About(other.Name)); level*stock.Spec.Count < has*other.Spec.Count {
				rivals = append(rivals, other)
			}
		}
	}
	return rivals
}

func (c *Controller) sendRefill(ctx context.Context, stock *model.Allocation) error {
	stock, err := c.store.UpdateAllocation(ctx, stock.Name, func(latest *model.Allocation) string {
		latest.Refills.Sent++
		return ""
	})
	if err != nil || !stock.IsStock() {
		return err
	}
	// A bad machine is quarantined, or every refill would choose it again.
	r := *stock.Spec
	r.ID = fmt.Sprintf("auto-refill-%.30s-%.3x-%d", stock.Name, sha256.Sum256(fmt.Append(nil, stock.Name, stock.Intent, c.engine.Started().UnixNano())), stock.Refills.Sent)
	r.Count, r.Wait, r.Priority, r.UserData, r.LicenseKey, r.SSHKeys, r.OnFailure = 1, 0, 0, "", "", nil, api.OnFailureReplace
	return c.options.Submit(ctx, &model.Intent{Trigger: model.TriggerRefill, Request: r})
}

// GiveWay has idle members of stocks released, and scheduled tests cancelled, for a request that is waiting for them.
func (c *Controller) GiveWay(systemIDs ...string) {
	for _, id := range systemIDs {
		c.giveWayQueue.Add(id, 0)
	}
}

// giveWay releases only a machine that shows itself to be unused, by asking for its claim.
func (c *Controller) giveWay(ctx context.Context, id string) (again time.Time, err error) {
	if test := c.scheduledTest(id); test != nil {
		return again, c.cancelTest(ctx, test)
	}
	record := c.store.Machines.Get(id)
	switch {
	case !record.Held() || !c.store.Allocations.Get(record.Hold.Allocation).IsStock() || record.Hold.Releasing() || !c.options.Wanted(id):
		return again, nil
	case c.engine.LockedBy(engine.MachineSignal(id)) != "", record.Running() && !c.options.Stock.Waiting(record):
		return time.Now().Add(retryAfter), nil
	}
	return again, c.options.Submit(ctx, &model.Intent{Trigger: model.TriggerGiveWay, Request: api.Request{
		ID: hourly("give-way", record), Kind: api.KindRelease, Allocation: record.Hold.Allocation, Machine: &api.MachineRef{SystemID: id},
		Comment: "a request is waiting for it",
	}})
}
