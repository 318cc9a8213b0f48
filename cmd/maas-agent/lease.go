package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/handlers"
)

const (
	defaultLease     = 5 * time.Minute
	defaultLeaseWait = time.Hour
	// renewalsPerLease lets two in a row go missing.
	renewalsPerLease = 4
	// stopGrace is how long a command has after SIGTERM. It leaves time to release before a CI system kills the job.
	stopGrace = 5 * time.Second
	// giveBackTimeout bounds the wait for NATS to store the release.
	giveBackTimeout = 10 * time.Second
	// signalStatus plus a signal's number is a shell's status for a command that it ended.
	signalStatus = 128
)

// commandStatus is the exit status of a user's command, which becomes this program's.
type commandStatus int

func (s commandStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

func (c *cli) leaseCommand() *cobra.Command {
	r := api.Request{Kind: api.KindDeploy, Match: &api.Match{}, TTL: api.Duration(defaultLease), Wait: api.Duration(defaultLeaseWait)}
	var keyFiles []string
	var userDataFile string
	cmd := &cobra.Command{
		Use:   "lease [flags] -- COMMAND [ARGUMENT]...",
		Short: "Hold deployed machines for as long as a command runs",
		Long: `Get deployed machines, run COMMAND on this host, release the machines, and exit with COMMAND's status.

COMMAND finds the first machine in MAAS_ADDRESS, and all of them in MAAS_ADDRESSES, MAAS_HOSTNAMES
and MAAS_SYSTEM_IDS, with spaces between. MAAS_ALLOCATION names their allocation.

The lease is renewed meanwhile. If this process is killed, the lease runs out and the agent releases
the machines. If the lease or any machine is lost, COMMAND is stopped and the status is 1.`,
		Example: `  maas-agent lease --from ci-noble --ssh-key ~/.ssh/id_ed25519.pub -- sh -c 'ssh ubuntu@$MAAS_ADDRESS uname -a'
  maas-agent lease --count 3 --tag gpu --series noble -- ./test.sh`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, command []string) (err error) {
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP)
			defer stop()
			if _, err := exec.LookPath(command[0]); err != nil {
				return badInput{err}
			}
			if r, err = c.leaseRequest(ctx, r, keyFiles, userDataFile); err != nil {
				return badInput{err}
			}
			conn, err := c.connect()
			if err != nil {
				return err
			}
			defer conn.close()
			return lease{c, conn, r}.hold(ctx, command)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&r.From, "from", "", "take running machines from this `stock`")
	flags.IntVar(&r.Count, "count", 1, "how many machines")
	flags.Var(durationFlag{&r.TTL}, "ttl", "how long the machines outlast this process if it is killed")
	flags.Var(durationFlag{&r.Wait}, "wait", "how long to queue for machines")
	flags.StringVar(&r.DistroSeries, "series", "", "the `release` to deploy, such as noble")
	flags.StringArrayVar(&keyFiles, "ssh-key", nil, "a `file` of public keys for the default user; may be repeated")
	flags.StringVar(&userDataFile, "user-data", "", "a `file` with a script or cloud-config for the machines")
	flags.StringVar((*string)(&r.WaitFor), "wait-for", "", "the `point` at which a cold machine counts as there: deployed (default) or cloud-init")
	flags.StringToStringVar(&r.Labels, "label", nil, "a label, as `KEY=VALUE`; may be repeated")
	flags.StringSliceVar(&r.Match.Tags, "tag", nil, "only machines with this `tag`; may be repeated")
	flags.StringSliceVar(&r.Match.NotTags, "not-tag", nil, "only machines without this `tag`; may be repeated")
	flags.StringVar(&r.Match.Zone, "zone", "", "only this `zone`")
	flags.StringVar(&r.Match.Pool, "pool", "", "only this `pool`")
	flags.StringVar(&r.Match.Arch, "arch", "", "only this `architecture`")
	flags.IntVar(&r.Match.MinCPUCount, "min-cpu-count", 0, "the least number of `cores`")
	flags.Int64Var(&r.Match.MinMemory, "min-memory", 0, "the least memory, in `MiB`")
	flags.StringVar(&r.Match.Where, "where", "", "a CEL `expression` over machine")
	return cmd
}

// leaseRequest completes the deploy that the flags began, and checks it.
func (c *cli) leaseRequest(ctx context.Context, r api.Request, keyFiles []string, userDataFile string) (api.Request, error) {
	if r.TTL < api.Duration(time.Second) {
		return r, errors.New("--ttl must be a time of 1s or more")
	} else if r.Count < 1 {
		return r, errors.New("--count must be 1 or more")
	}
	for _, file := range keyFiles {
		data, err := c.read(ctx, file, api.MaxRequestSize)
		if err != nil {
			return r, err
		}
		before := len(r.SSHKeys)
		for line := range strings.Lines(string(data)) {
			if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
				r.SSHKeys = append(r.SSHKeys, line)
			}
		}
		if len(r.SSHKeys) == before || strings.Contains(string(data), "PRIVATE KEY-----") {
			return r, fmt.Errorf("--ssh-key: %s is not a file of public keys, such as id_ed25519.pub", displayName(file))
		}
	}
	if userDataFile != "" {
		data, err := c.read(ctx, userDataFile, api.MaxRequestSize)
		if err != nil {
			return r, err
		}
		r.UserData = string(data)
	}
	// The ttl says nothing of how long the command will run.
	r.ID, r.Borrow = randomID("lease"), new(false)
	if _, refusal := handlers.Requests.Check(r); refusal != nil {
		return r, refusal
	}
	return r, nil
}

