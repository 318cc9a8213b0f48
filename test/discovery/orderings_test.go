package discovery

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

var seeds = flag.Int("seeds", 24, "how many orderings to try")

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// ordering is one server, and what happens round it when.
type ordering struct {
	Server server
	Policy bool
	Limit  int
	// Speed above 1 has the agent miss statuses, as it does after an outage.
	Speed   time.Duration
	Actions []action
}

type action struct {
	At time.Duration
	// What is "press" for the power button, "restart" for the agent, "cancel" for the latest intent, or the fields of an intent.
	What string
}

func newOrdering(random *rand.Rand) ordering {
	o := ordering{Policy: random.IntN(3) == 0, Limit: pick(random, 1, 50), Speed: pick[time.Duration](random, 1, 1, 60, 2000), Server: server{
		PowerType: pick(random, bothEnds...), EnlistAs: pick(random, bothEnds...), PowerAddress: address,
		MACs: []string{mac}, BMCMAC: "02:00:5e:aa:bb:02", Serial: "S1",
	}}
	// The edges are the end of the boot, of the enlistment and of the commissioning.
	add := func(what string) {
		at := pick(random, 0, 0, 59, 120, 209, 269, 299, 600)*int(time.Second) + pick(random, 0, random.IntN(int(6*time.Second)))
		o.Actions = append(o.Actions, action{time.Duration(at) / pick(random, 1, o.Speed), what})
	}
	switch pick(random, "off", "off", "pressed", "booted", "own system", "dead") {
	case "pressed":
		add("press")
	case "booted":
		o.Server.PoweredOn = true
	case "own system":
		o.Server.PoweredOn, o.Server.NeverEnlists = true, true
		add("press")
	case "dead":
		o.Server.Dead = true
	}
	bmc := func() string {
		return fmt.Sprintf("bmc: {type: %s, address: '%s', user: %s, password: p}", o.Server.PowerType, pick(random, address, "https://"+address+":443"), pick(random, "root", "admin"))
	}
	byMAC, bySerial := "machine: {mac: '"+mac+"'}", "machine: {serial: S1}"
	add(bmc() + pick(random, "", "", ", "+byMAC, ", "+bySerial))
	if random.IntN(3) > 0 {
		others := []string{bmc(), bmc() + ", boot: never", byMAC, bySerial, "machine: {power_address: " + address + "}"}
		if o.Server.PowerType == "ipmi" && o.Server.EnlistAs == "ipmi" { // MAAS has no BMC MAC for other types.
			others = append(others, "machine: {bmc_mac: 02005EAABB02}")
		}
		add(pick(random, others...))
	}
	if random.IntN(3) == 0 {
		add("restart")
	}
	if random.IntN(4) == 0 {
		add("cancel")
	}
	slices.SortStableFunc(o.Actions, func(a, b action) int { return int(a.At - b.At) })
	return o
}

func TestEveryOrderingEndsWithOneRecordOrAClearFailure(t *testing.T) {
	for seed := range uint64(*seeds) {
		random := rand.New(rand.NewPCG(seed, 0))
		o := newOrdering(random)
		options := simulator.Options{Version: sitetest.Versions[seed%2], Seed: seed, Speed: float64(o.Speed), Costs: random.IntN(2) == 0, EventLag: pick(random, 0, 3*time.Second)}
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Log(sitetest.Show(o))
			sitetest.Run(t, options, func(w *sitetest.World) { o.check(world{w}) })
		})
	}
}

func (o ordering) check(w world) {
	w.Config.Limits.Commissioning = o.Limit
	if o.Policy {
		w.SetPolicies(`[{name: all, trigger: discovered, commission: {}}]`)
	}
	w.Start()
	w.rack(o.Server)
	var intents []string
	start, presses, cancelled := time.Now(), 0, false
	for _, a := range o.Actions {
		switch w.Pass(time.Until(start.Add(a.At))); a.What {
		case "press":
			// Nobody resets a server that is already on its way.
			if state, _ := w.MAAS.ServerAt(address); o.Server.NeverEnlists || !state.PoweredOn && len(w.InStatus("ready")) == 0 {
				w.boot(address)
				presses++
			}
		case "restart":
			w.Restart()
		case "cancel":
			if cancelled = len(intents) > 0; cancelled {
				w.Submit(`{kind: cancel, intent: %s}`, intents[len(intents)-1])
			}
		default:
			intents = append(intents, w.Submit(`{kind: commission, timeout: 25m, set: {tags: [t%d]}, %s}`, len(intents), a.What))
		}
	}
	for n, id := range intents {
		switch result := w.Await(id); {
		case cancelled && result.State == api.StateCancelled:
		case cancelled && result.Error != nil && result.Error.Code == api.CodeTimeout && result.Machines[0].Step == "find": // Nobody is left to boot it.
		case o.Server.Dead:
			w.want(result.Error != nil && (result.Error.Code == api.CodeMAASFailed || result.Error.Code == api.CodeTimeout), "a failure", result)
		default:
			w.want(slices.Contains(w.Succeeded(result).Machines[0].Tags, fmt.Sprint("t", n)), "its settings", result)
		}
	}
	w.Pass(time.Minute)
	if o.Server.Dead {
		w.records(0)
		return
	}
	// Whatever has gone before, one more intent has nothing to trip over.
	machine := w.ready(w.Do(byBMC, o.Server.PowerType, ""))
	w.records(1)
	if cancelled && presses > 0 {
		presses++ // A record that is left half enlisted looks like any New one to the next intent.
	}
	w.want((machine.Commissionings == 1 || cancelled) && machine.PowerCycles <= presses, "one commissioning, and no restart by the agent", machine, w.Writes())
}
