package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/maas-agent/maas-agent/api"
)

func (c *cli) planCommand() *cobra.Command {
	var exitCode bool
	cmd := &cobra.Command{
		Use:   "plan FILE...",
		Short: "Say what intents would do and why, and write nothing",
		Long: `Say which machines each intent would take and why not the others, which policies match, and
each change as old → new. Each intent is planned by itself, against the site as it is now.`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			requests, err := c.readRequests(cmd.Context(), paths)
			if err != nil {
				return err
			}
			conn, err := c.connect()
			if err != nil {
				return err
			}
			defer conn.close()
			return c.showPlans(cmd.Context(), conn, requests, exitCode)
		},
	}
	cmd.Flags().BoolVar(&exitCode, "exit-code", false, "exit with 3 if anything differs")
	return cmd
}

func (c *cli) showPlans(ctx context.Context, conn *connection, requests []api.Request, exitCode bool) error {
	plans, err := planAll(ctx, conn, requests)
	if err != nil {
		return err
	}
	c.printPlans(plans)
	switch {
	case slices.ContainsFunc(plans, fails):
		return errReported
	case exitCode && slices.ContainsFunc(plans, differs):
		return errDiffers
	}
	return nil
}

func planAll(ctx context.Context, conn *connection, requests []api.Request) (plans []api.Plan, _ error) {
	for _, r := range requests {
		plan, err := planOne(ctx, conn, r)
		if err != nil {
			return nil, err
		}
		plans = append(plans, plan)
	}
	return plans, nil
}

// planOne gives a refusal of the request as the plan's error.
func planOne(ctx context.Context, conn *connection, r api.Request) (api.Plan, error) {
	if r.ID == "" {
		r.ID = randomID(r.Kind)
	}
	plan, err := conn.Plan(ctx, r)
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code != api.CodeUnavailable {
		return api.Plan{ID: r.ID, Kind: r.Kind, Machines: []api.PlannedMachine{}, Error: refusal}, nil
	}
	return plan, err
}

func needsApproval(plan api.Plan) bool {
	return plan.Error != nil && plan.Error.Code == api.CodeNeedsApproval
}

// fails says that no approval would help.
func fails(plan api.Plan) bool { return plan.Error != nil && !needsApproval(plan) }

// undecided says that the intent would first wait, so that nobody can tell yet which machines it would act on.
func undecided(plan api.Plan) bool { return strings.HasPrefix(plan.Message, api.PlanQueued) }

// faulted says that MAAS or the agent failed while planning. The intent itself would try again, and may then go ahead.
func faulted(plan api.Plan) bool {
	return plan.Error != nil && slices.Contains([]api.Code{api.CodeMAASFailed, api.CodeMAASRefused, api.CodeInternal, api.CodeTimeout}, plan.Error.Code)
}

func canWipe(kind api.Kind) bool {
	return kind == api.KindApply || kind == api.KindRelease || kind == api.KindRetire
}

func mayWipeLater(plan api.Plan) bool {
	return (undecided(plan) || faulted(plan)) && canWipe(plan.Kind)
}

// differs counts a member that is kept, but has yet to pass its ready gate.
func differs(plan api.Plan) bool {
	return undecided(plan) || len(plan.Changes) > 0 || slices.ContainsFunc(plan.Machines, func(m api.PlannedMachine) bool { return m.Action != api.ActionKeep || len(m.Steps) > 0 })
}

// wiped names the running machines that the plan would release or reinstall.
func wiped(plan api.Plan) (names []string) {
	for _, m := range plan.Machines {
		if m.Wipes && !fails(plan) {
			names = append(names, machineName(m.MachineSummary))
		}
	}
	return names
}

func (c *cli) printPlans(plans []api.Plan) {
	if !c.json() {
		c.out.plans(plans)
		return
	}
	for _, plan := range plans {
		c.out.record(plan)
	}
}

func (p *printer) plans(plans []api.Plan) {
	var names []string
	for _, plan := range plans {
		p.plan(plan)
		p.line("")
		names = append(names, wiped(plan)...)
	}
	slices.Sort(names)
	names = slices.Compact(names)
	if slices.ContainsFunc(plans, mayWipeLater) {
		p.line("Which running machines would be wiped is not known while an intent would wait or cannot be planned%s.", only(len(names) > 0, "; so far: "+listed(names)))
		return
	}
	p.line("%s would be wiped%s.", counted(len(names), "running machine"), only(len(names) > 0, ": "+listed(names)))
}

// actionSigns are as Terraform's.
var actionSigns = map[api.Action]string{api.ActionAdd: "+", api.ActionUpdate: "~", api.ActionReinstall: "-/+", api.ActionRemove: "-"}

func (p *printer) plan(plan api.Plan) {
	p.line("%s: %s %s", plan.ID, plan.Kind, verdict(plan))
	p.fields("  ", [][]string{{"Allocation:", plan.Allocation}, {"Note:", plan.Message}})
	p.fields("  ", changeRows(plan.Changes))
	for _, m := range plan.Machines {
		p.plannedMachine(m)
	}
	if len(plan.RuledOut) > 0 {
		rows := [][]string{{"RULED OUT", "BY", "SUCH AS"}}
		for _, out := range plan.RuledOut {
			rows = append(rows, []string{strconv.Itoa(out.Count), out.Constraint, listed(out.Examples)})
		}
		p.table("  ", rows)
	}
	if needsApproval(plan) {
		p.fields("  ", [][]string{{"Protected:", errorText(plan.Error)}})
	} else {
		p.problem("  ", plan.Error)
	}
}

func verdict(plan api.Plan) string {
	counts := map[api.Action]int{}
	for _, m := range plan.Machines {
		counts[m.Action]++
	}
	var actions []string
	for _, action := range []api.Action{api.ActionAdd, api.ActionUpdate, api.ActionReinstall, api.ActionRemove, api.ActionKeep} {
		if counts[action] > 0 {
			actions = append(actions, fmt.Sprint(action, " ", counts[action]))
		}
	}
	switch {
	case fails(plan):
		return "would fail"
	case len(plan.Machines) == 0:
		return "would act on no machine for now"
	}
	return "would " + cmp.Or(listed(actions), "act on "+counted(len(plan.Machines), "machine")) + only(needsApproval(plan), ", and needs approval")
}

func (p *printer) plannedMachine(m api.PlannedMachine) {
	facts := joined(", ", m.SystemID, m.Status, only(m.Warm, "warm"), only(m.Zone != "", "zone "+m.Zone), only(m.Member != "", "as "+m.Member))
	action, indent := "", "    "
	if m.Action != "" {
		action, indent = fmt.Sprintf("%3s %s", actionSigns[m.Action], m.Action), "        "
	}
	fate := cmp.Or(only(m.Wipes, "is running, and would be wiped"), only(m.Stops, "is running, and would be stopped"))
	p.line("  %s", joined(" ", action, machineName(m.MachineSummary), only(facts != "", "("+facts+")"), fate))
	rows := [][]string{{"Steps:", only(m.Action == "" || m.Action == api.ActionKeep, listed(m.Steps))}, {"Policies:", listed(m.Policies)}}
	rows = append(rows, changeRows(m.Changes)...)
	for _, note := range m.Notes {
		rows = append(rows, []string{"Note:", note})
	}
	p.fields(indent, rows)
}

func changeRows(changes []api.Change) (rows [][]string) {
	for _, change := range changes {
		rows = append(rows, []string{change.What + ":", cmp.Or(change.Old, "(none)") + " → " + cmp.Or(change.New, "(none)")})
	}
	return rows
}
