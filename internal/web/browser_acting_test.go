//go:build browser

package web_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/web"
)

const sshKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGb3C0pXhYk2y0o5mKq7u1u8Qm0m9mJ3x1r2s3t4u5v6 test"

func TestBrowserGetsRenewsPowersAndReleases(t *testing.T) {
	l := newLab(t, "one")
	b := l.open("ci")
	b.Press("main", "Get a machine")
	b.SeesIn("dialog .planned", "one")
	b.Fill("allocation", "mine")
	b.Fill("ssh_keys", sshKey)

	// A double click, a lost answer and a retry make one intent.
	b.Eval(`(answersToLose = 1, all("dialog .primary").map((button) => [button.click(), button.click()]))`)
	b.SeesIn("dialog", "may have been stored")
	l.confirm(b, "Send again", api.StateSucceeded)
	b.Until(`sent.length === 2 && JSON.stringify(sent[0]) === JSON.stringify(sent[1])`)
	b.Sees("Succeeded", "By ci")
	if intents := get[api.Page[api.Intent]](l, "intents").Items; len(intents) != 1 || !strings.Contains(string(l.wantInMAAS("one", "deployed", true).UserData), sshKey) {
		t.Fatalf("want one intent, and the key installed; got %+v", intents)
	}

	signIn(b, "qa", "/allocations/mine")
	b.Sees("Only ci or an operator can act on this")
	for action, fields := range map[string]string{
		"renew": `"kind": "renew", "ttl": "1h"`, "off": `"kind": "power", "state": "off"`, "release": `"kind": "release"`,
	} {
		l.refused(b, "qa", action, `{"allocation": "mine"}`, fields+`, "allocation": "mine"`)
	}

	signIn(b, "ci", "/")
	b.Press("main", "Renew mine")
	b.Until(`textOf("dialog select") === "1h 4h 1d 1d 12h"`)
	b.Fill("ttl", "24h")
	l.confirm(b, "Renew", api.StateSucceeded)
	b.Until(`/in (1d|23h)/.test(textOf("main"))`)
	if left := time.Until(get[api.Allocation](l, "allocations/mine").ExpiresAt); left < 23*time.Hour || left > 24*time.Hour {
		t.Errorf("the lease has %s left", left)
	}

	// The page's clock lags by the time that an answer takes, so at first over 24h may seem left. A dialog chooses only as it opens.
	b.Until(`all("main [data-action=renew]").some((button) => !button.click()) && all("[name=ttl]")[0].value === "24h"`)
	b.Press("dialog", "Close")

	b.Visit("/machines/one")
	for _, label := range []string{"Power off", "Power on", "Power cycle"} {
		b.Press("main", label)
		b.SeesIn("dialog .planned", "one")
		l.confirm(b, label, api.StateSucceeded)
		l.wantInMAAS("one", "deployed", label != "Power off")
	}
	b.Press("main", "Release")
	b.Eval(`all("[name=erase]")[0].click()`)
	b.SeesIn("dialog .planned", "Will be wiped", "would be erased")
	l.confirm(b, "Release", api.StateSucceeded)
	if l.wantInMAAS("one", "ready", false).Erases != 1 {
		t.Error("the disks were not erased")
	}
	b.SeesIn(".timeline", "Release by ci", "Power cycle by ci", "Deploy by ci in mine", "Discovered")
}

func TestBrowserActsOnNoMachineButThoseShown(t *testing.T) {
	l := newLab(t, "one", "two", "three")
	l.do("ops", `"kind": "deploy", "allocation": "shop", "match": {"hostname": "one"}`)
	b := l.open("ops")
	b.Visit("/allocations/shop")
	for label, joins := range map[string]string{"Power off": "two", "Release": "three"} {
		b.Press(".heading", label)
		b.SeesIn("dialog .planned", "one")
		l.do("ops", `"kind": "deploy", "allocation": "shop", "grow": true, "match": {"hostname": %q}`, joins)
		l.confirm(b, label, api.StateFailed)
		b.SeesIn("#receipts", "changed since the plan")
	}
	for name := range l.ids {
		l.wantInMAAS(name, "deployed", true)
	}

	l.do("ops", `"kind": "deploy", "allocation": "shop", "protect": true`)
	b.Press(".heading", "Release")
	b.SeesIn("dialog", "Needs your approval")
	shown := strings.Split(b.Eval(`textOf("dialog .planned .mono")`), " | ")
	if r := l.confirm(b, "Release", api.StateSucceeded); len(shown) != 3 || !slices.Equal(r.Approve, shown) {
		t.Errorf("approved %v, and showed %v", r.Approve, shown)
	}
	b.SeesIn(".heading", "Released by ops")
}

