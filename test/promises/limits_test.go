package promises

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/render"
	"github.com/maas-agent/maas-agent/internal/request"
	"github.com/maas-agent/maas-agent/internal/rule"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

func TestWhatIsBeyondALimitIsRefusedByNameWithNoWrite(t *testing.T) {
	long := func(size int) string { return strings.Repeat("x", size) }
	const ten = "[0,1,2,3,4,5,6,7,8,9]"
	keep(t, simulator.Options{Machines: 2}, func(r *rig) {
		for id, c := range map[string]struct{ fields, words string }{
			"size":        {`"count": 1, "user_data": "` + secret + long(api.MaxRequestSize) + `"`, "512 KiB"},
			"public-size": {`"members": [` + strings.Repeat(`{"set": {"description": "`+long(4000)+`"}},`, 40) + `{}]`, "128 KiB"},
			"nesting":     {`"labels": ` + strings.Repeat("[", 5000) + strings.Repeat("]", 5000), "32"},
			"count":       {`"count": 257`, "256"},
			"members":     {`"members": [` + strings.Repeat("{},", request.MaxCount) + `{}]`, "256"},
			"template":    {`"count": 1, "set": {"description": "{{.Seq}}` + long(render.MaxTemplate) + `"}`, "4096"},
			"loop":        {`"count": 1, "set": {"description": "{{range 1000000000}}{{range 1000000000}}{{end}}{{end}}"}`, "cannot loop"},
			"output":      {`"count": 1, "set": {"description": "{{printf \"%999999999d\" 1}}"}`, "printf"},
			"rule":        {`"match": {"where": "'` + long(rule.MaxLength) + `' == ''"}`, "4096"},
			"rule-cost":   {`"match": {"where": "` + strings.Repeat(ten+".all(x, ", 9) + "true" + strings.Repeat(")", 9) + `"}`, "20000"},
		} {
			r.Publish(api.KindDeploy, "", fmt.Appendf(nil, `{"id": %q, %s}`, id, c.fields))
			r.settle()
			if refusal := r.Intent(id).Error; refusal == nil || !strings.Contains(refusal.Error(), c.words) || len(refusal.Error()) > 1000 {
				r.T.Errorf("%s: want a short error with %q, got %.1200s", id, c.words, sitetest.Show(refusal))
			}
		}
		if writes := r.Writes(); len(writes) > 0 {
			r.T.Errorf("it wrote %v", writes)
		}
	})
}

func TestAFullQueueRefusesWorkButNotRelief(t *testing.T) {
	keep(t, simulator.Options{Machines: 1}, func(r *rig) {
		r.Config.Limits.OpenIntents = 3
		r.must(`{id: held, kind: allocate}`)
		for n := range 3 {
			r.submit(`{id: w%d, kind: allocate, wait: 1h}`, n)
		}
		r.Failed(r.do(`{kind: deploy, count: 1, %s}`, userData), api.CodeQuota, "limits.open_intents")
		r.submit(`{id: w0, kind: allocate, wait: 1h}`)
		did(`{kind: renew, allocation: held, ttl: 1d}`, `{kind: cancel, intent: w2}`, `{kind: release, allocation: held}`)(r)
		r.Succeeded(r.Await("w0"))
		r.wantEvents("intent.duplicate", 1)
		r.must(`{kind: cancel, intent: w1}`)
	})
}

func TestTheLargestIntentFitsItsRecords(t *testing.T) {
	if !*every {
		t.Skip("it deploys 256 machines, so it runs with -every")
	}
	keep(t, simulator.Options{Machines: request.MaxCount}, func(r *rig) {
		r.Config.Limits.Deploying = request.MaxCount
		result := r.must(`{id: web, kind: deploy, count: %d, set: %s, user_data: "#!/bin/sh %s"}`, request.MaxCount, labels, strings.Repeat("x", 500<<10))
		if len(result.Machines) != request.MaxCount || len(r.InStatus("deployed")) != request.MaxCount {
			r.T.Errorf("%d machines in the result", len(result.Machines))
		}
		r.must(`{kind: release, allocation: web}`)
	})
}

func TestTheDocsStateTheLimitsAndPromises(t *testing.T) {
	page, err := os.ReadFile("../../docs/promises.md")
	if err != nil {
		t.Fatal(err)
	}
	text := strings.ReplaceAll(strings.ToLower(string(page)), ",", "")
	for _, want := range []any{
		fmt.Sprint(api.MaxRequestSize>>10, " KiB"), fmt.Sprint(request.MaxPublicSize>>10, " KiB"), fmt.Sprint(request.MaxDepth, " levels"),
		fmt.Sprint(request.MaxCount, " machines"), fmt.Sprint(render.MaxTemplate, " bytes"), fmt.Sprint(rule.MaxCost, " cost units"),
		oneOutcome, noLeak, noPlaceholder, onlyOurs, onlyOnce, erased, inOrder, noSecret,
	} {
		if !strings.Contains(text, strings.ReplaceAll(strings.ToLower(fmt.Sprint(want)), ",", "")) {
			t.Errorf("docs/promises.md does not say %q", want)
		}
	}
}
