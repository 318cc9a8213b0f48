package model

// AlertNotice says that an alert is firing or has been resolved.
type AlertNotice struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Firing bool   `json:"firing,omitempty"`
	// SystemID, Hostname and Instance are the labels that may name a machine.
	SystemID string `json:"system_id,omitempty"`
	Hostname string `json:"hostname,omitempty"`
	Instance string `json:"instance,omitempty"`
}
