package main

import (
	"github.com/spf13/cobra"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/hosts"
)

func (c *cli) inventoryCommand() *cobra.Command {
	var filters api.Query
	var host string
	cmd := &cobra.Command{
		Use:   "inventory [--list | --host NAME]",
		Short: "Print the machines as an Ansible inventory",
		Long: `Print the machines that fit the filters as an Ansible inventory, in groups by allocation, tag, zone, pool and status.
Give Ansible's -i an executable script such as the example.`,
		Example: "  #!/bin/sh\n  exec maas-agent inventory --status deployed \"$@\"",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			conn, err := c.connect()
			if err != nil {
				return err
			}
			defer conn.close()
			inventory, err := hosts.Ansible(cmd.Context(), conn, filters)
			switch variables, found := inventory.Hosts[host]; {
			case err != nil:
				return asBadInput(err)
			case host == "":
				c.out.record(inventory)
			case found:
				c.out.record(variables)
			default:
				c.out.record(struct{}{}) // As the protocol has it for a host with no variables.
			}
			return nil
		},
	}
	cmd.Flags().Bool("list", false, "print every group and host, which is the default")
	cmd.Flags().StringVar(&host, "host", "", "print the variables of the host with this `name`")
	cmd.MarkFlagsMutuallyExclusive("list", "host")
	addMachineFilters(cmd.Flags(), &filters)
	addRecordFilters(cmd.Flags(), &filters)
	return cmd
}
