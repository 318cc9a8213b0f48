package deployment

import (
	"net/http"
	"path"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

const home = "http://agent.test:8480"

// hook stands in for the agent's HTTP server. Until it has a site, the machines' calls get no answer.
type hook struct{ site chan world }

func (h hook) RoundTrip(r *http.Request) (*http.Response, error) {
	status := http.StatusServiceUnavailable
	select {
	case w := <-h.site:
		if w.Site().Owner.PhoneHome(r.Context(), path.Base(r.URL.Path)) == nil {
			status = http.StatusNoContent
		}
		h.site <- w
	default:
	}
	return &http.Response{StatusCode: status, Body: http.NoBody, Request: r}, nil
}

// runWithHook runs a test in which machines reach the agent once it has called open.
func runWithHook(t *testing.T, machines int, test func(w world, open func())) {
	t.Helper()
	client := &http.Client{}
	runWith(t, simulator.Options{Machines: machines, Client: client}, func(w world) {
		door := hook{make(chan world, 1)}
		client.Transport, w.Config.HTTP.PublicURL = door, home+"/"
		test(w, func() { door.site <- w })
	})
}

func (w world) token(id string) string {
	w.T.Helper()
	found := regexp.MustCompile(home + `/hooks/phone-home/([\w-]+)`).FindSubmatch(w.Machine(id).UserData)
	w.expect(found != nil, "a phone-home address", string(w.Machine(id).UserData))
	return string(found[1])
}

func TestWaitForCloudInit(t *testing.T) {
	runWithHook(t, 2, func(w world, open func()) {
		w.Config.Limits.Deploying = 1
		w.Submit(`{id: web, kind: deploy, count: 2, wait_for: cloud-init, user_data: "#!/bin/sh"}`)
		w.awaitCount("deployed", 1)
		w.Pass(2 * time.Minute)
		w.inStatus("deploying", 1) // A machine that is booting takes no place under the limit.
		w.expect(w.Intent("web").State == api.StateRunning && len(w.Events("machine.booted", "")) == 0, "it still waiting", w.Intent("web"))
		w.Restart()
		open()
		result := w.Succeeded(w.Await("web"))
		for _, id := range w.ids {
			booted := w.Events("machine.booted", id)
			w.expect(len(booted) == 1 && !result.EndedAt.Before(booted[0].Time), "booted, and then success", booted)
			w.expect(!strings.Contains(sitetest.Show(w.Events("", ""))+w.Log(), w.token(id)), "the token in no event or log line")
		}
	})
}

func TestUserDataWithItsOwnFinalModulesStillCalls(t *testing.T) {
	runWithHook(t, 1, func(w world, open func()) {
		open()
		w.Must(`{kind: deploy, match: {}, wait_for: cloud-init, user_data: "#cloud-config\ncloud_final_modules: [[scripts-user, always]]"}`)
		w.expect(len(w.Events("machine.booted", w.ids[0])) == 1, "one booted event")
	})
}

func TestATokenIsGoodForOneDeployment(t *testing.T) {
	runWithHook(t, 1, func(w world, _ func()) {
		id := w.ids[0]
		call := func(token string) bool { return w.Site().Owner.PhoneHome(w.T.Context(), token) == nil }
		deploy := func(fields string) (intent, token string) {
			intent = w.Submit(`{kind: deploy, allocation: web, wait_for: cloud-init, %s}`, fields)
			w.awaitStatus(id, "deploying")
			return intent, w.token(id)
		}
		w.fault(id, "deploy")
		intent, failed := deploy(`match: {}, on_failure: keep`)
		w.Failed(w.Await(intent), api.CodeMAASFailed)
		w.MAAS.ClearFault(id)

		intent, first := deploy(``)
		w.expect(!call(failed) && !call(id+"-GUESS") && !call(""), "that other tokens are refused")
		w.expect(call(first), "that a call before MAAS reports Deployed counts")
		w.expect(call(first), "that it may be repeated")
		w.expect(w.Succeeded(w.Await(intent)).Machines[0].Status == "deployed" && len(w.Events("machine.booted", id)) == 1, "one booted event")
		w.Must(`{kind: release, allocation: web}`)
		w.expect(!call(first), "that a release ends the token")

		intent, _ = deploy(`match: {}, timeout: 30m, on_failure: release`)
		w.expect(!call(first), "that it does not come back")
		w.Failed(w.Await(intent), api.CodeTimeout, "cloud-init", home)
		w.inStatus("ready", 1)
	})
}

func TestAWaitForCloudInitThatCannotEndIsRefused(t *testing.T) {
	const intent = `{kind: deploy, wait_for: cloud-init, `
	runWithHook(t, 1, func(w world, _ func()) {
		own := `user_data: "#cloud-config\nphone_home: {url: 'http://example.test'}"`
		w.refused("", intent+`match: {}, `+own+`}`, api.CodeInvalid, "phone_home")
		w.refused("", intent+`members: [{`+own+`}]}`, api.CodeInvalid, "phone_home")
		for _, listen := range []string{"127.0.0.1:8480", ":8480", "0.0.0.0:8480", "off"} {
			w.Config.HTTP.PublicURL, w.Config.HTTP.Listen = "", listen
			w.Restart()
			w.refused("", intent+`match: {}}`, api.CodeUnsupported, "http.public_url")
		}
	})
}

func TestMachinesPhoneHomeToTheListeningAddressByDefault(t *testing.T) {
	runWithHook(t, 1, func(w world, open func()) {
		w.Config.HTTP.PublicURL, w.Config.HTTP.Listen = "", strings.TrimPrefix(home, "http://")
		open()
		w.token(w.deployed(`wait_for: cloud-init`))
	})
}
