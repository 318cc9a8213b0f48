package api_test

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/nats-io/nats.go"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/bus"
)

// connect is nats.Connect as the caller ci, to a server that is started for the example.
func connect() (nc *nats.Conn, stop func()) {
	cfg := config.Default()
	cfg.StateDir, cfg.NATS.Listen = orPanic(os.MkdirTemp("", "example")), "127.0.0.1:0"
	cfg.Callers = map[string]config.Caller{"ci": {Token: "example"}}
	server := orPanic(bus.StartServer(cfg, bus.ServerOptions{}))
	agent := newStandIn(orPanic(server.Connect("agent")))
	stopAgent := agent.start()
	nc = orPanic(nats.Connect(server.URL(), nats.Token("example")))
	return nc, func() {
		nc.Close()
		stopAgent()
		agent.nc.Close()
		server.Close()
		_ = os.RemoveAll(cfg.StateDir)
	}
}

func ExampleClient_Do() {
	nc, stop := connect()
	defer stop()
	client, err := api.NewClient(nc, api.ClientOptions{Caller: "ci"})
	if err != nil {
		panic(err)
	}

	request := api.Request{ID: "web-1", Kind: api.KindDeploy, Match: &api.Match{Tags: []string{"web"}}, Count: 2}
	intent, err := client.Do(context.Background(), request, func(intent api.Intent) {
		fmt.Println(intent.State, len(intent.Machines))
	})
	if err != nil {
		panic(err)
	}
	if intent.State != api.StateSucceeded {
		panic(intent.Error)
	}

	// The id now stands for that request and no other.
	request.Count = 3
	_, err = client.Do(context.Background(), request, nil)
	fmt.Println(errors.Is(err, api.ErrConflict))
	// Output:
	// queued 0
	// running 1
	// running 2
	// succeeded 2
	// true
}

func ExampleClient_Wait() {
	nc, stop := connect()
	defer stop()
	client, err := api.NewClient(nc, api.ClientOptions{Caller: "ci"})
	if err != nil {
		panic(err)
	}

	if err := client.Submit(context.Background(), api.Request{ID: "web-1", Kind: api.KindDeploy, Allocation: "web"}); err != nil {
		panic(err)
	}
	// Any process may wait for it, at any later time.
	intent, err := client.Wait(context.Background(), "web-1", nil)
	fmt.Println(intent.State, err)
	// Output: succeeded <nil>
}

// List, then watch from the page's sequence, and nothing is missed in between.
func ExampleClient_Watch() {
	nc, stop := connect()
	defer stop()
	client, err := api.NewClient(nc, api.ClientOptions{Caller: "ci"})
	if err != nil {
		panic(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	page, err := client.Intents(ctx, api.Query{})
	if err != nil {
		panic(err)
	}
	if err := client.Submit(ctx, api.Request{ID: "web-1", Kind: api.KindDeploy, Allocation: "web"}); err != nil {
		panic(err)
	}
	options := api.WatchOptions{After: page.Sequence, Subject: api.DefaultSite.EventSubject("intent", "*", "succeeded")}
	err = client.Watch(ctx, options, func(event api.Event) error {
		fmt.Println(event.Type, event.Subject)
		cancel()
		return nil
	})
	fmt.Println(err)
	// Output:
	// maas.intent.succeeded web-1
	// context canceled
}

func ExampleClient_Machines() {
	nc, stop := connect()
	defer stop()
	client, err := api.NewClient(nc, api.ClientOptions{Caller: "ci"})
	if err != nil {
		panic(err)
	}

	for query := (api.Query{Status: "deployed"}); ; {
		page, err := client.Machines(context.Background(), query)
		if err != nil {
			panic(err)
		}
		for _, machine := range page.Items {
			fmt.Println(machine.Hostname, machine.Status)
		}
		if query.Next = page.Next; query.Next == "" {
			break
		}
	}
	// Output:
	// web-01 deployed
	// web-02 deployed
}
