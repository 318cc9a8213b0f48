//go:build unix

package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

// noPolls leave the hooks as the only way for the agent to learn of a change.
// Nor would it see the end of an outage, so no request may time out.
var noPolls = []string{
	"MAAS_AGENT_MAAS__TIMEOUT=1h",
	"MAAS_AGENT_POLL__EVENTS=1h", "MAAS_AGENT_POLL__CENSUS=@every 1h", "MAAS_AGENT_POLL__WAITING=@every 1h", "MAAS_AGENT_POLL__RESYNC=@every 1h",
}

// asAdmin changes MAAS behind the agent's back.
func (s *site) asAdmin(method, path string, form url.Values) {
	s.t.Helper()
	if status, body := s.maas.Do(simulator.AdminKey, method, path, form); status >= 300 {
		s.t.Fatalf("%s %s: %d %s", method, path, status, body)
	}
}

func (a *agent) awaitShown(path, part string) {
	a.t.Helper()
	eventually(a.t, path+" to show "+part, func() bool { return strings.Contains(a.get(path).body, part) })
}

func TestTheCommissioningScriptMakesAServerKnown(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip("the script needs curl")
	}
	s, a := startSite(t, 1, noPolls...)
	script, err := filepath.Abs(filepath.Join(repository, "deploy/maas/99-notify-maas-agent.sh"))
	must(t, err)
	const mac = "52:54:00:00:00:01"
	server := newShell(t)
	server.start("mkdir", "proc").ends(0)
	server.write("proc/cmdline", "ro BOOTIF=01-"+strings.ReplaceAll(mac, ":", "-"))
	printed := make(chan string, 1)
	s.maas.SetCommissioningHook(func(simulator.Snapshot) {
		run := exec.Command("sh", script)
		run.Env = server.with("MAAS_AGENT_URL="+a.url, "MAAS_AGENT_HOOK_TOKEN="+hookToken, "MAAS_AGENT_ROOT="+server.dir).env
		output, _ := run.CombinedOutput()
		printed <- string(output)
	})
	must(t, s.maas.Rack(simulator.Server{PowerType: "ipmi", PowerAddress: "192.0.2.10", MACs: []string{mac}, PoweredOn: true}))
	a.awaitShown("/v1/machines/"+mac, `"pxe_mac":"`+mac)
	if output := <-printed; output != "maas-agent was notified.\n" {
		t.Errorf("the script printed %s", output)
	}
}

func TestAFloodOfHintsIsNoFloodOnMAAS(t *testing.T) {
	t.Parallel()
	s, a := startSite(t, 20, noPolls...)
	machines := s.maas.Machines()
	a.post("/hooks/machine", callerToken, `{"hostname": "a"}`).is(403)
	a.post("/hooks/machine", hookToken, `{"mac": "52:54:00"}`).is(400, "mac")

	const senders, each = 8, 150
	before, started := s.maas.Stats(), time.Now()
	var flood sync.WaitGroup
	for sender := range senders {
		flood.Go(func() {
			for n := range each {
				hint := []string{
					`{"system_id": "` + machines[n%len(machines)].SystemID + `"}`, fmt.Sprintf(`{"mac": "02:00:00:00:%02x:%02x"}`, sender, n),
					fmt.Sprintf(`{"hostname": "unknown-%d-%d"}`, sender, n), fmt.Sprintf(`{"serial": "S%d-%d"}`, sender, n),
				}[n%4]
				if got := a.post("/hooks/machine", hookToken, hint); got.status != 202 {
					t.Errorf("%s: %d %s", hint, got.status, got.body)
					return
				}
			}
		})
	}
	flood.Wait()
	s.asAdmin("PUT", "machines/"+machines[0].SystemID+"/", url.Values{"hostname": {"renamed"}})
	eventually(t, "a hint to be followed", func() bool {
		a.post("/hooks/machine", hookToken, `{"machine": {"system_id": "`+machines[0].SystemID+`"}}`).is(202)
		return a.get("/v1/machines/renamed").status == 200
	})

	// Hints are followed once a second, with a request or two for each kind of key.
	after, rounds := s.maas.Stats(), int(time.Since(started).Seconds())+2
	if requests := after.Requests - before.Requests; requests > 6*rounds || after.Writes > 0 || after.FullLists > before.FullLists {
		t.Errorf("%d hints in %d rounds made %d requests: from %+v to %+v", senders*each, rounds, requests, before, after)
	}
}

