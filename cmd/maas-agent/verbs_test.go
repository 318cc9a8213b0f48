package main

import (
	"bytes"
	"encoding/csv"
	"slices"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/api"
)

func TestVerbsSendOnlyWhatWasClearlyMeant(t *testing.T) {
	agent := startFakeAgent(t, func(api.Request) api.Intent { return api.Intent{State: api.StateSucceeded} },
		api.Machine{SystemID: "aaa", Hostname: "a", Allocation: "web"}, api.Machine{SystemID: "bbb", Hostname: "b", Allocation: "web"})
	for _, test := range []struct {
		args       []string
		status     int
		says, sent string
	}{
		{[]string{"release", "--yes"}, 2, "which machines", ""},
		{[]string{"release", "--yes", ""}, 2, "empty", ""},
		{[]string{"release", "--yes", "aaa", " "}, 2, "empty", ""},
		{[]string{"release", "--yes", "--attention=false"}, 2, "which machines", ""},
		{[]string{"release", "--yes", "--tag", ","}, 2, "empty", ""},
		{[]string{"release", "--yes", "--zone", ""}, 2, "empty", ""},
		{[]string{"release", "--yes", "--label", "rack="}, 2, "a name and a value", ""},
		{[]string{"export", "--label", "row=2,rack= "}, 2, "a name and a value", ""},
		{[]string{"inventory", "--label", "rack="}, 2, "a name and a value", ""},
		{[]string{"release", "--yes", "--zone", "y", "--zone", "z"}, 2, "given twice", ""},
		{[]string{"release", "--yes", "--label", "rack=1", "--label", "row=2,rack=3"}, 2, "rack is given twice", ""},
		{[]string{"get", "machines", "--allocation", "a", "--allocation", "b"}, 2, "given twice", ""},
		{[]string{"-o", "json", "release", "aaa", "--plan", "-o", "text"}, 0, "would act on", ""},
		{[]string{"release", "--plan", "--zone", "z", "--zone", "z", "--tag", "a", "--tag", "b", "--label", "a=1", "--label", "b=2"}, 0, "would act on", ""},
		{[]string{"release", "--yes", "aaa", "--zone", "z"}, 2, "not both", ""},
		{[]string{"release", "aaa", "twin"}, 1, "fits 2 machines", ""},
		{[]string{"release", "--zone", "z"}, 2, "--yes", ""},
		{[]string{"power", "off", "--zone", "z"}, 2, "--yes", ""},
		{[]string{"power", "aaa"}, 2, "on, off, cycle", ""},
		{[]string{"renew", "web"}, 2, "ttl", ""},
		{[]string{"release", "aaa", "--plan"}, 0, "would act on", ""},
		{[]string{"release", "bbb", "bbb"}, 0, "succeeded", "bbb"},
		{[]string{"power", "on", "--zone", "z"}, 0, "succeeded", "aaa bbb"},
		{[]string{"power", "off", "--zone", "z", "--yes"}, 0, "2 machines", "aaa bbb"},
		{[]string{"release", "--allocation", "web", "--yes"}, 0, "succeeded", "web"},
		{[]string{"renew", "--zone", "z", "--ttl", "1h"}, 0, "succeeded", "web"},
	} {
		got := agent.run("", test.args...)
		var sent []string
		agent.mu.Lock()
		for _, r := range agent.started {
			if sent = append(sent, r.Allocation); r.Machine != nil {
				sent[len(sent)-1] += r.Machine.SystemID
			}
		}
		agent.started = nil
		agent.mu.Unlock()
		if got.status != test.status || !strings.Contains(got.stdout+got.stderr, test.says) || strings.Join(sent, " ") != test.sent {
			t.Errorf("%q sent %q and gave %+v; want %q, status %d and %q", test.args, sent, got, test.sent, test.status, test.says)
		}
	}
}

func TestErasuresInCSVHaveARowForEachDiskAndNoFormula(t *testing.T) {
	var out bytes.Buffer
	must(t, (&printer{w: &out}).erasureCSV([]api.HistoryEntry{
		{Reason: " =1+1;@x,\"y\"\n", Erasure: &api.Erasure{Disks: []api.ErasedDisk{{Serial: "-5"}, {Serial: "S2"}}, NotChecked: []string{"a", "b"}}},
		{Erasure: &api.Erasure{Hostname: "diskless"}},
	}))
	rows, err := csv.NewReader(&out).ReadAll()
	must(t, err)
	for column, want := range map[string][]string{
		"disk_serial": {"'-5", "S2", ""}, "hostname": {"", "", "diskless"}, "not_checked": {"a | b", "a | b", ""},
		"reason": {`' =1+1;'@x,"y"\u000a`, `' =1+1;'@x,"y"\u000a`, ""},
	} {
		var got []string
		for _, row := range rows[1:] {
			got = append(got, row[slices.Index(rows[0], column)])
		}
		if !slices.Equal(got, want) {
			t.Errorf("the column %s is %q, want %q", column, got, want)
		}
	}
}
