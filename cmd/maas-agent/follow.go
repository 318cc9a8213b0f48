package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/maas-agent/maas-agent/api"
)

// sending holds the flags of the commands that publish intents.
type sending struct{ noWait, retry bool }

func (s *sending) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&s.noWait, "no-wait", false, "return once the intents are stored")
	cmd.Flags().BoolVar(&s.retry, "retry", false, "send intents that failed, were cancelled or were rejected again, as ID-r2, ID-r3 and so on")
}

// receipt is the JSON for an intent of which there is no record to print.
type receipt struct {
	ID     string   `json:"id"`
	Kind   api.Kind `json:"kind"`
	Stored bool     `json:"stored,omitempty"`
	// NoOutcome says why, such as that the id is taken by other content.
	NoOutcome string `json:"no_outcome,omitempty"`
}

// store publishes the requests in order and does not follow them.
func (c *cli) store(ctx context.Context, conn *connection, requests []api.Request) error {
	for i, r := range requests {
		if err := conn.Submit(ctx, r); err != nil {
			return fmt.Errorf("stored %d of %s: %w", i, counted(len(requests), "intent"), asBadInput(err))
		}
		if c.json() {
			c.out.record(receipt{ID: r.ID, Kind: r.Kind, Stored: true})
		} else {
			c.out.line("%s: stored", r.ID)
		}
	}
	return nil
}

func (c *cli) warnOfNoAgent(ctx context.Context, conn *connection) {
	probe, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if health, err := conn.Health(probe); errors.Is(err, api.ErrNoAgent) {
		c.log.line("No agent answers for the site %s just now. Intents that NATS stores will wait for one.", conn.site)
	} else if err == nil && !health.Ready {
		c.log.line("The agent is not ready, so intents will wait: %s", health.Message)
	}
}

// follow publishes the requests in order and shows their progress until all
// have ended. With join, an id that is taken by other content is followed too.
func (c *cli) follow(ctx context.Context, conn *connection, requests []api.Request, join bool) ([]api.Outcome, error) {
	c.warnOfNoAgent(ctx, conn)
	display, gates := c.newProgress(requests), &gates{cli: c, conn: conn, ctx: ctx, intents: map[string]*gatedIntent{}}
	outcomes, err := conn.DoAll(ctx, requests, func(intent api.Intent) {
		display.show(intent)
		gates.see(intent)
	})
	gates.close()
	for i := range outcomes {
		if o := &outcomes[i]; join && errors.Is(o.Err, api.ErrConflict) {
			o.Intent, o.Err = conn.Wait(ctx, requests[i].ID, display.show)
			o.Duplicate = true
		}
	}
	display.stop()
	if err == nil && ctx.Err() == nil {
		return outcomes, nil
	}
	var open []string
	for i, o := range outcomes {
		if errors.Is(o.Err, context.Canceled) {
			open = append(open, requests[i].ID)
		}
	}
	if len(open) == 0 {
		return outcomes, err
	}
	c.log.line("Stopped following %s. The agent carries on with what has been stored.", counted(len(open), "intent"))
	if slices.ContainsFunc(requests, hasGates) {
		c.log.line("Nothing answers the gates now. To take the rollout up again, cancel it and apply again.")
	}
	c.log.line("To look:   maas-agent get intents %s", open[0])
	c.log.line("To cancel: maas-agent cancel %s", joined(" ", open...))
	return outcomes, errReported
}

// printOutcomes prints each intent's result, and fails unless all have succeeded.
func (c *cli) printOutcomes(requests []api.Request, outcomes []api.Outcome, cut error) (err error) {
	for i, o := range outcomes {
		id := requests[i].ID
		if o.Intent.State != api.StateSucceeded {
			err = errReported
		}
		if o.Old {
			c.textOutput().line("%s: old result, from %s. Nothing was done now, and the machines may have changed or gone since.", id, when(o.Intent.EndedAt))
		}
		switch {
		case o.Err != nil && cut != nil:
		case o.Err != nil:
			c.log.line("%s: %v", id, o.Err)
			if c.json() {
				c.out.record(receipt{ID: id, Kind: requests[i].Kind, NoOutcome: o.Err.Error()})
			}
		case c.json():
			c.out.record(o.Intent)
		default:
			c.out.result(o.Intent)
			if o.Duplicate {
				c.out.line("  It had been sent before, so this did no new work. %s",
					cmp.Or(only(retriable(o.Intent.State), "To try again, use --retry."), "To do it again, give it a new id."))
			}
		}
	}
	if cut != nil {
		return cut
	}
	return err
}

// send is what submit and cancel do with requests that are ready.
func (c *cli) send(ctx context.Context, conn *connection, requests []api.Request, noWait bool) error {
	if noWait {
		return c.store(ctx, conn, requests)
	}
	outcomes, err := c.follow(ctx, conn, requests, false)
	return c.printOutcomes(requests, outcomes, err)
}