func TestADeploymentEndsWhenCloudInitPhonesHome(t *testing.T) {
	t.Parallel()
	// The machine calls a proxy that is down, and the test makes the call again once the agent has restarted.
	var called atomic.Value
	door := serve(t, func(w http.ResponseWriter, r *http.Request) {
		called.Store(r.URL.Path)
		w.WriteHeader(http.StatusBadGateway)
	})
	s, a := startSite(t, 1, "MAAS_AGENT_HTTP__PUBLIC_URL="+door)
	r := deploy("web", 1)
	r.WaitFor, r.UserData = api.WaitForCloudInit, "#!/bin/sh\necho grüß dich\n"
	s.submit(r)
	a.awaitShown("/v1/intents/web", "waiting for cloud-init")
	eventually(t, "the machine to call", func() bool { return called.Load() != nil })

	machine := s.maas.Machines()[0]
	token := strings.TrimPrefix(called.Load().(string), "/hooks/phone-home/")
	a.post("/hooks/phone-home/"+machine.SystemID+"-GUESS", "", "").is(404)
	a.post("/hooks/phone-home/nobody-GUESS", "", "").is(404)
	a.get("/v1/intents/web").is(200, `"state":"running"`)
	a.kill()
	a = s.startAgent().awaitReady()
	a.post("/hooks/phone-home/"+token, "", "hostname=web").is(200)

	s.await("web", api.StateSucceeded)
	s.do(release("web"))
	a.post("/hooks/phone-home/"+token, "", "").is(404)
	a.neverSaid(token)
	for _, event := range s.eventsUntil("maas.intent.succeeded", "web-release") {
		if strings.Contains(string(event.Data), token) {
			t.Errorf("%s shows the token", event.Type)
		}
	}
}

func TestTheSimulatedMachinePhonesHomeWithNoSetting(t *testing.T) {
	t.Parallel()
	s, _ := startSite(t, 2)
	r := deploy("web", 2)
	r.WaitFor, r.UserData = api.WaitForCloudInit, "#cloud-config\npackages: [nginx]\n"
	s.do(r)
	booted := slices.DeleteFunc(s.eventsUntil("maas.intent.succeeded", "web"), func(e api.Event) bool { return e.Type != "maas.machine.booted" })
	if len(booted) != 2 || booted[0].Subject == booted[1].Subject {
		t.Errorf("before the outcome, the booted events are %v", booted)
	}
}

func TestThePowerDriverIsPassedToNATS(t *testing.T) {
	t.Parallel()
	s, a := startSite(t, 0)
	parameters := map[string]string{"power_token": hookToken}
	for _, action := range []string{"on", "off", "query"} {
		parameters["power_"+action+"_uri"] = a.url + "/hooks/power/" + action
	}
	id := s.maas.AddReady(simulator.Server{PowerType: "webhook", PowerParameters: parameters})
	power := func(name string, state api.Power) api.Request {
		return api.Request{ID: name, Kind: api.KindPower, Machine: &api.MachineRef{SystemID: id}, State: state}
	}
	query := func() answer { return call(t, "GET", a.url+"/hooks/power/query?system_id="+id, hookToken, "") }

	var reply atomic.Value
	reply.Store(`{"state": "off"}`)
	controller, err := s.nats.Subscribe("maas.default.power."+id+".*", func(m *nats.Msg) {
		if action := m.Subject[strings.LastIndex(m.Subject, ".")+1:]; action != "query" {
			reply.Store(`{"state": "` + action + `"}`)
		}
		_ = m.Respond([]byte(reply.Load().(string)))
	})
	must(t, err)
	must(t, s.nats.Flush())
	if s.do(deploy("web", 1)); reply.Load() != `{"state": "on"}` {
		t.Error("the deployment did not switch the machine on")
	}
	for _, state := range []api.Power{api.PowerOff, api.PowerOn} {
		if m := s.do(power(string(state), state)).Machines[0]; m.PowerState != string(state) || reply.Load() != `{"state": "`+string(state)+`"}` {
			t.Errorf("after power %s, MAAS says %s and the controller %s", state, m.PowerState, reply.Load())
		}
	}
	for given, want := range map[string]string{`{"error": "the PDU is busy"}`: "the PDU is busy", "yes": "is not"} {
		reply.Store(given)
		query().is(502, want)
	}

	must(t, controller.Unsubscribe())
	must(t, s.nats.Flush())
	query().is(502, "no power controller listens on maas.default.power."+id+".query")
	s.submit(power("nobody", api.PowerOff))
	a.awaitShown("/v1/intents/nobody", "status code 502")
	a.awaitShown("/v1/machines/"+id, `"power_state":"error"`)
	a.get("/readyz").is(200)
	s.run(0, "cancel", "nobody")
}
