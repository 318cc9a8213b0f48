package bench

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/bus"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/store"
)

const (
	yearMachines = 1000
	yearDays     = 365
	leaseHours   = 20
)

// yearRows ask about a year in which each machine is leased once a day, by 20 callers in 10 teams, with a label that is new for each job.
func yearRows(b *testing.B) (rows []row) {
	r := startRig(b, yearMachines)
	page, err := r.client.Machines(b.Context(), api.Query{Limit: 1})
	must(b, err)
	r.fillYear(page.Items[0].SystemID)

	usage := func(label string) func() error {
		return func() error {
			got, err := r.client.Usage(b.Context(), api.UsageQuery{Since: "400d", Label: label})
			if err == nil && math.Abs(got.MachineHours-yearMachines*yearDays*leaseHours) > 1e-3 {
				return fmt.Errorf("the year comes to %f hours", got.MachineHours)
			}
			return err
		}
	}
	for _, kind := range []struct {
		name string
		ask  func() error
	}{
		{"A year's usage of 1,000 machines, by caller", usage("")},
		{"The same by a label", usage("team")},
		{"A machine's history of that year", func() error {
			got, err := r.client.History(b.Context(), api.Query{Name: page.Items[0].Hostname, Limit: 1000})
			if err == nil && len(got.Items) < 2*yearDays {
				return fmt.Errorf("the history has %d entries", len(got.Items))
			}
			return err
		}},
	} {
		times := make([]time.Duration, 100)
		for n := range times {
			start := time.Now()
			must(b, kind.ask())
			times[n] = time.Since(start)
		}
		median, p99 := percentile(times, 50), percentile(times, 99)
		rows = append(rows, row{kind.name, fmt.Sprintf("median %d ms, p99 %d ms", median.Milliseconds(), p99.Milliseconds()), "p99 under 100 ms", p99 < 100*time.Millisecond})
	}
	return rows
}

// fillYear writes histories and spans as the store files them, and has the store's own sweep add up the old days.
func (r *rig) fillYear(systemID string) {
	site, err := bus.Open(r.nats, config.Default())
	must(r.b, err)
	put := func(key string, list any) {
		value, err := json.Marshal(map[string]any{"version": 2, "record": list})
		must(r.b, err)
		_, err = r.js.Publish(r.b.Context(), "$KV.MAAS_default_RECORDS."+key, value)
		must(r.b, err)
	}
	r.await("the discovery is filed", func() bool {
		_, err := site.Backend().Get(r.b.Context(), "history."+systemID)
		return err == nil
	})
	first := model.DayOf(time.Now()) - yearDays
	for machine := range yearMachines {
		id := fmt.Sprint("m", machine)
		if machine == 0 {
			id = systemID
		}
		var entries []api.HistoryEntry
		for n := range 2 * yearDays {
			job := fmt.Sprintf("job-%d-%d", machine, n/2)
			entries = append(entries, api.HistoryEntry{
				ID: fmt.Sprintf("%012d", n), At: first.Start().Add(time.Duration(n) * 12 * time.Hour), SystemID: id, Hostname: "node-" + id, What: api.HistoryIntent,
				Intent: job, Kind: []api.Kind{api.KindDeploy, api.KindRelease}[n%2], Outcome: api.StateSucceeded, By: "caller-1", Allocation: job,
			})
		}
		put("history."+id, entries)
	}
	for day := first; day < first+yearDays; day++ {
		pages := make([][]model.Span, 16)
		for machine := range yearMachines {
			from := day.Start().Add(time.Duration(machine) * time.Second)
			pages[machine%len(pages)] = append(pages[machine%len(pages)], model.Span{
				SpanID: model.SpanID{Machine: fmt.Sprint("m", machine), From: from.UnixMilli()}, To: from.Add(leaseHours * time.Hour).UnixMilli(),
				By: fmt.Sprint("caller-", machine%20), Labels: map[string]string{"team": strconv.Itoa(machine % 10), "job": fmt.Sprint(day, "-", machine)},
			})
		}
		for n, page := range pages {
			put(fmt.Sprintf("spans.%d.%d", day, n), page)
		}
	}
	must(r.b, store.New(site.Backend(), store.Options{Logger: slog.Default()}).SweepUsage(r.b.Context()))
	// A deleted key leaves a marker for a minute, and no real sweep deletes a year's at once.
	records, err := r.js.Stream(r.b.Context(), "KV_MAAS_default_RECORDS")
	must(r.b, err)
	for day := first; day < first+yearDays-3; day++ {
		must(r.b, records.Purge(r.b.Context(), jetstream.WithPurgeSubject(fmt.Sprintf("$KV.MAAS_default_RECORDS.spans.%d.*", day))))
	}
}
