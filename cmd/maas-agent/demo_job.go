package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

// stage is one part of the demo, whose intents run together.
type stage struct {
	title    string
	requests []api.Request
}

func demoStages() []stage {
	commission := make([]api.Request, demoServers)
	for n := range commission {
		server, name := rackedServer(n), fmt.Sprintf("rack-%02d", n+1)
		commission[n] = api.Request{
			ID: name, Kind: api.KindCommission, Set: &api.Set{Hostname: name},
			BMC: &api.BMC{Type: server.PowerType, Address: server.PowerAddress, Credentials: "factory"},
		}
	}
	return []stage{
		{"Commission IPMI and Redfish servers, knowing only their BMC addresses", commission},
		{"Allocate them; a policy gives names, pool and tags", []api.Request{{
			ID: "web", Kind: api.KindAllocate, Match: &api.Match{}, Count: demoServers, Labels: map[string]string{"role": "web"},
		}}},
		{"Deploy them", []api.Request{{ID: "web-deploy", Kind: api.KindDeploy, Allocation: "web", DistroSeries: "noble"}}},
		{"Release them, which puts their settings back", []api.Request{{ID: "web-release", Kind: api.KindRelease, Allocation: "web"}}},
	}
}

// demoJob runs the stages, and returns where in the events it left off.
func (c *cli) demoJob(ctx context.Context, conn *connection) (api.WatchOptions, error) {
	// A demo that is stuck must end, since scripts run it.
	ctx, cancel := context.WithTimeoutCause(ctx, 3*time.Minute, errors.New("the demo did not finish in 3 minutes"))
	defer cancel()
	var events api.WatchOptions
	started, stages := time.Now(), demoStages()
	for n, s := range stages {
		c.textOutput().line("\n== %d of %d: %s", n+1, len(stages), s.title)
		if err := c.runStage(ctx, conn, s.requests, &events); ctx.Err() != nil {
			return events, context.Cause(ctx)
		} else if err != nil {
			return events, err
		}
	}
	c.textOutput().line("\n%d servers went from BMC address to Deployed and back in %s.", demoServers, time.Since(started).Round(time.Second))
	return events, nil
}

// runStage submits the requests and shows the events until all have ended.
func (c *cli) runStage(ctx context.Context, conn *connection, requests []api.Request, events *api.WatchOptions) error {
	open := map[string]bool{}
	for _, r := range requests {
		if err := conn.Submit(ctx, r); err != nil {
			return err
		}
		open[r.ID] = true
	}
	var machines []api.MachineSummary
	ended := errors.New("the stage has ended")
	err := conn.Watch(ctx, *events, func(event api.Event) error {
		events.After = event.Sequence
		record, what := event.Split()
		if err := c.printDemoEvent(event); err != nil || record != "intent" || !open[event.Subject] || !api.State(what).Ended() {
			return err
		}
		intent := dataOf[api.Intent](event)
		if intent.State != api.StateSucceeded {
			c.textOutput().result(intent)
			return errReported
		}
		for _, m := range intent.Machines {
			machines = append(machines, m.MachineSummary)
		}
		if delete(open, intent.ID); len(open) == 0 {
			return ended
		}
		return nil
	})
	if !errors.Is(err, ended) {
		return err
	}
	c.textOutput().machines(machines)
	return nil
}

// printDemoEvent leaves out the finest events, so that a person can keep up.
func (c *cli) printDemoEvent(event api.Event) error {
	if _, what := event.Split(); !c.json() && (what == "changed" || what == "progress") {
		return nil
	}
	return c.printEvent(event)
}
