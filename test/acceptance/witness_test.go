package acceptance

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"
)

// call asks MAAS directly. It shares no code with the agent, so that the two cannot agree on a mistake.
func (m target) call(ctx context.Context, method, path string, reply any) error {
	request, err := http.NewRequestWithContext(ctx, method, m.url.String()+"/api/2.0/"+path, nil)
	if err != nil {
		return err
	}
	key := strings.Split(m.key, ":")
	request.Header.Set("Authorization", fmt.Sprintf(`OAuth oauth_version="1.0", oauth_signature_method="PLAINTEXT", `+
		`oauth_consumer_key=%q, oauth_token=%q, oauth_signature=%q, oauth_nonce=%q, oauth_timestamp="%d"`,
		key[0], key[1], url.QueryEscape("&"+key[2]), rand.Text(), time.Now().Unix()))
	response, err := m.transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 200))
		return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, text)
	}
	if reply == nil {
		return nil
	}
	return json.NewDecoder(response.Body).Decode(reply)
}

func (m target) read(t *testing.T, id string) (machine record) {
	t.Helper()
	must(t, m.call(t.Context(), http.MethodGet, "machines/"+url.PathEscape(id)+"/", &machine))
	return machine
}

// record is a machine as MAAS tells it.
type record struct {
	settings
	SystemID     string `json:"system_id"`
	Status       string `json:"status_name"`
	Owner        string
	Locked       bool
	PowerState   string `json:"power_state"`
	PowerType    string `json:"power_type"`
	DistroSeries string `json:"distro_series"`
	CPUCount     int    `json:"cpu_count"`
	Memory       int64
	Addresses    []string `json:"ip_addresses"`
	Boot         struct {
		MAC string `json:"mac_address"`
	} `json:"boot_interface"`
	Commissioning int `json:"current_commissioning_result_id"`
}

// settings are what a release must put back.
type settings struct {
	Hostname, Description string
	Domain, Pool, Zone    struct{ Name string }
	Tags                  []string          `json:"tag_names"`
	Annotations           map[string]string `json:"workload_annotations"`
	Interfaces            []nic             `json:"interface_set"`
	Devices               []device          `json:"blockdevice_set"`
}

type nic struct {
	Name, Type string
	MAC        string `json:"mac_address"`
	MTU        int    `json:"effective_mtu"`
	VLAN       struct{ ID int }
	Links      []struct {
		Mode   string
		Subnet struct{ CIDR string }
	}
}

type device struct {
	Name, Type string
	Size       int64
	Filesystem struct {
		FSType string
		Mount  string `json:"mount_point"`
	}
	Partitions []device
}

// sorted puts in order the lists whose order MAAS leaves to chance.
func (s settings) sorted() settings {
	s.Tags = slices.Sorted(slices.Values(s.Tags))
	slices.SortFunc(s.Interfaces, func(a, b nic) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(s.Devices, func(a, b device) int { return cmp.Compare(a.Name, b.Name) })
	for _, d := range s.Devices {
		slices.SortFunc(d.Partitions, func(a, b device) int { return cmp.Compare(a.Size, b.Size) })
	}
	return s
}

func (s settings) disks() (count int) {
	for _, d := range s.Devices {
		if d.Type == "physical" {
			count++
		}
	}
	return count
}
