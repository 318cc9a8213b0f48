package config

import (
	"maps"
	"slices"
	"strings"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/maas-agent/maas-agent/api"
)

// The formats of a Receiver.
const (
	FormatCloudEvents = "cloudevents"
	FormatSlack       = "slack"
)

// Receiver is somewhere that events are posted.
type Receiver struct {
	// URL is where events are posted.
	URL Secret `json:"url"`
	// Events are the types to post, such as intent.failed or machine.*; by default all, or for Slack those that need a person.
	Events []api.EventPattern `json:"events,omitempty"`
	// Format is cloudevents (the default) or slack.
	Format string `json:"format,omitempty"`
	// Secret signs each post as Standard Webhooks: whsec_ and then base64.
	Secret Secret `json:"secret"`
}

var eventsForPeople = []api.EventPattern{
	"intent.failed", "machine.quarantined", "machine.unmatched", "allocation.drifted", "allocation.expiring", "agent.maas_*",
}

// Wants reports whether events of this type are posted to the receiver.
func (r Receiver) Wants(eventType string) bool {
	patterns := r.Events
	if len(patterns) == 0 && r.Format == FormatSlack {
		patterns = eventsForPeople
	}
	return len(patterns) == 0 || slices.ContainsFunc(patterns, func(p api.EventPattern) bool { return p.Fits(eventType) })
}

// Signer is nil if the receiver has no secret.
func (r Receiver) Signer() (*webhooks.Webhook, error) {
	if r.Secret == "" {
		return nil, nil
	}
	return webhooks.NewWebhook(strings.TrimSpace(string(r.Secret)))
}

func (k *checker) receivers(receivers map[string]Receiver) {
	var types []string
	for _, eventType := range api.EventTypes() {
		types = append(types, strings.TrimPrefix(eventType, "maas."))
	}
	for _, name := range slices.Sorted(maps.Keys(receivers)) {
		receiver, key := receivers[name], "notify."+name
		k.require(receiver.URL != "", key, "has no url; give url, url_file or %s", variableFor(fold(key)+".url"))
		k.require(receiver.URL == "" || validWebURL(strings.TrimSpace(string(receiver.URL))), key+".url", "must be an http or https URL with no login in it")
		k.require(len(receiver.Events) > 0 || !k.given(key+".events"), key+".events", "is empty; list at least one type, or leave it out for the default")
		for _, pattern := range receiver.Events {
			if !pattern.Known() {
				k.choice(key+".events", strings.TrimPrefix(string(pattern), "maas."), types...)
			}
		}
		if receiver.Format != "" {
			k.choice(key+".format", receiver.Format, FormatCloudEvents, FormatSlack)
		}
		_, err := receiver.Signer()
		k.require(err == nil, key+".secret", `must be whsec_ and then base64; make one with: echo "whsec_$(openssl rand -base64 32)"`)
	}
}
