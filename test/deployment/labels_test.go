package deployment

import (
	"fmt"
	"maps"
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

// inRacks adds a Ready machine for each rack, where "" leaves it without the label.
func (w world) inRacks(racks ...string) {
	for i, rack := range racks {
		w.MAAS.AddReady(simulator.Server{Hostname: fmt.Sprint("node-", i)})
		w.Must(`{kind: commission, machine: {hostname: node-%d}, labels: {rack: %q, unit: "%d"}}`, i, rack, i)
	}
}

func (w world) wantRacks(want map[string]int) {
	w.T.Helper()
	got := map[string]int{}
	for _, m := range w.members() {
		got[w.Known(m.SystemID).Labels["rack"]]++
	}
	w.expect(maps.Equal(got, want), fmt.Sprint("members in the racks ", want), got)
}

func TestASpreadByLabelHoldsThroughScalingAndReplacement(t *testing.T) {
	run(t, 0, func(w world) {
		w.inRacks("", "a", "a", "a", "a", "b", "b", "b")
		w.Failed(w.Do("%s", spec(`spread: rakc, count: 2`)), api.CodeInvalid, `"rakc"`)
		const fields = `approve: [all], spread: rack, count: %d`
		w.apply(fields, 4)
		w.wantRacks(map[string]int{"a": 2, "b": 2})
		w.Failed(w.Do("%s", spec(`approve: [all], spread: rakc, count: 2`)), api.CodeInvalid, `"rakc"`)
		w.apply(fields, 8)
		w.wantRacks(map[string]int{"": 1, "a": 4, "b": 3})
		w.apply(fields, 2)
		w.wantRacks(map[string]int{"a": 1, "b": 1})
		w.Restart()
		for _, m := range w.members() {
			w.Must(`{kind: replace, approve: [all], machine: {system_id: %q}}`, m.SystemID)
			w.wantRacks(map[string]int{"a": 1, "b": 1})
		}
	})
}

func TestAMachinesLabelsServeRulesTemplatesAndQueries(t *testing.T) {
	run(t, 0, func(w world) {
		w.inRacks("a", "b", "")
		w.Must(`{kind: commission, machine: {hostname: node-1}, labels: {row: "2"}}`)
		got := w.Must(`{kind: allocate, match: {where: 'machine.labels.rack == "b"'}, set: {hostname: '{{.Machine.Labels.rack}}-u{{.Machine.Labels.unit}}'}}`)
		w.expect(got.Machines[0].Hostname == "b-u1", "the name b-u1", got.Machines[0].Hostname)
		page, err := w.View().Machines(api.Query{Labels: map[string]string{"rack": "b", "row": "2"}})
		w.expect(err == nil && len(page.Items) == 1 && page.Items[0].Hostname == "b-u1", "only b-u1", page.Items)
	})
}
