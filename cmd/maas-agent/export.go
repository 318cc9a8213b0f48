package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/spf13/cobra"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

func (c *cli) exportCommand() *cobra.Command {
	var q api.Query
	var name string
	cmd := &cobra.Command{
		Use:   "export [TERRAFORM_STATE]",
		Short: "Print an apply file that adopts running machines as they are",
		Long: `Print an apply file that adopts the Deployed machines which fit the filters. With a Terraform state
file ("-" is standard input), it takes only those of its maas_instance resources.

Only system ids are read from the state. Hostnames and the series are as MAAS has them now.`,
		Example: `  maas-agent export --name workers --tag k8s > workers.yaml
  terraform state pull | maas-agent export --name workers - > workers.yaml`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) (err error) {
			if name = cmp.Or(name, q.Allocation, "adopted"); !api.ValidName(name) {
				return badInput{errors.New("the allocation's name " + api.NameRule)}
			}
			var state []terraformMachine
			if len(paths) > 0 {
				if state, err = c.readTerraformState(cmd.Context(), paths[0]); err != nil {
					return err
				}
			}
			machines, err := c.machinesToExport(cmd.Context(), name, q, state)
			if err != nil {
				return err
			}
			return c.export(name, machines)
		},
	}
	cmd.Flags().StringVar(&name, "name", "", "the `name` of the allocation that the file declares (default that of --allocation, or adopted)")
	addMachineFilters(cmd.Flags(), &q)
	addRecordFilters(cmd.Flags(), &q)
	return cmd
}

// machinesToExport lists the machines that fit the query and, if there is a state, are in it.
func (c *cli) machinesToExport(ctx context.Context, name string, q api.Query, state []terraformMachine) ([]api.Machine, error) {
	conn, err := c.connect()
	if err != nil {
		return nil, err
	}
	defer conn.close()
	if page, err := conn.Allocations(ctx, api.Query{Name: name, State: model.AllocationActive}); err != nil {
		return nil, err
	} else if len(page.Items) > 0 && page.Items[0].Spec != nil {
		return nil, fmt.Errorf("allocation %s is declared already, and an exported file would drop its user data and settings; see: maas-agent get allocations %s", name, name)
	}
	machines, err := conn.allMachines(ctx, q)
	if err != nil {
		return nil, err
	}
	if state == nil {
		// That spares are left out goes without saying.
		return slices.DeleteFunc(machines, func(m api.Machine) bool { return m.Status == string(model.StatusReady) }), nil
	}
	known := machines
	if !reflect.ValueOf(q).IsZero() {
		if known, err = conn.allMachines(ctx, api.Query{}); err != nil {
			return nil, err
		}
	}
	inState := map[string]bool{}
	var unknown []error
	for _, resource := range state {
		inState[resource.systemID] = true
		if !slices.ContainsFunc(known, func(m api.Machine) bool { return m.SystemID == resource.systemID }) {
			unknown = append(unknown, fmt.Errorf("%s is not in this site's MAAS", resource.address))
		}
	}
	if len(unknown) > 0 {
		return nil, fmt.Errorf("the state is out of date, or of another MAAS; run 'terraform apply -refresh-only'\n%w", errors.Join(unknown...))
	}
	return slices.DeleteFunc(machines, func(m api.Machine) bool { return !inState[m.SystemID] }), nil
}

func (c *cli) export(name string, machines []api.Machine) error {
	slices.SortFunc(machines, func(a, b api.Machine) int { return cmp.Compare(a.Hostname, b.Hostname) })
	r := api.Request{Kind: api.KindApply, Allocation: name, Adopt: true}
	var series []string
	for _, m := range machines {
		switch {
		case m.Status != string(model.StatusDeployed):
			c.log.line("Left out %s (%s): it is %s, not deployed.", m.Hostname, m.SystemID, m.Status)
		case m.Held && m.Allocation != name:
			c.log.line("Left out %s (%s): the allocation %s holds it.", m.Hostname, m.SystemID, m.Allocation)
		default:
			r.Members = append(r.Members, api.Member{Name: m.Hostname, Match: &api.Match{SystemID: m.SystemID}, Set: &api.Set{Hostname: m.Hostname}})
			series = model.With(series, m.DistroSeries)
		}
	}
	if len(r.Members) == 0 {
		return errors.New("found no Deployed machine to adopt")
	}
	if len(series) == 1 {
		r.DistroSeries = series[0]
	} else {
		c.log.line("The file gives no distro_series, since the machines differ: %s.", listed(series))
	}
	if c.json() {
		c.out.record(r)
		return nil
	}
	c.out.line("# Before the first apply, add the user_data, interfaces and disks that a reinstall or a replacement needs.")
	// Quoted, since YAML takes a system id such as 4e3456 for a number.
	c.out.line("kind: apply\nallocation: %q\nadopt: true", name)
	if r.DistroSeries != "" {
		c.out.line("distro_series: %q", r.DistroSeries)
	}
	c.out.line("members:")
	for _, member := range r.Members {
		c.out.line("  - {name: %q, match: {system_id: %q}, set: {hostname: %q}}", member.Name, member.Match.SystemID, member.Set.Hostname)
	}
	return nil
}
