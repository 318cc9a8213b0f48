package simulator

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

const (
	bmcAddress  = "192.0.2.10"
	serverMAC   = "52:54:00:00:00:01"
	bmcForm     = "architecture=amd64&power_parameters_power_user=root&power_parameters_power_pass=calvin&power_parameters_power_address="
	ipmiForm    = "power_type=ipmi&" + bmcForm + bmcAddress
	redfishForm = "power_type=redfish&mac_addresses=02:00:00:00:00:01&" + bmcForm + bmcAddress
)

// simulate runs f against an empty MAAS on a fake clock.
func simulate(t *testing.T, options Options, f func(*testing.T, *MAAS)) {
	synctest.Test(t, func(t *testing.T) { f(t, start(t, options)) })
}

func TestPlaceholderMeetsItsServer(t *testing.T) {
	for name, tc := range map[string]struct {
		enlistAs, form string
		twin           bool
	}{
		"ipmi takes over":              {"ipmi", ipmiForm, false},
		"ipmi takes over from redfish": {"ipmi", redfishForm, false},
		"redfish makes a twin":         {"redfish", ipmiForm, true},
		"another spelling too":         {"ipmi", ipmiForm + ":623", true},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, Options{}, func(t *testing.T, m *MAAS) {
				must(t, m.Rack(Server{PowerAddress: bmcAddress, MACs: []string{serverMAC}, EnlistAs: tc.enlistAs}))
				id := ok(t, m, "POST machines/", tc.form).SystemID
				if s := statusAfter(t, m, 0, id, "commissioning"); !s.Placeholder {
					t.Error("the new record is not a placeholder")
				}
				if !tc.twin {
					s := statusAfter(t, m, 5*time.Minute, id, "ready")
					if s.Placeholder || s.MACs[0] != serverMAC || s.PowerUser != "maas" || len(m.Machines()) != 1 {
						t.Errorf("not taken over: %+v", m.Machines())
					}
					return
				}
				statusAfter(t, m, 29*time.Minute, id, "commissioning")
				statusAfter(t, m, time.Minute, id, "failed_commissioning")
				if twin := m.Machines()[1]; twin.Status != "new" || twin.MACs[0] != serverMAC || twin.Placeholder {
					t.Errorf("twin: %+v", twin)
				}
			})
		})
	}
}

func TestNewPlaceholderGoesStraightToReady(t *testing.T) {
	simulate(t, Options{}, func(t *testing.T, m *MAAS) {
		id := ok(t, m, "POST machines/", ipmiForm+"&commission=false").SystemID
		var seen []string
		m.OnStatus(func(_, status string) { seen = append(seen, status) })
		must(t, m.Rack(Server{PowerAddress: bmcAddress, PoweredOn: true}))
		if s := statusAfter(t, m, time.Minute, id, "new"); s.PowerUser != "maas" || len(s.MACs) > 0 {
			t.Errorf("only the credentials should have changed: %+v", s)
		}
		time.Sleep(5 * time.Minute)
		synctest.Wait()
		if len(seen) != 1 || seen[0] != "ready" {
			t.Errorf("statuses %v, want only ready", seen)
		}
	})
}

func TestAbortingAPlaceholderStopsItsTwin(t *testing.T) {
	simulate(t, Options{}, func(t *testing.T, m *MAAS) {
		must(t, m.Rack(Server{PowerType: "redfish", PowerAddress: bmcAddress}))
		id := ok(t, m, "POST machines/", redfishForm).SystemID
		time.Sleep(90 * time.Second)
		operate(t, m, id, "abort", "")
		statusAfter(t, m, 30*time.Minute, m.Machines()[1].SystemID, "failed_commissioning")
	})
}

