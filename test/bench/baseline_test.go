package bench

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/maas-agent/maas-agent/internal/simulator"
)

// baseline works as Terraform's MAAS provider does: ten machines at a time, each
// polled by itself after 10 s and then every 3 to 10 s, and a full list to find a machine.
type baseline struct {
	maas *simulator.MAAS
	// listing has room for one list. Ten of a large fleet would queue until MAAS refused their timestamps.
	listing chan struct{}
}

func newBaseline(maas *simulator.MAAS) baseline { return baseline{maas, make(chan struct{}, 1)} }

type machine struct {
	SystemID string `json:"system_id"`
	Status   string `json:"status_name"`
	Boot     struct {
		ID int `json:"id"`
	} `json:"boot_interface"`
}

func (m machine) path() string { return "machines/" + m.SystemID + "/" }

// tenAtATime is Terraform's default parallelism.
func tenAtATime(count int, work func(n int) error) error {
	var group errgroup.Group
	group.SetLimit(10)
	for n := range count {
		group.Go(func() error { return work(n) })
	}
	return group.Wait()
}

func (b baseline) call(method, path string, form url.Values, into any) error {
	request, err := http.NewRequest(method, "http://maas.test/MAAS/api/2.0/"+path, strings.NewReader(form.Encode()))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.Header.Set("Authorization", fmt.Sprintf(`OAuth oauth_consumer_key="sim", oauth_token="admin", oauth_signature="%%26secret", `+
		`oauth_signature_method="PLAINTEXT", oauth_timestamp="%d", oauth_nonce="%s"`, time.Now().Unix(), rand.Text()))
	response, err := b.maas.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(response.Body)
		return fmt.Errorf("%s %s: %s: %.200s", method, path, response.Status, body)
	}
	if into == nil {
		return nil
	}
	return json.NewDecoder(response.Body).Decode(into)
}

func (b baseline) await(m *machine, status string) error {
	time.Sleep(10 * time.Second)
	for pause := 3 * time.Second; ; pause = min(2*pause, 10*time.Second) {
		if err := b.call(http.MethodGet, m.path(), nil, m); err != nil || m.Status == status {
			return err
		}
		if strings.HasPrefix(m.Status, "Failed") {
			return fmt.Errorf("%s is %s, want %s", m.SystemID, m.Status, status)
		}
		time.Sleep(pause)
	}
}

// find does not parse the list, since only its cost to MAAS is measured.
func (b baseline) find() error {
	b.listing <- struct{}{}
	defer func() { <-b.listing }()
	return b.call(http.MethodGet, "machines/", nil, nil)
}

func (b baseline) commission(server simulator.Server) (m machine, err error) {
	err = b.call(http.MethodPost, "machines/", url.Values{
		"architecture": {"amd64/generic"}, "mac_addresses": server.MACs[:1], "power_type": {server.PowerType},
		"power_parameters_power_address": {server.PowerAddress}, "power_parameters_power_user": {"u"}, "power_parameters_power_pass": {"p"},
	}, &m)
	if err != nil {
		return m, err
	}
	return m, b.await(&m, "Ready")
}

// addVLAN finds the machine to make the interface, and again to read it back.
func (b baseline) addVLAN(m machine, vlan int) error {
	if err := b.find(); err != nil {
		return err
	}
	form := url.Values{"parent": {strconv.Itoa(m.Boot.ID)}, "vlan": {strconv.Itoa(vlan)}}
	if err := b.call(http.MethodPost, "nodes/"+m.SystemID+"/interfaces/?op=create_vlan", form, nil); err != nil {
		return err
	}
	return b.find()
}

// deploy takes any machine if m has no id.
func (b baseline) deploy(m *machine) error {
	form := url.Values{}
	if m.SystemID != "" {
		form.Set("system_id", m.SystemID)
	}
	if err := b.call(http.MethodPost, "machines/?op=allocate", form, m); err != nil {
		return err
	}
	if err := b.call(http.MethodPost, m.path()+"?op=deploy", nil, nil); err != nil {
		return err
	}
	return b.await(m, "Deployed")
}
