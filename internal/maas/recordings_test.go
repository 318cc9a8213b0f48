package maas

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/internal/model"
)

// recorded is an exchange with a real MAAS.
type recorded struct {
	Note    string
	Request struct {
		Method, Path string
		Query        url.Values
	}
	Response struct {
		Status  int
		Headers map[string]string
		Body    json.RawMessage
	}
}

func (r recorded) RoundTrip(*http.Request) (*http.Response, error) {
	body := string(r.Response.Body)
	_ = json.Unmarshal(r.Response.Body, &body) // a body that is not JSON is recorded as a string
	response := answer(r.Response.Status, body)
	for name, value := range r.Response.Headers {
		response.Header.Set(name, value)
	}
	return response, nil
}

func TestRealReplies(t *testing.T) {
	files, _ := filepath.Glob("../../../shared/maas/recordings/*/*.jsonl")
	if len(files) == 0 {
		if os.Getenv("CI") == "true" {
			t.Fatal("the recordings of a real MAAS are missing")
		}
		t.Skip("no recordings of a real MAAS in ../shared")
	}
	seen := map[string]int{}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for line := range bytes.Lines(data) {
			var r recorded
			if err := json.Unmarshal(line, &r); err != nil {
				t.Fatal(err)
			}
			if r.Request.Method != "" {
				checkRecorded(t, r, seen)
			}
		}
	}
	t.Logf("read: %v", seen)
	for _, kind := range []string{"machine", "raid", "volume", "power", "status change", "subnet", "vlan", "unsupported", "passing"} {
		if seen[kind] == 0 {
			t.Errorf("no %s was found in the recordings", kind)
		}
	}
}

func checkRecorded(t *testing.T, r recorded, seen map[string]int) {
	c, ctx := clientWith(t, Options{Transport: r}), t.Context()
	path, op := strings.TrimPrefix(r.Request.Path, "/MAAS/api/2.0/"), r.Request.Query.Get("op")
	check := func(kind string, ok bool, got any) {
		if seen[kind]++; !ok {
			t.Errorf("%s (%s): %s read as %+v", r.Note, path, kind, got)
		}
	}
	switch {
	case r.Response.Status >= 300:
		err := c.call(ctx, r.Request.Method, "machines/", "", nil, nil)
		message := errorIn(err).Message
		// Apart from a bad key, no answer from MAAS itself is an outage.
		check(traits(err), message != "" && !strings.ContainsAny(message[:1], `<{["`) && (!IsUnreachable(err) || r.Response.Status == 401), err)
	case path == "machines/" && op == "power_parameters":
		powers, err := c.AllPowers(ctx)
		data, _ := json.Marshal(powers)
		var sent map[string]struct {
			Address string `json:"power_address"`
		}
		check("powers", err == nil && json.Unmarshal(r.Response.Body, &sent) == nil && len(sent) == len(powers) && !bytes.Contains(data, []byte(`"example"`)), err)
		for id, power := range powers {
			check("power", sent[id].Address == "" || power.Address == sent[id].Address && power.Host != "", power)
		}
	case path == "events/":
		events, err := c.EventsAfter(ctx, 0)
		check("events", err == nil, err)
		for i, event := range events {
			check("event", event.Type != "" && (i == 0 || events[i-1].ID < event.ID), event)
			if event.Type == "Node changed status" {
				check("status change", slices.Contains(model.Statuses[:], event.From) && slices.Contains(model.Statuses[:], event.To) && event.SystemID != "", event)
			}
		}
	case path == "subnets/" && r.Request.Method == http.MethodGet:
		subnets, err := c.Subnets(ctx)
		check("subnet", err == nil && subnets[0].CIDR != "" && subnets[0].VLAN.Fabric != "", subnets)
	case path == "fabrics/" && r.Request.Method == http.MethodGet:
		vlans, err := c.VLANs(ctx)
		check("vlan", err == nil && vlans[0].VID == 0 && vlans[1].VID == 100, vlans)
	case !bytes.Contains(r.Response.Body, []byte(`"blockdevice_set"`)):
	case r.Response.Body[0] == '[':
		machines, err := c.Machines(ctx, Filter{Zone: "any"})
		check("list", err == nil && len(machines) == bytes.Count(r.Response.Body, []byte(`"blockdevice_set"`)), err)
	default:
		m, err := c.Machine(ctx, "any")
		if err != nil {
			t.Fatalf("%s: %v", r.Note, err)
		}
		checkRoundTrip(t, m)
		var sent machineJSON
		// Strictly, to show that leniency hides no field that we have the wrong type for.
		if err := json.Unmarshal(bytes.ReplaceAll(r.Response.Body, []byte(`"params": ""`), []byte(`"params": {}`)), &sent); err != nil {
			t.Errorf("%s: %v", r.Note, err)
		}
		check("machine", m.Status == statusNamed(sent.StatusName) && m.Zone != "" && m.Domain != "" &&
			len(m.Storage.RAIDs) == len(sent.RAIDs) && len(m.Storage.VolumeGroups) == len(sent.VolumeGroups), m)
		for _, raid := range m.Storage.RAIDs {
			check("raid", raid.ID > 0 && len(raid.Devices) >= 2, raid)
		}
		for _, group := range m.Storage.VolumeGroups {
			seen["volume"] += len(group.Volumes)
			check("group", group.ID > 0 && len(group.Devices) > 0, group)
		}
	}
}
