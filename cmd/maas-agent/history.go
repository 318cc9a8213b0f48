package main

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/maas-agent/maas-agent/api"
)

// printsCSV is the annotation of a command that takes --output csv.
const printsCSV = "prints-csv"

type historyQuery func(*api.Client, context.Context, api.Query) (api.Page[api.HistoryEntry], error)

func (c *cli) historyCommand(q *api.Query) *cobra.Command {
	return &cobra.Command{
		Use:   "history MACHINE",
		Short: "List what has happened to a machine, by its system id, serial, MAC or any hostname that it has had",
		Args:  cobra.MaximumNArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 && q.SystemID == "" {
				return badInput{errors.New("the history of which machine? Give its system id, hostname, MAC or serial")}
			}
			entries, err := c.readHistory(cmd.Context(), (*api.Client).History, *q, args)
			if err != nil {
				return err
			}
			rows := [][]string{{"WHEN", "HOSTNAME", "SYSTEM ID", "WHAT", "BY", "ALLOCATION", "INTENT", "DETAIL"}}
			for _, e := range entries {
				if c.json() {
					c.out.record(e)
				}
				rows = append(rows, []string{when(e.At), e.Hostname, e.SystemID, happening(e), e.By, e.Allocation, e.Intent, historyDetail(e)})
			}
			if len(entries) == 0 {
				c.log.line("Found no history.")
			} else if !c.json() {
				c.out.table("", rows)
			}
			return nil
		},
	}
}

func (c *cli) erasuresCommand(q *api.Query) *cobra.Command {
	return &cobra.Command{
		Use: "erasures [MACHINE]", Aliases: []string{"erasure"},
		Short:       "Print the erasure records of retired machines, as text, json or csv",
		Example:     "  maas-agent get erasures --output csv > erasures.csv",
		Annotations: map[string]string{printsCSV: "yes"},
		Args:        cobra.MaximumNArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			entries, err := c.readHistory(cmd.Context(), (*api.Client).Erasures, *q, args)
			switch {
			case err != nil:
				return err
			case len(entries) == 0 && len(args) > 0:
				return fmt.Errorf("%q has no erasure record; only a retire leaves one", args[0])
			case c.output == "csv":
				return c.out.erasureCSV(entries)
			case len(entries) == 0:
				c.log.line("Found no erasures.")
			}
			for _, e := range entries {
				if c.json() {
					c.out.record(e)
					continue
				}
				c.out.line("%s (%s)", e.Erasure.Hostname, e.SystemID)
				c.out.fields("  ", append([][]string{{"Intent:", e.Intent + ", " + happening(e)}, {"By:", e.By}, {"Reason:", e.Reason}, {"Error:", e.Message}}, erasureRows(*e.Erasure)...))
			}
			return nil
		},
	}
}

func (c *cli) readHistory(ctx context.Context, ask historyQuery, q api.Query, args []string) ([]api.HistoryEntry, error) {
	if q.Name = strings.TrimSpace(strings.Join(args, "")); len(args) > 0 && q.Name == "" {
		return nil, badInput{errors.New("the machine's name is empty")}
	}
	conn, err := c.connect()
	if err != nil {
		return nil, err
	}
	defer conn.close()
	entries, _, err := api.ListAll(ctx, func(ctx context.Context, q api.Query) (api.Page[api.HistoryEntry], error) {
		return ask(conn.Client, ctx, q)
	}, q)
	return entries, asBadInput(err)
}

func happening(e api.HistoryEntry) string {
	if e.What == api.HistoryIntent {
		return joined(" ", string(e.Kind), string(e.State), string(e.Action), string(e.Outcome))
	}
	return strings.ReplaceAll(string(e.What), "_", " ")
}

func historyDetail(e api.HistoryEntry) string {
	parts := []string{e.Reason, e.Message}
	passed := 0
	for _, result := range e.Results {
		if result.Status == "passed" {
			passed++
		} else {
			parts = append(parts, testText(result))
		}
	}
	parts = append(parts, only(passed > 0, counted(passed, "test")+" passed"))
	if e.Erasure != nil {
		parts = append(parts, erasureText(*e.Erasure))
	}
	return joined("; ", parts...)
}

func testText(result api.ScriptResult) string {
	return joined(" ", result.Name, only(result.Device != "", "on "+result.Device), result.Status)
}

func erasureText(e api.Erasure) string {
	return fmt.Sprintf("erase of %s (%s) %sverified", counted(len(e.Disks), "disk"), e.Method, only(!e.Verified, "NOT "))
}

// utc is for records that are read in another place than where they were printed.
func utc(t time.Time) string { return only(!t.IsZero(), t.UTC().Format(time.RFC3339)) }

func erasureRows(e api.Erasure) [][]string {
	rows := [][]string{
		{"Erasure:", erasureText(e)}, {"Serial:", joined("", e.Serial, only(e.Serial == "", "not known"))},
		{"Started:", utc(e.StartedAt)}, {"Ended:", utc(e.EndedAt)},
	}
	for _, disk := range e.Disks {
		rows = append(rows, []string{"Disk:", joined(", ", disk.Name, "serial "+disk.Serial+only(disk.Serial == "", "not known"), disk.Model, fmt.Sprint(disk.Size, " bytes"))})
	}
	for _, line := range e.Evidence {
		rows = append(rows, []string{"Evidence:", line})
	}
	for _, line := range e.NotChecked {
		rows = append(rows, []string{"Not checked:", line})
	}
	return rows
}

// erasureCSV prints a row for each disk, and one for a machine that had none.
func (p *printer) erasureCSV(entries []api.HistoryEntry) error {
	rows := [][]string{{
		"system_id", "hostname", "serial", "disk", "disk_serial", "disk_model", "disk_size", "method", "started_at", "ended_at",
		"verified", "intent", "outcome", "by", "reason", "error", "evidence", "not_checked",
	}}
	for _, entry := range entries {
		e := entry.Erasure
		disks := e.Disks
		if len(disks) == 0 {
			disks = make([]api.ErasedDisk, 1)
		}
		for _, disk := range disks {
			row := []string{
				e.SystemID, e.Hostname, e.Serial, disk.Name, disk.Serial, disk.Model, only(disk.Size > 0, strconv.FormatInt(disk.Size, 10)),
				e.Method, utc(e.StartedAt), utc(e.EndedAt), strconv.FormatBool(e.Verified), entry.Intent, string(entry.Outcome), entry.By,
				entry.Reason, entry.Message, strings.Join(e.Evidence, " | "), strings.Join(e.NotChecked, " | "),
			}
			for i, cell := range row {
				row[i] = textCell(cell)
			}
			rows = append(rows, row)
		}
	}
	return csv.NewWriter(p).WriteAll(rows)
}

// textCell keeps a spreadsheet from running a cell as a formula, even one that splits rows at semicolons.
func textCell(text string) string {
	parts := strings.Split(escapeControls(text), ";")
	for i, part := range parts {
		if start := strings.TrimLeft(part, ` "`); start != "" && strings.ContainsAny(start[:1], "=+-@") {
			parts[i] = "'" + part
		}
	}
	return strings.Join(parts, ";")
}
