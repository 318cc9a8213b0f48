package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/maas-agent/maas-agent/api"
)

func (c *cli) applyCommand() *cobra.Command {
	var yes bool
	var drain, ready string
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Make an allocation what a file declares",
		Long: `Plan the file's apply intents, ask, send them under fresh ids, and follow them to the end.

--drain and --ready add their gates, and answer them by running a command with sh. The machine is
in MAAS_HOSTNAME, MAAS_FQDN, MAAS_SYSTEM_ID, MAAS_MEMBER, MAAS_ZONE and MAAS_IP_ADDRESSES, beside
MAAS_ALLOCATION, MAAS_INTENT, MAAS_GATE and MAAS_ACTION. A command that fails cancels the intent.`,
		Example: `  maas-agent apply workers.yaml --drain 'kubectl drain "$MAAS_HOSTNAME"' --ready 'kubectl uncordon "$MAAS_HOSTNAME"'`,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			c.gateCommands = map[api.Gate]string{api.GateDrain: drain, api.GateReady: ready}
			return c.apply(cmd.Context(), paths[0], yes)
		},
	}
	addYesFlag(cmd, &yes)
	cmd.Flags().StringVar(&drain, "drain", "", "a shell `command` to run before each member is wiped")
	cmd.Flags().StringVar(&ready, "ready", "", "a shell `command` to run once each member is back")
	return cmd
}

func (c *cli) apply(ctx context.Context, path string, yes bool) error {
	requests, err := c.readRequests(ctx, []string{path})
	if err != nil {
		return err
	}
	for i := range requests {
		r := &requests[i]
		if r.Kind != api.KindApply {
			return badInput{fmt.Errorf("%s has a %s intent; apply takes only kind: apply, and submit takes the others", displayName(path), r.Kind)}
		}
		// The fresh id must not name a fresh allocation.
		if r.Allocation = cmp.Or(r.Allocation, r.ID); r.Allocation == "" {
			return badInput{fmt.Errorf("%s names no allocation", displayName(path))}
		}
		r.ID = randomID(r.Kind)
		for _, gate := range []api.Gate{api.GateDrain, api.GateReady} {
			if rollout := cmp.Or(r.Rollout, &api.Rollout{}); c.gateCommands[gate] != "" && !slices.Contains(rollout.Gates, gate) {
				rollout.Gates = append(rollout.Gates, gate)
				r.Rollout = rollout
			}
		}
	}
	conn, err := c.connect()
	if err != nil {
		return err
	}
	defer conn.close()
	plans, err := planAll(ctx, conn, requests)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(plans, fails) {
		c.printPlans(plans)
		return errReported
	}
	c.textOutput().plans(plans)
	if slices.ContainsFunc(plans, differs) {
		if err := c.confirm(ctx, requests, plans, yes); err != nil {
			return err
		}
	}
	return c.send(ctx, conn, requests, false)
}
