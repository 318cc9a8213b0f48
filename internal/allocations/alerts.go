package allocations

import (
	"context"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/internal/model"
)

// maxAlerts is the most that one machine's record keeps. One is enough to make it unhealthy.
const maxAlerts = 16

// NoteAlerts stores each firing alert with the held machine that it names, and drops those that are resolved.
func (m *Manager) NoteAlerts(ctx context.Context, notices []model.AlertNotice) error {
	records := m.store.Machines.All()
	// An alert stays with the machine that it first named, although a replacement takes over the name and addresses.
	about := map[string]string{}
	for _, record := range records {
		for _, alert := range record.Hold.Alerts {
			about[alert.ID] = record.SystemID
		}
	}
	hosts := byHost(records)
	for _, notice := range notices {
		if about[notice.ID] == "" {
			about[notice.ID] = namedBy(notice, hosts)
		}
		if m.store.Machines.Get(about[notice.ID]) == nil {
			continue
		}
		_, err := m.store.UpdateMachine(ctx, about[notice.ID], func(record *model.MachineRecord) string {
			if record.Held() || !notice.Firing {
				record.Hold.Alerts = withNotice(record.Hold.Alerts, notice)
			}
			return ""
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func withNotice(alerts []model.Alert, notice model.AlertNotice) []model.Alert {
	switch at := slices.IndexFunc(alerts, func(alert model.Alert) bool { return alert.ID == notice.ID }); {
	case notice.Firing && at < 0 && len(alerts) < maxAlerts:
		return append(slices.Clip(alerts), model.Alert{ID: notice.ID, Name: notice.Name, Since: time.Now().UTC()})
	case !notice.Firing && at >= 0:
		return slices.Concat(alerts[:at], alerts[at+1:])
	}
	return alerts
}

// namedBy gives the system id for the first label that names a machine, held or not:
// the instance of an alert about another machine is only where its exporter runs.
// A label that fits several machines, or the system id of none, names nobody.
func namedBy(notice model.AlertNotice, hosts map[string][]string) string {
	if notice.SystemID != "" {
		return notice.SystemID
	}
	for _, label := range []string{notice.Hostname, notice.Instance} {
		if ids := hosts[hostOf(label)]; len(ids) == 1 {
			return ids[0]
		} else if len(ids) > 1 {
			return ""
		}
	}
	return ""
}

// byHost lists the system ids that have each hostname, FQDN and IP address.
func byHost(records []*model.MachineRecord) map[string][]string {
	hosts := map[string][]string{}
	for _, record := range records {
		for _, name := range append([]string{record.Hostname, record.FQDN()}, record.IPAddresses...) {
			if host := hostOf(name); host != "" {
				hosts[host] = model.With(hosts[host], record.SystemID)
			}
		}
	}
	return hosts
}

// hostOf spells a name or an IP address in one way, without its port.
func hostOf(label string) string {
	if _, err := netip.ParseAddr(label); err != nil {
		label = (&url.URL{Host: label}).Hostname()
	}
	if address, err := netip.ParseAddr(label); err == nil {
		return address.Unmap().String()
	}
	return strings.ToLower(strings.TrimSuffix(label, "."))
}
