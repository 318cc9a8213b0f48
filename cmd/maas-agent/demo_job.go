package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

// stage is one part of the demo, whose intents run together.
type stage struct {
	title    string
	requests []api.Request
	// mishap takes the place of requests. The stage then follows the intent that the agent sends about it.
	mishap func() error
}

func demoStages(maas *simulator.MAAS) []stage {
	commission := make([]api.Request, demoServers)
	for n := range commission {
		server, name := rackedServer(n), fmt.Sprintf("rack-%02d", n+1)
		commission[n] = api.Request{
			ID: name, Kind: api.KindCommission, Set: &api.Set{Hostname: name},
			BMC: &api.BMC{Type: server.PowerType, Address: server.PowerAddress, Credentials: "factory"},
		}
	}
	cluster := func(series string, approve ...string) []api.Request {
		return []api.Request{{
			ID: "cluster-" + series, Kind: api.KindApply, Allocation: "cluster", Count: demoServers - 1, Match: &api.Match{},
			Set: &api.Set{Hostname: "node-{{.Seq}}"}, DistroSeries: series, Approve: approve,
			Rollout: &api.Rollout{Batch: 2}, Repair: &api.Repair{After: api.Duration(time.Second)},
		}}
	}
	return []stage{
		{title: "Commission IPMI and Redfish servers, knowing only their BMC addresses", requests: commission},
		{title: "Allocate them; a policy gives names, pool and tags", requests: []api.Request{{
			ID: "web", Kind: api.KindAllocate, Match: &api.Match{}, Count: demoServers, Labels: map[string]string{"role": "web"},
		}}},
		{title: "Deploy them", requests: []api.Request{{ID: "web-deploy", Kind: api.KindDeploy, Allocation: "web", DistroSeries: "noble"}}},
		{title: "Release them, which puts their settings back", requests: []api.Request{{ID: "web-release", Kind: api.KindRelease, Allocation: "web"}}},
		{title: "Declare a cluster of three on jammy", requests: cluster("jammy")},
		{title: "Roll it to noble; each node keeps its machine, name and address", requests: cluster("noble", api.ApproveAll)},
		{title: "Someone marks node-2 broken in MAAS, and the agent replaces it", mishap: func() error { return markBroken(maas, "node-2") }},
		{title: "Release the cluster, which is protected and so needs approval", requests: []api.Request{{
			ID: "cluster-release", Kind: api.KindRelease, Allocation: "cluster", Approve: []string{api.ApproveAll},
		}}},
		{title: "Keep a machine in stock, deployed and waiting", requests: []api.Request{{
			ID: "shelf", Kind: api.KindApply, Allocation: "shelf", Count: 1, Match: &api.Match{}, DistroSeries: "noble", Stock: &api.Stock{},
		}}},
		{title: "Take it from there, with no installation; the stock refills itself", requests: []api.Request{{
			ID: "job", Kind: api.KindDeploy, From: "shelf", Set: &api.Set{Hostname: "job-1"}, UserData: "#!/bin/sh\necho hello\n",
		}}},
		{title: "Release the machine and the stock", requests: []api.Request{
			{ID: "job-release", Kind: api.KindRelease, Allocation: "job"}, {ID: "shelf-release", Kind: api.KindRelease, Allocation: "shelf"},
		}},
	}
}

func markBroken(maas *simulator.MAAS, hostname string) error {
	for _, m := range maas.Machines() {
		if m.Hostname == hostname {
			if status, _ := maas.Do(simulator.AdminKey, http.MethodPost, "machines/"+m.SystemID+"/?op=mark_broken", nil); status == http.StatusOK {
				return nil
			}
		}
	}
	return fmt.Errorf("the simulated MAAS did not mark %s broken", hostname)
}

// demoJob runs the stages, and returns where in the events it left off.
func (c *cli) demoJob(ctx context.Context, conn *connection, maas *simulator.MAAS) (api.WatchOptions, error) {
	// A demo that is stuck must end, since scripts run it.
	ctx, cancel := context.WithTimeoutCause(ctx, 3*time.Minute, errors.New("the demo did not finish in 3 minutes"))
	defer cancel()
	var events api.WatchOptions
	started, stages := time.Now(), demoStages(maas)
	for n, s := range stages {
		c.textOutput().line("\n== %d of %d: %s", n+1, len(stages), s.title)
		if err := c.runStage(ctx, conn, s, &events); ctx.Err() != nil {
			return events, context.Cause(ctx)
		} else if err != nil {
			return events, err
		}
	}
	c.textOutput().line("\n%d servers went from BMC address to Deployed and back, and a cluster rolled and healed, in %s.", demoServers, time.Since(started).Round(time.Second))
	return events, nil
}

// runStage submits the requests and shows the events until all have ended.
func (c *cli) runStage(ctx context.Context, conn *connection, s stage, events *api.WatchOptions) error {
	if s.mishap != nil {
		if err := s.mishap(); err != nil {
			return err
		}
	}
	open := map[string]bool{}
	for _, r := range s.requests {
		if err := c.previewApply(ctx, conn, r); err != nil {
			return err
		}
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
		if s.mishap != nil && record == "intent" && what == "accepted" && dataOf[api.Intent](event).Allocation == "cluster" {
			open[event.Subject] = true
		}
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

func (c *cli) previewApply(ctx context.Context, conn *connection, r api.Request) error {
	if r.Kind != api.KindApply {
		return nil
	}
	plan, err := planOne(ctx, conn, r)
	if err == nil {
		c.textOutput().plans([]api.Plan{plan})
	}
	return err
}

// printDemoEvent leaves out the finest events, so that a person can keep up.
func (c *cli) printDemoEvent(event api.Event) error {
	if _, what := event.Split(); !c.json() && (what == "changed" || what == "progress") {
		return nil
	}
	return c.printEvent(event)
}
