package deployment

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

func (w world) hear(notices ...model.AlertNotice) {
	w.T.Helper()
	if err := w.Site().Allocations.NoteAlerts(w.T.Context(), notices); err != nil {
		w.T.Fatal(err)
	}
}

func (w world) unhealthy() (ids []string) {
	for _, id := range w.ids {
		if slices.ContainsFunc(w.Known(id).Attention, func(a api.Attention) bool { return a.Reason == "unhealthy" }) {
			ids = append(ids, id)
		}
	}
	return ids
}

func TestWhichLabelsNameAMember(t *testing.T) {
	run(t, 2, func(w world) {
		w.Must(`{id: web, kind: deploy, match: {system_id: '%s'}, set: {hostname: web-1}}`, w.ids[0])
		held, free := w.Known(w.ids[0]), w.Known(w.ids[1])
		for notice, names := range map[model.AlertNotice]bool{
			{SystemID: held.SystemID}:                               true,
			{Hostname: "web-1"}:                                     true,
			{Hostname: strings.ToUpper(held.FQDN) + "."}:            true,
			{Instance: "web-1:9100"}:                                true,
			{Instance: held.FQDN + ":9100"}:                         true,
			{Instance: held.IPAddresses[0]}:                         true,
			{Instance: held.IPAddresses[0] + ":9100"}:               true,
			{Instance: "[::ffff:" + held.IPAddresses[0] + "]:9100"}: true,
			{Hostname: "pod-7", Instance: "web-1:9100"}:             true,
			{}:                                    false,
			{Instance: ":9100"}:                   false,
			{Instance: "web-10:9100"}:             false,
			{Instance: "web-1.example.test:9100"}: false,
			{SystemID: free.SystemID, Hostname: "web-1"}:    false,
			{SystemID: "gone00", Hostname: "web-1"}:         false,
			{Hostname: free.Hostname, Instance: "web-1:80"}: false,
		} {
			notice.ID, notice.Firing = "a", true
			w.hear(notice)
			if got := w.unhealthy(); names != slices.Equal(got, w.ids[:1]) || !names && got != nil {
				t.Errorf("%+v made %v unhealthy", notice, got)
			}
			notice.Firing = false
			w.hear(notice)
			w.expect(w.unhealthy() == nil, "the alert resolved", notice)
		}
	})
}

func TestAlertsLastUntilEachIsResolved(t *testing.T) {
	run(t, 2, func(w world) {
		w.Must(`{id: web, kind: allocate, match: {system_id: '%s'}, set: {hostname: web-1}}`, w.ids[0])
		alerts := func() []model.Alert { return w.Site().Store.Machines.Get(w.ids[0]).Hold.Alerts }
		notice := func(n int, firing bool) model.AlertNotice {
			return model.AlertNotice{ID: strconv.Itoa(n), Name: "Down", Firing: firing, Hostname: "web-1"}
		}
		first := time.Now()
		w.hear(notice(0, true))
		w.Restart()
		w.Pass(time.Minute)
		for n := range 40 {
			w.hear(notice(n, true))
		}
		w.expect(len(alerts()) == 16 && alerts()[0].Since.Equal(first), "16 alerts, the first from its first hearing", alerts())

		w.Must(`{kind: configure, machine: {system_id: '%s'}, set: {hostname: old}}`, w.ids[0])
		w.Must(`{id: next, kind: allocate, match: {}, set: {hostname: web-1}}`)
		w.hear(notice(0, true))
		for n := range 40 {
			w.expect(slices.Equal(w.unhealthy(), w.ids[:1]) == (n < 16), "the alerts to stay with the machine, not with its name", n, w.unhealthy())
			w.hear(notice(n, false))
		}
	})
}
