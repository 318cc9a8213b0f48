package allocations

import (
	"testing"

	"github.com/maas-agent/maas-agent/internal/model"
)

func TestALabelThatFitsSeveralMachinesNamesNone(t *testing.T) {
	hosts := byHost([]*model.MachineRecord{
		{Machine: model.Machine{SystemID: "aaa111", Hostname: "a", IPAddresses: []string{"192.0.2.1", "2001:db8::1"}}},
		{Machine: model.Machine{SystemID: "bbb222", Hostname: "b", IPAddresses: []string{"192.0.2.1"}}},
	})
	for notice, want := range map[model.AlertNotice]string{
		{Instance: "192.0.2.1:9100"}:                "",
		{Hostname: "192.0.2.1", Instance: "a:9100"}: "",
		{Hostname: "b", Instance: "192.0.2.1:9100"}: "bbb222",
		{Instance: "[2001:DB8:0::1]:9100"}:          "aaa111",
		{Instance: "2001:db8::1"}:                   "aaa111",
	} {
		if got := namedBy(notice, hosts); got != want {
			t.Errorf("%+v names %q, want %q", notice, got, want)
		}
	}
}
