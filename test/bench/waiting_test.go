package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/web"
)

const (
	waitingMachines = 500
	// waitingStocks share the machines, since one allocation cannot have them all.
	waitingStocks = 2
	waitingTime   = 4 * web.ClaimWait
)

// waitingRows compares machines that wait in stock with the same number that only run.
func waitingRows(b *testing.B) []row {
	memory, requests := idleWith(b, &api.Stock{})
	plainMemory, plainRequests := idleWith(b, nil)
	return []row{
		{
			fmt.Sprintf("Memory with %d machines waiting in stock", waitingMachines), fmt.Sprintf("%.0f MB", megabytes(memory)),
			fmt.Sprintf("%.0f MB if they only run", megabytes(plainMemory)), "under 50 MB more", memory-plainMemory < 50e6,
		},
		{
			fmt.Sprintf("Requests to MAAS in %s of that, besides polls", waitingTime), fmt.Sprint(requests),
			fmt.Sprintf("%d if they only run", plainRequests), "none", requests == 0,
		},
	}
}

// idleWith gives the agent's highest resident size, and its requests other than for the event log, once the machines are deployed.
func idleWith(b *testing.B, stock *api.Stock) (memory int64, requests int) {
	r := startRig(b, waitingMachines, "MAAS_AGENT_POLL__CENSUS=@every 24h", "MAAS_AGENT_POLL__RESYNC=@every 24h", "MAAS_AGENT_LIMITS__DEPLOYING=500", "MAAS_AGENT_MAAS__RATE=1000")
	defer r.stop()
	for n := range waitingStocks {
		name := fmt.Sprint("stock-", n)
		intent, err := r.client.Do(b.Context(), api.Request{
			ID: name, Kind: api.KindApply, Allocation: name, Match: &api.Match{}, Count: waitingMachines / waitingStocks, Stock: stock,
		}, nil)
		if must(b, err); intent.State != api.StateSucceeded {
			b.Fatal(intent.Error)
		}
	}
	// The agent has yet to read the last of MAAS's events.
	time.Sleep(web.ClaimWait)
	idle := costOf(r.maas, func() {
		for end := time.Now().Add(waitingTime); time.Now().Before(end); time.Sleep(time.Second) {
			memory = max(memory, r.memory("VmRSS"))
		}
	})
	page, err := r.client.Allocations(b.Context(), api.Query{})
	must(b, err)
	for _, a := range page.Items {
		if stock != nil && a.Stock.Ready != waitingMachines/waitingStocks {
			b.Fatalf("%s has %+v", a.Name, a.Stock)
		}
	}
	return memory, int(idle.requests)
}
