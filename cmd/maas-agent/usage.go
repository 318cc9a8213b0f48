package main

import (
	"cmp"
	"encoding/csv"
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/maas-agent/maas-agent/api"
)

func (c *cli) usageCommand(filters *api.Query) *cobra.Command {
	var q api.UsageQuery
	cmd := &cobra.Command{
		Use:         "usage",
		Short:       "Print machine-hours and waiting time, by caller or by a label, as text, json or csv",
		Long:        "Print machine-hours and waiting time, by caller or by a label. Without --since it covers 30 days.",
		Example:     "  maas-agent get usage --since 7d\n  maas-agent get usage --label team --output csv > usage.csv",
		Annotations: map[string]string{printsCSV: "yes"},
		Args:        cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if q.Since = filters.Since; filters.Allocation != "" || filters.SystemID != "" {
				return badInput{errors.New("usage is by caller or label, and has no --allocation or --system-id")}
			}
			conn, err := c.connect()
			if err != nil {
				return err
			}
			defer conn.close()
			usage, err := conn.Usage(cmd.Context(), q)
			if err != nil {
				return asBadInput(err)
			}
			return c.printUsage(usage)
		},
	}
	cmd.Flags().StringVar(&q.Label, "label", "", "group by the values of the label with this `key`, and not by caller")
	cmd.Flags().StringVar(&q.Caller, "by", "", "only that of the caller or operator with this `name`")
	return cmd
}

func (c *cli) printUsage(usage api.Usage) error {
	if usage.Omitted > 0 {
		c.log.line("Left out the %s with the least. A later --since has fewer.", counted(usage.Omitted, "group"))
	}
	heading := cmp.Or(usage.Label, "caller")
	row := func(name string, hours api.UsageHours, decimals int) []string {
		return []string{name, strconv.FormatFloat(hours.MachineHours, 'f', decimals, 64), strconv.FormatFloat(hours.WaitingHours, 'f', decimals, 64)}
	}
	switch {
	case c.json():
		c.out.record(usage)
	case c.output == "csv":
		rows := [][]string{{textCell(heading), "machine_hours", "waiting_hours", "since", "until"}}
		for _, group := range usage.Items {
			rows = append(rows, append(row(textCell(group.Name), group.UsageHours, -1), utc(usage.Since), utc(usage.Until)))
		}
		return csv.NewWriter(c.out).WriteAll(rows)
	case len(usage.Items) == 0:
		c.log.line("Found no usage since %s.", when(usage.Since))
	default:
		rows := [][]string{{strings.ToUpper(heading), "MACHINE-HOURS", "WAITING HOURS"}}
		for _, group := range usage.Items {
			rows = append(rows, row(cmp.Or(group.Name, "(none)"), group.UsageHours, 2))
		}
		c.out.table("", append(rows, row("(total)", usage.UsageHours, 2)))
		c.log.line("From %s to %s.", when(usage.Since), when(usage.Until))
	}
	return nil
}
