package scheduler_test

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/maas-agent/maas-agent/internal/scheduler"
)

// Stock gives way if and only if that makes a request whole, and by the fewest machines. Otherwise the estimate is the earliest there is.
func TestAShortRequestWaitsForTheLeast(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want, fleet := drawProblem(t)
		for i, c := range fleet {
			if c.Unavailable != "" && c.Later {
				fleet[i].Stock = scheduler.Stock(rapid.IntRange(0, int(scheduler.StockBusy)).Draw(t, "stock"))
				fleet[i].FreeAt = time.Unix(rapid.Int64Range(1, 5).Draw(t, "free at"), 0)
			}
		}
		result, err := scheduler.Choose(want, fleet)
		if err != nil {
			t.Fatal(err)
		}
		fewest, soonest := 0, time.Time{}
		for _, choice := range everyChoice(want, fleet, true) {
			inUse := slices.DeleteFunc(slices.Clone(choice), func(c scheduler.Candidate) bool { return c.Unavailable == "" })
			if len(inUse) == 0 {
				fewest, soonest = 0, time.Time{}
				break
			}
			if !slices.ContainsFunc(inUse, func(c scheduler.Candidate) bool { return c.Stock == scheduler.NotStock }) && (fewest == 0 || len(inUse) < fewest) {
				fewest = len(inUse)
			}
			last := slices.MaxFunc(inUse, func(a, b scheduler.Candidate) int { return a.FreeAt.Compare(b.FreeAt) }).FreeAt
			if soonest.IsZero() || last.Before(soonest) {
				soonest = last
			}
		}
		if len(result.FromStock) != fewest || fewest == 0 && !result.Estimate.Equal(soonest) {
			t.Fatalf("got %v from stock and the estimate %s, want %d and %s", result.FromStock, result.Estimate, fewest, soonest)
		}
	})
}
