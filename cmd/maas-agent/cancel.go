package main

import (
	"github.com/spf13/cobra"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/handlers"
)

func (c *cli) cancelCommand() *cobra.Command {
	var noWait bool
	cmd := &cobra.Command{
		Use:   "cancel ID...",
		Short: "Stop intents, and wait until they have given back what they took",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, ids []string) error {
			requests := make([]api.Request, len(ids))
			for i, id := range ids {
				requests[i] = api.Request{ID: randomID(api.KindCancel), Kind: api.KindCancel, Intent: id}
				if _, refusal := handlers.Requests.Check(requests[i]); refusal != nil {
					return badInput{refusal}
				}
			}
			conn, err := c.connect()
			if err != nil {
				return err
			}
			defer conn.close()
			return c.send(cmd.Context(), conn, requests, noWait)
		},
	}
	cmd.Flags().BoolVar(&noWait, "no-wait", false, "return once the cancellation is stored")
	return cmd
}
