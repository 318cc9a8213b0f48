package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/handlers"
	"github.com/maas-agent/maas-agent/internal/inventory"
	"github.com/maas-agent/maas-agent/internal/model"
)

func (c *cli) importCommand() *cobra.Command {
	var (
		options inventory.Options
		flags   sending
		apply   bool
	)
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Commission the servers in a CSV, TSV or xlsx inventory",
		Long: fmt.Sprintf(`Turn each row of a CSV, TSV or xlsx inventory into a commission intent.

Without --apply it needs no agent, and prints the intents with their passwords hidden. With
--apply it publishes them and ends with a delivery report. If any line is bad, all bad lines are
listed and nothing is published. Ids follow from each row, so running it again does no new work.

A file may have up to %d MiB and %d rows; an xlsx file may unpack to %d MiB.`,
			inventory.MaxSize>>20, inventory.MaxRows, inventory.MaxUnpackedSize>>20),
		Example: `  maas-agent import examples/delivery.csv
  maas-agent import delivery.xlsx --column power_address="IP" --credentials vendor --apply
  maas-agent import examples/delivery.csv --burn-in memtester,smartctl-long --apply`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			if !apply && flags != (sending{}) {
				return badInput{errors.New("--retry and --no-wait need --apply")}
			}
			servers, err := c.readInventory(cmd.Context(), paths[0], options)
			switch {
			case err != nil:
				return badInput{err}
			case apply:
				return c.deliver(cmd.Context(), servers, flags)
			}
			c.preview(servers)
			return nil
		},
	}
	flags.addFlags(cmd)
	f := cmd.Flags()
	f.BoolVar(&apply, "apply", false, "publish the intents")
	f.StringArrayVar(&options.Columns, "column", nil, "say what a column means, as `FIELD=HEADER`; may be repeated")
	f.StringVar(&options.Sheet, "sheet", "", "read only the sheet with this `name`")
	f.StringVar(&options.PowerType, "power-type", "ipmi", "the power `type` of rows that have an address and no type")
	f.StringVar(&options.User, "bmc-user", "", "the BMC `user` of rows that have a password and no user")
	f.StringVar(&options.Credentials, "credentials", "", "the `name` of a login in the agent's config, for rows with no password")
	f.StringVar((*string)(&options.Boot), "boot", "", "`when` to start a server that MAAS does not know: if_off (default), always or never")
	f.BoolVar(&options.Recommission, "recommission", false, "have the rows that are sent commissioned even if Ready, as after adding memory")
	f.StringSliceVar(&options.BurnIn, "burn-in", nil, "run these testing `scripts`, by name or tag, on each server that is commissioned")
	f.Var(durationFlag{&options.Timeout}, "timeout", "how long to wait for each server, tests included; 0s is the agent's default, which outlasts any tests")
	completeWith(cmd, "power-type", model.PowerTypes()...)
	completeWith(cmd, "boot", string(api.BootIfOff), string(api.BootAlways), string(api.BootNever))
	return cmd
}

func (c *cli) readInventory(ctx context.Context, path string, options inventory.Options) ([]inventory.Server, error) {
	options.Check = func(r api.Request) *api.Error {
		_, refusal := handlers.Requests.Check(r)
		if refusal != nil && refusal.Field == "bmc.user" {
			refusal.Hint = "add a column for it, or use --bmc-user"
		} else if refusal != nil && refusal.Field == "bmc.password" {
			refusal.Hint = "fill it in, or use --credentials"
		}
		return refusal
	}
	// A bad flag is reported once, and not for each row.
	if refusal := options.Check(api.Request{
		ID: "flags", Kind: api.KindCommission, Boot: options.Boot, Timeout: options.Timeout,
		Machine: &api.MachineRef{Serial: "any"}, BMC: &api.BMC{Type: options.PowerType, Credentials: options.Credentials},
	}); refusal != nil {
		return nil, refusal
	}
	if model.CheckTests(options.BurnIn, nil) != nil {
		return nil, errors.New("--burn-in takes the names or tags of testing scripts, with commas between them")
	}
	data, err := c.read(ctx, path, inventory.MaxSize)
	if err != nil {
		return nil, err
	}
	file, err := inventory.Read(bytes.NewReader(data), options)
	if problems, ok := errors.AsType[inventory.Problems](err); ok {
		return nil, fmt.Errorf("%s has %s, so nothing was published:\n%w", displayName(path), counted(len(problems), "problem"), err)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", displayName(path), err)
	}
	for _, note := range file.Notes {
		c.log.line("Note: %s.", note)
	}
	return file.Servers, nil
}

// deliver publishes the servers' intents and reports on the delivery.
func (c *cli) deliver(ctx context.Context, servers []inventory.Server, flags sending) error {
	conn, err := c.connect()
	if err != nil {
		return err
	}
	defer conn.close()
	requests := make([]api.Request, len(servers))
	for i, server := range servers {
		requests[i] = server.Request
	}
	// Even without --retry, a server that a retry has brought to Ready is reported as Ready.
	if flags.retry || !flags.noWait {
		if err := c.useCurrentAttempts(ctx, conn, requests, flags.retry); err != nil && (flags.retry || !errors.Is(err, api.ErrNoAgent)) {
			return err
		}
	}
	if flags.noWait {
		return c.store(ctx, conn, requests)
	}
	// An id covers its whole row, so other content under it is only another password or flag.
	outcomes, err := c.follow(ctx, conn, requests, true)
	if c.json() {
		err = c.printOutcomes(requests, outcomes, err)
	}
	if slices.ContainsFunc(outcomes, func(o api.Outcome) bool { return errors.Is(o.Err, context.Canceled) }) || err != nil && !errors.Is(err, errReported) {
		return err
	}
	machines, complete, listErr := api.ListAll(ctx, conn.Machines, api.Query{})
	if !c.textOutput().delivery(servers, outcomes, machines, complete) {
		err = errReported
	}
	if listErr != nil {
		return fmt.Errorf("look for machines that are not in the file: %w", listErr)
	}
	return err
}
