// Command maas-agent automates Canonical MAAS from intents on NATS, and is its own client.
package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

// The exit statuses.
const (
	exitOK       = 0
	exitFailed   = 1
	exitBadInput = 2
	exitDiffers  = 3
)

// errReported ends a command whose output has already said what did not succeed.
var errReported = errors.New("did not succeed")

// errDiffers ends a plan --exit-code that has found something to do.
var errDiffers = errors.New("something differs")

// badInput marks an error in what the user typed or in a file.
type badInput struct{ error }

func (e badInput) Unwrap() error { return e.error }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A later signal ends the process at once. One that is right behind is the same, sent to the process and to its group.
	context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, stop) })
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr, os.Environ()))
}

// run is the whole program, and returns its exit status.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer, environ []string) int {
	c := &cli{stdin: stdin, out: &printer{w: stdout}, log: &printer{w: stderr}, environ: environ}
	root := c.rootCommand()
	root.SetArgs(append([]string{}, args...)) // nil would make cobra read os.Args
	root.SetOut(stdout)
	root.SetErr(stderr)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil || errors.Is(err, errDiffers) {
		err = cmp.Or(c.out.failure(), err)
	}
	if status, ok := errors.AsType[commandStatus](err); ok {
		return int(status)
	}
	switch {
	case err == nil:
		return exitOK
	case errors.Is(err, errReported):
		return exitFailed
	case errors.Is(err, errDiffers):
		return exitDiffers
	case errors.Is(err, context.Canceled) && ctx.Err() != nil:
		c.log.line("Interrupted.")
		return exitFailed
	}
	prefix := "maas-agent: "
	for line := range strings.SplitSeq(strings.TrimSpace(err.Error()), "\n") {
		c.log.line("%s%s", prefix, line)
		prefix = "  "
	}
	if !c.started {
		c.log.line("See '%s --help'.", cmd.CommandPath())
		return exitBadInput
	}
	if errors.As(err, new(badInput)) {
		return exitBadInput
	}
	return exitFailed
}

func (c *cli) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "maas-agent",
		Short: "Commission, allocate, deploy and release MAAS machines from intents on NATS",
		Long: `maas-agent commissions, allocates, deploys and releases MAAS machines from intents on NATS.
To see it work with no MAAS, run 'maas-agent demo'.

Settings come from defaults, then --config, then the environment, then flags. Secrets have no flags.
Exit status: 0 success, 1 an intent or check did not succeed, 2 bad usage or input.`,
		Version:           currentBuild().Version,
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: c.start,
	}
	c.addGlobalFlags(root)
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Serve:", []*cobra.Command{c.runCommand(), c.repairCommand(), c.demoCommand(), c.simulateCommand()}},
		{"Ask for work:", []*cobra.Command{c.submitCommand(), c.applyCommand(), c.planCommand(), c.importCommand(), c.leaseCommand(), c.cancelCommand()}},
		{"Act on machines:", c.verbCommands()},
		{"Look:", []*cobra.Command{c.getCommand(), c.watchCommand(), c.exportCommand(), c.inventoryCommand(), c.checkCommand(), c.healthCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, command := range group.commands {
			command.GroupID = group.title
			root.AddCommand(command)
			// A later setting may override an earlier one, as in an alias. A later filter would choose other machines.
			if group.title != "Serve:" {
				refuseRepeats(command)
			}
		}
	}
	root.AddCommand(c.schemaCommand(), c.versionCommand())
	return root
}
