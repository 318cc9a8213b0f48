//go:build browser

package web_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

func TestBrowserTellsOfASilentMAAS(t *testing.T) {
	l := newLab(t, "one")
	b := l.open("ci")
	answers := make(chan struct{})
	l.maas.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
		select {
		case <-answers:
			return next(), nil
		case <-r.Context().Done():
			return nil, r.Context().Err()
		}
	})
	b.Until(`/^MAAS is slow or silent This picture is \d+s old/.test(textOf("#banners"))`)
	b.SeesIn("header", "Behind")
	if health := get[api.Health](l, "health"); !health.MAASReachable || !strings.Contains(health.Message, "slow or silent") {
		t.Errorf("the health is %+v", health)
	}
	if probe := get[api.Health](l, "../readyz"); !probe.MAASSlow || probe.LastPoll.IsZero() {
		t.Errorf("the health command would get %+v", probe)
	}
	close(answers)
	b.Lacks("slow or silent")
}

func TestBrowserCountsWhatItLists(t *testing.T) {
	l := newLab(t, "free-1", "free-2", "held", "out")
	l.do("ci", `"kind": "allocate", "match": {"hostname": "held"}, "mark": false`)
	l.do("ops", `"kind": "maintain", "machine": {"hostname": "out"}, "state": "out"`)
	b := l.open("ci")
	lists := func(tile string, hostnames ...string) {
		t.Helper()
		b.Visit("/")
		b.SeesIn(".tiles", fmt.Sprint(tile, " ", len(hostnames), " "))
		b.Press(".tiles", tile)
		b.Until(fmt.Sprintf(`textOf("tbody td:first-child") === %q`, strings.Join(hostnames, " | ")))
	}
	lists("Free", "free-1", "free-2")
	lists("Held", "held")

	l.outsider(http.MethodDelete, "free-2", "")
	lists("Free", "free-1")
	lists("Machines", "free-1", "held", "out")
	b.Visit("/machines/free-2")
	b.Sees("free-2 Deleted", "Discovered")
}

func TestBrowserShowsEachMachinesWay(t *testing.T) {
	l := newLab(t, "a", "b", "c", "d", "slow")
	b := l.open("ci")
	// The fifth machine's deploy call gets no answer, which no time-out of the simulated MAAS ends.
	l.maas.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
		if strings.Contains(r.URL.Path, l.ids["slow"]) && r.URL.Query().Get("op") == "deploy" {
			<-r.Context().Done()
			return nil, r.Context().Err()
		}
		return next(), nil
	})
	l.submit("ci", `"kind": "deploy", "count": 5, "match": {}`)
	b.Sees("4 done, 1 deploying")
}

func TestBrowserTellsAFailedMachinesStory(t *testing.T) {
	l := newLab(t, "one", "two")
	b := l.open("ops")
	b.Press("main", "Get a machine")
	b.Until(`textOf(".planned strong")`)
	bad := b.Eval(`textOf(".planned strong")`)
	b.Press("dialog", "Close")
	must(t, l.maas.Fault(l.ids[bad], "deploy"))
	id := l.do("ci", `"kind": "deploy", "match": {}, "on_failure": "replace"`).ID

	b.Visit("/intents/" + id)
	b.Sees("MAAS's last events for " + bad)
	b.Press(".way", bad)
	b.SeesIn("main .notice", "Quarantined "+bad, "failed to deploy")
	b.SeesIn(".timeline", "Quarantined by ci in "+id, "failed to deploy")
	b.SeesIn("[data-key=Intents]", id)
}

func TestBrowserGoesByTheAgentsClock(t *testing.T) {
	l := newLab(t, "one", "two")
	l.do("ci", `"kind": "allocate", "allocation": "long", "match": {"hostname": "one"}, "ttl": "150m"`)
	l.do("qa", `"kind": "allocate", "allocation": "short", "match": {"hostname": "two"}, "ttl": "1s"`)
	b := l.open("ops", `window.Date = class extends Date {
		static now = () => super.now() + 864e5;
		constructor(...given) { super(...(given.length ? given : [Date.now()])) }
	}`)
	b.Visit("/machines/ONE.maas")
	b.Sees("one Allocated", "Holder ci Expires in 2h 2")
	b.Visit("/allocations/short")
	b.SeesIn(".heading", "Released by expiry")
	b.SeesIn("tbody", "release expiry")
}

