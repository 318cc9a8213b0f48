package main

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/handlers"
)

// verb is a command that sends one kind of intent, without a file.
type verb struct {
	kind           api.Kind
	short, example string
	// states are the words of which one comes before the machines.
	states []string
}

var verbs = []verb{
	{kind: api.KindTest, short: "Run MAAS's hardware tests on machines", example: "--status ready --label rack=r13 --script memtester"},
	{
		kind: api.KindMaintain, short: "Take machines out of use, rescue them, or bring them back",
		example: `out node-7 --reason "fan 2 has failed"`, states: []string{"out", "rescue", "in"},
	},
	{kind: api.KindRetire, short: "Erase machines for good, and keep a record of it", example: `node-7 --delete --reason "end of lease"`},
	{kind: api.KindReplace, short: "Have other machines take the places of members", example: `worker-3 --reason "bad DIMM"`},
	{kind: api.KindRelease, short: "Give back machines, or with only --allocation the whole of it", example: "web-01 web-02 --erase"},
	{kind: api.KindRenew, short: "Renew allocations, named by themselves or by a machine", example: "ci-42 --ttl 2h"},
	{kind: api.KindPower, short: "Switch machines on or off, or cycle them", example: "cycle web-01", states: []string{"on", "off", "cycle"}},
}

func (c *cli) verbCommands() (commands []*cobra.Command) {
	for _, v := range verbs {
		commands = append(commands, c.verbCommand(v))
	}
	return commands
}

func (c *cli) verbCommand(v verb) *cobra.Command {
	var filter api.Query
	var parameters []string
	var yes, noWait, planOnly bool
	r := api.Request{Kind: v.kind}
	cmd := &cobra.Command{
		Use:   joined(" ", string(v.kind), strings.Join(v.states, "|"), "["+only(v.kind == api.KindRenew, "ALLOCATION|")+"MACHINE...]"),
		Short: v.short,
		Long: v.short + `.

Name machines by system id, hostname, MAC, serial or BMC address, or pick them with filters. It plans, asks
and follows as submit does. Off a terminal, a filter that would wipe or stop several machines needs --yes.`,
		Example:   fmt.Sprintf("  maas-agent %s %s", v.kind, v.example),
		ValidArgs: v.states, Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			names, err := v.read(&r, args, parameters, filter)
			if err != nil {
				return badInput{err}
			}
			conn, err := c.connect()
			if err != nil {
				return err
			}
			defer conn.close()
			requests, err := requestsFor(ctx, conn, r, names, filter)
			switch {
			case err != nil:
				return err
			case planOnly:
				return c.showPlans(ctx, conn, requests, false)
			case len(names) == 0, v.kind == api.KindRetire:
				err = c.reviewClosely(ctx, conn, requests, len(names) == 0, yes)
			default:
				err = c.review(ctx, conn, requests, yes)
			}
			if err == nil && len(names) == 0 && !yes && c.onTerminal() {
				err = stillChosen(ctx, conn, r, filter, requests)
			}
			if err != nil {
				return err
			}
			return c.send(ctx, conn, requests, noWait)
		},
	}
	addRequestFlags(cmd.Flags(), &r, &parameters)
	addMachineFilters(cmd.Flags(), &filter)
	addRecordFilters(cmd.Flags(), &filter)
	addYesFlag(cmd, &yes)
	cmd.Flags().BoolVar(&noWait, "no-wait", false, "return once the intents are stored")
	cmd.Flags().BoolVar(&planOnly, "plan", false, "say what would be done, and send nothing")
	return cmd
}

