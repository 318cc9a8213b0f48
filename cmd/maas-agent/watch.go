package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/maas-agent/maas-agent/api"
)

func (c *cli) watchCommand() *cobra.Command {
	var options api.WatchOptions
	var all bool
	var since api.Since
	cmd := &cobra.Command{
		Use:   "watch [intents|machines|allocations|agent [NAME]]",
		Short: "Follow events until interrupted",
		Long:  "Follow the site's events, or those of one kind of record, or of one intent id, system id or allocation name.",
		Args:  cobra.MaximumNArgs(2), ValidArgs: []string{"intents", "machines", "allocations", "agent"},
		RunE: func(cmd *cobra.Command, args []string) error {
			if slices.Contains(args, "") {
				return badInput{errors.New("an argument is empty; give it a value, or leave it out")}
			}
			if since != "" && (all || cmd.Flags().Changed("after")) {
				return badInput{errors.New("--since says where to start, so leave out --all and --after")}
			}
			args = append(args, "", "")
			record, name := strings.TrimSuffix(args[0], "s"), args[1]
			switch {
			case record == "intent", record == "machine", record == "allocation":
				name = cmp.Or(name, "*")
			case record != "" && record != "agent" || name != "":
				return badInput{errors.New("watch intents, machines or allocations, with or without a name, or watch agent")}
			}
			conn, err := c.connect()
			if err != nil {
				return err
			}
			defer conn.close()
			if record != "" {
				options.Subject = conn.site.EventSubject(record, name, "*")
			}
			options.Since, _ = since.Time(time.Now()) // The flag has checked it.
			options.FromNow = !all && !cmd.Flags().Changed("after")
			c.log.line("Watching %s. Ctrl-C stops.", cmp.Or(options.Subject, conn.site.EventsSubject()))
			err = conn.Watch(cmd.Context(), options, c.printEvent)
			if errors.Is(err, context.Canceled) {
				return nil
			}
			return asBadInput(err)
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "start with the events that are kept, and not from now")
	cmd.Flags().Uint64Var(&options.After, "after", 0, "start after the event with this `sequence`, which begins its line")
	cmd.Flags().Var(sinceFlag{&since}, "since", "start with the events since then: 2h, 30d, a date or an RFC 3339 time")
	return cmd
}

func (c *cli) printEvent(event api.Event) error {
	if c.json() {
		data, err := event.MarshalJSON()
		if err != nil {
			return err
		}
		c.out.line(`%s,"sequence":%d}`, strings.TrimSuffix(string(data), "}"), event.Sequence)
	} else {
		record, what := event.Split()
		line := fmt.Sprintf("%-6d %s %-20s %-10s %s", event.Sequence, event.Time.Local().Format(time.TimeOnly), record+"."+what, event.Subject, summary(event))
		c.out.line("%s", strings.TrimSpace(line))
	}
	return c.out.failure()
}

// summary says in a few words what an event's record holds.
func summary(event api.Event) string {
	switch record, what := event.Split(); record {
	case "intent":
		intent := dataOf[api.Intent](event)
		if what == "waiting" {
			intent.Machines = slices.DeleteFunc(intent.Machines, func(m api.IntentMachine) bool { return m.Gate == "" })
		}
		if what != "progress" && what != "waiting" || len(intent.Machines) == 0 {
			return joined(": ", joined(" by ", string(intent.Kind), intent.By), cmp.Or(errorText(intent.Error), intent.Message))
		}
		const shown = 3
		var parts []string
		for _, m := range intent.Machines[:min(len(intent.Machines), shown)] {
			parts = append(parts, machineActivity(m))
		}
		more := len(intent.Machines) - shown
		return joined("; ", append(parts, only(more > 0, fmt.Sprintf("and %d more", more)))...)
	case "machine":
		m := dataOf[api.Machine](event)
		return joined(" ", m.Hostname, m.Status, only(m.Placeholder, "(placeholder)"), only(what != "status", m.PowerAddress))
	case "allocation":
		a := dataOf[api.Allocation](event)
		text := joined(", ", counted(len(a.Machines), "machine"), only(!a.ExpiresAt.IsZero(), "until "+when(a.ExpiresAt)))
		if what == "drifted" && len(a.Drift) > 0 {
			text += ": " + a.Drift[len(a.Drift)-1].Message
		}
		return text
	default:
		health := dataOf[api.Health](event)
		return joined(": ", health.Agent, health.Message)
	}
}

// dataOf gives what it can of an event's record, since a newer agent may send shapes that this build does not know.
func dataOf[T any](event api.Event) (data T) {
	_ = json.Unmarshal(event.Data, &data)
	return data
}
