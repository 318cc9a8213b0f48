package deployment

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/simulator"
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

func (w world) history(key string) []api.HistoryEntry {
	w.T.Helper()
	page, err := w.View().History(w.T.Context(), api.Query{Name: key})
	w.expect(err == nil, "a history", err)
	return page.Items
}

func TestAMachineThatFailedAndWasReplacedTellsWhy(t *testing.T) {
	run(t, 2, func(w world) {
		w.Config.Operators = map[string]config.Operator{"ada": {}}
		w.fault(w.ids[0], "deploy")
		w.Succeeded(w.as("ada", `{id: web, kind: deploy, match: {}, on_failure: replace, ttl: 2h}`))
		w.awaitReleased("web")
		w.Restart()

		failed, why := w.history(w.ids[0]), w.Known(w.ids[0]).Quarantine
		last := failed[len(failed)-1]
		w.expect(last.What == api.HistoryQuarantined && last.Intent == "web" && last.By == "ada" && last.Allocation == "web" &&
			strings.Contains(last.Reason, "failed to deploy") && why.Reason == last.Reason && why.By == "ada", "the reason, and whose intent it was", failed, why)
		w.Pass(time.Minute)
		var told []string
		for _, entry := range w.history(w.ids[1])[1:] {
			told = append(told, string(entry.Kind)+" by "+entry.By)
		}
		w.expect(slices.Equal(told, []string{"deploy by ada", "release by expiry"}), "the replacement's story", told)
	})
}

func TestTheAgentsOwnDeleteIsNoDrift(t *testing.T) {
	run(t, 3, func(w world) {
		w.apply(`count: 2`)
		held, free := w.members()[0], w.InStatus("ready")[0]
		for _, machine := range []simulator.Snapshot{held, free} {
			w.Must(`{kind: retire, machine: {system_id: %s}, delete: true, approve: [all]}`, machine.SystemID)
			w.Pass(10 * time.Minute)
			var told []api.Happening
			for _, entry := range w.history(machine.Hostname) {
				told = append(told, entry.What)
			}
			w.expect(slices.Contains(told, api.HistoryDeleted) && !slices.Contains(told, api.HistoryDrifted), "a deletion and no drift", told)
		}
		w.expect(len(w.Events("allocation.drifted", "")) == 0, "no drift", w.Events("allocation.drifted", ""))
	})
}
