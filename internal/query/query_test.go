package query_test

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

// names returns every page of a list, as the names of its items.
func names(w *sitetest.World, list string, query api.Query) (found []string, err error) {
	switch view := w.View(); list {
	case "machines":
		return pages(query, view.Machines, func(m api.Machine) string { return m.Hostname })
	case "allocations":
		return pages(query, view.Allocations, func(a api.Allocation) string { return a.Name })
	default:
		intents := func(query api.Query) (api.Page[api.Intent], error) { return view.Intents(w.T.Context(), query) }
		return pages(query, intents, func(i api.Intent) string { return i.ID })
	}
}

func pages[T any](query api.Query, ask func(api.Query) (api.Page[T], error), name func(T) string) (found []string, err error) {
	for {
		page, err := ask(query)
		if err != nil {
			return nil, err
		}
		if page.Items == nil || query.Limit > 0 && len(page.Items) > query.Limit || len(page.Items) == 0 && query.Next != "" {
			return nil, fmt.Errorf("a page of %d items, null: %t", len(page.Items), page.Items == nil)
		}
		for _, item := range page.Items {
			found = append(found, name(item))
		}
		if query.Next = page.Next; page.Next == "" {
			slices.Sort(found)
			return found, nil
		}
	}
}

func TestFilters(t *testing.T) {
	sitetest.Run(t, simulator.Options{}, func(w *sitetest.World) {
		w.Config.Callers, w.Names["bmc-b.example.test"] = map[string]config.Caller{"ci": {}}, []string{"192.0.2.20"}
		a := w.MAAS.AddReady(simulator.Server{
			Hostname: "a", Serial: "SER-A", PowerAddress: "192.0.2.10", MACs: []string{"02:00:5e:00:00:0a"}, BMCMAC: "02:00:5e:00:01:0a", Tags: []string{"gpu", "ssd"},
		})
		b := w.MAAS.AddReady(simulator.Server{Hostname: "b", PowerAddress: "bmc-b.example.test", Zone: "zone-a", Tags: []string{"gpu"}})
		c := w.MAAS.AddReady(simulator.Server{Hostname: "c", PowerAddress: "192.0.2.100", Pool: "pool-a"})
		w.Must(`{id: old, kind: allocate, match: {hostname: a}, labels: {team: shop}}`)
		w.Must(`{id: old-end, kind: release, allocation: old}`)
		w.Succeeded(w.Await(w.Send("ci", w.Request(`{id: web, kind: allocate, match: {hostname: a}, labels: {team: shop, role: web}}`))))
		if err := w.MAAS.Fault(c, "deploy"); err != nil {
			w.T.Fatal(err)
		}
		w.Do(`{id: bad, kind: deploy, match: {hostname: c}, on_failure: keep}`)
		w.Submit(`{id: db, kind: deploy, match: {hostname: b}}`)
		w.Submit(`{id: more, kind: allocate, count: 1, wait: 1h}`)
		w.Pass(time.Minute)

		for _, test := range []struct{ list, query, want string }{
			{"machines", `{}`, "a b c"},
			{"machines", `{"system_id": "` + b + `"}`, "b"},
			{"machines", `{"system_id": "` + b + `", "pool": "pool-a"}`, ""},
			{"machines", `{"mac": "02-00-5E-00-00-0A", "bmc_mac": "02005e00010a", "serial": "ser-a"}`, "a"},
			{"machines", `{"mac": "02:00:5e:00:01:0a"}`, ""},
			{"machines", `{"power_address": "https://192.0.2.10/redfish/v1"}`, "a"},
			{"machines", `{"hostname": "A.maas."}`, "a"},
			{"machines", `{"hostname": "a.example.test"}`, ""},
			{"machines", `{"status": "Failed deployment"}`, "c"},
			{"machines", `{"status": "ready"}`, ""},
			{"machines", `{"pool": "pool-a"}`, "c"},
			{"machines", `{"zone": "zone-a"}`, "b"},
			{"machines", `{"tags": ["gpu"]}`, "a b"},
			{"machines", `{"tags": ["gpu", "ssd"]}`, "a"},
			{"machines", `{"tags": [], "labels": {}}`, "a b c"},
			{"machines", `{"allocation": "web"}`, "a"},
			{"machines", `{"attention": true}`, "c"},
			{"machines", `{"name": "` + a + `"}`, "a"},
			{"machines", `{"name": "ser-a"}`, "a"},
			{"machines", `{"name": "0200.5E00.000A"}`, "a"},
			{"machines", `{"name": "02-00-5e-00-01-0a"}`, "a"},
			{"machines", `{"name": "redfish://192.0.2.10/redfish/v1/"}`, "a"},
			{"machines", `{"name": "192.0.2.20"}`, "b"},
			{"machines", `{"name": "nosuch"}`, ""},
			{"intents", `{}`, "bad db more old old-end web"},
			{"intents", `{"id": "web"}`, "web"},
			{"intents", `{"name": "web", "state": "failed"}`, ""},
			{"intents", `{"id": "web", "name": "db"}`, ""},
			{"intents", `{"id": "no.such>"}`, ""},
			{"intents", `{"kind": "deploy"}`, "bad db"},
			{"intents", `{"state": "queued"}`, "more"},
			{"intents", `{"state": "running"}`, "db"},
			{"intents", `{"state": "succeeded"}`, "old old-end web"},
			{"intents", `{"caller": "ci"}`, "web"},
			{"intents", `{"labels": {"team": "shop"}}`, "old web"},
			{"intents", `{"labels": {"team": "shop", "role": "web"}}`, "web"},
			{"intents", `{"labels": {"role": ""}}`, ""},
			{"machines", `{"labels": {"rack": ""}}`, ""},
			{"allocations", `{"labels": {"role": ""}}`, ""},
			{"intents", `{"allocation": "old"}`, "old old-end"},
			{"intents", `{"system_id": "` + a + `"}`, "old old-end web"},
			{"intents", `{"system_id": "` + b + `"}`, "db"},
			{"allocations", `{}`, "bad db web"},
			{"allocations", `{"state": "released"}`, "old"},
			{"allocations", `{"name": "old"}`, "old"},
			{"allocations", `{"name": "old", "allocation": "web"}`, ""},
			{"allocations", `{"caller": "ci"}`, "web"},
			{"allocations", `{"labels": {"team": "shop"}}`, "web"},
			{"allocations", `{"system_id": "` + b + `"}`, "db"},
		} {
			for _, limit := range []int{0, 1, 2, 3} {
				query := api.Query{Limit: limit}
				if err := json.Unmarshal([]byte(test.query), &query); err != nil {
					w.T.Fatal(err)
				}
				if found, err := names(w, test.list, query); err != nil || strings.Join(found, " ") != test.want {
					w.T.Errorf("%s %s, %d to a page: got %v (%v), want %q", test.list, test.query, limit, found, err, test.want)
				}
			}
		}
	})
}