// addRequestFlags adds a flag for each plain field that the request's kind takes.
func addRequestFlags(flags *pflag.FlagSet, r *api.Request, parameters *[]string) {
	for _, field := range handlers.Requests.Fields(r.Kind) {
		switch field {
		case "timeout":
			flags.Var(durationFlag{&r.Timeout}, "timeout", "how long each intent may take")
		case "ttl":
			flags.Var(durationFlag{&r.TTL}, "ttl", "the new lease, from now, or none to lift it")
		case "wait":
			if r.Kind != api.KindTest { // A test waits only for a match, and a verb names its machines.
				flags.Var(durationFlag{&r.Wait}, "wait", "how long to queue for a machine")
			}
		case "reason":
			flags.StringVar(&r.Reason, "reason", "", "`text` that says why, for the machine's history")
		case "comment":
			flags.StringVar(&r.Comment, "comment", "", "`text` for MAAS's event log")
		case "scripts":
			flags.StringSliceVar(&r.Scripts, "script", nil, "the `name` or tag of a test to run; may be repeated")
		case "script_parameters":
			flags.StringArrayVar(parameters, "parameter", nil, "a script's parameter that is no secret, as `NAME=VALUE`; may be repeated")
		case "erase":
			flags.BoolVar(&r.Erase, "erase", false, "erase the disks")
		case "secure_erase":
			flags.BoolVar(&r.SecureErase, "secure-erase", false, "use the disks' own secure erase")
		case "quick_erase":
			flags.BoolVar(&r.QuickErase, "quick-erase", false, "wipe only the start and end of each disk")
		case "delete":
			flags.BoolVar(&r.Delete, "delete", false, "delete each machine from MAAS once its erase has been shown")
		case "force":
			flags.BoolVar(&r.Force, "force", false, "act on machines that the agent does not hold")
		}
	}
}

// read completes the request from the command line, checks it, and returns the names that were given.
func (v verb) read(r *api.Request, names, parameters []string, filter api.Query) ([]string, error) {
	if v.states != nil {
		if len(names) == 0 || !slices.Contains(v.states, names[0]) {
			return nil, fmt.Errorf("%s needs one of %s before the machines", v.kind, listed(v.states))
		}
		r.State, names = api.Power(names[0]), names[1:]
	}
	for _, parameter := range parameters {
		name, value, found := strings.Cut(parameter, "=")
		if !found || name == "" {
			return nil, errors.New("--parameter is written NAME=VALUE")
		}
		if r.ScriptParameters == nil {
			r.ScriptParameters = map[string]api.Scalar{}
		}
		r.ScriptParameters[name] = api.Scalar(value)
	}
	switch filtered := !reflect.ValueOf(filter).IsZero(); {
	case slices.ContainsFunc(names, func(name string) bool { return strings.TrimSpace(name) == "" }):
		return nil, errors.New("a machine's name is empty")
	case len(names) == 0 && !filtered:
		return nil, fmt.Errorf("%s which machines? Name them, or give a filter that leaves some out", v.kind)
	case len(names) > 0 && filtered:
		return nil, errors.New("name the machines or give filters, not both")
	}
	if _, refusal := handlers.Requests.Check(aimed(*r, api.Machine{SystemID: "any", Allocation: "any"})); refusal != nil {
		return nil, refusal
	}
	return names, nil
}

// reviewClosely is review for machines that the user has not named, or is retiring: it also asks before
// they are stopped, and before idle ones are erased.
func (c *cli) reviewClosely(ctx context.Context, conn *connection, requests []api.Request, filtered, yes bool) error {
	plans, err := planAll(ctx, conn, requests)
	if err != nil {
		return err
	}
	harmed := 0
	for i, plan := range plans {
		harmed += atRisk(requests[i], plan)
	}
	if harmed == 0 && !slices.ContainsFunc(plans, needsApproval) {
		return nil
	}
	c.log.plans(plans)
	if requests[0].Machine != nil || !mayWipeLater(plans[0]) {
		c.log.line("In all, %s may be erased or stopped.", counted(harmed, "machine"))
	}
	if filtered && harmed > 1 && !yes && !c.onTerminal() {
		return badInput{errors.New("there is no terminal to ask on, so nothing was sent; to go ahead with these machines, add --yes")}
	}
	return c.confirm(ctx, requests, plans, yes)
}

// atRisk counts the machines that an intent may wipe or stop. A plan that fails or waits now may still do so once it is sent.
func atRisk(r api.Request, plan api.Plan) (count int) {
	switch {
	case r.Kind == api.KindRenew, r.State == api.PowerOn, r.State == api.MaintainOut:
		return 0
	case r.Machine == nil && mayWipeLater(plan):
		return 2 // A whole allocation, of unknown size.
	case r.Machine == nil:
		return len(plan.Machines)
	case r.Kind != api.KindTest && r.State != api.MaintainIn, undecided(plan), faulted(plan),
		slices.ContainsFunc(plan.Machines, func(m api.PlannedMachine) bool { return m.Wipes || m.Stops }):
		return 1
	}
	return 0
}
