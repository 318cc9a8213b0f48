//go:build browser

package web

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/maas-agent/maas-agent/api"
)

// tab is a page of headless Chromium: the one in $CHROMIUM, or the one on PATH.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func openTab(t *testing.T, address string) *tab {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium")), chromedp.DisableGPU, chromedp.WindowSize(1440, 1000),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, stop := context.WithTimeout(context.Background(), 3*time.Minute)
	ctx, stopBrowser := chromedp.NewExecAllocator(ctx, options...)
	ctx, stopTab := chromedp.NewContext(ctx)
	t.Cleanup(func() { stopTab(); stopBrowser(); stop() })
	b := &tab{t, ctx}
	b.do(chromedp.Navigate("http://" + address + "/"))
	// A reload would lose this list, which every check reads.
	b.eval(`window.faults = [];
		addEventListener("error", (event) => faults.push(event.message));
		addEventListener("unhandledrejection", (event) => faults.push(String(event.reason)));
		addEventListener("securitypolicyviolation", (event) => faults.push(event.violatedDirective)); ""`)
	return b
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

// eval runs a script whose value is a string.
func (b *tab) eval(script string) string {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](script))
	if err != nil {
		b.t.Fatal(err)
	}
	return result
}

func (b *tab) visit(path string) { b.eval(fmt.Sprintf(`location.hash = %q`, path)) }

// until waits for a condition in JavaScript.
func (b *tab) until(condition string) {
	b.t.Helper()
	_, err := chromedp.Run(b.ctx, chromedp.Poll[bool]("faults.length > 0 || !!("+condition+")",
		chromedp.WithPollingInterval(50*time.Millisecond), chromedp.WithPollingTimeout(time.Minute)))
	if faults := b.eval(`faults.join("\n")`); err != nil || faults != "" {
		b.t.Fatalf("waiting for %s: %v %s\n%.2000s", condition, err, faults, b.eval(`document.body.innerText`))
	}
}

func (b *tab) sees(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.until(fmt.Sprintf(`document.body.innerText.replace(/\s+/g, " ").includes(%q)`, text))
	}
}

func (b *tab) lacks(text string) {
	b.t.Helper()
	b.until(fmt.Sprintf(`!document.body.innerText.includes(%q)`, text))
}

func TestBrowserFollowsChanges(t *testing.T) {
	r := newRig(t)
	machine := func(status string, revision uint64) api.Machine {
		return api.Machine{SystemID: "abc123", Hostname: "web-01", Status: status, Revision: revision}
	}
	r.agent.publish("discovered", machine("ready", 1))
	b := openTab(t, r.listen())
	b.sees("Ready", "Live", "Nothing needs a person")
	b.visit("/machines/abc123")
	b.sees("web-01 Ready")
	r.agent.publish("status", machine("deploying", 3))
	b.sees("web-01 Deploying")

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
	b.visit("/intents")
	b.sees("2 at claim")
	b.visit("/intents/web")
	intent.Revision, intent.Machines = 2, []api.IntentMachine{member(1, "deploy")}
	r.agent.publish("progress", intent)
	b.sees("node-1 Deploy", "node-0 Claim")

	// The older revision came before the intent, and was passed over.
	b.visit("/machines")
	b.sees("web-01 Deploying")
	r.agent.publish("removed", machine("deploying", 4))
	b.sees("No machines")

	b.visit("/attention")
	intent.Revision, intent.State, intent.EndedAt, intent.Error = 3, api.StateFailed, time.Now(), &api.Error{Message: "no route"}
	r.agent.publish("failed", intent)
	r.agent.publish("drifted", api.Allocation{Name: "shop", State: "active", Drift: []api.Drift{{Message: "taken by another"}}, Revision: 1})
	b.sees("no route", "taken by another")
	r.agent.publish("released", api.Allocation{Name: "shop", State: "released", Revision: 2})
	b.lacks("taken by another")
}

func TestBrowserRecoversFromARestartAndAGap(t *testing.T) {
	r := newRig(t)
	listener := loopback(t)
	stop := r.serve(listener)
	b := openTab(t, listener.Addr().String())
	b.visit("/machines")
	b.sees("Live")
	stop()
	b.sees("Out of touch")

	r.agent.publish("discovered", api.Machine{SystemID: "abc123", Hostname: "missed"})
	r.agent.with(func() { r.agent.expired = 1 })
	listener, err := net.Listen("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	r.serve(listener)
	b.sees("missed", "Live")
}

func TestBrowserKeepsTextAsText(t *testing.T) {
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
	r.agent.publish("created", api.Allocation{Name: "a", Labels: labels, Machines: []api.MachineSummary{summary}, Drift: []api.Drift{{Message: text}}})
	b := openTab(t, r.listen())
	check := func(title string) {
		t.Helper()
		b.until(fmt.Sprintf(`document.title.startsWith(%q)`, title))
		b.sees(text)
		b.until(`!document.querySelector("main img, #made")`)
	}
	check("lab")
	b.do(chromedp.Click(".cells a"))
	check(text)
	for path, title := range map[string]string{
		"/machines": "Machines", "/intents/i": "i ", "/allocations": "Allocations", "/allocations/a": "a ",
		"/attention": "Needs", "/search?q=onerror": "Search",
	} {
		b.visit(path)
		check(title)
	}
}

func TestBrowserAsksForAToken(t *testing.T) {
	r := newRig(t)
	r.agent.publish("discovered", api.Machine{SystemID: "abc123", Status: "ready"})
	// The browser is on loopback, so it is made to look like one that is not.
	listener := remoteListener{loopback(t)}
	r.serve(listener)
	b := openTab(t, listener.Addr().String())
	b.sees("needs a token")
	b.do(chromedp.SendKeys("#token", "wrong\r"))
	b.sees("does not know that token")
	b.do(chromedp.SendKeys("#token", callerToken+"\r"))
	b.sees("Live", "Ready")
	b.lacks("needs a token")
}

type remoteListener struct{ net.Listener }

func (l remoteListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return remoteConn{conn}, err
}

type remoteConn struct{ net.Conn }

func (remoteConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 1} }

func TestBrowserWithTenThousandMachines(t *testing.T) {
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
	b := openTab(t, r.listen())
	b.sees("Machines 10,000", "Live")
	b.until(small)
	for i := range 5000 {
		r.agent.publish("status", machine(2*i, "deployed", 2))
	}
	b.sees("5,000 deployed")

	b.visit("/machines?page=100")
	b.sees("9,901 to 10,000 of 10,000", "node-9999")
	b.until(small)
	b.eval(`{ const menu = document.querySelector("select[name=status]"); menu.value = "deployed"; menu.dispatchEvent(new Event("change", {bubbles: true})) }; ""`)
	b.sees("1 to 100 of 5,000")

	b.do(chromedp.SendKeys("#search", "02-00-5E-00-27-0F"))
	b.sees("node-9999")
	b.until(`document.querySelectorAll("tbody tr").length === 1`)
}
