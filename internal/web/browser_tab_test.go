//go:build browser

package web

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
)

// Tab is a page of headless Chromium: the one in $CHROMIUM, or the one on PATH.
type Tab struct {
	t   *testing.T
	ctx context.Context
}

// probes run before the page's own scripts. They keep its faults and the intents that it sends, and can lose an answer.
const probes = `window.faults = [];
	addEventListener("error", (event) => faults.push(event.error?.stack ?? event.message));
	addEventListener("unhandledrejection", (event) => faults.push(String(event.reason?.stack ?? event.reason)));
	addEventListener("securitypolicyviolation", (event) => faults.push(event.violatedDirective));
	window.sent = [];
	window.answersToLose = 0;
	const realFetch = fetch;
	window.fetch = async (path, options) => {
		if (path !== "v1/intents") return realFetch(path, options);
		sent.push(JSON.parse(options.body));
		const answer = await realFetch(path, options);
		if (answersToLose-- > 0) throw new TypeError("the answer was lost");
		return answer;
	};
	window.all = (selector) => [...document.querySelectorAll(selector)].filter((one) => one.checkVisibility());
	window.textOf = (selector) => all(selector).map((one) => one.innerText.replace(/\s+/g, " ").trim()).join(" | ");`

// browser runs for as long as any test has a tab, since it is slow to start.
var browser struct {
	sync.Mutex
	tabs int
	ctx  context.Context
	stop func()
}

func useBrowser(t *testing.T) context.Context {
	browser.Lock()
	defer browser.Unlock()
	t.Cleanup(func() {
		browser.Lock()
		defer browser.Unlock()
		if browser.tabs--; browser.tabs == 0 {
			browser.stop()
		}
	})
	if browser.tabs++; browser.tabs > 1 {
		return browser.ctx
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium")), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.WSURLReadTimeout(2*time.Minute),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, stopProcess := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, stopFirstTab := chromedp.NewContext(ctx)
	browser.ctx, browser.stop = ctx, func() { stopFirstTab(); stopProcess() }
	if err := chromedp.Do(ctx, chromedp.Navigate("about:blank")); err != nil {
		t.Fatal(err)
	}
	return ctx
}

// OpenTab opens a tab that shares no storage with others. It runs the scripts before each page's own.
func OpenTab(t *testing.T, url string, scripts ...string) *Tab {
	ctx, closeTab := chromedp.NewContext(useBrowser(t), chromedp.WithNewBrowserContext())
	t.Cleanup(closeTab)
	b := &Tab{t, ctx}
	b.Do(chromedp.EmulateViewport(1440, 1000))
	if _, err := chromedp.Call(ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: probes + strings.Join(scripts, ";")}); err != nil {
		t.Fatal(err)
	}
	b.Do(chromedp.Navigate(url))
	return b
}

func (b *Tab) Do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

// Eval gives a script's value as a string.
func (b *Tab) Eval(script string) string {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+script+")"))
	if err != nil {
		b.t.Fatal(err)
	}
	return result
}

// Visit returns once the page has been drawn.
func (b *Tab) Visit(path string) {
	b.t.Helper()
	b.Eval(fmt.Sprintf(`(location.hash = %q, dispatchEvent(new HashChangeEvent("hashchange")))`, path))
}

// Until waits for a condition in JavaScript.
func (b *Tab) Until(condition string) {
	b.t.Helper()
	_, err := chromedp.Run(b.ctx, chromedp.Poll[bool]("faults.length > 0 || !!("+condition+")",
		chromedp.WithPollingInterval(50*time.Millisecond), chromedp.WithPollingTimeout(time.Minute)))
	if faults := b.Eval(`faults.join("\n")`); err != nil || faults != "" {
		b.t.Fatalf("waiting for %s: %v %s\n%.3000s", condition, err, faults, b.Eval(`textOf("body")`))
	}
}

// SeesIn waits for each text in what a selector picks.
func (b *Tab) SeesIn(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.Until(fmt.Sprintf(`textOf(%q).includes(%q)`, selector, text))
	}
}

func (b *Tab) Sees(texts ...string) {
	b.t.Helper()
	b.SeesIn("body", texts...)
}

func (b *Tab) Lacks(text string) {
	b.t.Helper()
	b.Until(fmt.Sprintf(`!textOf("body").includes(%q)`, text))
}

// Press finds and clicks a button or link in one step, since a live page may move it in between.
func (b *Tab) Press(within, label string) {
	b.t.Helper()
	b.Until(fmt.Sprintf(`all(%q).some((one) => one.ariaDisabled !== "true" && (one.ariaLabel ?? one.innerText).startsWith(%q) && !one.click())`, within+" :is(a, button)", label))
}

// Fill gives a field a value that it offers.
func (b *Tab) Fill(name, value string) {
	b.t.Helper()
	b.Until(fmt.Sprintf(`all("[name=%s]").some((field) => (field.value = %q, field.value === %[2]q)
		&& ["input", "change"].every((type) => field.dispatchEvent(new Event(type, {bubbles: true}))))`, name, value))
}