func TestBrowserChartsUsage(t *testing.T) {
	l := newLab(t, "one", "two", "three")
	l.do("ci", `"kind": "allocate", "count": 2, "match": {}, "labels": {"team": "<b>kernel</b>"}`)
	l.do("qa", `"kind": "allocate", "match": {}`)
	b := l.open("qa")
	b.Visit("/usage")
	b.Until(`textOf("tbody td:first-child") === "ci | qa" && all(".day").length >= 30`)
	b.Until(`all(".day .series-0").at(-1)?.offsetHeight > all(".day .series-1").at(-1)?.offsetHeight`)
	b.Fill("label", "team")
	b.Fill("since", "7d")
	b.Until(`textOf("tbody td:first-child") === "<b>kernel</b> | No team" && all(".day").length <= 8`)
}

func TestBrowserDropsWhatWasPutRight(t *testing.T) {
	l := newLab(t, "one", "two", "three")
	l.do("ops", `"kind": "allocate", "allocation": "shop", "members": [{"match": {"hostname": "one"}}, {"match": {"hostname": "two"}}]`)
	const again = `"kind": "allocate", "allocation": "late", "match": {"hostname": "three"}`
	l.maas.Do(simulator.AdminKey, http.MethodPost, "machines/?op=allocate", url.Values{"system_id": {l.ids["three"]}})
	l.outsider(http.MethodPost, "three", "?op=mark_broken")
	l.outsider(http.MethodPost, "two", "?op=release")
	b := l.open("ops")
	b.Visit("/attention")
	b.Sees("MAAS reports broken", "shop allocation Drifted")
	failed := l.await(l.submit("ops", again), api.StateFailed).ID
	b.Sees(failed + " intent Failed")

	l.outsider(http.MethodPost, "three", "?op=mark_fixed")
	b.Lacks("MAAS reports broken")
	l.do("ops", again)
	b.Lacks(failed)
	l.do("ops", `"kind": "allocate", "allocation": "shop", "grow": true, "match": {"hostname": "two"}`)
	b.Sees("Nothing needs a person")

	failed = l.await(l.submit("ops", `"kind": "allocate", "match": {}`), api.StateFailed).ID
	b.Press("main", "Dismiss "+failed)
	b.Sees("Nothing needs a person")
	b.Do(chromedp.Reload())
	b.Sees("Live", "Nothing needs a person")
	b.Press("main", "Show 1 dismissed")
	b.Sees(failed)
}

func TestBrowserKeepsTheFocusAndFitsAPhone(t *testing.T) {
	l := newLab(t, "a-web-1", "web-1", "web-10")
	id := l.do("ci", `"kind": "allocate", "allocation": "a-name-that-is-long-enough-to-push-the-rest-away", "match": {"hostname": "web-1"}`).ID
	l.submit("ci", `"kind": "allocate", "match": {"hostname": "web-1"}, "wait": "1h"`)
	b := l.open("ci")
	for _, path := range []string{"/", "/intents"} {
		b.Visit(path)
		b.Until(fmt.Sprintf(`(window.chosen = all("a[href='#/intents/%s']")[0]) && !chosen.focus()`, id))
		b.Sees(l.do("ops", `"kind": "renew", "allocation": "a-name-that-is-long-enough-to-push-the-rest-away", "ttl": "9h"`).ID)
		b.Until(fmt.Sprintf(`document.activeElement === chosen && chosen.innerText === %q`, id))
	}

	machine, _ := l.maas.Machine(l.ids["web-10"])
	for query, first := range map[string]string{"web-1": "web-1", strings.ToUpper(strings.ReplaceAll(machine.MACs[1], ":", "-")): "web-10"} {
		b.Visit("/search?q=" + query)
		b.Until(fmt.Sprintf(`all("tbody a")[0]?.innerText === %q`, first))
	}

	b.Do(chromedp.EmulateViewport(360, 740))
	for path, texts := range map[string][]string{
		"/machines": {"web-1 Allocated ⋯"}, "/intents": {"allocate Queued Cancel"}, "/allocations": {"a-name-that", "Renew"}, "/": {"Renew", "Queued"},
	} {
		b.Visit(path)
		b.SeesIn("tbody tr", texts...)
		b.Until(`all("html, nav, .scroll").every((box) => box.scrollWidth <= box.clientWidth)`)
	}
}
