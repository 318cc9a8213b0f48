//go:build browser

package web

import (
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/maas-agent/maas-agent/api"
)

// These tests need records and faults that only a fake agent can give. Those in package web_test have a real one.

func TestBrowserFollowsChanges(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	machine := func(status string, revision uint64) api.Machine {
		return api.Machine{SystemID: "abc123", Hostname: "web-01", Status: status, Revision: revision}
	}
	r.agent.publish("discovered", machine("ready", 1))
	b := OpenTab(t, "http://"+r.listen())
	b.Sees("Ready", "Live", "Nothing needs a person")
	b.Visit("/machines/abc123")
	b.Sees("web-01 Ready")
	r.agent.publish("status", machine("deploying", 3))
	b.Sees("web-01 Deploying")

	member := func(index int, step string) api.IntentMachine {
		return api.IntentMachine{
			Index: index, MachineSummary: api.MachineSummary{Hostname: fmt.Sprint("node-", index)},
			Step: step, Steps: []api.Step{{Name: step, StartedAt: time.Now()}},
		}
	}
	intent := api.Intent{ID: "web", Kind: api.KindDeploy, State: api.StateRunning, Revision: 1, CreatedAt: time.Now()}
	intent.Machines = []api.IntentMachine{member(0, "claim"), member(1, "claim")}
	r.agent.publish("status", machine("allocated", 2))
	r.agent.publish("accepted", intent)
	b.Visit("/intents")
	b.Sees("2 at claim")
	b.Visit("/intents/web")
	intent.Revision, intent.Machines = 2, []api.IntentMachine{member(1, "deploy")}
	r.agent.publish("progress", intent)
	b.Sees("node-1 Deploying", "node-0 At claim")

	// The older revision came before the intent, and was passed over.
	b.Visit("/machines")
	b.Sees("web-01 Deploying")
	r.agent.publish("removed", machine("deploying", 4))
	b.Sees("No machines")

	b.Visit("/attention")
	intent.Revision, intent.State, intent.EndedAt, intent.Error = 3, api.StateFailed, time.Now(), &api.Error{Message: "no route"}
	r.agent.publish("failed", intent)
	r.agent.publish("drifted", api.Allocation{
		Name: "shop", State: "active", Machines: []api.MachineSummary{}, Missing: []api.MachineSummary{{}}, Drift: []api.Drift{{Message: "taken by another"}}, Revision: 1,
	})
	b.Sees("no route", "taken by another")
	r.agent.publish("released", api.Allocation{Name: "shop", State: "released", Revision: 2})
	b.Lacks("taken by another")
}

func TestBrowserRecoversFromARestartAndAGap(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	listener := loopback(t)
	// A copy of the socket keeps the port, which another test could take while no server runs.
	socket, err := listener.(*net.TCPListener).File()
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	stop := r.serve(listener)
	b := OpenTab(t, "http://"+listener.Addr().String())
	b.Visit("/machines")
	b.Sees("Live")
	stop()
	b.Sees("Out of touch")

	r.agent.publish("discovered", api.Machine{SystemID: "abc123", Hostname: "missed"})
	r.agent.with(func() { r.agent.expired = 1 })
	listener, err = net.FileListener(socket)
	if err != nil {
		t.Fatal(err)
	}
	r.serve(listener)
	b.Sees("missed", "Live")
}

func TestBrowserKeepsTextAsText(t *testing.T) {
	t.Parallel()
	const text = `<img src=x onerror=faults.push(1)>"'</td><b id=made>%zz/?#`
	r := newRig(t)
	summary := api.MachineSummary{SystemID: text, Hostname: text, Status: text, Pool: text, Member: text}
	labels := map[string]string{text: text}
	r.agent.publish("discovered", api.Machine{
		SystemID: text, Hostname: text, Status: text, StatusMessage: text, Pool: text, Zone: "__proto__", Tags: []string{text},
		Annotations: labels, Attention: []api.Attention{{Reason: text, Message: text}},
	})
	r.agent.publish("failed", api.Intent{
		ID: "i", State: api.StateFailed, Labels: labels, Error: &api.Error{Message: text}, EndedAt: time.Now(),
		Machines: []api.IntentMachine{{MachineSummary: summary, Steps: []api.Step{{Name: text}}, Events: []string{text}, Notes: []string{text}}},
	})
	r.agent.publish("created", api.Allocation{Name: "a", Labels: labels, Machines: []api.MachineSummary{summary}, Missing: []api.MachineSummary{{}}, Drift: []api.Drift{{Message: text}}})
	b := OpenTab(t, "http://"+r.listen())
	check := func(title string) {
		t.Helper()
		b.Until(fmt.Sprintf(`document.title.startsWith(%q)`, title))
		b.Sees(text)
		b.Until(`!document.querySelector("main img, #made")`)
	}
	check("Overview")
	b.Eval(`document.querySelector(".cells a").click()`)
	check(text)
	for path, title := range map[string]string{
		"/machines": "Machines", "/intents/i": "i ", "/allocations": "Allocations", "/allocations/a": "a ",
		"/attention": "Needs", "/search?q=onerror": "Search",
	} {
		b.Visit(path)
		check(title)
	}
}

func TestBrowserAsksForAToken(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.agent.publish("discovered", api.Machine{SystemID: "abc123", Status: "ready"})
	// The browser is on loopback, so it is made to look like one that is not.
	listener := remoteListener{loopback(t)}
	r.serve(listener)
	b := OpenTab(t, "http://"+listener.Addr().String())
	b.Sees("Give an operator's or a caller's token")
	b.Do(chromedp.SendKeys("#token", "wrong\r"))
	b.Sees("does not know that token")
	b.Do(chromedp.SendKeys("#token", callerToken+"\r"))
	b.Sees("Live", "Ready")
	b.Press("header", "Sign out")
	b.Sees("Locked")
	b.Lacks("Ready")
}

type remoteListener struct{ net.Listener }

func (l remoteListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return remoteConn{conn}, err
}

type remoteConn struct{ net.Conn }

func (remoteConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 1} }

func TestBrowserWithTenThousandMachines(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	machine := func(i int, status string, revision uint64) api.Machine {
		return api.Machine{
			SystemID: fmt.Sprintf("m%05d", i), Hostname: fmt.Sprint("node-", i), Status: status, Revision: revision,
			Pool: fmt.Sprint("pool-", i%20), Zone: fmt.Sprint("zone-", i%3), MACs: []string{fmt.Sprintf("02:00:5e:00:%02x:%02x", i>>8, i&255)},
		}
	}
	for i := range 10_000 {
		r.agent.publish("discovered", machine(i, "ready", 1))
	}
	const small = `document.querySelectorAll("*").length < 3000`
	b := OpenTab(t, "http://"+r.listen())
	b.Sees("Machines 10,000", "Live")
	b.Until(small)
	for i := range 5000 {
		r.agent.publish("status", machine(2*i, "deployed", 2))
	}
	b.Sees("5,000 deployed")

	b.Visit("/machines?page=100")
	b.Sees("9,901 to 10,000 of 10,000", "node-9999")
	b.Until(small)
	b.Fill("status", "deployed")
	b.Sees("1 to 100 of 5,000")

	b.Do(chromedp.SendKeys("#search", "02-00-5E-00-27-0F"))
	b.Sees("node-9999")
	b.Until(`document.querySelectorAll("tbody tr").length === 1`)
}
