package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// nothingShown is no machine's name, and no plan's digest.
const nothingShown = "(none)"

func addYesFlag(cmd *cobra.Command, yes *bool) {
	cmd.Flags().BoolVarP(yes, "yes", "y", false, "do not ask, and approve the protected machines that the plan shows")
}

// onTerminal says whether there is a person to ask.
func (c *cli) onTerminal() bool {
	file, ok := c.stdin.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// review is submit's look at the plans of the requests, which it shows only if they need a yes.
func (c *cli) review(ctx context.Context, conn *connection, requests []api.Request, yes bool) error {
	if !yes && !c.onTerminal() {
		return nil
	}
	plans := make([]api.Plan, len(requests))
	var shown []api.Plan
	var unplanned error
	for i, r := range requests {
		if r.Kind == api.KindCommission || r.Kind == api.KindAllocate {
			continue // These stop no running machine, and may come in hundreds.
		}
		var err error
		if plans[i], err = planUnlessSent(ctx, conn, r); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			unplanned = err
			break
		}
		if needsApproval(plans[i]) || len(wiped(plans[i])) > 0 || mayWipeLater(plans[i]) {
			shown = append(shown, plans[i])
		}
	}
	if len(shown) > 0 {
		c.log.plans(shown)
	} else if unplanned == nil {
		return nil
	}
	if unplanned != nil {
		c.log.line("There is no plan to say which running machines would be wiped: %v", unplanned)
	}
	return c.confirm(ctx, requests, plans, yes)
}

// planUnlessSent gives an empty plan for an id that is taken, since that does no new work.
func planUnlessSent(ctx context.Context, conn *connection, r api.Request) (api.Plan, error) {
	if page, err := conn.Intents(ctx, api.Query{ID: r.ID}); err != nil || len(page.Items) > 0 {
		return api.Plan{}, err
	}
	return planOne(ctx, conn, r)
}

// confirm gets a yes to the plans that have been shown, and with it approves in each request the machines that its plan lists.
func (c *cli) confirm(ctx context.Context, requests []api.Request, plans []api.Plan, yes bool) error {
	switch {
	case yes:
	case !c.onTerminal():
		if slices.ContainsFunc(plans, needsApproval) {
			c.log.line("There is no terminal to ask on, so nothing is approved. To approve these machines, add --yes.")
		}
		return nil
	default:
		if err := c.ask(ctx); err != nil {
			return err
		}
	}
	for i, plan := range plans {
		r := &requests[i]
		// What a person has agreed to must hold, whatever others have done while they were deciding.
		if !yes && plan.Kind == api.KindApply {
			holdApply(r, plan)
		} else if !yes && !buildsOnEarlier(requests, plans, i) {
			r.PlanDigest = cmp.Or(r.PlanDigest, agreedDigest(plan))
		}
		if needsApproval(plan) {
			r.Approve = model.With(r.Approve, plan.Error.Machines...)
		}
	}
	return nil
}

// agreedDigest keeps a wipe that was to fail from finding machines after all.
func agreedDigest(plan api.Plan) string {
	if canWipe(plan.Kind) && fails(plan) && !faulted(plan) {
		return nothingShown
	}
	return plan.Digest
}

// holdApply stands in for the digest that an apply lacks: with any approve, it wipes no other machine, protected or not.
func holdApply(r *api.Request, plan api.Plan) {
	// All stays only if the person was told that the machines are not known.
	replacesAll := slices.Contains(r.Approve, api.ApproveAll) && !mayWipeLater(plan)
	if len(r.Approve) > 0 && !replacesAll {
		return
	}
	r.Approve = model.Without(r.Approve, api.ApproveAll)
	for _, m := range plan.Machines {
		if m.Wipes {
			r.Approve = model.With(r.Approve, m.SystemID)
		}
	}
	if len(r.Approve) == 0 && !needsApproval(plan) {
		r.Approve = []string{nothingShown}
	}
}

// buildsOnEarlier says that an earlier intent of another kind may change what the plan showed. An intent that
// can wipe is let off only for one with the same allocation or machines. A power or renew changes no digest.
func buildsOnEarlier(requests []api.Request, plans []api.Plan, i int) bool {
	r := requests[i]
	for j, earlier := range requests[:i] {
		if earlier.Kind == r.Kind || earlier.Kind == api.KindPower || earlier.Kind == api.KindRenew {
			continue
		}
		sameAllocation := r.Machine == nil && r.Allocation == cmp.Or(plans[j].Allocation, earlier.Allocation, earlier.ID)
		if !canWipe(r.Kind) || sameAllocation || shareMachine(plans[i], plans[j]) {
			return true
		}
	}
	return false
}

func shareMachine(a, b api.Plan) bool {
	return slices.ContainsFunc(a.Machines, func(m api.PlannedMachine) bool {
		return slices.ContainsFunc(b.Machines, func(other api.PlannedMachine) bool { return other.SystemID == m.SystemID })
	})
}

func (c *cli) ask(ctx context.Context) error {
	fmt.Fprint(c.log, "Go ahead? [y/N] ")
	// A read of a terminal cannot be interrupted; if it is given up, it ends with the process.
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(c.stdin).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case word := <-answer:
		if word == "y" || word == "yes" {
			return nil
		}
		return errors.New("nothing was sent")
	case <-ctx.Done():
		return ctx.Err()
	}
}
