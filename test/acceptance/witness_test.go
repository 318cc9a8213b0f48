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
// In a POST, what follows the op in the path is sent as the form.
func (m target) call(ctx context.Context, method, path string, reply any) error {
	var form string
	if method == http.MethodPost {
		path, form, _ = strings.Cut(path, "&")
	}
	request, err := http.NewRequestWithContext(ctx, method, m.url.String()+"/api/2.0/"+path, strings.NewReader(form))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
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
	BootDisk      device `json:"boot_disk"`
	Commissioning int    `json:"current_commissioning_result_id"`
	Testing       int    `json:"current_testing_result_id"`
	Installation  int    `json:"current_installation_result_id"`
	OS            string `json:"osystem"`
	CrashDump     bool   `json:"enable_kernel_crash_dump"`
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
	Tags       []string
	Params     params
	VLAN       struct{ ID int }
	Links      []struct {
		Mode   string
		Subnet struct{ CIDR string }
	}
}

type params struct {
	AcceptRA *bool `json:"accept-ra"`
}

// UnmarshalJSON takes the empty string that MAAS has for an interface with no parameters.
func (p *params) UnmarshalJSON(data []byte) error {
	type plain params
	if string(data) == `""` {
		return nil
	}
	return json.Unmarshal(data, (*plain)(p))
}

type device struct {
	Name, Type, Serial string
	IDPath             string `json:"id_path"`
	Size               int64
	Tags               []string
	Filesystem         filesystem
	Partitions         []device
}

type filesystem struct {
	FSType, Label string
	Mount         string `json:"mount_point"`
	Options       string `json:"mount_options"`
}

// sorted puts in order the lists whose order MAAS leaves to chance.
func (s settings) sorted() settings {
	s.Tags = slices.Sorted(slices.Values(s.Tags))
	slices.SortFunc(s.Interfaces, func(a, b nic) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(s.Devices, func(a, b device) int { return cmp.Compare(a.Name, b.Name) })
	for _, n := range s.Interfaces {
		slices.Sort(n.Tags)
	}
	for _, d := range s.Devices {
		slices.Sort(d.Tags)
		slices.SortFunc(d.Partitions, func(a, b device) int { return cmp.Compare(a.Size, b.Size) })
	}
	return s
}

func (s settings) disks() []device {
	return slices.DeleteFunc(slices.Clone(s.Devices), func(d device) bool { return d.Type != "physical" })
}

// mounted returns the device or partition at a mount point, or an empty one.
func (s settings) mounted(mount string) device {
	for _, d := range s.Devices {
		for _, part := range append([]device{d}, d.Partitions...) {
			if part.Filesystem.Mount == mount {
				return part
			}
		}
	}
	return device{}
}

func (m record) bootNIC() nic {
	return m.Interfaces[slices.IndexFunc(m.Interfaces, func(n nic) bool { return n.MAC == m.Boot.MAC && n.Type == "physical" })]
}

// logged reports whether one of the machine's latest events has this type.
func (m target) logged(t *testing.T, id, eventType string) bool {
	t.Helper()
	type event struct{ Type string }
	var log struct{ Events []event }
	must(t, m.call(t.Context(), http.MethodGet, "events/?op=query&level=DEBUG&limit=20&id="+id, &log))
	return slices.Contains(log.Events, event{eventType})
}

// kernelOptions gives the kernel options of each tag, by its name.
func (m target) kernelOptions(ctx context.Context) (map[string]string, error) {
	var tags []struct {
		Name    string
		Options string `json:"kernel_opts"`
	}
	err := m.call(ctx, http.MethodGet, "tags/", &tags)
	options := map[string]string{}
	for _, tag := range tags {
		options[tag.Name] = tag.Options
	}
	return options, err
}

// atLeast reports whether MAAS's version is 3.minor or later.
func (m target) atLeast(t *testing.T, minor int) bool {
	t.Helper()
	var reply struct{ Version string }
	must(t, m.call(t.Context(), http.MethodGet, "version/", &reply))
	var got [2]int
	_, err := fmt.Sscanf(reply.Version, "%d.%d", &got[0], &got[1])
	must(t, err)
	return slices.Compare(got[:], []int{3, minor}) >= 0
}

func (s settings) hasTag(name string) bool { return slices.Contains(s.Tags, name) }