func TestBrowserLeavesAMachineThatHasChangedHands(t *testing.T) {
	l := newLab(t, "one")
	l.do("ci", `"kind": "deploy", "allocation": "shop", "match": {}`)
	remake := func(holder string) {
		l.do("ops", `"kind": "release", "allocation": "shop"`)
		l.do(holder, `"kind": "deploy", "allocation": "shop", "match": {}`)
	}
	b := l.open("ops")
	b.Visit("/machines/one")
	b.Press("main", "Power off")
	b.SeesIn("dialog", "Will lose power", "shop is held by ci")
	remake("qa")
	l.confirm(b, "Power off", api.StateFailed)
	b.SeesIn("#receipts", "have changed since the plan")

	// Editing the form plans again, which must not pass for a fresh look.
	b.Press("main", "Release")
	b.SeesIn("dialog", "Will be wiped", "shop is held by qa")
	remake("ci")
	b.Eval(`all("[name=erase]")[0].click()`)
	b.SeesIn("dialog", "have changed since the plan")
	l.wantInMAAS("one", "deployed", true)
	b.Press("dialog", "Plan again")
	b.SeesIn("dialog", "Will be wiped", "shop is held by ci")
	l.confirm(b, "Release", api.StateSucceeded)
}

func TestBrowserTakesFromStockQueuesAndCancels(t *testing.T) {
	l := newLab(t, "one", "two")
	l.do("ops", `"kind": "apply", "allocation": "shelf", "count": 2, "match": {}, "stock": {"callers": ["ci"]}`)
	b := l.open("qa")
	b.SeesIn("[data-key=Stock]", "shelf 2 of 2")
	b.Until(`!all("[data-key=Stock] button").length`)
	l.await(l.submit("qa", `"kind": "deploy", "from": "shelf"`), api.StateFailed)

	signIn(b, "ci", "/")
	b.Press("[data-key=Stock]", "Get")
	b.Fill("count", "2")
	b.Until(`textOf("dialog .planned .badge") === "From stock | From stock"`)
	if r := l.confirm(b, "Get a machine", api.StateSucceeded); !get[api.Intent](l, "intents/"+r.ID).Machines[1].Warm {
		t.Error("the machines were not from stock")
	}
	b.Visit("/")
	b.SeesIn("[data-key=Stock]", "shelf 0 of 2 2 warm")

	signIn(b, "qa", "/")
	b.Press("main", "Get a machine")
	b.SeesIn("dialog", "It would be queued")
	b.Press("dialog", "Get a machine")
	b.Sees("Number 1 in the queue", "The machines that fit are in use", "It should start in ")
	id := b.Eval(`sent.at(-1).id`)

	signIn(b, "ci", "/intents")
	b.SeesIn("[data-key=Queue]", "1 "+id+" qa The machines that fit are in use")
	l.refused(b, "ci", "cancel", fmt.Sprintf(`{"intent": %q}`, id), fmt.Sprintf(`"kind": "cancel", "intent": %q`, id))
	signIn(b, "qa", "/")
	b.Press("[data-key=Queue]", "Cancel")
	l.confirm(b, "Cancel the intent", api.StateSucceeded)
	l.await(id, api.StateCancelled)
}

func TestBrowserReplacesAndMaintains(t *testing.T) {
	l := newLab(t, "one", "spare")
	l.do("ci", `"kind": "deploy", "allocation": "mine", "match": {"hostname": "one"}`)
	spare := fmt.Sprintf(`"machine": {"system_id": %q}`, l.ids["spare"])
	b := l.open("qa")
	b.Visit("/machines/one")
	b.Sees("Only ci or an operator")
	l.refused(b, "qa", "replace", fmt.Sprintf(`{"machine": %q}`, l.ids["one"]), `"kind": "replace", "machine": {"hostname": "one"}`)
	b.Visit("/machines/spare")
	for _, state := range []string{"out", "in"} {
		l.refused(b, "qa", state, fmt.Sprintf(`{"machine": %q}`, l.ids["spare"]), fmt.Sprintf(`"kind": "maintain", "state": %q, %s`, state, spare))
	}

	const reason = `<img src=x onerror=faults.push(1)> fan`
	signIn(b, "ops", "/machines")
	b.Press("main", "Act on spare")
	b.Press("dialog", "Take out")
	b.Fill("reason", reason)
	l.confirm(b, "Take out", api.StateSucceeded)
	b.Visit("/machines/spare")
	b.SeesIn("main .notice", "Quarantined "+reason+" by ops")
	b.SeesIn(".timeline", reason)
	b.Visit("/attention")
	b.Press("main", "Act on spare")
	b.Press("dialog", "Bring back")
	l.confirm(b, "Bring back", api.StateSucceeded)
	b.Lacks("Quarantined")

	b.Visit("/machines/one")
	b.Press("main", "Replace")
	b.Fill("reason", "bad DIMM")
	b.SeesIn("dialog", "Will lose power", "spare would take over")
	l.confirm(b, "Replace", api.StateSucceeded)
	if old := l.wantInMAAS("one", "deployed", false); old.Hostname == "one" || l.wantInMAAS("spare", "deployed", true).Hostname != "one" {
		t.Errorf("the old machine is named %s", old.Hostname)
	}
	b.Visit("/machines/" + l.ids["one"])
	b.Until(`all(".heading [data-action=in]").length && !all(".heading [data-action=replace]").length`)
}

