package web

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/maas-agent/maas-agent/internal/model"
)

// maxAlertsSize has room for a group of some thousands. Alertmanager does not send again what is refused as too large.
const maxAlertsSize = 8 << 20

// alertmanagerAlert is what the agent reads of one alert in Alertmanager's webhook.
type alertmanagerAlert struct {
	Status      string            `json:"status"`
	Fingerprint string            `json:"fingerprint"`
	Labels      map[string]string `json:"labels"`
}

func (s *Server) alertmanagerHook(w http.ResponseWriter, r *http.Request, _ string) error {
	const hint = `send what Alertmanager's webhook_configs do: {"alerts": [{"status": "firing", "labels": {"hostname": "web-01"}}]}`
	body, err := readBody(w, r, maxAlertsSize)
	if err != nil {
		return err
	}
	var group struct {
		Alerts []alertmanagerAlert `json:"alerts"`
	}
	if json.Unmarshal(body, &group) != nil || group.Alerts == nil {
		return invalid("", "the body is not Alertmanager's webhook", hint)
	}
	var notices []model.AlertNotice
	for i, alert := range group.Alerts {
		if alert.Status != "firing" && alert.Status != "resolved" {
			field := fmt.Sprintf("alerts[%d].status", i)
			return invalid(field, field+" is neither firing nor resolved", hint)
		}
		notices = append(notices, alert.notice())
	}
	if err := s.backend.Alerts(r.Context(), notices); err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, outcome{"ok"})
}

func (a alertmanagerAlert) notice() model.AlertNotice {
	key := func(label string) string {
		if value := a.Labels[label]; len(value) <= maxKeyLength+len(":65535") {
			return value
		}
		return ""
	}
	// A fingerprint is a digest of the labels, which not every sender gives.
	id := sha256.Sum256(fmt.Appendf(nil, "%q%q", a.Fingerprint, a.Labels))
	return model.AlertNotice{
		ID: fmt.Sprintf("%x", id[:12]), Name: fmt.Sprintf("%.100s", cmp.Or(a.Labels["alertname"], "with no name")), Firing: a.Status == "firing",
		SystemID: key("system_id"), Hostname: key("hostname"), Instance: key("instance"),
	}
}
