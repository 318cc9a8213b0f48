//go:build unix

package web

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

func TestCommissioningScriptAlwaysPasses(t *testing.T) {
	if _, err := exec.LookPath("curl"); err != nil {
		t.Fatal("this test needs curl")
	}
	r := newRig(t)
	agent := "http://" + r.listen()
	closed := loopback(t)
	_ = closed.Close()

	booted := fstest.MapFS{"proc/cmdline": {Data: []byte("ro BOOTIF=01-02-00-5e-aa-bb-01 quiet\n")}}
	cards := fstest.MapFS{
		"proc/cmdline":                  {Data: []byte("ro\n")},
		"sys/class/net/br0/address":     {Data: []byte("02:00:5e:aa:bb:09\n")},
		"sys/class/net/eth0/address":    {Data: []byte("02:00:5e:aa:bb:02\n")},
		"sys/class/net/eth0/device/any": {},
	}
	for name, test := range map[string]struct {
		machine               fstest.MapFS
		url, token, path, mac string
	}{
		"boot MAC":      {machine: booted, url: agent + "/", token: hookToken, mac: "02:00:5e:aa:bb:01"},
		"first card":    {machine: cards, url: agent, token: hookToken, mac: "02:00:5e:aa:bb:02"},
		"no MAC":        {url: agent, token: hookToken},
		"closed port":   {machine: booted, url: "http://" + closed.Addr().String(), token: hookToken},
		"wrong token":   {machine: booted, url: agent, token: "wrong-s3cret"},
		"not filled in": {machine: booted},
		"no tools":      {machine: booted, url: agent, token: hookToken, path: t.TempDir()},
	} {
		root := filepath.Join(t.TempDir(), "root")
		if err := os.CopyFS(root, test.machine); err != nil {
			t.Fatal(err)
		}
		script := exec.CommandContext(t.Context(), "../../deploy/maas/99-notify-maas-agent.sh")
		script.Env = []string{
			"PATH=" + cmp.Or(test.path, os.Getenv("PATH")),
			"MAAS_AGENT_ROOT=" + root, "MAAS_AGENT_URL=" + test.url, "MAAS_AGENT_HOOK_TOKEN=" + test.token,
		}
		output, err := script.CombinedOutput()
		if said := string(output); err != nil || strings.Contains(said, "s3cret") || strings.Contains(said, "was notified") != (test.mac != "") {
			t.Errorf("%s: %v, with the output:\n%s", name, err, output)
		}
		if test.mac == "" {
			r.wantCalls()
		} else {
			r.wantCalls(`hint {"mac":"` + test.mac + `"}`)
		}
	}
}
