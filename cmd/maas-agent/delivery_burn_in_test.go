package main

import (
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/inventory"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

func TestDeliveryReportTellsOfTheBurnIn(t *testing.T) {
	sitetest.Run(t, simulator.Options{}, func(w *sitetest.World) {
		w.MAAS.AddReady(simulator.Server{Serial: "SN1"})
		if err := w.MAAS.Fault(w.MAAS.AddReady(simulator.Server{Serial: "SN2"}), "testing"); err != nil {
			w.T.Fatal(err)
		}
		file, err := inventory.Read(strings.NewReader("hostname,serial\ngood,SN1\nbad,SN2\n"), inventory.Options{BurnIn: []string{"memtester", "badblocks"}, Recommission: true})
		if err != nil {
			w.T.Fatal(err)
		}
		var outcomes []api.Outcome
		for _, server := range file.Servers {
			outcomes = append(outcomes, api.Outcome{Intent: w.Await(w.Send("", server.Request))})
		}
		var text strings.Builder
		if (&printer{w: &text}).delivery(file.Servers, outcomes, nil, false) {
			w.T.Error("it says that all are Ready")
		}
		report := strings.Join(strings.Fields(text.String()), " ")
		for _, want := range []string{"good badblocks passed on sda, sdb, sdc; memtester passed", "bad SN2 memtester failed: memtester failed (simulated)"} {
			if !strings.Contains(report, want) {
				w.T.Errorf("%q is not in:\n%s", want, &text)
			}
		}
	})
}
