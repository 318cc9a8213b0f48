package config_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
)

func TestWhatAReceiverWants(t *testing.T) {
	for fields, want := range map[string]string{
		"format: cloudevents": strings.ReplaceAll(strings.Join(api.EventTypes(), " "), "maas.", ""),
		"format: slack":       "intent.failed machine.unmatched machine.quarantined allocation.drifted allocation.expiring agent.maas_unreachable agent.maas_reachable",
		"format: slack, events: maas.intent.succeeded": "intent.succeeded",
		"events: [agent, '*.changed']":                 "machine.changed allocation.changed agent.leader agent.maas_unreachable agent.maas_reachable agent.unreadable",
	} {
		dir := write(t, "c", "notify: {a: {url_file: url, "+fields+"}}", "url", "https://chat.example/hook \r\n")
		receiver := load(t, config.Source{File: filepath.Join(dir, "c")}).Notify["a"]
		wanted := slices.DeleteFunc(api.EventTypes(), func(eventType string) bool { return !receiver.Wants(eventType) })
		if got := strings.ReplaceAll(strings.Join(wanted, " "), "maas.", ""); got != want {
			t.Errorf("%s wants %s", fields, got)
		}
	}
}

func TestMistakesInAReceiver(t *testing.T) {
	const url = "url: https://chat.example/hunter2\n    "
	for fields, want := range map[string]string{
		"format: slack":                          "c:2: notify.a: has no url",
		"url: chat.example/hunter2":              "c:3: notify.a.url: must be an http or https URL",
		"url: https://me:hunter2@chat.example":   "c:3: notify.a.url: must be an http or https URL with no login",
		"url_file: https://chat.example/hunter2": "c:3: notify.a.url_file: names a file that cannot be read",
		url + "events: [maas.intent.faild]":      `c:4: notify.a.events: "intent.faild" is not known; did you mean "intent.failed"?`,
		url + "events: ['lease.*']":              `c:4: notify.a.events: "lease.*" is not known`,
		url + "events: []":                       "c:4: notify.a.events: is empty",
		url + "format: slak":                     `c:4: notify.a.format: "slak" is not known; did you mean "slack"?`,
		url + "secret: hunter2":                  "c:4: notify.a.secret: must be whsec_ and then base64",
	} {
		_, err := config.Load(config.Source{File: filepath.Join(write(t, "c", "notify:\n  a:\n    "+fields), "c")})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q\n got %v\nwant %s", fields, err, want)
		}
	}
}
