//go:build unix

package e2e

import (
	"encoding/csv"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

// saysEach is says for parts that may be on different lines.
func (p *process) saysEach(parts ...string) {
	for _, part := range parts {
		p.says(part)
	}
}

func TestAServersHistoryTellsOfItsWholeLife(t *testing.T) {
	t.Parallel()
	s, a := startSite(t, 0)
	must(t, s.maas.Rack(simulator.Server{
		PowerType: "ipmi", PowerAddress: "192.0.2.21", Serial: "SN-21", PoweredOn: true,
		Disks: []simulator.Disk{{Name: "sda", Size: 100e9, Serial: "DISK-A"}, {Name: "sdb", Size: 100e9, Serial: "DISK-B"}},
	}))
	eventually(t, "the server to enlist", func() bool { return s.inStatus("new") == 1 && s.maas.Machines()[0].Serial != "" })
	id := s.maas.Machines()[0].SystemID
	must(t, s.maas.Fault(id, "testing"))
	sheet := s.write("delivery.csv", "Hostname,BMC IP,BMC User,BMC Password,Serial,Rack\nr13-01,192.0.2.21,root,bmc-secret,SN-21,r13\n")
	delivery := []string{"import", sheet, "--apply", "--burn-in", "smartctl-validate"}

	s.run(1, delivery...).saysEach("smartctl-validate")
	s.run(0, "maintain", "out", "--label", "rack=r13", "--reason", "new disk ordered")
	s.run(0, "get", "machines", "SN-21").saysEach("new disk ordered (by operator", "rack=r13")
	s.maas.ClearFault(id)
	s.run(0, append(delivery, "--retry", "--recommission")...)
	s.run(0, "maintain", "in", "SN-21")
	s.run(0, "test", "r13-01", "--script", "smartctl-validate").saysEach("test smartctl-validate on", "passed")
	s.input("{id: web, kind: deploy, match: {}, user_data: data-secret, set: {hostname: 'web-{{.Machine.Labels.rack}}'}}").run(0, "submit", "-")
	s.run(0, "maintain", "rescue", "web-r13", "--reason", "will not boot")
	s.run(0, "maintain", "in", "web-r13")
	s.run(0, "release", "web-r13")
	mac := s.maas.Machines()[0].MACs[0]
	s.run(0, "retire", "r13-01", "--delete", "--reason", "=end of lease").saysEach("DISK-B", "Not checked:")
	a.kill()
	a = s.startAgent().awaitReady()

	history := decodeLines[api.HistoryEntry](t, s.run(0, "get", "history", id, "-o", "json").stdout.String())
	var story []string
	for _, e := range history {
		if e.What == api.HistoryIntent && e.By != "operator" {
			t.Errorf("%s was by %q", e.Intent, e.By)
		}
		switch e.What {
		case api.HistoryIntent:
			story = append(story, strings.Join(strings.Fields(string(e.Kind)+" "+string(e.State)+" "+string(e.Outcome)+" "+e.Reason), " "))
		case api.HistoryDiscovered:
			story = append(story, string(e.What))
		}
	}
	if want := []string{
		"discovered", "commission failed", "maintain out succeeded new disk ordered", "commission succeeded", "maintain in succeeded", "test succeeded",
		"deploy succeeded", "maintain rescue succeeded will not boot", "maintain in succeeded", "release succeeded", "retire succeeded =end of lease",
	}; !slices.Equal(story, want) {
		t.Errorf("the history is %q, want %q", story, want)
	}
	text := s.run(0, "get", "history", id)
	text.saysEach("smartctl-validate on", "failed", "quarantined", "quarantine lifted", "tests passed", "was r13-01", "deleted", "(secure) verified")
	text.neverSaid("bmc-secret", "data-secret")
	for _, key := range []string{"SN-21", strings.ToUpper(mac), "r13-01", "web-r13.maas"} {
		if got := s.run(0, "get", "history", key).stdout.String(); got != text.stdout.String() {
			t.Errorf("the history of %s is\n%s", key, got)
		}
	}
	a.get("/v1/machines/web-r13/history").is(http.StatusOK, "will not boot", "DISK-A")
	a.get("/v1/machines/nobody/history").is(http.StatusNotFound)

	rows, err := csv.NewReader(strings.NewReader(s.run(0, "get", "erasures", "-o", "csv").stdout.String())).ReadAll()
	must(t, err)
	if len(rows) != 3 || !slices.Contains(rows[2], "DISK-B") || !slices.Contains(rows[2], "true") || !slices.Contains(rows[2], "'=end of lease") {
		t.Errorf("the erasures are %q", rows)
	}
	s.run(0, "get", "erasures", "SN-21").saysEach("DISK-A", "Evidence:", "Not checked:")
}

// MAAS logs no change of a name or tag, so the agent's records are behind each time.
func TestVerbsActOnMachinesAsTheyAreNow(t *testing.T) {
	t.Parallel()
	s, _ := startSite(t, 2)
	kept, meant := s.maas.Machines()[0], s.maas.Machines()[1]
	inMAAS := func(method, path, key, value string) {
		if status, body := s.maas.Do(simulator.AdminKey, method, path, url.Values{key: {value}}); status != http.StatusOK {
			t.Fatalf("%s: %d %s", path, status, body)
		}
	}
	s.input("{id: scrap, kind: configure, machine: {system_id: "+kept.SystemID+"}, set: {tags: [scrap]}}").run(0, "submit", "-")
	inMAAS(http.MethodPost, "tags/scrap/?op=update_nodes", "remove", kept.SystemID)
	s.run(1, "retire", "--tag", "scrap", "--delete").says("no machine fits")

	inMAAS(http.MethodPut, "machines/"+kept.SystemID+"/", "hostname", "prod")
	inMAAS(http.MethodPut, "machines/"+meant.SystemID+"/", "hostname", kept.Hostname)
	s.run(0, "retire", kept.Hostname, "--delete", "--quick-erase")
	if left := s.maas.Machines(); len(left) != 1 || left[0].SystemID != kept.SystemID || left[0].Erases != 0 {
		t.Errorf("MAAS is left with %+v", left)
	}
}
