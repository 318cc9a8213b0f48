// Package config reads the agent's settings into one checked struct.
package config

import (
	"github.com/maas-agent/maas-agent/api"
)

// Config is every setting of an agent.
type Config struct {
	// Site names the MAAS region in subjects and streams.
	Site api.Site `json:"site"`
	// StateDir holds the embedded NATS server's data and its generated token.
	StateDir  string    `json:"state_dir"`
	MAAS      MAAS      `json:"maas"`
	NATS      NATS      `json:"nats"`
	HTTP      HTTP      `json:"http"`
	Poll      Poll      `json:"poll"`
	Limits    Limits    `json:"limits"`
	Timeouts  Timeouts  `json:"timeouts"`
	Leases    Leases    `json:"leases"`
	Retention Retention `json:"retention"`
	Secrets   Secrets   `json:"secrets"`
	Log       Log       `json:"log"`
	// Credentials are BMC logins, by the name that intents use.
	Credentials map[string]Credential `json:"credentials,omitempty"`
	// Operators are the people and systems that have the operator's rights under a name.
	Operators map[string]Operator `json:"operators,omitempty"`
	// Callers are the named senders of intents.
	Callers map[string]Caller `json:"callers,omitempty"`
	// Notify has the receivers of events, by name.
	Notify map[string]Receiver `json:"notify,omitempty"`
	// EraseBetweenCallers is how disks are erased before they pass to another caller or the operator: secure, quick, full (as erase: true) or off.
	EraseBetweenCallers string `json:"erase_between_callers"`
	// PolicyFiles are the paths or globs of policy files.
	PolicyFiles []string `json:"policy_files,omitempty"`

	// File is the config file that was read, if any. Its policies are read from it.
	File string `json:"-"`
}

// Secret is text that prints and logs as hidden. Convert it to a string to use it.
type Secret string

// MAAS says how to reach MAAS, and how much to ask of it.
type MAAS struct {
	// URL is the region's address, with or without /MAAS or /api/2.0/.
	URL string `json:"url"`
	// APIKey is a MAAS admin's API key.
	APIKey Secret `json:"api_key"`
	// PreviousUser is the MAAS user that the agent worked as until now, when its key is a new user's.
	PreviousUser string `json:"previous_user"`
	// Generation is a number to raise when MAAS has been rebuilt or restored.
	Generation int `json:"generation"`
	// CACert is a PEM file with a private certificate authority.
	CACert string `json:"ca_cert"`
	// Timeout is the longest that one request may take.
	Timeout api.Duration `json:"timeout"`
	// Concurrency is the most requests under way at once.
	Concurrency int `json:"concurrency"`
	// Rate is the most requests in a second.
	Rate float64 `json:"rate"`
}

// NATS says how to reach NATS. With no URL the agent embeds a server.
type NATS struct {
	// URL lists external servers, with commas between them.
	URL string `json:"url"`
	// Token is the operator's token. Without it the embedded server makes one.
	Token Secret `json:"token"`
	// Creds is a credentials file.
	Creds string `json:"creds"`
	// NKey is a file with a user's NKEY seed.
	NKey string `json:"nkey"`
	// CACert is a PEM file with a private certificate authority.
	CACert string `json:"ca_cert"`
	// TLSCert is a PEM file: the client's certificate, or the embedded server's.
	TLSCert string `json:"tls_cert"`
	// TLSKey is a PEM file with the key of TLSCert.
	TLSKey string `json:"tls_key"`
	// Domain is the JetStream domain that keeps the streams, if that is across a leaf node from the server at URL.
	Domain string `json:"domain"`
	// Replicas is how many copies of each stream and bucket a cluster keeps, up to 5.
	Replicas int `json:"replicas"`
	// Listen is the embedded server's address.
	Listen string `json:"listen"`
}

// HTTP configures the API, the webhooks and the dashboard.
type HTTP struct {
	// Listen is the address to serve on, or "off".
	Listen string `json:"listen"`
	// Token is the operator's bearer token.
	Token Secret `json:"token"`
	// HookToken is good for the machine, power and Alertmanager hooks only.
	HookToken Secret `json:"hook_token"`
	// HookSecret checks Standard Webhooks signatures on the machine hook.
	HookSecret Secret `json:"hook_secret"`
	// PublicURL is how deployed machines reach the agent, for stock and wait_for: cloud-init.
	PublicURL string `json:"public_url"`
	// TLSCert is a PEM file with the certificate to serve.
	TLSCert string `json:"tls_cert"`
	// TLSKey is a PEM file with the key of TLSCert.
	TLSKey string `json:"tls_key"`
	// CACert is a PEM file with the certificates that a stock's machines trust for PublicURL.
	CACert string `json:"ca_cert"`
	// InsecureStock lets a claim's keys and script cross a network without TLS.
	InsecureStock bool `json:"insecure_stock"`
}

