package fleet_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

// passwordsRead counts the BMC passwords that MAAS looks up during work, and fails if it is asked for all at once.
func passwordsRead(w *sitetest.World, work func()) (count int) {
	w.T.Helper()
	for _, r := range requestsDuring(w, work) {
		if len(r.Query.Encode()) > 7000 {
			w.T.Errorf("a query of %d bytes", len(r.Query.Encode()))
		}
		if r.Op != "power_parameters" {
			continue
		}
		if count += len(r.Query["id"]); len(r.Query["id"]) == 0 || len(r.Query["id"]) > 100 {
			w.T.Errorf("asked for %s", sitetest.Show(r))
		}
	}
	return count
}

func TestOnlyTheBMCOfANewMachineIsRead(t *testing.T) {
	for _, size := range []int{3, 450} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			run(t, simulator.Options{Machines: size}, defaults, func(w *sitetest.World, ids []string) {
				act(w, ids[0], "allocate")
				read := passwordsRead(w, func() {
					w.Pass(3 * time.Minute)
					w.Restart()
					w.Outsider(simulator.AdminKey, http.MethodPost, "machines/", "hostname", "added", "architecture", "amd64/generic",
						"mac_addresses", "02:00:5e:00:00:01", "power_type", "manual", "commission", "false")
					w.Pass(6 * time.Minute)
				})
				if wantEvents(w, "machine.discovered", "", size+1); read != 1 {
					w.T.Errorf("%d passwords were read", read)
				}
			})
		})
	}
}

func TestAnIntentReadsTheBMCsThatItDependsOn(t *testing.T) {
	const size = 120
	run(t, simulator.Options{Machines: size}, logOnly, func(w *sitetest.World, ids []string) {
		move := func(id, address string) {
			w.Outsider(simulator.AdminKey, http.MethodPut, "machines/"+id+"/", "power_type", "ipmi", "power_parameters_power_address", address)
			w.Pass(time.Minute)
		}
		reads := func(want int, address, id string) {
			var plan api.Plan
			read := passwordsRead(w, func() { plan = w.Plan(`{kind: commission, bmc: {type: ipmi, address: %s}}`, address) })
			if read != want || len(plan.Machines) != 1 || plan.Machines[0].SystemID != id {
				w.T.Fatalf("%d passwords were read, want %d and the machine %s; got %s", read, want, id, sitetest.Show(plan))
			}
		}
		move(ids[0], "198.51.100.201")
		reads(size, "198.51.100.201", ids[0])
		w.Pass(time.Minute)
		reads(1, "198.51.100.201", ids[0])
		move(ids[0], "198.51.100.202")
		move(ids[1], "198.51.100.201")
		reads(size, "198.51.100.201", ids[1])
	})
}

func TestANewMachineThatMAASCannotShowHidesNoOther(t *testing.T) {
	run(t, simulator.Options{Machines: 2}, defaults, func(w *sitetest.World, _ []string) {
		bad, good := w.MAAS.AddReady(simulator.Server{}), w.MAAS.AddReady(simulator.Server{})
		answer(w, func(r *http.Request) bool {
			query := r.URL.Query()
			named := strings.Contains(r.URL.String(), bad)
			return query.Get("op") == "" && named != query.Has("not_id")
		}, http.StatusInternalServerError, "oops")
		w.Pass(5 * time.Minute)
		wantEvents(w, "machine.discovered", good, 1)
		passwordsRead(w, func() { w.Pass(10 * time.Minute) })
	})
}