func TestBadQueriesAreRefusedByField(t *testing.T) {
	sitetest.Run(t, simulator.Options{}, func(w *sitetest.World) {
		for _, test := range []struct {
			list        string
			query       api.Query
			field, says string
		}{
			{"machines", api.Query{Limit: -1}, "limit", "1 to 1000"},
			{"intents", api.Query{Limit: 1001}, "limit", "1 to 1000"},
			{"machines", api.Query{MAC: "02:00:5e"}, "mac", "mac"},
			{"machines", api.Query{State: "ready"}, "state", "status"},
			{"intents", api.Query{Tags: []string{"gpu"}}, "tags", "labels"},
			{"allocations", api.Query{Attention: true}, "attention", "caller"},
			{"machines", api.Query{Status: "deplyed"}, "status", "deployed"},
			{"intents", api.Query{State: "done"}, "state", "succeeded"},
			{"intents", api.Query{Kind: "install"}, "kind", "deploy"},
			{"allocations", api.Query{State: "running"}, "state", "active"},
		} {
			_, err := names(w, test.list, test.query)
			refusal, ok := errors.AsType[*api.Error](err)
			if !ok || refusal.Code != api.CodeInvalid || refusal.Field != test.field || !strings.Contains(refusal.Message+refusal.Hint, test.says) {
				w.T.Errorf("%s %s: got %s", test.list, sitetest.Show(test.query), sitetest.Show(err))
			}
		}
	})
}