// Poll says how often the agent looks at MAAS. All but Events are cron schedules.
type Poll struct {
	// Events is the time between reads of MAAS's event log.
	Events api.Duration `json:"events"`
	// Waiting is the schedule for checking the machines that intents are waiting for.
	Waiting string `json:"waiting"`
	// Census is the schedule for finding added and deleted machines.
	Census string `json:"census"`
	// Resync is the schedule for reading every machine again, in small chunks.
	Resync string `json:"resync"`
}

// Limits cap the work under way. What is over a cap is queued.
type Limits struct {
	// Commissioning is the most machines that commission at once.
	Commissioning int `json:"commissioning"`
	// Deploying is the most machines that deploy at once.
	Deploying int `json:"deploying"`
	// OpenIntents is how many intents may be queued or running; more are rejected.
	OpenIntents int `json:"open_intents"`
}

// Timeouts are the defaults for intents that give none.
type Timeouts struct {
	// Commission is the default time-out of a commission intent.
	Commission api.Duration `json:"commission"`
	// Allocate is for an allocate intent, besides its wait.
	Allocate api.Duration `json:"allocate"`
	// Configure is for a configure intent.
	Configure api.Duration `json:"configure"`
	// Deploy is for a deploy intent, besides its wait.
	Deploy api.Duration `json:"deploy"`
	// Release is for a release intent, besides any erasing.
	Release api.Duration `json:"release"`
	// Power is for a power intent. It is short because a late power change does harm.
	Power api.Duration `json:"power"`
	// Renew is for a renew intent.
	Renew api.Duration `json:"renew"`
	// Erase is the further time allowed to a machine that is erasing, to a clean-up and to a cancel.
	Erase api.Duration `json:"erase"`
}

// Leases configures the end of a ttl.
type Leases struct {
	// Grace is the time to renew, once the agent is back, a lease that neared its end while the agent was away.
	Grace api.Duration `json:"grace"`
}

// Retention says how much history is kept.
type Retention struct {
	// Events is the age at which events, ended intents and released allocations are dropped.
	Events api.Duration `json:"events"`
	// Intents is how many ended intents are kept in full. Older ones keep their id and outcome.
	Intents int `json:"intents"`
	// History is the age at which entries leave a machine's history, and days the usage. Erasure records stay for good.
	History api.Duration `json:"history"`
}

// Secrets configures encryption at rest.
type Secrets struct {
	// Key encrypts stored passwords and user data. It needs 16 characters or more.
	Key Secret `json:"key"`
}

// Log configures the agent's log.
type Log struct {
	// Level is one of debug, info, warn or error.
	Level string `json:"level"`
	// Format is either text or json.
	Format string `json:"format"`
}

// Credential is a BMC login that intents refer to by name.
type Credential struct {
	// User is the login's name.
	User string `json:"user"`
	// Password goes to MAAS, and appears in no event, answer or log.
	Password Secret `json:"password"`
}

// Operator has the operator's rights under a name, which its intents record.
type Operator struct {
	// Token is the named operator's token for HTTP and the embedded NATS server.
	Token Secret `json:"token"`
}

// Caller is a named sender of intents, and what it may do.
type Caller struct {
	// Token is the caller's token for HTTP and the embedded NATS server.
	Token Secret `json:"token"`
	// Kinds are the kinds that it may send; by default allocate, deploy, release, power, renew, cancel, apply, resume and replace.
	Kinds []api.Kind `json:"kinds,omitempty"`
	// MaxMachines is the most machines that it may hold; by default no limit.
	MaxMachines *int `json:"max_machines,omitempty"`
	// MaxTTL is its longest ttl, and that of an allocation that gives none.
	MaxTTL api.Duration `json:"max_ttl,omitempty"`
	// Weight is its share of the machines when intents wait for them, from 1 to 1000; by default 1, as the operator's is.
	Weight int `json:"weight,omitempty"`
}
