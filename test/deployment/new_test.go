package deployment

import (
	"net/http"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/internal/simulator"
)

// MAAS releases a machine to New, not Ready, unless its last commissioning passed.
func TestReleaseThatEndsInNew(t *testing.T) {
	for _, erasing := range []string{"", ", quick_erase: true"} {
		run(t, 1, func(w world) {
			id := w.ids[0]
			for _, op := range []string{"commission", "mark_broken", "mark_fixed"} {
				status, body := w.MAAS.Do(simulator.AdminKey, http.MethodPost, "machines/"+id+"/?op="+op, nil)
				w.expect(status == http.StatusOK, op, string(body))
			}
			w.Pass(time.Minute)
			before := w.Machine(id).Hostname
			w.MAAS.Do(simulator.AdminKey, http.MethodPost, "machines/?op=allocate", nil)
			w.Must(`{kind: allocate, allocation: web, match: {system_id: %s}, adopt: true, set: {hostname: web-1}}`, id)
			result := w.Must(`{kind: release, allocation: web%s}`, erasing)
			w.awaitReleased("web")
			m := w.Machine(id)
			w.expect(m.Status == "new" && m.Hostname == before && !result.Machines[0].Held, "it New, with its old name", m, result)
		})
	}
}
