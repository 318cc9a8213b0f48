package simulator

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestErasing(t *testing.T) {
	for _, tc := range []struct {
		version, form string
		site          bool
		takes         time.Duration // 0: it does not erase
	}{
		{"3.4", "quick_erase=true", false, 0},
		{"3.4", "erase=true", false, 11 * time.Minute},
		{"3.7", "", false, 0},
		{"3.7", "quick_erase=true", false, 2 * time.Minute},
		{"3.7", "erase=true", false, 241 * time.Minute},
		{"3.7", "", true, 241 * time.Minute},
	} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			simulate(t, Options{Version: tc.version}, func(t *testing.T, m *MAAS) {
				id := deployed(t, m, "")
				if tc.site {
					m.SetSiteErase(true)
				}
				operate(t, m, id, "release", tc.form)
				if tc.takes > 0 {
					statusAfter(t, m, tc.takes-5*time.Second, id, "disk_erasing")
				}
				if s := statusAfter(t, m, 10*time.Second, id, "ready"); s.Unerased != (tc.takes == 0) || s.PoweredOn {
					t.Errorf("after release: %+v", s)
				}
			})
		})
	}
}

func TestErasingIsEasilySkipped(t *testing.T) {
	for name, ops := range map[string][]string{"plain release": {"release"}, "broken, then fixed": {"mark_broken", "mark_fixed"}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, Options{}, func(t *testing.T, m *MAAS) {
				id := deployed(t, m, "")
				must(t, m.Fault(id, "erase"))
				operate(t, m, id, "release", "erase=true")
				statusAfter(t, m, time.Hour, id, "failed_disk_erasing")
				for _, op := range ops {
					operate(t, m, id, op, "")
				}
				if s := statusAfter(t, m, time.Minute, id, "ready"); !s.Unerased || s.Erases != 0 {
					t.Errorf("it was erased: %+v", s)
				}
			})
		})
	}
}

func TestAnnotationOutlivesItsOwner(t *testing.T) {
	simulate(t, Options{}, func(t *testing.T, m *MAAS) {
		id := m.AddReady(Server{})
		operate(t, m, id, "deploy", "agent_name=ours")
		statusAfter(t, m, time.Minute, id, "deploying")
		operate(t, m, id, "set_workload_annotations", "mark=ours")
		operate(t, m, id, "mark_broken", "")
		if s := statusAfter(t, m, time.Minute, id, "broken"); s.Owner != "" {
			t.Errorf("a broken machine has the owner %s", s.Owner)
		}
		operate(t, m, id, "mark_fixed", "")
		if status, body := m.Do(UserKey, http.MethodPost, "machines/"+id+"/?op=deploy", nil); status != http.StatusOK {
			t.Fatalf("%d %s", status, body)
		}
		if s := statusAfter(t, m, 10*time.Minute, id, "deployed"); s.Owner != "user" || s.AgentName != "" || s.Annotations["mark"] != "ours" {
			t.Errorf("%+v", s)
		}
	})
}

func TestDeployFaults(t *testing.T) {
	simulate(t, Options{}, func(t *testing.T, m *MAAS) {
		hung, bad, poweredOff := m.AddReady(Server{}), m.AddReady(Server{}), m.AddReady(Server{})
		must(t, m.Fault(hung, "hang"))
		m.BreakImage("noble")
		operate(t, m, hung, "deploy", "")
		operate(t, m, bad, "deploy", "distro_series=noble")
		operate(t, m, poweredOff, "deploy", "")
		time.Sleep(time.Minute)
		operate(t, m, poweredOff, "power_off", "")
		statusAfter(t, m, 24*time.Hour, hung, "deploying")
		statusAfter(t, m, 0, bad, "failed_deployment")
		statusAfter(t, m, 0, poweredOff, "failed_deployment")
		m.ClearFault(hung)
		statusAfter(t, m, 10*time.Minute, hung, "deployed")
	})
}

func TestPowerOnIsNotHarmless(t *testing.T) {
	simulate(t, Options{}, func(t *testing.T, m *MAAS) {
		id := m.AddReady(Server{})
		ok(t, m, "POST machines/?op=allocate", "system_id="+id)
		operate(t, m, id, "power_on", "")
		statusAfter(t, m, 10*time.Minute, id, "deployed")
		operate(t, m, id, "power_on", "")
		if s := statusAfter(t, m, time.Hour, id, "deployed"); s.PowerCycles != 1 || s.Deployments != 1 {
			t.Errorf("%+v", s.Counts)
		}
	})
}

func TestMoreDeploymentsThanThePXESubnetHolds(t *testing.T) {
	simulate(t, Options{Machines: 300, Speed: 60}, func(t *testing.T, m *MAAS) {
		for _, s := range m.Machines() {
			if status, body := m.Do(AdminKey, http.MethodPost, "machines/"+s.SystemID+"/?op=deploy", nil); status != http.StatusOK {
				t.Fatalf("%d %s", status, body)
			}
		}
		time.Sleep(10 * time.Second)
		addresses := map[string]bool{}
		for _, s := range m.Machines() {
			addresses[statusAfter(t, m, 0, s.SystemID, "deployed").Addresses[0]] = true
		}
		if len(addresses) != 300 {
			t.Errorf("%d different addresses", len(addresses))
		}
	})
}

func clientOf(handler http.HandlerFunc) *http.Client {
	return &http.Client{Transport: transportFunc(func(r *http.Request) (*http.Response, error) {
		recorder := httptest.NewRecorder()
		handler(recorder, r)
		return recorder.Result(), nil
	})}
}

