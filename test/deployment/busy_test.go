package deployment

import (
	"net/http"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/internal/simulator"
)

// On 3.4 the rack refuses one power change while it works on another, and a refused release still has effects.
func TestABusyBMCIsWaitedFor(t *testing.T) {
	for name, c := range map[string]struct {
		underWay, intent, ends string
		erases                 int
	}{
		"release":   {"power_on", `{kind: release, allocation: web}`, "ready", 0},
		"erase":     {"power_off", `{kind: release, allocation: web, quick_erase: true}`, "ready", 1},
		"power off": {"power_on", `{kind: power, allocation: web, state: "off"}`, "deployed", 0},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, 1, func(w world) {
				id := w.deployed(``)
				w.MAAS.SetBMCDelay(90 * time.Second)
				status, body := w.MAAS.Do(simulator.AdminKey, http.MethodPost, "machines/"+id+"/?op="+c.underWay, nil)
				w.expect(status == http.StatusOK, "the first change to start", string(body))
				w.Must("%s", c.intent)
				m := w.Machine(id)
				w.expect(m.Status == c.ends && m.Erases == c.erases && !m.PoweredOn, "it off and "+c.ends, m)
			})
		})
	}
}
