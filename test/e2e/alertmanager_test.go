//go:build unix

package e2e

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

const alertmanagerConfig = `
route: {receiver: maas-agent, group_by: [alertname], group_wait: 0s, group_interval: 1s}
receivers:
  - name: maas-agent
    webhook_configs:
      - url: %s/hooks/alertmanager
        http_config: {authorization: {credentials: %s}}
`

// startAlertmanager returns a function that tells it of an alert, as Prometheus does.
func (s *site) startAlertmanager(program string, a *agent) (alert func(instance string, lasts time.Duration)) {
	address := freeAddress(s.t)
	server := s.start(program, "--config.file="+s.write("alertmanager.yml", fmt.Sprintf(alertmanagerConfig, a.url, hookToken)),
		"--storage.path=alerts", "--web.listen-address="+address, "--cluster.listen-address=")
	server.says("Listening on")
	eventually(s.t, "Alertmanager", func() bool { return call(s.t, "GET", "http://"+address+"/-/ready", "", "").status == 200 })
	return func(instance string, lasts time.Duration) {
		body := fmt.Sprintf(`[{"labels": {"alertname": "NodeDown", "instance": %q}, "endsAt": %q}]`, instance, time.Now().Add(lasts).Format(time.RFC3339Nano))
		response, err := httpClient.Post("http://"+address+"/api/v2/alerts", "application/json", strings.NewReader(body))
		must(s.t, err)
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			s.t.Fatalf("Alertmanager answered %s", response.Status)
		}
	}
}

func TestAlertmanagerGetsAMemberReplaced(t *testing.T) {
	t.Parallel()
	program, err := exec.LookPath(cmp.Or(os.Getenv("ALERTMANAGER"), "prometheus-alertmanager"))
	if err != nil && os.Getenv("ALERTMANAGER") == "" {
		t.Skip("Alertmanager is neither on PATH as prometheus-alertmanager nor named by ALERTMANAGER")
	}
	must(t, err)
	s, a := startSite(t, 4)
	alert := s.startAlertmanager(program, a)
	s.run(0, "apply", s.declare(3, "noble"))
	before := s.members()

	// With no repair it is reported, until it is resolved.
	alert(before[0].Addresses[0]+":9100", time.Hour)
	a.awaitShown("/v1/machines/web-1", `"reason":"unhealthy"`)
	s.run(0, "get", "allocations", "web").says("web-1: unhealthy", "NodeDown")
	alert(before[0].Addresses[0]+":9100", 0)
	eventually(t, "the alert to be resolved", func() bool { return !strings.Contains(a.get("/v1/machines/web-1").is(200).body, "unhealthy") })

	s.run(0, "apply", s.declare(3, "noble", "repair: {after: 1s}"))
	alert("web-2.maas:9100", time.Hour)
	var repairs []api.Intent
	eventually(t, "a repair", func() bool {
		repairs = slices.DeleteFunc(answered(s, s.client.Intents).Items, func(intent api.Intent) bool { return intent.Kind != api.KindReplace })
		return len(repairs) > 0
	})
	s.await(repairs[0].ID, api.StateSucceeded)
	if now := s.members(); len(now) != 3 || now[1].SystemID == before[1].SystemID || now[0].SystemID != before[0].SystemID {
		t.Errorf("want only web-2 on another machine, and the members are %+v", now)
	}
	s.run(0, "plan", "--exit-code", "web.yaml")
	if old, _ := s.maas.Machine(before[1].SystemID); old.Status != "deployed" || old.PoweredOn || old.Erases > 0 || old.Deployments != 1 {
		t.Errorf("the old web-2 should be off, with its disks untouched: %+v", old)
	}
	s.checkPromises(4, 4)
}
