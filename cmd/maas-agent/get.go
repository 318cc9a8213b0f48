package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/maas-agent/maas-agent/api"
)

// list describes one kind of record for get.
type list[T any] struct {
	noun, short string
	fetch       func(*api.Client, context.Context, api.Query) (api.Page[T], error)
	header      []string
	row         func(T) []string
	detail      func(*printer, T)
	// related, if set, adds what other records say to the detail.
	related func(context.Context, *connection, T) error
}

func (c *cli) getCommand() *cobra.Command {
	var q api.Query
	intents := listCommand(c, &q, list[api.Intent]{
		noun: "intent", short: "List intents, or show the one with this id",
		fetch: (*api.Client).Intents, detail: (*printer).intentDetail,
		header: []string{"ID", "KIND", "STATE", "BY", "ALLOCATION", "MACHINES", "CREATED", "WAIT", "ERROR"},
		row: func(i api.Intent) []string {
			code := cmp.Or(i.Error, &api.Error{}).Code
			wait := cmp.Or(queueText(i.Queue), only(i.Waited > 0, i.Waited.String()))
			return []string{i.ID, string(i.Kind), string(i.State), i.By, i.Allocation, strconv.Itoa(len(i.Machines)), when(i.CreatedAt), wait, string(code)}
		},
	})
	intents.Flags().StringVar((*string)(&q.Kind), "kind", "", "only intents of this `kind`")
	intents.Flags().StringVar(&q.State, "state", "", "only this `state`: queued, running, succeeded, failed, cancelled or rejected")

	machines := listCommand(c, &q, list[api.Machine]{
		noun: "machine", short: "List machines, or show the one with this system id, hostname, MAC, serial or BMC address",
		fetch: (*api.Client).Machines, detail: (*printer).machineDetail,
		header: []string{"HOSTNAME", "SYSTEM ID", "STATUS", "POWER", "ZONE", "POOL", "ALLOCATION", "BMC", "ATTENTION"},
		row: func(m api.Machine) []string {
			return []string{m.Hostname, m.SystemID, m.Status, m.PowerState, m.Zone, m.Pool, m.Allocation, m.PowerAddress, reasons(m.Attention)}
		},
	})
	addMachineFilters(machines.Flags(), &q)

	allocations := listCommand(c, &q, list[api.Allocation]{
		noun: "allocation", short: "List allocations, or show the one with this name",
		fetch: (*api.Client).Allocations, detail: (*printer).allocationDetail, related: c.membersInTrouble,
		header: []string{"NAME", "STATE", "BY", "MACHINES", "STOCK", "CREATED", "EXPIRES", "PROTECTED", "ATTENTION"},
		row: func(a api.Allocation) []string {
			return []string{
				a.Name, a.State, a.By, strconv.Itoa(len(a.Machines)), stockLevel(a.Stock),
				when(a.CreatedAt), when(a.ExpiresAt), only(a.Protected, "yes"), reasons(a.Attention),
			}
		},
	})
	allocations.Flags().StringVar(&q.State, "state", "", "only this `state`: active (default) or released")
	for _, cmd := range []*cobra.Command{intents, allocations} {
		cmd.Flags().StringVar(&q.By, "by", "", "only those by this `name`: a caller, an operator, or a reason of the agent's such as expiry")
		cmd.Flags().StringToStringVar(&q.Labels, "label", nil, "only those with this label, as `KEY=VALUE`; may be repeated")
	}

	get := &cobra.Command{
		Use:     "get intents|machines|allocations|history|erasures|usage [NAME]",
		Short:   "List intents, machines or allocations, or show one, a machine's history, or usage",
		Example: "  maas-agent get machines --status ready --zone zone-a\n  maas-agent get intents web-1 --output json",
		Args:    cobra.ArbitraryArgs,
		RunE: func(_ *cobra.Command, args []string) error {
			return badInput{fmt.Errorf("get what? Say intents, machines, allocations, history, erasures or usage%s", only(len(args) > 0, ", not "+strings.Join(args, " ")))}
		},
	}
	addRecordFilters(get.PersistentFlags(), &q)
	get.PersistentFlags().Var(sinceFlag{&q.Since}, "since", "only what has happened or changed since then: 2h, 30d, a date or an RFC 3339 time")
	get.AddCommand(intents, machines, allocations, c.historyCommand(&q), c.erasuresCommand(&q), c.usageCommand(&q))
	return get
}

func addMachineFilters(flags *pflag.FlagSet, q *api.Query) {
	flags.StringVar(&q.Hostname, "hostname", "", "only the machine with this `name`")
	flags.StringVar(&q.Status, "status", "", "only this `status`, such as ready or failed_deployment")
	flags.StringVar(&q.Pool, "pool", "", "only this `pool`")
	flags.StringVar(&q.Zone, "zone", "", "only this `zone`")
	flags.StringSliceVar(&q.Tags, "tag", nil, "only machines with this `tag`; may be repeated")
	flags.StringToStringVar(&q.Labels, "label", nil, "only machines with this label, as `KEY=VALUE`; may be repeated")
	flags.BoolVar(&q.Attention, "attention", false, "only machines that a person should look at")
}

// addRecordFilters adds those that every list takes.
func addRecordFilters(flags *pflag.FlagSet, q *api.Query) {
	flags.StringVar(&q.Allocation, "allocation", "", "only those of the allocation with this `name`")
	flags.StringVar(&q.SystemID, "system-id", "", "only those of the machine with this system `id`")
}

func listCommand[T any](c *cli, query *api.Query, l list[T]) *cobra.Command {
	return &cobra.Command{
		Use: l.noun + "s [NAME]", Aliases: []string{l.noun}, Short: l.short,
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if query.Name = strings.Join(args, ""); len(args) > 0 && query.Name == "" {
				return badInput{fmt.Errorf("the %s's name is empty", l.noun)}
			}
			conn, err := c.connect()
			if err != nil {
				return err
			}
			defer conn.close()
			items, complete, err := api.ListAll(cmd.Context(), func(ctx context.Context, q api.Query) (api.Page[T], error) {
				return l.fetch(conn.Client, ctx, q)
			}, *query)
			if err != nil {
				return asBadInput(err)
			}
			if !complete && l.noun == "machine" {
				c.log.line("The agent is still learning the fleet, so machines may be missing.")
			}
			return l.print(cmd.Context(), c, conn, query.Name, items)
		},
	}
}

func (l list[T]) print(ctx context.Context, c *cli, conn *connection, name string, items []T) error {
	switch {
	case len(items) == 0 && name != "":
		return fmt.Errorf("found no %s %q", l.noun, name)
	case len(items) == 0:
		c.log.line("Found no %ss.", l.noun)
	case c.json():
		for _, item := range items {
			c.out.record(item)
		}
	case len(items) == 1 && name != "":
		if l.detail(c.out, items[0]); l.related != nil {
			return l.related(ctx, conn, items[0])
		}
	default:
		rows := [][]string{l.header}
		for _, item := range items {
			rows = append(rows, l.row(item))
		}
		c.out.table("", rows)
	}
	return nil
}

// sinceFlag keeps a duration as it is written, so that the agent's clock counts.
type sinceFlag struct{ since *api.Since }

func (f sinceFlag) Set(text string) error {
	*f.since = api.Since(text)
	_, err := f.since.Time(time.Now())
	return err
}
func (f sinceFlag) String() string { return string(*f.since) }
func (sinceFlag) Type() string     { return "when" }
