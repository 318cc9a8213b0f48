package deployment

import (
	"testing"

	"github.com/maas-agent/maas-agent/api"
)

func TestOnlyTheImageThatWasNamedIsDeployed(t *testing.T) {
	run(t, 1, func(w world) {
		for _, name := range []string{"golden-v1", "golden-v2", "Rocky9", "windows/win2019", "twin", "Twin", "focal"} {
			w.MAAS.AddImage(name)
		}
		for _, name := range []string{"golden", "custom/golden", "custom", "ubuntu", "nobel", "TWIN", "focal", "custom/noble", "custom/"} {
			intent := `{kind: deploy, match: {}, distro_series: "` + name + `"}`
			w.refused("", intent, api.CodeInvalid, name)
			plan := w.Plan("%s", intent)
			w.expect(plan.Error != nil && plan.Error.Field == "distro_series", "that plan refuses "+name, plan)
		}
		for name, want := range map[string]string{
			"custom/Rocky9": "Rocky9", "rocky9": "Rocky9", "Noble": "noble", "24.04": "noble", "Ubuntu/Focal": "focal",
			"golden-v1": "golden-v1", "windows/win2019": "win2019", "Twin": "Twin", "twin": "twin",
		} {
			w.Must(`{kind: deploy, allocation: web, match: {}, distro_series: "%s"}`, name)
			w.expect(w.Machine(w.ids[0]).Series == want, name+" to deploy "+want, w.Machine(w.ids[0]).Series)
			w.Must(`{kind: release, allocation: web}`)
		}
	})
}