func TestPlaceholderRestartsARunningServer(t *testing.T) {
	simulate(t, Options{}, func(t *testing.T, m *MAAS) {
		must(t, m.Rack(Server{PowerAddress: bmcAddress, PoweredOn: true, NeverEnlists: true}))
		id := ok(t, m, "POST machines/", ipmiForm+"&commission=false").SystemID
		if state := ok(t, m, "GET machines/"+id+"/?op=query_power_state", "").State; state != "on" {
			t.Errorf("power is %q", state)
		}
		if s := statusAfter(t, m, time.Hour, id, "new"); s.PowerCycles != 0 || !s.Placeholder {
			t.Errorf("the server was disturbed: %+v", s)
		}
		operate(t, m, id, "commission", "")
		if s := statusAfter(t, m, 5*time.Minute, id, "ready"); s.PowerCycles != 1 {
			t.Errorf("%d power cycles, want 1", s.PowerCycles)
		}
	})
}

func TestBMCChecksTheLogin(t *testing.T) {
	simulate(t, Options{}, func(t *testing.T, m *MAAS) {
		must(t, m.Rack(Server{PowerAddress: bmcAddress, PowerUser: "root", PowerPassword: "other"}))
		expect(t, m, http.StatusServiceUnavailable, "POST machines/", ipmiForm)
		if server, _ := m.ServerAt(bmcAddress); server != (ServerState{FailedLogins: 1}) || len(m.Machines()) != 1 {
			t.Errorf("server %+v, %d records", server, len(m.Machines()))
		}
	})
}

func TestSecondKeyPicksTheServer(t *testing.T) {
	simulate(t, Options{}, func(t *testing.T, m *MAAS) {
		for _, node := range []string{"1", "2"} {
			must(t, m.Rack(Server{PowerType: "redfish", PowerAddress: bmcAddress, Serial: node, PowerParameters: map[string]string{"node_id": node}}))
		}
		ok(t, m, "POST machines/", redfishForm+"&power_parameters_node_id=2")
		time.Sleep(5 * time.Minute)
		if all := m.Machines(); len(all) != 2 || all[1].Serial != "2" {
			t.Errorf("machines: %+v", all)
		}
	})
}

func TestCommissioningReplacesCredentials(t *testing.T) {
	for option, user := range map[string]string{"": "maas", "false": "maas", "true": "root", "0": "root"} {
		simulate(t, Options{}, func(t *testing.T, m *MAAS) {
			ran := make(chan Snapshot, 1)
			m.SetCommissioningHook(func(s Snapshot) { ran <- s })
			id := ok(t, m, "POST machines/", ipmiForm+"&mac_addresses="+serverMAC+"&skip_bmc_config="+option).SystemID
			statusAfter(t, m, 5*time.Minute-time.Second, id, "testing")
			if s := statusAfter(t, m, time.Second, id, "ready"); s.PowerUser != user {
				t.Errorf("skip_bmc_config=%s: user %q, want %q", option, s.PowerUser, user)
			}
			if s := <-ran; s.Status != "commissioning" {
				t.Errorf("the hook ran while %s", s.Status)
			}
		})
	}
}

func TestBootAndVMs(t *testing.T) {
	simulate(t, Options{}, func(t *testing.T, m *MAAS) {
		vm := m.AddVM(Server{Hostname: "vm"})
		must(t, m.Rack(Server{PowerAddress: bmcAddress, MACs: []string{serverMAC}}))
		must(t, m.Boot("52-54-00-00-00-01"))
		statusAfter(t, m, time.Minute, vm, "commissioning")
		statusAfter(t, m, 4*time.Minute, vm, "ready")
		statusAfter(t, m, 0, m.Machines()[1].SystemID, "new")

		m.SetVMHost(true)
		expect(t, m, http.StatusConflict, "POST machines/?op=allocate", "cpu_count=99&system_id="+vm)
		ok(t, m, "POST machines/?op=allocate", "cpu_count=99&dry_run=true")
		if n := len(m.Machines()); n != 3 {
			t.Errorf("%d machines: the dry run composed no VM", n)
		}
	})
}
