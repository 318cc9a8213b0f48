package project

import (
	"slices"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

// examplesOf returns a page's YAML examples of one format, and fails unless there are that many.
func examplesOf(t *testing.T, name string, want format, count int) (texts []string) {
	t.Helper()
	for _, b := range readPage(t, name).blocks {
		if b.language == "yaml" && formatOf(t, b.place, b.text) == want {
			texts = append(texts, b.text)
		}
	}
	if len(texts) != count {
		t.Fatalf("%s has %d such examples, and this test follows %d", name, len(texts), count)
	}
	return texts
}

// rackServer adds the server that the guides commission.
func rackServer(w *sitetest.World) {
	must(w.T, w.MAAS.Rack(simulator.Server{PowerType: "ipmi", PowerAddress: "192.0.2.11"}))
}

func TestFirstSiteGuide(t *testing.T) {
	const guide = "docs/first-site.md"
	settings, intents := examplesOf(t, guide, configFormat, 1)[0], examplesOf(t, guide, intentFormat, 3)
	_, policies, _ := strings.Cut(settings, "\npolicies:")
	sitetest.RunBoth(t, 2, func(w *sitetest.World) {
		rackServer(w)
		w.Config.Credentials = loadConfig(w.T, settings).Credentials
		w.SetPolicies(policies)
		if w.Plan("%s", intents[0]); len(w.Writes()) > 0 {
			w.T.Errorf("looking and planning wrote %s", sitetest.Show(w.Writes()))
		}
		for i, want := range []struct {
			status, hostname string
			tagged           bool
		}{{"ready", "spare-1", false}, {"deployed", "trial-01", true}, {"ready", "spare-1", false}} {
			machine := w.Machine(w.Must("%s", intents[i]).Machines[0].SystemID)
			if machine.Status != want.status || machine.Hostname != want.hostname || slices.Contains(machine.Tags, "trial") != want.tagged {
				w.T.Errorf("after intent %d, want %+v, and MAAS has %s", i+1, want, sitetest.Show(machine))
			}
		}
	})
}

func TestDeployingGuide(t *testing.T) {
	intents := examplesOf(t, "docs/deploying.md", intentFormat, 6)
	sitetest.RunBoth(t, 4, func(w *sitetest.World) {
		// The last example adopts, as TestTerraformGuide does.
		for i, want := range []int{3, 4, 4, 4, 0} {
			if w.Must("%s", intents[i]); len(w.InStatus("deployed")) != want {
				w.T.Errorf("after intent %d, want %d deployed, and MAAS has %s", i+1, want, sitetest.Show(w.InStatus("deployed")))
			}
		}
	})
}

func TestTerraformGuide(t *testing.T) {
	intents := examplesOf(t, "docs/terraform.md", intentFormat, 3)
	commission, deploy, release := intents[0], intents[1], intents[2]
	adopt := examplesOf(t, "docs/deploying.md", intentFormat, 6)[5]
	sitetest.RunBoth(t, 2, func(w *sitetest.World) {
		rackServer(w)
		w.Config.Credentials = map[string]config.Credential{"rack-12": {User: "admin", Password: "secret"}}
		db := w.Must("%s", commission).Machines[0].SystemID

		if w.Must("%s", deploy); len(w.InStatus("deployed")) != 2 {
			w.T.Errorf("deployed: %s", sitetest.Show(w.InStatus("deployed")))
		}
		for _, released := range w.Must("%s", release).Machines {
			if machine := w.Machine(released.SystemID); machine.Status != "ready" || machine.Unerased {
				w.T.Errorf("released as %s", sitetest.Show(machine))
			}
		}

		// Terraform deploys it as the agent's MAAS user.
		w.Outsider(simulator.AdminKey, "POST", "machines/?op=allocate", "system_id", db)
		w.Outsider(simulator.AdminKey, "POST", "machines/"+db+"/?op=deploy")
		w.Eventually("db-01 is deployed", func() bool { return w.Known(db).Status == "deployed" })
		before := len(w.Writes())
		w.Must("%s", adopt)
		if !w.Known(db).Held {
			w.T.Error("db-01 is not held")
		}
		for _, write := range w.Writes()[before:] {
			if write.Op != "set_workload_annotations" {
				w.T.Errorf("adopting wrote %s", sitetest.Show(write))
			}
		}
	})
}

func TestClustersGuide(t *testing.T) {
	intents := examplesOf(t, "docs/clusters.md", intentFormat, 6)
	workers, cycle, replace, etcd, forget := intents[0], intents[2], intents[3], intents[4], intents[5]
	sitetest.RunBoth(t, 6, func(w *sitetest.World) {
		old := w.Must("%s", workers).Machines[1].SystemID
		w.Must("%s", cycle)
		if now := w.Machine(w.Must("%s", replace).Machines[0].SystemID); now.Hostname != "worker-2" || now.SystemID == old {
			w.T.Errorf("the replacement is %s", sitetest.Show(now))
		}
		if known := w.Known(old); !strings.HasPrefix(known.Allocation, "auto-aside-") || w.Machine(old).PoweredOn {
			w.T.Errorf("the old machine is %s", sitetest.Show(known))
		}
		b := w.Machine(w.Must("%s", etcd).Machines[1].SystemID)
		if b.Hostname != "etcd-b" || !slices.Equal(b.Addresses, []string{"198.51.100.22"}) || !strings.Contains(string(b.UserData), "ETCD_NAME=etcd-b") {
			w.T.Errorf("the second member is %s", sitetest.Show(b))
		}
		for _, m := range w.Must("%s", forget).Machines {
			if known := w.Known(m.SystemID); known.Held || known.Status != "deployed" {
				w.T.Errorf("forgotten as %s", sitetest.Show(known))
			}
		}
	})
}
