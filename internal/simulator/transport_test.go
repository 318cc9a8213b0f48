package simulator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/canonical/gomaasclient/client"
	"github.com/canonical/gomaasclient/entity"
	"github.com/google/go-cmp/cmp"
)

func TestGomaasclientOverASocket(t *testing.T) {
	for _, version := range []string{"3.4", "3.7"} {
		listener := httptest.NewServer(start(t, Options{Version: version, Machines: 2}))
		defer listener.Close()
		c, err := client.GetClient(listener.URL+"/MAAS", AdminKey, "2.0")
		must(t, err)
		mc, err := c.Machines.Allocate(&entity.MachineAllocateParams{AgentName: "ours", CPUCount: 8})
		must(t, err)
		_, err = c.Machine.Deploy(mc.SystemID, &entity.MachineDeployParams{DistroSeries: "noble"})
		must(t, err)
		list, err := c.Machines.Get(&entity.MachinesParams{AgentName: []string{"ours"}})
		must(t, err)
		if len(list) != 1 || list[0].StatusName != "Deploying" || len(list[0].InterfaceSet) != 3 {
			t.Errorf("%s: %+v", version, list)
		}
	}
}

func TestInterceptLosesAReply(t *testing.T) {
	m := start(t, Options{Machines: 2})
	m.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
		if r.FormValue("agent_name") != "ours" {
			t.Error("the interceptor cannot read the form")
		}
		return nil, errors.Join(next().Body.Close(), io.ErrUnexpectedEOF)
	})
	listener := httptest.NewServer(m)
	defer listener.Close()
	for i, transport := range []http.RoundTripper{m, listener.Client().Transport} {
		response, err := transport.RoundTrip(newRequest(t, listener.URL, "POST machines/?op=allocate", "agent_name=ours"))
		if err == nil {
			response.Body.Close()
			t.Fatal("the reply arrived")
		}
		s, logged := m.Machines()[i], m.Requests()[i]
		if s.AgentName != "ours" || logged.SystemID != s.SystemID || logged.Op != "allocate" || !logged.Write || logged.User != "admin" {
			t.Errorf("machine %+v, request %+v", s, logged)
		}
	}
}

func TestCostsMatchTheMeasurements(t *testing.T) {
	m := start(t, Options{Machines: 200})
	all := m.Machines()
	five := strings.Join(each(all[:5], func(s Snapshot) string { return "id=" + s.SystemID }), "&")
	for path, want := range map[string]struct{ seconds, bytes float64 }{
		"machines/":                         {13, 5.3e6},
		"machines/?" + five:                 {1.1, 0},
		"machines/?status=new":              {0.6, 0},
		"machines/" + all[0].SystemID + "/": {0.4, 26e3},
		"machines/?op=power_parameters":     {0.9, 381e3 / 5},
		"events/?op=query&after=0":          {0.03, 0},
	} {
		before := m.Stats()
		expect(t, m, http.StatusOK, "GET "+path, "")
		seconds, bytes := m.Stats().MAASSeconds-before.MAASSeconds, float64(m.Stats().Bytes-before.Bytes)
		if math.Abs(seconds/want.seconds-1) > 0.1 || want.bytes > 0 && math.Abs(bytes/want.bytes-1) > 0.1 {
			t.Errorf("%s: %.2f s and %.0f bytes, want %v", path, seconds, bytes, want)
		}
	}
	if s := m.Stats(); s.Requests != 6 || s.FullLists != 1 || s.EventPolls != 1 || s.Writes != 0 {
		t.Errorf("%+v", s)
	}
}

func TestOneWorkerServesAQueue(t *testing.T) {
	simulate(t, Options{Costs: true, Speed: 2}, func(t *testing.T, m *MAAS) {
		began := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		//nolint:bodyclose // there is no response
		if _, err := m.RoundTrip(newRequest(t, anyHost, "GET machines/", "").WithContext(ctx)); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v", err)
		}
		var clients sync.WaitGroup
		for range 9 {
			clients.Go(func() { ok(t, m, "GET machines/", "") })
		}
		clients.Wait()
		if got := time.Since(began).Seconds(); math.Abs(got-10*emptyListCost/2) > 0.001 {
			t.Errorf("ten requests, one given up, took %v s", got)
		}
	})
}

