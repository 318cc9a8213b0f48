package cloudinit_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/maas-agent/maas-agent/internal/cloudinit"
)

func join(t *testing.T, add cloudinit.Additions, pieces ...string) []byte {
	t.Helper()
	var userData [][]byte
	for _, piece := range pieces {
		userData = append(userData, []byte(piece))
	}
	out, err := cloudinit.Join(userData, add)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

func TestLonePieceIsUnchanged(t *testing.T) {
	for _, piece := range []string{"", "#!/bin/sh\n", gzipped("#cloud-config\n")} {
		if got := join(t, cloudinit.Additions{}, "", piece, ""); string(got) != piece {
			t.Errorf("%q became %q", piece, got)
		}
	}
}

func TestServiceThatCouldNotStartIsRefused(t *testing.T) {
	good := cloudinit.Service{URL: "https://agent.example.test", Token: "s3cret"}
	for name, test := range map[string]struct {
		userData string
		service  cloudinit.Service
	}{
		"no scripts":  {"#cloud-config\ncloud_final_modules: [final-message]", good},
		"no address":  {"", cloudinit.Service{Token: good.Token}},
		"token":       {"", cloudinit.Service{URL: good.URL, Token: "s3cret\nreboot"}},
		"certificate": {"", cloudinit.Service{URL: good.URL, Token: good.Token, CACert: "MAAS_AGENT_EOF\nreboot"}},
	} {
		_, err := cloudinit.Join([][]byte{[]byte(test.userData)}, cloudinit.Additions{Service: &test.service})
		if err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: error = %v", name, err)
		}
	}
}

// python runs a program with the modules of the cloud-init package that is unpacked at CLOUD_INIT_ROOT.
func python(t *testing.T, args ...string) []byte {
	t.Helper()
	root := os.Getenv("CLOUD_INIT_ROOT")
	if root == "" {
		t.Skip("CLOUD_INIT_ROOT does not name an unpacked cloud-init package; .ci/run makes one")
	}
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "/usr/bin/python3", args...)
	cmd.Env, cmd.Stderr = []string{"PYTHONPATH=" + filepath.Join(root, "usr/lib/python3/dist-packages")}, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %s%s", err, out, &stderr)
	}
	return out
}

func TestCloudInitReadsWhatIsJoined(t *testing.T) {
	const (
		stock  = "#cloud-config\npackages: [git]\ntimezone: UTC\nlocale: C.UTF-8\nssh_authorized_keys: [ssh-ed25519 AAAA stock]\n"
		caller = "#cloud-config\npackages: [make]\ntimezone: Europe/Prague\nssh_authorized_keys: [ssh-ed25519 AAAA caller]\n"
		key    = `ssh-ed25519 AAAA "žluť": {{ x }} # \ 😀`
	)
	type config struct {
		Packages []string `json:"packages"`
		Timezone string   `json:"timezone"`
		Locale   string   `json:"locale"`
		Keys     []string `json:"ssh_authorized_keys"`
	}
	type read struct {
		Config config
		// Scripts has the second line of each, in the order in which they run.
		Scripts []string
	}
	all := cloudinit.Additions{PhoneHome: hookURL, SSHKeys: []string{key}, Service: &cloudinit.Service{URL: "https://agent.example.test", Token: "t"}}
	for name, test := range map[string]struct {
		userData []byte
		want     read
	}{
		"additions alone": {join(t, all), read{config{Keys: []string{key}}, []string{"set -eu"}}},
		"cloud-configs": {join(t, all, stock, caller), read{
			config{[]string{"git", "make"}, "Europe/Prague", "C.UTF-8", []string{"ssh-ed25519 AAAA stock", "ssh-ed25519 AAAA caller", key}}, []string{"set -eu"},
		}},
		"scripts": {
			join(t, cloudinit.Additions{SSHKeys: []string{key}}, "#!/bin/sh\nfirst", multipartOf("Content-Type: text/x-shellscript", "#!/bin/sh\nsecond")),
			read{config{Keys: []string{key}}, []string{"first", "second"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			if err := os.WriteFile(filepath.Join(dir, "user-data"), test.userData, 0o600); err != nil {
				t.Fatal(err)
			}
			var got read
			if err := json.Unmarshal(python(t, "testdata/consume.py", dir), &got); err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(test.want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}