func TestPagesOfLargeRecordsFitAMessage(t *testing.T) {
	sitetest.Run(t, simulator.Options{Machines: 12}, func(w *sitetest.World) {
		for _, machine := range w.MAAS.Machines() {
			w.Outsider(simulator.AdminKey, http.MethodPut, "machines/"+machine.SystemID+"/", "description", strings.Repeat("<", 20_000))
		}
		w.Eventually("the fleet is known", func() bool { return w.View().Complete() })
		page, _ := w.View().Machines(api.Query{})
		if size := len(sitetest.Show(page)); size > 600<<10 || page.Next == "" {
			w.T.Errorf("the first page has %d machines in %d bytes", len(page.Items), size)
		}
		if found, err := names(w, "machines", api.Query{}); err != nil || len(slices.Compact(found)) != 12 {
			w.T.Errorf("all pages have %v: %v", found, err)
		}
	})
}

func TestPagingGoesOnPastADeletedRecord(t *testing.T) {
	sitetest.Run(t, simulator.Options{Machines: 5}, func(w *sitetest.World) {
		w.Eventually("the fleet is known", func() bool { return w.View().Complete() })
		first, _ := w.View().Machines(api.Query{Limit: 2})
		gone := first.Items[1].SystemID
		w.Outsider(simulator.AdminKey, http.MethodDelete, "machines/"+gone+"/")
		w.Eventually("it is removed", func() bool { return w.Known(gone).SystemID == "" })
		if rest, _ := w.View().Machines(api.Query{Next: first.Next}); len(rest.Items) != 3 || rest.Items[0].SystemID < gone {
			w.T.Errorf("after %s came %s", gone, sitetest.Show(rest))
		}
	})
}

func TestAPageAndTheEventsAfterItMissNothing(t *testing.T) {
	sitetest.Run(t, simulator.Options{Machines: 3, Costs: true}, func(w *sitetest.World) {
		var taken []api.Page[api.Machine]
		id := w.Submit(`{kind: deploy, count: 3, set: {tags: [web]}}`)
		w.Eventually("the intent ends", func() bool {
			page, _ := w.View().Machines(api.Query{})
			taken = append(taken, page)
			return w.Intent(id).State.Ended()
		})
		events := w.Events("", "")
		for _, page := range taken {
			for _, event := range events {
				shown := func(m api.Machine) bool {
					return m.SystemID == event.Subject && m.Revision >= sitetest.Data[api.Machine](event).Revision
				}
				if record, _ := event.Split(); record == "machine" && event.Sequence <= page.Sequence && !slices.ContainsFunc(page.Items, shown) {
					w.T.Fatalf("the page at %d lacks event %d", page.Sequence, event.Sequence)
				}
			}
		}
		if first, last := taken[0], taken[len(taken)-1]; first.Complete || !last.Complete || last.Sequence != events[len(events)-1].Sequence {
			w.T.Errorf("complete went from %t to %t, and the sequence to %d", first.Complete, last.Complete, last.Sequence)
		}
	})
}

func TestAnIntentPastRetentionIsFoundByID(t *testing.T) {
	sitetest.Run(t, simulator.Options{Machines: 3}, func(w *sitetest.World) {
		w.Config.Retention.Intents = 1
		for _, id := range []string{"b", "a", "c"} {
			w.Must(`{id: %s, kind: allocate, count: 1}`, id)
			w.Pass(time.Second)
		}
		w.Pass(2 * time.Minute)
		if listed, _ := names(w, "intents", api.Query{}); !slices.Equal(listed, []string{"c"}) || w.Intent("a").State != api.StateSucceeded {
			w.T.Errorf("lists %v, and shows %s", listed, sitetest.Show(w.Intent("a")))
		}
		if active, _ := names(w, "allocations", api.Query{}); len(active) != 3 {
			w.T.Errorf("the active allocations are %v", active)
		}
	})
}

func TestADamagedTombstoneIsNoPassingFault(t *testing.T) {
	sitetest.Run(t, simulator.Options{}, func(w *sitetest.World) {
		w.Start()
		sum := sha256.Sum256([]byte("old"))
		if _, err := w.Memory.Put(w.T.Context(), fmt.Sprintf("tombstones.%x", sum[:2]), []byte("?"), 0); err != nil {
			w.T.Fatal(err)
		}
		_, listed := w.View().Intents(w.T.Context(), api.Query{ID: "old"})
		_, planned := w.Site().Plan(w.T.Context(), "", []byte(`{"id": "old", "kind": "allocate", "count": 1}`))
		for _, err := range []error{listed, planned} {
			if refusal, _ := errors.AsType[*api.Error](err); refusal == nil || refusal.Code != api.CodeInternal {
				w.T.Errorf("got %T: %v", err, err)
			}
		}
	})
}
