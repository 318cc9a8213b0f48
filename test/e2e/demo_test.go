//go:build unix

package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/api"
)

func TestTheDemoStaysUpAndItsLinesWork(t *testing.T) {
	t.Parallel()
	terminal := newShell(t)
	demo := terminal.start(agentBinary, "demo")
	dashboard := strings.Fields(demo.says("Dashboard:"))[1]
	// The first has the usual ports by now, if they were free.
	t.Run("a second one, as JSON", checkDemoAsJSON)
	demo.says("4 servers went from BMC address to Deployed and back")
	call(t, "GET", dashboard, "", "").is(200, "<title>")

	_, token, _ := strings.Cut(demo.says("Sign in:"), "/#token=")
	call(t, "GET", dashboard+"/v1/whoami", token, "").is(200, `"may_act":true`)

	t.Run("submit", func(t *testing.T) {
		newShell(t).start("sh", "-c", demo.says("| ", " submit ")).ends(0).says("web-01", "deployed", "pool-a")
	})
	t.Run("nats pub", func(t *testing.T) {
		line := strings.Replace(demo.says("nats pub "), "nats", `"$NATS"`, 1)
		newShell(t).with("NATS="+natsCLI(t)).start("sh", "-c", line).ends(0)
		demo.says("intent.succeeded", "from-nats")
	})

	demo.stop()
	if demo.says("level=WARN", "node-2", "marked broken"); strings.Count(demo.output(), "level=") != 1 {
		t.Errorf("the demo logged more than the lost member:\n%s", demo.output())
	}
	if left, _ := filepath.Glob(filepath.Join(terminal.dir, "*")); len(left) > 0 {
		t.Errorf("the demo left %v", left)
	}
}

func checkDemoAsJSON(t *testing.T) {
	var kinds []api.Kind
	for _, event := range decodeLines[api.Event](t, newShell(t).run(0, "demo", "--exit", "--output", "json").stdout.String()) {
		// The stock's refill races with its release, and succeeds only on a slow host.
		if event.Type == "maas.intent.succeeded" && !strings.HasPrefix(event.Subject, "auto-refill-") {
			kinds = append(kinds, decode[api.Intent](t, string(event.Data)).Kind)
		}
	}
	if want := []api.Kind{
		api.KindCommission, api.KindAllocate, api.KindDeploy, api.KindRelease, api.KindApply, api.KindReplace, api.KindRelease,
		api.KindApply, api.KindDeploy, api.KindRelease,
	}; !slices.Equal(slices.Compact(kinds), want) {
		t.Errorf("these succeeded: %v", kinds)
	}
}