func TestPhoneHome(t *testing.T) {
	const config = "#cloud-config\nphone_home: {url: 'http://agent.test/$INSTANCE_ID', post: [instance_id], tries: 3}\n"
	archive := "Content-Type: multipart/mixed; boundary=b\r\nMIME-Version: 1.0\r\n\r\n" +
		"--b\r\nContent-Type: text/x-shellscript\r\n\r\n#!/bin/sh\r\n" +
		"--b\r\nContent-Type: text/cloud-config\r\nContent-Transfer-Encoding: base64\r\n\r\n" +
		base64.StdEncoding.EncodeToString([]byte(config)) + "\r\n--b--\r\n"
	for userData, calls := range map[string]int{
		config: 2, archive: 2, strings.TrimPrefix(config, "#cloud-config\n"): 0,
		config + "cloud_final_modules: [scripts-user]": 0, config + "cloud_final_modules: [[phone-home, always]]": 2,
	} {
		heard := make(chan string, 10)
		client := clientOf(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			if heard <- r.Method + " " + r.URL.Path + " " + string(body); len(heard) == 1 {
				w.WriteHeader(http.StatusBadGateway)
			}
		})
		simulate(t, Options{Client: client}, func(t *testing.T, m *MAAS) {
			id := deployed(t, m, "user_data="+url.QueryEscape(base64.StdEncoding.EncodeToString([]byte(userData))))
			if synctest.Wait(); len(heard) > 0 {
				t.Error("it called before cloud-init could have run")
			}
			if time.Sleep(time.Hour); len(heard) != calls {
				t.Fatalf("%d calls, want %d, for %q", len(heard), calls, userData)
			}
			for range calls {
				if got, want := <-heard, "POST /"+id+" instance_id="+id; got != want {
					t.Errorf("heard %q, want %q", got, want)
				}
			}
		})
	}
}

func TestWebhookPower(t *testing.T) {
	var calls []string
	state, status := "stopped", http.StatusOK
	client := clientOf(func(w http.ResponseWriter, r *http.Request) {
		calls = append(calls, strings.Join([]string{r.Method, r.URL.Path, r.Header.Get("System_Id"), r.Header.Get("Authorization")}, " "))
		if r.URL.Path == "/on" {
			state = "running"
		}
		w.WriteHeader(status)
		fmt.Fprintf(w, `{"status": %q}`, state)
	})
	simulate(t, Options{Client: client}, func(t *testing.T, m *MAAS) {
		id := m.AddReady(Server{PowerType: "webhook", PowerParameters: map[string]string{
			"power_on_uri": "http://agent.test/on", "power_off_uri": "http://agent.test/off",
			"power_query_uri": "http://agent.test/query", "power_token": "t",
		}})
		operate(t, m, id, "deploy", "")
		statusAfter(t, m, 11*time.Minute, id, "deployed")
		as := " " + id + " Bearer t"
		if diff := cmp.Diff([]string{"GET /query" + as, "POST /on" + as, "GET /query" + as}, calls); diff != "" {
			t.Error(diff)
		}
		status = http.StatusNotFound
		ok(t, m, "GET machines/"+id+"/?op=query_power_state", "")
		status = http.StatusBadGateway
		expect(t, m, http.StatusServiceUnavailable, "GET machines/"+id+"/?op=query_power_state", "")
		operate(t, m, id, "release", "")
		statusAfter(t, m, time.Minute, id, "failed_releasing")
	})
}

func TestCallOutsStayOnLoopback(t *testing.T) {
	listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "status: running") }))
	defer listener.Close()
	m := start(t, Options{})
	id := m.AddReady(Server{PowerType: "webhook", PowerParameters: map[string]string{"power_query_uri": listener.URL}})
	if state := ok(t, m, "GET machines/"+id+"/?op=query_power_state", "").State; state != "on" {
		t.Errorf("power is %q", state)
	}
	for host, want := range map[string]bool{"localhost": true, "::1": true, "192.0.2.1": false, "bmc.example.test": false, "": false} {
		if _, allowed := loopback(host); allowed != want {
			t.Errorf("%q: allowed is %v", host, allowed)
		}
	}
}

func TestPowerOnDiscardsUserData(t *testing.T) {
	for form, next := range map[string]string{"": "deployed", "&ephemeral_deploy=true": "deploying"} {
		simulate(t, Options{}, func(t *testing.T, m *MAAS) {
			id := deployed(t, m, "user_data=aGk="+form)
			operate(t, m, id, "power_off", "")
			if s := statusAfter(t, m, time.Minute, id, "deployed"); string(s.UserData) != "hi" {
				t.Errorf("%q: off, it has the user data %q", form, s.UserData)
			}
			operate(t, m, id, "power_on", "")
			statusAfter(t, m, time.Minute, id, next)
			if s := statusAfter(t, m, time.Hour, id, "deployed"); len(s.UserData) > 0 {
				t.Errorf("%q: on again, it has the user data %q", form, s.UserData)
			}
		})
	}
}

func TestALaterWebhookDriverNamesNoMachine(t *testing.T) {
	var heard string
	client := clientOf(func(_ http.ResponseWriter, r *http.Request) { heard = r.URL.RawQuery + r.Header.Get("System_Id") })
	simulate(t, Options{Version: "3.7", Client: client}, func(t *testing.T, m *MAAS) {
		id := m.AddReady(Server{PowerType: "webhook", PowerParameters: map[string]string{"power_query_uri": "http://agent.test/?a=b"}})
		if ok(t, m, "GET machines/"+id+"/?op=query_power_state", ""); heard != "a=b" {
			t.Errorf("the hook heard %q", heard)
		}
	})
}