func TestEventsCanAppearOutOfOrder(t *testing.T) {
	simulate(t, Options{EventLag: time.Hour}, func(t *testing.T, m *MAAS) {
		deployed(t, m, "")
		const query = "GET events/?op=query&level=DEBUG&after=0"
		early := ok(t, m, query, "").Events
		time.Sleep(time.Hour)
		late := ok(t, m, query, "").Events
		if !slices.ContainsFunc(late, func(e struct{ ID int }) bool { return e.ID < early[0].ID && !slices.Contains(early, e) }) {
			t.Errorf("no late event: %v, then %v", early, late)
		}
	})
}

func TestSeedDecidesTheIDs(t *testing.T) {
	ids := func(seed uint64) []string {
		return each(start(t, Options{Machines: 3, Seed: seed}).Machines(), func(s Snapshot) string { return s.SystemID + s.Hostname })
	}
	if first := ids(1); !cmp.Equal(first, ids(1)) || cmp.Equal(first, ids(2)) {
		t.Error("the ids do not follow from the seed")
	}
}

func TestLongListsOfIDs(t *testing.T) {
	m := start(t, Options{})
	for n, status := range map[int]int{100: http.StatusOK, 850: http.StatusRequestURITooLong, 1000: http.StatusInternalServerError} {
		expect(t, m, status, "GET machines/?"+strings.Repeat("id=abcdef&", n), "")
	}
}

func TestBadOptions(t *testing.T) {
	for _, options := range []Options{{Version: "2.9"}, {Machines: -1}, {Machines: MaxMachines + 1}, {Speed: -1}, {Speed: math.NaN()}} {
		if _, err := New(options); err == nil {
			t.Errorf("%+v was accepted", options)
		}
	}
}

func TestControls(t *testing.T) {
	m := start(t, Options{Machines: 1})
	id := m.Machines()[0].SystemID
	for _, tc := range []struct{ path, body, want string }{
		{"servers", `{"power_type": "redfish", "power_address": "192.0.2.1", "macs": ["52:54:00:00:00:01"], "powered_on": true}`, "200 {}"},
		{"servers", `{"macs": ["52:54:00:00:00:01"]}`, "400 a server with the MAC address 52:54:00:00:00:01 is racked already"},
		{"servers", `{"macs": ["zz"]}`, `400 "zz" is not a MAC address`},
		{"servers", `{"power": "on"}`, `400 reading the server: json: unknown field "power"`},
		{"faults", `{"system_id": "` + id + `", "what": "power"}`, "200 {}"},
		{"faults", `{"system_id": "` + id + `", "what": "fire"}`, `400 unknown fault "fire"`},
		{"faults", `{"system_id": "nobody", "what": "power"}`, `400 no machine has the system id "nobody"`},
	} {
		recorder := httptest.NewRecorder()
		m.ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, "/sim/"+tc.path, strings.NewReader(tc.body)))
		if got := fmt.Sprint(recorder.Code, " ", recorder.Body); !strings.HasPrefix(got, tc.want) {
			t.Errorf("%s: got %q, want %q", tc.body, got, tc.want)
		}
	}
	if all := m.Machines(); len(all) != 2 || all[1].Status != "commissioning" || all[1].PowerType != "redfish" {
		t.Errorf("the server did not enlist: %+v", all)
	}
	if _, body := m.Do(AdminKey, http.MethodGet, "machines/"+id+"/?op=query_power_state", nil); !strings.Contains(string(body), `"error"`) {
		t.Errorf("the dead BMC answers %s", body)
	}
}

func BenchmarkRequests(b *testing.B) {
	for _, size := range []int{100, 10_000} {
		m := start(b, Options{Machines: size, RequestLog: -1})
		id := m.Machines()[size/2].SystemID
		for name, call := range map[string]string{
			"read": "GET machines/" + id + "/", "list": "GET machines/?id=" + id, "poll": "GET events/?op=query&level=DEBUG&after=0",
		} {
			b.Run(fmt.Sprintf("%s/%d", name, size), func(b *testing.B) {
				for b.Loop() {
					expect(b, m, http.StatusOK, call, "")
				}
			})
		}
	}
}

func BenchmarkNew(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		start(b, Options{Machines: 10_000}).Close()
	}
}
