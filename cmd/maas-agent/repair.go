package main

import (
	"github.com/spf13/cobra"

	"github.com/maas-agent/maas-agent/internal/bus"
	"github.com/maas-agent/maas-agent/internal/store"
)

func (c *cli) repairCommand() *cobra.Command {
	var discard bool
	cmd := &cobra.Command{
		Use:   "repair",
		Short: "List the damaged records that keep the agent from working, or discard them",
		Long: `List the damaged records that keep the agent from working. Restoring a backup loses less than --discard:
a machine whose record is discarded is reported as orphaned if it was held, and an erase that it was owed is forgotten.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := c.loadConfig()
			if err != nil {
				return err
			}
			nc, err := bus.Connect(cfg, "maas-agent repair")
			if err != nil {
				return err
			}
			defer nc.Close()
			b, err := bus.Open(nc, cfg)
			if err != nil {
				return err
			}
			records := store.New(b.Backend(), store.Options{Site: cfg.Site, Logger: c.logger(cfg.Log)})
			found, err := records.FindDamage(cmd.Context())
			if err != nil {
				return err
			}
			for _, damage := range found {
				if !discard {
					c.printFinding(finding{Name: damage.Key, Error: damage.Reason})
				} else if err = records.Discard(cmd.Context(), damage); err != nil {
					return err
				} else {
					c.printFinding(finding{Name: damage.Key, OK: true, Detail: "discarded: " + damage.Reason})
				}
			}
			if len(found) > 0 && !discard {
				c.log.line("Restore a backup, or run this again with --discard.")
				return errReported
			}
			c.log.line("No record is damaged now.")
			return nil
		},
	}
	cmd.Flags().BoolVar(&discard, "discard", false, "delete them, so that the agent goes on without them")
	return cmd
}
