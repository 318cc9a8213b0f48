//go:build unix

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

// installed finds a program without which a test is skipped, except in CI.
func installed(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("CI") == "" {
		t.Skipf("%s is not on PATH", name)
	}
	must(t, err)
	return path
}

func same(t testing.TB, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// deployWeb leaves web-1 and web-2 running in the allocation web-a.
func (s *site) deployWeb(labels map[string]string) []simulator.Snapshot {
	r := deploy("web-a", 2)
	r.Labels, r.Set = labels, decode[*api.Set](s.t, `{"hostname": "web-{{.Seq}}", "tags": ["front-end"]}`)
	s.do(r)
	return s.members()
}

// showText prints each text twice, the second time through a loop, which evaluates its items again. It connects to no host.
const showText = `
- hosts: web-1
  connection: local
  gather_facts: false
  tasks:
    - debug: {msg: "{{ maas_description }} {{ maas_annotations }} {{ maas_allocation_labels }} {{ maas_allocation_labels.header }}"}
    - debug: {msg: "{{ item.key }} {{ item.value }}"}
      loop: "{{ maas_annotations | dict2items }}"
    - debug: {msg: "{{ item.key }} {{ item.value }}"}
      loop: "{{ maas_allocation_labels | dict2items }}"
`

func TestAnsibleReadsTheInventoryAndEvaluatesNoText(t *testing.T) {
	t.Parallel()
	lister, player := installed(t, "ansible-inventory"), installed(t, "ansible-playbook")
	s, a := startSite(t, 3)
	members := s.deployWeb(map[string]string{
		"value": "label {{ 1111 * 1111 }}", "{{ 1111 * 1111 }}": "key",
		"header": "#jinja2:variable_start_string:'[%',variable_end_string:'%]'\n[% 1111 * 1111 %]",
	})
	path := "machines/" + members[0].SystemID + "/"
	s.asAdmin(http.MethodPut, path, url.Values{"description": {"text {% if true %}{{ 1111 * 1111 }}{% endif %}"}})
	s.asAdmin(http.MethodPost, path+"?op=set_workload_annotations", url.Values{
		"note": {"note {{ 1111 * 1111 }}"}, "__ansible_vault": {"x"}, "__ansible_unsafe": {"{x"}, "__ansible_type": {"x"},
	})
	a.post("/hooks/machine", hookToken, `{"hostname": "web-1"}`).is(202)
	a.awaitShown("/v1/machines/web-1", "__ansible_vault")

	script := s.write("maas.sh", "#!/bin/sh\nexec "+agentBinary+` inventory "$@"`)
	must(t, os.Chmod(script, 0o700))
	ansible := s.with("LC_ALL=C.UTF-8", "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED=true")
	listed := ansible.start(lister, "-i", script, "--list").ends(0)
	listed.neverSaid("WARNING")
	groups := decode[map[string]struct {
		Hosts    []string
		HostVars map[string]map[string]json.RawMessage
	}](t, listed.stdout.String())
	for group, want := range map[string]int{"allocation_web_a": 2, "tag_front_end": 2, "status_deployed": 2, "zone_default": 3, "pool_default": 3} {
		if hosts := groups[group].Hosts; len(hosts) != want || !slices.Contains(hosts, "web-1") {
			t.Errorf("%s has %v", group, hosts)
		}
	}
	same(t, string(groups["_meta"].HostVars["web-2"]["ansible_host"]), `"`+members[1].Addresses[0]+`"`)

	played := ansible.start(player, "-i", script, s.write("show.yaml", showText)).ends(0)
	played.neverSaid("1234321", "}} key")
	for _, text := range []string{"text {% if true %}{{ 1111", "note note {{ 1111", "value label {{ 1111", "[% 1111"} {
		played.says(text)
	}

	same(t, decode[any](t, a.get("/v1/inventory/ansible?tags=front-end").is(200).body), decode[any](t, s.run(0, "inventory", "--list", "--tag", "front-end").output()))
	s.run(0, "inventory", "--host", "web-2").says(`"maas_system_id":"`+members[1].SystemID, `"maas_allocation":"web-a"`)
	same(t, s.run(0, "inventory", "--host", "web-2", "--status", "ready").output(), "{}\n")
	s.run(2, "inventory", "--list", "--status", "no_such_status")
}

// discoverOnly drops every target, so that Prometheus contacts no machine's address.
const discoverOnly = `
scrape_configs:
  - job_name: node
    http_sd_configs:
      - {url: "%s/v1/inventory/prometheus?port=9101", authorization: {credentials: %s}}
    relabel_configs:
      - {action: drop}
`

func TestPrometheusDiscoversTheRunningMachines(t *testing.T) {
	t.Parallel()
	program := installed(t, "prometheus")
	s, a := startSite(t, 3)
	members := s.deployWeb(map[string]string{"cost-centre": "a\n\"b\"", "cost_centre": "c"})
	address := freeAddress(t)
	s.start(program, "--config.file="+s.write("prometheus.yml", fmt.Sprintf(discoverOnly, a.url, callerToken)),
		"--storage.tsdb.path=data", "--web.listen-address="+address).says("ready to receive")

	found := map[string]map[string]string{}
	eventually(t, "Prometheus to find targets", func() bool {
		if answer := call(t, "GET", "http://"+address+"/api/v1/targets", "", ""); answer.status == 200 {
			for _, target := range decode[struct {
				Data struct {
					DroppedTargets []struct{ DiscoveredLabels map[string]string }
				}
			}](t, answer.body).Data.DroppedTargets {
				found[target.DiscoveredLabels["__meta_maas_hostname"]] = target.DiscoveredLabels
			}
		}
		return len(found) > 0
	})
	same(t, slices.Sorted(maps.Keys(found)), []string{"web-1", "web-2"})
	for label, want := range map[string]string{
		"__address__": members[0].Addresses[0] + ":9101", "__meta_maas_system_id": members[0].SystemID, "__meta_maas_allocation": "web-a",
		"__meta_maas_tags": ",front-end,", "__meta_maas_allocation_label_cost_centre": "a\n\"b\"", "__meta_maas_allocation_label_cost__centre": "c",
	} {
		same(t, found["web-1"][label], want)
	}
}

func TestInventoriesRefuseRatherThanGiveAPart(t *testing.T) {
	t.Parallel()
	s := newSite(t, 2)
	a := s.startAgent("MAAS_AGENT_MAAS__API_KEY=not:the:key")
	// Until it has loaded its records and asked MAAS, it refuses for another reason.
	a.awaitTrouble("does not accept the API key")
	for _, path := range []string{"/v1/inventory/ansible", "/v1/inventory/prometheus"} {
		a.get(path).is(503, "still learning")
		call(t, "GET", a.url+path, "wrong-token", "").is(401)
		for _, query := range []string{"?limit=1", "?next=a", "?zone=", "?kind=deploy", "?port=0", "?port=65536", "?port=1&port=2"} {
			a.get(path + query).is(400)
		}
	}
	failed := s.run(1, "inventory", "--list")
	failed.says("still learning")
	same(t, failed.stdout.String(), "")
}