func TestBrowserAnswersARolloutsGates(t *testing.T) {
	l := newLab(t, "one", "two")
	const spec = `"kind": "apply", "allocation": "k8s", "count": 2, "match": {}, "set": {"hostname": "k8s-{{.Seq}}"}, "distro_series": %q`
	first := l.do("ops", spec, "jammy").Machines[0].SystemID
	id := l.submit("ops", spec+`, "approve": "all", "rollout": {"gates": ["drain", "ready"]}`, "noble")
	b := l.open("ci")
	b.Visit("/allocations/k8s")
	b.SeesIn("[data-key=Rollout]", "1 at the drain gate, 1 waiting", "reinstall")
	l.refused(b, "ci", "drain", fmt.Sprintf(`{"intent": %q, "machine": %q}`, id, first),
		fmt.Sprintf(`"kind": "resume", "intent": %q, "machine": {"system_id": %q}`, id, first))

	signIn(b, "ops", "/intents/"+id)
	b.Press("main", "Cancel")
	b.SeesIn("dialog", "would stop")
	b.Until(`!all("dialog .planned").length`)
	b.Press("dialog", "Close")
	for _, member := range []string{"k8s-1", "k8s-2"} {
		b.Visit("/attention")
		b.Sees(member + " waits at the drain gate")
		b.Press("main", "Resume "+member)
		b.SeesIn("dialog .planned", member, "Will be wiped")
		l.confirm(b, "Resume, and wipe it", api.StateSucceeded)
		b.Visit("/intents/" + id)
		b.Sees(map[string]string{"k8s-1": "1 at the ready gate, 1 waiting", "k8s-2": "1 done, 1 at the ready gate"}[member])
		b.Press("main", "Resume "+member)
		l.confirm(b, "Resume", api.StateSucceeded)
	}
	l.await(id, api.StateSucceeded)
	if series := l.wantInMAAS("two", "deployed", true).Series; series != "noble" {
		t.Errorf("it runs %s", series)
	}
}

func TestBrowserActsOnlyWithATokenAndForNoOtherSite(t *testing.T) {
	l := newLab(t, "one")
	b := web.OpenTab(t, l.url)
	b.Sees("Live", "Free 1")
	b.Press("main", "Get a machine")
	b.Do(chromedp.SendKeys("#token", "wrong\r"))
	b.Sees("does not know that token")
	b.Do(chromedp.SendKeys("#token", tokenOf("ops")+"\r"))
	b.SeesIn("header", "Live ops")
	b.Press("header", "Sign out")
	b.SeesIn("header", "Live Sign in")
	b.Until(`sessionStorage.length === 0`)
	signIn(b, "ops", "/")
	b.Until(`!location.href.includes("token") && !document.cookie && !JSON.stringify(localStorage).includes("ops-")`)

	const body = `{"id": "unasked", "kind": "deploy", "match": {}}`
	if status, _ := l.call("", http.MethodPost, "intents", body); status != http.StatusUnauthorized {
		t.Errorf("without a token: %d", status)
	}
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `<!doctype html><script>
			fetch("%s/v1/intents", {method: "POST", mode: "no-cors", credentials: "include", body: %q}).catch(() => {}).then(() => window.posted = true)</script>`, l.url, body)
	}))
	defer other.Close()
	// Only a frame of the same origin can be looked into, and even that is refused.
	b.Eval(`(faults.push = () => {}, document.body.appendChild(Object.assign(document.createElement("iframe"), {src: "/", onload: () => window.framed = true})))`)
	b.Until(`window.framed && !document.querySelector("iframe").contentDocument?.title`)
	b.Do(chromedp.Navigate(other.URL))
	b.Until(`window.posted`)
	if intents := get[api.Page[api.Intent]](l, "intents").Items; len(intents) > 0 {
		t.Errorf("got %+v", intents)
	}
}
