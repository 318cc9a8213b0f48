package acceptance

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

const script = "#!/bin/sh\ntrue\n"

// stock hands over one machine. The test speaks for the machine's waiting service, which cannot reach this agent.
type stock struct{ *wiping }

func TestStock(t *testing.T) {
	eachWiping(t, func(w *wiping) []stage { return []stage{{"hand over", stock{w}.handOver}} })
}

func (s stock) handOver(t *testing.T) {
	if s.maas.simulator != nil {
		must(t, s.maas.simulator.Fault(s.id, "service"))
	}
	claims := make(chan map[string]string, 1)
	go func() { claims <- s.serve(t.Context()) }()
	s.agent.succeed(t, api.Request{
		ID: "stock", Kind: api.KindApply, Allocation: "stock", Count: 1, Match: &api.Match{SystemID: s.id},
		DistroSeries: *series, Stock: &api.Stock{},
	})
	stocked := s.expect(t, s.id, "Deployed")
	eventually(t, noticingTime, func() error {
		if level := s.agent.allocation(t, "stock").Stock; level == nil || level.Ready != 1 {
			return fmt.Errorf("the stock is %+v", level)
		}
		return nil
	})

	intent := s.agent.succeed(t, api.Request{
		ID: "job", Kind: api.KindDeploy, From: "stock", TTL: api.Duration(time.Hour), Set: &api.Set{Hostname: s.name}, UserData: script,
	})
	if !intent.Machines[0].Warm {
		t.Fatalf("the machine did not come from stock: %+v", intent.Machines[0])
	}
	if claim := <-claims; claim["hostname"] != s.name || claim["script"] != script {
		t.Errorf("the machine was told %q", claim)
	}
	m := s.expect(t, s.id, "Deployed")
	shows(t, m, map[string]bool{"the name": m.Hostname == s.name, "the same installation": m.Installation == stocked.Installation})

	for _, name := range []string{"stock", "job"} { // in this order, or the stock would take the machine back
		s.agent.succeed(t, api.Request{ID: "release-" + name, Kind: api.KindRelease, Allocation: name})
	}
}

var bearer = regexp.MustCompile(`Authorization: (Bearer \S+)`)

// serve asks for the machine's claim with the token that MAAS was given for it, and reports success.
func (s stock) serve(ctx context.Context) map[string]string {
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		answer, ok := s.post(ctx, "claim", nil)
		if !ok {
			continue
		}
		claim := map[string]string{}
		for line := range strings.Lines(answer) {
			name, value, _ := strings.Cut(line, " ")
			decoded, _ := base64.StdEncoding.DecodeString(value)
			claim[name] = string(decoded)
		}
		if _, ok := s.post(ctx, "report", url.Values{"claim": {claim["id"]}, "status": {"0"}}); ok {
			return claim
		}
	}
	return nil
}

func (s stock) post(ctx context.Context, hook string, form url.Values) (answer string, ok bool) {
	userData, _ := base64.StdEncoding.DecodeString(s.deployedWith(s.id, "user_data"))
	token := bearer.FindSubmatch(userData)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.agent.httpURL+"/hooks/stock/"+hook, strings.NewReader(form.Encode()))
	if token == nil || err != nil {
		return "", false
	}
	request.Header = http.Header{"Authorization": {string(token[1])}, "Content-Type": {"application/x-www-form-urlencoded"}}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", false
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err == nil && response.StatusCode == http.StatusOK
}
