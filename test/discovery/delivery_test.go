package discovery

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/inventory"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

func (w world) deliver(file string) (ids []string) {
	w.T.Helper()
	read, err := inventory.Read(strings.NewReader(file), inventory.Options{Timeout: api.Duration(40 * time.Minute)})
	if err != nil {
		w.T.Fatal(err)
	}
	for _, row := range read.Servers {
		ids = append(ids, w.Send("", row.Request))
	}
	return ids
}

func TestInventoryWithNoBMCAddresses(t *testing.T) {
	run(t, func(w world) {
		const file = "Serial Number, BMC MAC, Rack Slot, Name\nXK1, , 4, db-1\n, 02 00 5E 99 00 0B, 5, db-2\n"
		w.SetPolicies(`[{name: slot, trigger: ready, set: {description: 'Slot {{.Intent.Labels.rack_slot}}'}}]`)
		ids := w.deliver(file)
		w.waitsFor(ids[1], "to enlist")
		w.noWrites()
		records := []string{w.enlisting(server{Serial: "XK1"}), w.enlisting(server{BMCMAC: "02:00:5e:99:00:0b"})}
		for i, id := range ids {
			machine := w.ready(w.Await(id))
			w.want(machine.SystemID == records[i] && machine.Hostname == fmt.Sprint("db-", i+1) && machine.Description == fmt.Sprint("Slot ", i+4), "its row's settings", machine)
		}

		writes := len(w.Writes())
		w.deliver(strings.ReplaceAll(file, ", ", ";"))
		w.Pass(time.Minute)
		w.want(len(w.Events("intent.duplicate", "")) == 2 && len(w.Writes()) == writes, "no new work", w.Writes())
	})
}

func TestDeliveryIsGentleOnASlowMAAS(t *testing.T) {
	const servers = 10
	sitetest.Run(t, simulator.Options{Machines: 10, Costs: true}, func(site *sitetest.World) {
		w := world{site}
		w.Eventually("the fleet is known", func() bool { return w.Site().Fleet.Status().Complete })
		file := "name,power type,bmc ip,user,password,serial,zone,tags\n"
		for n := range servers {
			s := server{PowerType: bothEnds[n%2], PowerAddress: fmt.Sprint("192.0.2.", n+1), Serial: fmt.Sprint("S", n)}
			w.rack(s)
			file += fmt.Sprintf("db-%d,%s,%s,root,calvin,%s,zone-a,db\n", n, s.PowerType, s.PowerAddress, s.Serial)
		}
		before := w.MAAS.Stats()
		for n, id := range w.deliver(file) {
			machine := w.ready(w.Await(id))
			w.want(machine.Hostname == fmt.Sprint("db-", n) && machine.Serial == fmt.Sprint("S", n) && machine.Commissionings == 1, "its row's name", machine)
		}
		w.records(10 + servers)
		after := w.MAAS.Stats()
		requests := (after.Requests - after.EventPolls - before.Requests + before.EventPolls) / servers
		w.T.Logf("%d requests and %.1f MAAS-seconds for each server", requests, (after.MAASSeconds-before.MAASSeconds)/servers)
		w.want(after.FullLists == 0 && requests <= 20, "few requests, and no list of the fleet", before, after)
	})
}

func TestRowsThatWaitShareTheirQuestions(t *testing.T) {
	const rows = 100
	for header, key := range map[string]string{"mac": "02:00:5e:00:%02x:%02x", "serial": "S%d-%d"} {
		sitetest.Run(t, simulator.Options{Machines: 3, Costs: true}, func(site *sitetest.World) {
			w, file := world{site}, header+"\n"
			for n := range rows {
				file += fmt.Sprintf(key+"\n", n/256, n%256)
			}
			for _, id := range w.deliver(file) {
				w.waitsFor(id, "to enlist")
			}
			stats := w.MAAS.Stats()
			w.want(stats.Requests-stats.EventPolls < 10+rows/10, "far fewer requests than rows by "+header, stats)
		})
	}
}
