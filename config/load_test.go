package config_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
)

// write saves files, given as name and content in turn, and returns their directory.
func write(t *testing.T, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		if err := os.WriteFile(filepath.Join(dir, files[i]), []byte(files[i+1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func load(t *testing.T, source config.Source) config.Config {
	t.Helper()
	c, err := config.Load(source)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestLayers(t *testing.T) {
	dir := write(t, "key", "\ufeffa:b:c\r\n", "token", "from-file\n", "c.yaml", `
site: 012
state_dir: state
maas: {url: "http://file.example", api_key_file: key, ca_cert: ca.pem, rate: 2.5}
nats: {url: "nats://file.example", token_file: absent, replicas: 3}
http: {listen: off, token: overridden}
poll:
log: {level: warn}
credentials:
  Rack-12: {user: root, password: 0012345}
callers:
  CI: {max_machines: 0, max_ttl: 2d, kinds: [power, renew]}
  Bare:
  lab: {kinds: deploy}
policy_files: policies/*.yaml
policies: [{anything: goes}]
`)
	file := filepath.Join(dir, "c.yaml")
	got := load(t, config.Source{
		Environ: []string{
			"MAAS_AGENT_CONFIG=" + file, "HOME=/home/op", "NATS_CREDS=~/op.creds", "MAAS_API_KEY=",
			"MAAS_API_URL=http://plain.example", "NATS_URL=nats://plain.example", "MAAS_AGENT_NATS__URL=a.example:4222,tls://b.example",
			"MAAS_AGENT_NATS__TOKEN=from-variable\n", "MAAS_AGENT_HTTP__TOKEN_FILE=" + filepath.Join(dir, "token"),
			"MAAS_AGENT_CREDENTIALS__RACK_12__USER=admin", "MAAS_AGENT_CALLERS__CI__KINDS=deploy, release", "MAAS_AGENT_CALLERS__NEW__TOKEN=null",
			"MAAS_AGENT_LOG__LEVEL=error", "MAAS_AGENT_LIMITS__DEPLOYING=5",
			"MAAS_AGENT_SERVICE_HOST=192.0.2.1", "MAAS_AGENT_SERVICE_PORT_HTTP=80", "MAAS_AGENT_PORT=tcp://192.0.2.1:80",
			"MAAS_AGENT_PORT_80_TCP_ADDR=192.0.2.1", "MAAS_AGENT_NATS_PORT=tcp://192.0.2.2:4222", "MAAS_AGENT_NATS_SERVICE_PORT=4222",
		},
		Flags: map[string]string{"log.level": "debug", "poll.resync": "0 */10 * * * *"},
	})

	want := config.Default()
	want.File, want.Site, want.StateDir = file, "012", filepath.Join(dir, "state")
	want.MAAS.URL, want.MAAS.APIKey, want.MAAS.CACert, want.MAAS.Rate = "http://plain.example", "a:b:c", filepath.Join(dir, "ca.pem"), 2.5
	want.NATS.URL, want.NATS.Token, want.NATS.Creds, want.NATS.Replicas = "a.example:4222,tls://b.example", "from-variable", "/home/op/op.creds", 3
	want.HTTP.Listen, want.HTTP.Token = "off", "from-file"
	want.Log.Level, want.Limits.Deploying, want.Poll.Resync = "debug", 5, "0 */10 * * * *"
	want.Credentials = map[string]config.Credential{"Rack-12": {User: "admin", Password: "0012345"}}
	want.Callers = map[string]config.Caller{
		"CI":   {Kinds: []api.Kind{api.KindDeploy, api.KindRelease}, MaxMachines: new(0), MaxTTL: api.Duration(48 * time.Hour)},
		"Bare": {}, "lab": {Kinds: []api.Kind{api.KindDeploy}}, "new": {Token: "null"},
	}
	want.PolicyFiles = []string{filepath.Join(dir, "policies/*.yaml")}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if err := got.CheckMAAS(); err != nil {
		t.Error(err)
	}
}

func TestDefaultStateDir(t *testing.T) {
	environ := []string{"STATE_DIRECTORY=/unit:/other", "XDG_STATE_HOME=/xdg", "HOME=/home/op"}
	for i, dir := range []string{"/unit", "/xdg/maas-agent", "/home/op/.local/state/maas-agent", "/var/lib/maas-agent"} {
		want := config.Default()
		want.StateDir = dir
		if diff := cmp.Diff(want, load(t, config.Source{Environ: environ[i:]})); diff != "" {
			t.Error(diff)
		}
	}
}

func TestMistakesNameTheirPlace(t *testing.T) {
	for _, c := range []struct{ file, variable, flag, want string }{
		{file: "site: a\nmaas:\n  apikey: hunter2", want: `c:3: maas.apikey: unknown key; did you mean "api_key"?`},
		{file: "polices: []", want: `did you mean "policies"?`},
		{file: "maas.url: x", want: `indented under "maas:"`},
		{file: "maas: hunter2", want: "c:1: maas: must be an object"},
		{file: "site: a\n---\nsite: b", want: "c:3: a config file must be one YAML document"},
		{file: "site: a.b", want: "c:1: site: must be 1 to 64"},
		{file: "maas:\n  url: http://a:hunter2@b", want: "c:2: maas.url: must be an http or https URL"},
		{file: "maas:\n  api_key: hunter2", want: "c:2: maas.api_key: must be an admin's API key"},
		{file: "maas:\n  api_key_file: hunter2", want: "c:2: maas.api_key_file: names a file that cannot be read: no such file"},
		{file: "maas:\n  api_key_file: empty", want: "empty is empty"},
		{file: "maas:\n  api_key: a:b:c\n  api_key_file: k", want: "c:3: maas.api_key_file: maas.api_key is given twice"},
		{file: "maas:\n  timeout: 30", want: `c:2: maas.timeout: "30" is not a duration`},
		{file: "maas: {rate: 0}", want: "maas.rate: must be more than zero"},
		{file: "timeouts: {deploy: 0s}", want: "timeouts.deploy: must be more than zero"},
		{file: "nats:\n  replicas: 3", want: "c:2: nats.replicas: must be 1 with the embedded server"},
		{file: "nats: {url: 'http://a:hunter2@b'}", want: "nats.url: must be NATS URLs"},
		{file: "nats: {creds: a, nkey: b}", want: "nats.nkey: cannot be given with nats.creds"},
		{file: "http: {listen: 8480}", want: "http.listen: must be HOST:PORT"},
		{file: "http: {tls_cert: a}", want: "http.tls_cert: needs http.tls_key too"},
		{file: "http: {token: hunter2, hook_token: hunter2}", want: "http.hook_token: is the same as http.token"},
		{file: "poll:\n  resync: often", want: "c:2: poll.resync: is not a cron schedule"},
		{file: "poll: {census: TZ=UTC}", want: "nothing follows the time zone"},
		{file: "poll: {census: '@every -1s'}", want: "the interval must be more than zero"},
		{file: "poll: {waiting: 0 0 30 2 *}", want: "that time never comes"},
		{file: "secrets: {key: hunter2}", want: "secrets.key: must have at least 16"},
		{file: "credentials:\n  rack: {user: a}", want: "c:2: credentials.rack: has no password"},
		{file: "callers:\n  a.b: {}", want: "c:2: callers.a.b: a name must be"},
		{file: "callers:\n  a: {token: hunter2}\n  b: {token: hunter2}", want: "c:3: callers.b.token: is the same as callers.a.token"},
		{file: "callers:\n  a: {kinds: [delpoy]}", want: `c:2: callers.a.kinds: "delpoy" is not known; did you mean "deploy"?`},
		{file: "callers:\n  a:\n    token_file: hunter2", want: "c:3: callers.a.token_file: names a file that cannot be read"},
		{variable: "MAAS_AGENT_CALLERS__A__TOKEN_FILE=hunter2", want: "MAAS_AGENT_CALLERS__A__TOKEN_FILE: names a file that cannot be read"},
		{variable: "MAAS_AGENT_MAAS__RATE=NaN", want: "MAAS_AGENT_MAAS__RATE: must be a number"},
		{variable: "MAAS_AGENT_=hunter2", want: "MAAS_AGENT_: unknown key"},
		{file: "callers: {a: {kinds: []}}", want: "callers.a.kinds: is empty"},
		{file: "callers:\n  a:\n    kinds:\n    # - renew", want: "c:3: callers.a.kinds: is empty"},
		{file: "callers:\n  a:\n    max_machines:", want: "c:3: callers.a.max_machines: is empty"},
		{file: "callers:\n  a:\n    max_ttl:", want: "c:3: callers.a.max_ttl: is empty"},
		{file: "notify:\n  a:\n    url: http://a.example\n    events:", want: "c:4: notify.a.events: is empty"},
		{file: "callers: {a: {max_ttl: 0s}}", want: "callers.a.max_ttl: must be more than zero"},
		{file: "callers: {a-b: {}, A_B: {}}", variable: "MAAS_AGENT_CALLERS__A_B__TOKEN=hunter2", want: "could mean A_B or a-b"},
		{variable: "MAAS_AGENT_MAAS_URL=x", want: "MAAS_AGENT_MAAS_URL: unknown variable; did you mean MAAS_AGENT_MAAS__URL?"},
		{variable: "MAAS_AGENT_CALLERS__CI__TOKN=hunter2", want: "did you mean MAAS_AGENT_CALLERS__CI__TOKEN?"},
		{variable: "MAAS_AGENT_MAAS=x", want: "MAAS_AGENT_MAAS: maas is a section"},
		{variable: "MAAS_AGENT_POLICIES=x", want: "policies can be given only in a file"},
		{variable: "MAAS_AGENT_LIMITS__DEPLOYING=many", want: "MAAS_AGENT_LIMITS__DEPLOYING: must be a whole number"},
		{variable: "MAAS_API_KEY=hunter2", want: "MAAS_API_KEY: must be an admin's API key"},
		{flag: "log.level=loud", want: `flag --log-level: "loud" is not known`},
	} {
		source := config.Source{File: filepath.Join(write(t, "c", c.file, "empty", "\n"), "c"), Environ: []string{c.variable}}
		if key, value, given := strings.Cut(c.flag, "="); given {
			source.Flags = map[string]string{key: value}
		}
		if _, err := config.Load(source); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q %s %s\n got %v\nwant %s", c.file, c.variable, c.flag, err, c.want)
		}
	}
}

func TestThePlainKeyVariableHasAFileForm(t *testing.T) {
	path := filepath.Join(write(t, "key", "a:b:c\n"), "key")
	if got := load(t, config.Source{Environ: []string{"MAAS_API_KEY_FILE=" + path}}).MAAS.APIKey; got != "a:b:c" {
		t.Errorf("got %q", string(got))
	}
}

func TestCheckMAASSaysHowToGiveASetting(t *testing.T) {
	c := config.Default()
	c.MAAS.APIKey = "hunter2"
	got := fmt.Sprint(c.CheckMAAS())
	for _, want := range []string{"maas.url is not set", "MAAS_API_URL", "maas.api_key is malformed", "maas.api_key_file", "MAAS_API_KEY"} {
		if !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestSecretsStayHidden(t *testing.T) {
	c := config.Config{MAAS: config.MAAS{APIKey: "hunter2"}, Callers: map[string]config.Caller{"ci": {Token: "hunter2"}}}
	var out strings.Builder
	fmt.Fprintf(&out, "%v %+v %#v %q %d", c, c, c, c.MAAS.APIKey, c.MAAS.APIKey)
	slog.New(slog.NewTextHandler(&out, nil)).Info("", "config", c, "key", c.MAAS.APIKey)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "config", c, "key", c.MAAS.APIKey)
	if err := json.NewEncoder(&out).Encode(c); err != nil || strings.Contains(out.String(), "hunter2") {
		t.Errorf("got %s, %v", &out, err)
	}
}
