package deployment

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

func TestAHostnamesHistoryGoesThroughDriftAndReplacement(t *testing.T) {
	run(t, 2, func(w world) {
		const fields = `count: 1, set: {hostname: w-1}`
		w.apply(fields)
		w.apply(fields)
		old := w.members()[0].SystemID
		w.admin(old, "mark_broken")
		w.Pass(10 * time.Minute)
		w.Must(`{kind: replace, machine: {hostname: w-1}, reason: bad fan, approve: [all]}`)
		w.Restart()

		told := map[string][]string{}
		for query := (api.Query{Name: "w-1", Limit: 2}); ; {
			page, err := w.View().History(context.Background(), query)
			w.expect(err == nil, "a page", err)
			for _, e := range page.Items {
				if e.What != api.HistoryRenamed {
					told[e.SystemID] = append(told[e.SystemID], string(e.What)+string(e.Kind))
				}
			}
			if query.Next = page.Next; query.Next == "" {
				break
			}
		}
		w.expect(slices.Equal(told[old], []string{"discovered", "intentapply", "drifted", "quarantined"}), "the old machine's story", told)
		w.expect(slices.Equal(told[w.members()[0].SystemID], []string{"discovered", "intentreplace"}), "the new machine's story", told)
	})
}
