package main

import (
	"cmp"
	"errors"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/maas-agent/maas-agent/api"
)

func (c *cli) planCommand() *cobra.Command {
	return &cobra.Command{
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
			var verdict error
			for _, r := range requests {
				if r.ID == "" {
					r.ID = randomID(r.Kind)
				}
				plan, err := conn.Plan(cmd.Context(), r)
				if refusal, ok := errors.AsType[*api.Error](err); ok {
					plan = api.Plan{ID: r.ID, Kind: r.Kind, Machines: []api.PlannedMachine{}, Error: refusal}
				} else if err != nil {
					return err
				}
				if plan.Error != nil {
					verdict = errReported
				}
				if c.json() {
					c.out.record(plan)
				} else {
					c.out.plan(plan)
				}
			}
			return verdict
		},
	}
}

func (p *printer) plan(plan api.Plan) {
	verdict := "would act on " + counted(len(plan.Machines), "machine")
	switch {
	case plan.Error != nil:
		verdict = "would fail"
	case len(plan.Machines) == 0:
		verdict = "would act on no machine for now"
	}
	p.line("%s: %s %s", plan.ID, plan.Kind, verdict)
	p.fields("  ", [][]string{{"Allocation:", plan.Allocation}, {"Note:", plan.Message}})
	for _, m := range plan.Machines {
		facts := joined(", ", m.SystemID, m.Status, only(m.Zone != "", "zone "+m.Zone), only(m.Member != "", "as "+m.Member))
		p.line("  %s", joined(" ", machineName(m.MachineSummary), only(facts != "", "("+facts+")")))
		rows := [][]string{{"Steps:", listed(m.Steps)}, {"Policies:", listed(m.Policies)}}
		for _, change := range m.Changes {
			rows = append(rows, []string{change.What + ":", cmp.Or(change.Old, "(none)") + " → " + cmp.Or(change.New, "(none)")})
		}
		for _, note := range m.Notes {
			rows = append(rows, []string{"Note:", note})
		}
		p.fields("    ", rows)
	}
	if len(plan.RuledOut) > 0 {
		rows := [][]string{{"RULED OUT", "BY", "SUCH AS"}}
		for _, out := range plan.RuledOut {
			rows = append(rows, []string{strconv.Itoa(out.Count), out.Constraint, listed(out.Examples)})
		}
		p.table("  ", rows)
	}
	p.problem("  ", plan.Error)
}
