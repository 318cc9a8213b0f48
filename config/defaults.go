package config

import (
	"time"

	"github.com/maas-agent/maas-agent/api"
)

// Default returns the settings that hold where nothing else is given.
func Default() Config {
	const hour = api.Duration(time.Hour)
	const minute = api.Duration(time.Minute)
	return Config{
		Site: api.DefaultSite, EraseBetweenCallers: "secure",
		// One MAAS worker answers no faster for being asked more at once, but a
		// second request keeps a slow BMC from holding up everything else.
		MAAS: MAAS{Timeout: 2 * minute, Concurrency: 3, Rate: 50},
		NATS: NATS{Replicas: 1, Listen: "127.0.0.1:4222"},
		HTTP: HTTP{Listen: "127.0.0.1:8480"},
		Poll: Poll{Events: api.Duration(time.Second), Waiting: "@every 1m", Census: "@every 30s", Resync: "@every 5m"},
		// Each booting machine pulls an image from a rack controller.
		Limits: Limits{Commissioning: 50, Deploying: 50, OpenIntents: 50_000},
		// Long enough to outlast an hour without MAAS, but for what is harmful when late.
		Timeouts: Timeouts{
			Commission: 2 * hour, Allocate: 2 * hour, Configure: 2 * hour, Deploy: 2 * hour, Release: 2 * hour,
			Power: 10 * minute, Renew: 2 * hour, Erase: 48 * hour,
		},
		Leases:    Leases{Grace: 15 * minute},
		Retention: Retention{Events: 7 * 24 * hour, Intents: 10_000, History: 400 * 24 * hour},
		Log:       Log{Level: "info", Format: "text"},
	}
}
