package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

// gates answers the gates of the intents that are being followed. One goroutine calls it.
type gates struct {
	cli  *cli
	conn *connection
	ctx  context.Context
	// intents are those that have come to a gate.
	intents map[string]*gatedIntent
	running sync.WaitGroup
}

type gatedIntent struct {
	// ctx ends with the intent, or when one of its commands fails.
	ctx  context.Context
	stop context.CancelFunc
	// reached is the last gate of each machine, by system id.
	reached map[string]api.Gate
}

func hasGates(r api.Request) bool { return r.Rollout != nil && len(r.Rollout.Gates) > 0 }

func (g *gates) see(intent api.Intent) {
	gated := g.intents[intent.ID]
	if intent.State.Ended() {
		if gated != nil {
			gated.stop()
		}
		return
	}
	for _, m := range intent.Machines {
		if m.Gate == "" || gated != nil && gated.reached[m.SystemID] == m.Gate {
			continue
		}
		if gated == nil {
			gated = &gatedIntent{reached: map[string]api.Gate{}}
			gated.ctx, gated.stop = context.WithCancel(g.ctx)
			g.intents[intent.ID] = gated
		}
		gated.reached[m.SystemID] = m.Gate
		if g.cli.gateCommands[m.Gate] == "" {
			g.sayHowToResume(intent.ID, m)
		} else {
			g.running.Go(func() { g.answer(gated, intent, m) })
		}
	}
}

// close ends the commands that are still running.
func (g *gates) close() {
	for _, gated := range g.intents {
		gated.stop()
	}
	g.running.Wait()
}

func (g *gates) sayHowToResume(id string, m api.IntentMachine) {
	resume := fmt.Sprintf(`{"kind": "resume", "intent": %q, "machine": {"system_id": %q}, "gate": %q}`, id, m.SystemID, m.Gate)
	g.cli.log.line("%s waits at the %s gate. To let it go on:", machineName(m.MachineSummary), m.Gate)
	g.cli.log.line("  echo %s | maas-agent submit%s -", shellWord(resume), only(g.cli.caller != "", " --caller "+g.cli.caller))
}

func (g *gates) answer(gated *gatedIntent, intent api.Intent, m api.IntentMachine) {
	log, name := g.cli.log, machineName(m.MachineSummary)
	log.line("Running the --%s command for %s.", m.Gate, name)
	err := g.run(gated.ctx, intent, m)
	switch {
	case gated.ctx.Err() != nil:
	case err != nil:
		gated.stop()
		log.line("The --%s command failed for %s (%v), so %s is cancelled and goes no further.", m.Gate, name, err, intent.ID)
		if err := g.send(g.ctx, api.Request{Kind: api.KindCancel, Intent: intent.ID}); err != nil && g.ctx.Err() == nil {
			log.line("%s could not be cancelled: %v", intent.ID, err)
		}
	default:
		resume := api.Request{Kind: api.KindResume, Intent: intent.ID, Machine: &api.MachineRef{SystemID: m.SystemID}, Gate: m.Gate}
		if err := g.send(gated.ctx, resume); err != nil && gated.ctx.Err() == nil {
			log.line("%s could not be resumed: %v", name, err)
			g.sayHowToResume(intent.ID, m)
		}
	}
}

// run gives the command the machine in its environment only, so that no name can become part of it.
func (g *gates) run(ctx context.Context, intent api.Intent, m api.IntentMachine) error {
	cmd := exec.CommandContext(ctx, "sh", "-c", g.cli.gateCommands[m.Gate])
	cmd.Env = slices.Concat(g.cli.environ, []string{
		"MAAS_HOSTNAME=" + m.Hostname, "MAAS_FQDN=" + m.FQDN, "MAAS_SYSTEM_ID=" + m.SystemID, "MAAS_MEMBER=" + m.Member,
		"MAAS_ZONE=" + m.Zone, "MAAS_IP_ADDRESSES=" + strings.Join(m.IPAddresses, " "),
		"MAAS_ALLOCATION=" + intent.Allocation, "MAAS_INTENT=" + intent.ID, "MAAS_GATE=" + string(m.Gate), "MAAS_ACTION=" + string(m.Action),
	})
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = g.cli.log, g.cli.log, 2*time.Second
	g.cli.cancelGently(cmd)
	if err := cmd.Run(); !errors.Is(err, exec.ErrWaitDelay) {
		return err
	}
	return nil // It succeeded, and left something running that has its output open.
}

// cancelGently has the end of a command's context send SIGTERM.
func (c *cli) cancelGently(cmd *exec.Cmd) {
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	// In a group of its own, a command could not ask the terminal for a password.
	if !c.onTerminal() {
		cancelAsGroup(cmd)
	}
}

// send returns nil once the intent has succeeded.
func (g *gates) send(ctx context.Context, r api.Request) error {
	r.ID = randomID(r.Kind)
	intent, err := g.conn.Do(ctx, r, nil)
	if err == nil && intent.Error != nil {
		return intent.Error
	}
	return err
}
