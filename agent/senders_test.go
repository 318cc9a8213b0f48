package agent

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
)

// withPeople starts an agent with the operators ada and ben, and the caller ci. Each one's token is NAME-token.
func withPeople(t *testing.T) *running {
	cfg, _ := settings(t, "")
	cfg.NATS.Token, cfg.HTTP.Token = "operator-token", "operator-token"
	cfg.Operators = map[string]config.Operator{"ada": {Token: "ada-token"}, "ben": {Token: "ben-token"}}
	cfg.Callers = map[string]config.Caller{"ci": {Token: "ci-token", MaxMachines: new(2), Kinds: []api.Kind{api.KindAllocate}}}
	return start(t, cfg).awaitReady(t)
}

func (r *running) clientOf(t *testing.T, holder, name string) *api.Client {
	nc, err := nats.Connect(r.NATSURL(), nats.Token(holder+"-token"))
	must(t, err)
	t.Cleanup(nc.Close)
	client, err := api.NewClient(nc, api.ClientOptions{Caller: name})
	must(t, err)
	return client
}

// call posts a body, or without one gets.
func call[T any](t *testing.T, r *running, holder, path, body string) (answer T, status int) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, r.HTTPURL()+path, strings.NewReader(body))
	must(t, err)
	if request.Close = true; body != "" {
		request.Method = http.MethodPost
	}
	if holder != "" {
		request.Header.Set("Authorization", "Bearer "+holder+"-token")
	}
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	must(t, json.NewDecoder(response.Body).Decode(&answer))
	return answer, response.StatusCode
}

func TestAnIntentIsByWhoeverHoldsTheToken(t *testing.T) {
	a := withPeople(t)
	// Only an operator may give a priority.
	request := api.Request{Kind: api.KindAllocate, Match: &api.Match{}, Priority: 1}
	for id, c := range map[string]struct{ holder, name string }{"plain": {"ada", ""}, "named": {"ben", "ben"}, "unnamed": {"operator", ""}} {
		request.ID = id
		client := a.clientOf(t, c.holder, c.name)
		if plan, err := client.Plan(t.Context(), request); err != nil || plan.Error != nil {
			t.Errorf("the plan of %s gave %v, %v", id, plan.Error, err)
		}
		intent, err := client.Do(t.Context(), request, nil)
		if must(t, err); intent.State != api.StateSucceeded || intent.By != c.holder || intent.Caller != "" {
			t.Errorf("%s is %s, by %q for caller %q: %v", id, intent.State, intent.By, intent.Caller, intent.Error)
		}
		made, err := client.Allocations(t.Context(), api.Query{By: c.holder})
		if must(t, err); len(made.Items) != 1 || made.Items[0].Name != id {
			t.Errorf("the allocations by %s are %+v", c.holder, made.Items)
		}
	}
	for _, c := range [][2]string{{"ada", "ben"}, {"ada", "ci"}, {"ci", "ada"}, {"ci", ""}} {
		if err := a.clientOf(t, c[0], c[1]).Submit(t.Context(), request); !errors.Is(err, api.ErrNoAgent) {
			t.Errorf("%s sending as %q got %v", c[0], c[1], err)
		}
	}

	const release = `{"id": "over-http", "kind": "release", "allocation": "named"`
	if _, status := call[struct{}](t, a, "ada", "/v1/intents", release+`, "by": "ben"}`); status != http.StatusBadRequest {
		t.Errorf("a request with by got %d", status)
	}
	if intent, _ := call[api.Intent](t, a, "ada", "/v1/intents", release+"}"); intent.By != "ada" || intent.Caller != "" {
		t.Errorf("over HTTP it is %+v", intent)
	}
	page, _ := call[api.Page[api.Intent]](t, a, "", "/v1/intents?by=ada", "")
	if !slices.EqualFunc(page.Items, []string{"over-http", "plain"}, func(i api.Intent, id string) bool { return i.ID == id }) {
		t.Errorf("the intents by ada are %+v", page.Items)
	}
}

func TestWhoami(t *testing.T) {
	a := withPeople(t)
	_, err := a.clientOf(t, "ci", "ci").Do(t.Context(), api.Request{ID: "job", Kind: api.KindAllocate, Match: &api.Match{}}, nil)
	must(t, err)
	for holder, want := range map[string]api.Sender{
		"":         {Kinds: []api.Kind{}},
		"operator": {Name: "operator", MayAct: true, Kinds: api.Kinds()},
		"ada":      {Name: "ada", MayAct: true, Kinds: api.Kinds()},
		"ci":       {Name: "ci", Caller: "ci", MayAct: true, Kinds: []api.Kind{api.KindAllocate}, Held: 1, MaxMachines: new(2)},
	} {
		if got, _ := call[api.Sender](t, a, holder, "/v1/whoami", ""); !reflect.DeepEqual(got, want) {
			t.Errorf("%s is %+v", cmp.Or(holder, "a local reader"), got)
		}
	}
	if _, status := call[struct{}](t, a, "stranger", "/v1/whoami", ""); status != http.StatusUnauthorized {
		t.Errorf("an unknown token got %d", status)
	}
}
