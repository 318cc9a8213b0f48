package main

import (
	"github.com/spf13/cobra"
)

func (c *cli) submitCommand() *cobra.Command {
	var flags sending
	var yes bool
	cmd := &cobra.Command{
		Use:   "submit FILE...",
		Short: "Publish intents and follow them to the end",
		Long: `Publish the intents in YAML or JSON files ("-" is standard input) and follow them to the end.

Every file is checked before anything is published. Intents are published in order and run
together. Sending an id again does no new work. Ctrl-C stops following, not the intents.

On a terminal it lists the running machines that would be wiped, and asks.`,
		Example: `  maas-agent submit examples/allocate.yaml
  echo '{"kind": "deploy", "match": {}}' | maas-agent submit -`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			ctx := cmd.Context()
			requests, err := c.readRequests(ctx, paths)
			if err != nil {
				return err
			}
			conn, err := c.connect()
			if err != nil {
				return err
			}
			defer conn.close()
			for i := range requests {
				if r := &requests[i]; r.ID == "" {
					r.ID = randomID(r.Kind)
					c.log.line("The %s intent has no id, and is sent as %s.", r.Kind, r.ID)
				}
			}
			if flags.retry {
				if err := c.useCurrentAttempts(ctx, conn, requests, true); err != nil {
					return err
				}
			}
			if err := c.review(ctx, conn, requests, yes); err != nil {
				return err
			}
			return c.send(ctx, conn, requests, flags.noWait)
		},
	}
	flags.addFlags(cmd)
	addYesFlag(cmd, &yes)
	return cmd
}
