package agent

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/bus/bustest"
)

func TestAnEmptySelectorReachesTheAgent(t *testing.T) {
	node := bustest.Start(t)
	cfg, _ := settings(t, node.URL())
	a := start(t, cfg).awaitReady(t)
	allocates(t, a.nats, api.ClientOptions{}, "db")
	for field, r := range map[string]api.Request{
		"members": {Kind: api.KindDeploy, Members: []api.Member{}},
		"machine": {Kind: api.KindRelease, Machine: &api.MachineRef{}},
	} {
		r.ID, r.Allocation = field, "db"
		if _, err := a.client.Plan(t.Context(), r); err == nil || !strings.Contains(err.Error(), field) {
			t.Fatalf("the plan with empty %s gave %v", field, err)
		}
		intent, err := a.client.Do(t.Context(), r, nil)
		if must(t, err); intent.State != api.StateRejected || intent.Error.Field != field {
			t.Errorf("with empty %s it is %s: %v", field, intent.State, intent.Error)
		}
	}

	nc := node.Connect()
	sent, err := nc.SubscribeSync(cfg.Site.IntentSubject(">", ""))
	must(t, err)
	client, err := api.NewClient(nc, api.ClientOptions{})
	must(t, err)
	must(t, client.Submit(t.Context(), api.Request{ID: "web", Kind: api.KindAllocate, Match: &api.Match{Tags: []string{}, NotTags: []string{}}}))
	message, err := sent.NextMsg(time.Minute)
	must(t, err)
	var got struct{ Match json.RawMessage }
	if must(t, json.Unmarshal(message.Data, &got)); string(got.Match) != `{"tags":[],"not_tags":[]}` {
		t.Errorf("sent %s", message.Data)
	}
}