// lease is one deploy, whose id also names its allocation.
type lease struct {
	cli    *cli
	conn   *connection
	deploy api.Request
}

func (l lease) hold(ctx context.Context, command []string) error {
	// A cold deployment outlasts a short lease, so renewing starts with the first machine.
	renewing, stopRenewing := context.WithCancel(context.WithoutCancel(ctx))
	held, lose := context.WithCancelCause(ctx)
	defer lose(nil)
	var renewer sync.WaitGroup
	startRenewing := sync.OnceFunc(func() { renewer.Go(func() { l.renew(renewing, lose) }) })

	l.cli.warnOfNoAgent(ctx, l.conn)
	display := l.cli.newProgress([]api.Request{l.deploy})
	intent, err := l.conn.Do(ctx, l.deploy, func(intent api.Intent) {
		if display.show(intent); len(intent.Machines) > 0 {
			startRenewing()
		}
	})
	display.stop()
	defer func() {
		stopRenewing()
		renewer.Wait()
		l.giveBack(ctx, intent, err)
	}()
	if err != nil && ctx.Err() != nil {
		l.cli.log.line("Interrupted.")
		return errReported
	} else if err != nil {
		return asBadInput(err)
	}
	if l.cli.log.result(intent); intent.State != api.StateSucceeded {
		return errReported
	}
	startRenewing()
	renewer.Go(func() { l.watch(renewing, intent.Machines, lose) })
	ended := l.run(held, command, intent)
	if ctx.Err() != nil {
		return ended
	} else if held.Err() != nil {
		return fmt.Errorf("the lease is lost, so the command was stopped: %w", context.Cause(held))
	}
	// The command may have ended because of a loss whose event is still on its way.
	if allocation, _, err := l.allocation(ctx); err != nil {
		l.cli.log.line("It is not confirmed that %s kept its machines to the end: %v", l.deploy.ID, err)
	} else if loss := l.loss(allocation, intent.Machines); loss != nil {
		return fmt.Errorf("the lease was lost before the command ended: %w", loss)
	}
	return ended
}

// renew goes on until ctx ends, or the allocation is gone.
func (l lease) renew(ctx context.Context, lose func(error)) {
	period := time.Duration(l.deploy.TTL) / renewalsPerLease
	for due := time.Tick(period); ; {
		select {
		case <-due:
		case <-ctx.Done():
			return
		}
		// A renewal that is stored counts even if no agent answers in time.
		try, cancel := context.WithTimeout(ctx, period)
		intent, err := l.conn.Do(try, api.Request{ID: randomID(api.KindRenew), Kind: api.KindRenew, Allocation: l.deploy.ID, TTL: l.deploy.TTL}, nil)
		cancel()
		switch failure := intent.Error; {
		case ctx.Err() != nil:
		case failure != nil && (failure.Code == api.CodeNotFound || failure.Code == api.CodeWrongState):
			lose(failure)
			return
		case failure != nil || err != nil:
			l.cli.log.line("A renewal of %s is not confirmed: %s", l.deploy.ID, cmp.Or(errorText(failure), "no answer came in time"))
		}
	}
}

func (l lease) run(ctx context.Context, command []string, intent api.Intent) error {
	var addresses, hostnames, ids []string
	for _, m := range intent.Machines {
		// Each list has one word for each machine.
		addresses = append(addresses, cmp.Or(append(slices.Clone(m.IPAddresses), m.FQDN, m.Hostname)...))
		hostnames, ids = append(hostnames, m.Hostname), append(ids, m.SystemID)
	}
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env = slices.Concat(l.cli.environ, []string{
		"MAAS_ADDRESS=" + cmp.Or(addresses...), "MAAS_ADDRESSES=" + strings.Join(addresses, " "),
		"MAAS_HOSTNAMES=" + strings.Join(hostnames, " "), "MAAS_SYSTEM_IDS=" + strings.Join(ids, " "), "MAAS_ALLOCATION=" + intent.Allocation,
	})
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = l.cli.stdin, l.cli.out.w, l.cli.log.w, stopGrace
	l.cli.cancelGently(cmd)
	if err := cmd.Run(); cmd.ProcessState == nil {
		return err
	}
	if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return commandStatus(signalStatus + int(status.Signal()))
	}
	return commandStatus(cmd.ProcessState.ExitCode())
}

// giveBack waits only until NATS has stored the intents, since erasing may take hours.
func (l lease) giveBack(ctx context.Context, intent api.Intent, cut error) {
	requests := []api.Request{{ID: l.deploy.ID + "-release", Kind: api.KindRelease, Allocation: l.deploy.ID}}
	switch {
	case cut != nil && ctx.Err() != nil:
		// The deploy may succeed before the cancel is heard, so the release follows it all the same.
		requests = slices.Insert(requests, 0, api.Request{ID: l.deploy.ID + "-cancel", Kind: api.KindCancel, Intent: l.deploy.ID})
	case !slices.ContainsFunc(intent.Machines, func(m api.IntentMachine) bool { return m.Held }):
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), giveBackTimeout)
	defer cancel()
	for _, r := range requests {
		if err := l.conn.Submit(ctx, r); err != nil {
			l.cli.log.line("%s is left to run out, since the %s could not be sent: %v", l.deploy.ID, r.Kind, err)
			return
		}
	}
	l.cli.log.line("%s is being released.", l.deploy.ID)
}
