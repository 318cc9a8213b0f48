package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/maas-agent/maas-agent/api"
)

// noMachine is no machine's name.
const noMachine = "(none)"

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
	// Intents of several kinds may build on each other, and so change what their own plans showed.
	independent := !slices.ContainsFunc(requests, func(r api.Request) bool { return r.Kind != requests[0].Kind })
	for i, plan := range plans {
		if independent && !yes && plan.Digest != "" {
			requests[i].PlanDigest = plan.Digest
		}
		if !yes && plan.Kind == api.KindApply && len(requests[i].Approve) == 0 && !needsApproval(plan) {
			// The yes is to the machines shown, protected or not, whatever others have done meanwhile.
			for _, m := range plan.Machines {
				if m.Wipes {
					requests[i].Approve = append(requests[i].Approve, m.SystemID)
				}
			}
			if len(requests[i].Approve) == 0 {
				requests[i].Approve = []string{noMachine}
			}
		}
		if needsApproval(plan) {
			requests[i].Approve = slices.Concat(requests[i].Approve, plan.Error.Machines)
		}
	}
	return nil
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
