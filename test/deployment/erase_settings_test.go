package deployment

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

func runOn(t *testing.T, version string, machines int, test func(world)) {
	t.Helper()
	sitetest.Run(t, simulator.Options{Version: version, Machines: machines}, func(site *sitetest.World) {
		w := world{World: site}
		for _, machine := range w.MAAS.Machines() {
			w.ids = append(w.ids, machine.SystemID)
		}
		w.Config.Poll.Events = api.Duration(time.Minute)
		test(w)
	})
}

func (w world) setErasing(forced, secure, quick bool) {
	for name, on := range map[string]bool{
		"enable_disk_erasing_on_release": forced, "disk_erase_with_secure_erase": secure, "disk_erase_with_quick_erase": quick,
	} {
		w.Outsider(simulator.AdminKey, http.MethodPost, "maas/?op=set_config", "name", name, "value", strconv.FormatBool(on))
	}
}

func TestAnEraseRunsOnceAndNamesItsMethod(t *testing.T) {
	for name, test := range map[string]struct {
		version               string
		forced, secure, quick bool
		flags, method, note   string
	}{
		"a default that would weaken it": {"3.4", false, true, true, "secure_erase", "secure", "secure erase, or zeros"},
		"a default that would slow it":   {"3.4", true, true, false, "quick_erase", "quick", "method: quick"},
		"left to the default":            {"3.4", false, false, true, "erase", "quick", "method: quick"},
		"no defaults later":              {"3.7", false, false, true, "erase", "zero", "method: zeros"},
		"overridden":                     {"3.7", true, true, false, "quick_erase", "secure", "secure erase, or zeros"},
		"overridden by hours of zeros":   {"3.7", true, false, false, "secure_erase", "zero", "method: zeros"},
	} {
		t.Run(name, func(t *testing.T) {
			runOn(t, test.version, 1, func(w world) {
				id := w.deployed(``)
				w.setErasing(test.forced, test.secure, test.quick)
				result := w.Must(`{kind: release, allocation: web, %s: true}`, test.flags)
				w.erased(id)
				machine := w.Machine(id)
				w.expect(machine.Erases == 1 && machine.EraseMethod == test.method, "one erase, by "+test.method, machine.Counts, machine.EraseMethod)
				w.expect(mentions(result.Machines[0].Notes, test.note), "the method", result)
			})
		})
	}
}

func TestASecureEraseIsNotSwappedForAQuickOne(t *testing.T) {
	runOn(t, "3.7", 1, func(w world) {
		id := w.deployed(``)
		w.setErasing(true, false, true)
		w.refused("", `{kind: release, allocation: web, secure_erase: true}`, api.CodeUnsupported, "quick")
		w.Must(`{kind: release, allocation: web, secure_erase: true, quick_erase: true}`)
		w.erased(id)
	})
}

func TestAnEraseThatFailsAsAReleaseScriptStaysOwed(t *testing.T) {
	for fault, words := range map[string]string{"quick_erase": "quick erase failed", "erase": "Failed to release"} {
		t.Run(fault, func(t *testing.T) {
			runOn(t, "3.7", 1, func(w world) {
				id := w.deployed(``)
				w.setErasing(true, false, true)
				w.fault(id, fault)
				w.Failed(w.Do(`{kind: release, allocation: web, erase: true}`), api.CodeMAASFailed, words)
				w.Pass(3 * time.Hour)
				w.expect(w.Machine(id).Erases <= 2, "at most one more try", w.Machine(id).Counts)
				w.withheld()
				w.MAAS.ClearFault(id)
				w.Must(`{kind: release, machine: {system_id: %s}}`, id)
				w.erased(id)
			})
		})
	}
}

func TestAnEraseDoesNotStrandADPU(t *testing.T) {
	runOn(t, "3.7", 0, func(w world) {
		id := w.MAAS.AddReady(simulator.Server{DPU: true})
		w.ids = []string{id}
		w.deployed(``)
		w.refused("", `{kind: release, allocation: web, erase: true}`, api.CodeUnsupported, "DPU")
		w.Must(`{kind: release, allocation: web}`)

		w.Must(`{kind: deploy, allocation: edge, match: {}, on_release: {erase: true}}`)
		result := w.Must(`{kind: release, allocation: edge}`)
		w.expect(mentions(result.Machines[0].Notes, "not erased") && w.Machine(id).Status == "ready", "it released, and that said", result)
		w.expect(w.attention(id, "erase_owed") != "", "attention", w.Known(id))
		w.withheld()
		w.Failed(w.Do(`{kind: release, machine: {system_id: %s}}`, id), api.CodeUnsupported, "force")
		w.Must(`{kind: release, machine: {system_id: %s}, force: true}`, id)
		w.Must(`{kind: allocate, match: {}}`)
	})
}
