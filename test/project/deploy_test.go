package project

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"go.yaml.in/yaml/v4"
)

func readYAML(t *testing.T, name string, into any) {
	t.Helper()
	must(t, yaml.Unmarshal([]byte(read(t, name)), into))
}

// In the packaged config a comment has a space after its #, and a setting that is turned off has none, or an indent of two.
var settingTurnedOff = regexp.MustCompile(`(?m)^( *)#(\w|  \w)`)

func TestPackagedConfigSaysWhatIsMissingAndLoadsWithEverythingOn(t *testing.T) {
	text := read(t, "deploy/package/agent.yaml")
	if err := loadConfig(t, text).CheckMAAS(); err == nil || !strings.Contains(err.Error(), "maas.url is not set") {
		t.Errorf("as it is installed: %v", err)
	}
	cfg := loadConfig(t, settingTurnedOff.ReplaceAllString(text, "$1$2"))
	must(t, cfg.CheckMAAS())
	if len(cfg.Callers) == 0 || len(cfg.Credentials) == 0 {
		t.Error("the settings that are turned off were not all read")
	}
	unit := read(t, "deploy/package/maas-intent-agent.service")
	if want := "\nStateDirectory=" + strings.TrimPrefix(cfg.StateDir, "/var/lib/") + "\n"; !strings.Contains(unit, want) {
		t.Errorf("the service cannot write to %s", cfg.StateDir)
	}
}

func TestComposeGivesTheAgentALoginThatItsNATSKnows(t *testing.T) {
	var compose struct {
		Services map[string]struct{ Environment map[string]string }
	}
	readYAML(t, "deploy/compose/compose.yaml", &compose)
	example := read(t, "deploy/compose/env.example")
	fillIn := func(reference string) string {
		name, _, _ := strings.Cut(reference, ":")
		if !strings.Contains(example, "\n"+name+"=\n") {
			t.Errorf("env.example lacks %s", name)
		}
		switch name {
		case "MAAS_API_URL":
			return "http://maas.example.com:5240/MAAS"
		case "MAAS_API_KEY":
			return "a:b:c"
		}
		return "12e4567890" + name // A random value may start like a number.
	}

	var environ []string
	for name, value := range compose.Services["agent"].Environment {
		environ = append(environ, name+"="+os.Expand(value, fillIn))
	}
	cfg := loadConfig(t, read(t, "deploy/compose/config/agent.yaml"), environ...)
	must(t, cfg.CheckMAAS())

	for name, value := range compose.Services["nats"].Environment {
		t.Setenv(name, os.Expand(value, fillIn))
	}
	options, err := server.ProcessConfigFile(filepath.Join(root, "deploy/nats/server.conf"))
	must(t, err)
	if !slices.ContainsFunc(options.Users, func(user *server.User) bool {
		return cfg.NATS.URL == "nats://"+user.Username+":"+user.Password+"@nats:"+strconv.Itoa(options.Port)
	}) {
		t.Errorf("the server does not accept %s", cfg.NATS.URL)
	}
}

func TestKubernetesPodHasWhatItsConfigNames(t *testing.T) {
	type variable struct{ Name, Value string }
	var deployment struct {
		Spec struct {
			Template struct {
				Spec struct {
					Containers []struct {
						Env   []variable
						Ports []struct {
							Number string `yaml:"containerPort"`
						}
						Mounts []struct {
							Path string `yaml:"mountPath"`
						} `yaml:"volumeMounts"`
					}
				}
			}
		}
	}
	readYAML(t, "deploy/kubernetes/deployment.yaml", &deployment)
	container := deployment.Spec.Template.Spec.Containers[0]
	var environ, mounts []string
	for _, v := range container.Env {
		environ = append(environ, v.Name+"="+cmp.Or(v.Value, "nats://from-the-secret:4222"))
	}
	for _, mount := range container.Mounts {
		mounts = append(mounts, mount.Path)
	}

	text := read(t, "deploy/kubernetes/agent.yaml")
	cfg := loadConfig(t, text, environ...)
	must(t, cfg.CheckMAAS())
	if cfg.NATS.URL == "" {
		t.Error("each replica would embed a NATS server, and lead")
	}
	if want := "0.0.0.0:" + container.Ports[0].Number; cfg.HTTP.Listen != want {
		t.Errorf("the agent listens on %s, and is probed on %s", cfg.HTTP.Listen, want)
	}

	configFile := regexp.MustCompile(`MAAS_AGENT_CONFIG=(\S+)`).FindStringSubmatch(read(t, "Dockerfile"))[1]
	needed := []string{configFile}
	for _, match := range regexp.MustCompile(`_files?: \[?([^/\s]+)`).FindAllStringSubmatch(text, -1) {
		needed = append(needed, path.Join(path.Dir(configFile), match[1]))
	}
	for _, mount := range needed {
		if !slices.Contains(mounts, mount) {
			t.Errorf("nothing is mounted at %s", mount)
		}
	}
}

func TestImageIsBuiltFromEveryPackage(t *testing.T) {
	ignore := read(t, ".dockerignore")
	for name := range importsByPackage(t) {
		if top, _, _ := strings.Cut(name, "/"); !strings.Contains(ignore, "\n!"+top+"\n") {
			t.Errorf("add !%s to .dockerignore", top)
		}
	}
}
