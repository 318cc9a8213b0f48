package bench

import (
	"encoding/json"
	"flag"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"testing"
)

var providers = flag.String("providers", "", "with -maas, have tofu do the job too, with the MAAS provider in this `folder` from \"tofu providers mirror\"")

// startTerraform prepares OpenTofu to do the job on maas, with its default parallelism.
func startTerraform(b *testing.B, maas http.Handler) (job func()) {
	web := httptest.NewServer(maas)
	b.Cleanup(web.Close)
	dir := b.TempDir()
	must(b, os.CopyFS(dir, os.DirFS("testdata")))
	tofu := func(arguments ...string) {
		cmd := exec.CommandContext(b.Context(), "tofu", arguments...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "MAAS_API_URL="+web.URL+"/MAAS")
		if output, err := cmd.CombinedOutput(); err != nil {
			b.Fatalf("tofu %s: %v\n%s", arguments[0], err, output[max(len(output)-4096, 0):])
		}
	}
	tofu("init", "-plugin-dir", *providers)

	type server struct {
		MAC          string `json:"mac"`
		PowerAddress string `json:"power_address"`
	}
	servers := map[string]server{}
	for n := range jobSize {
		servers[jobHostname(n)] = server{jobServer(n).MACs[0], jobServer(n).PowerAddress}
	}
	text, err := json.Marshal(servers)
	must(b, err)
	return func() { tofu("apply", "-auto-approve", "-var", "servers="+string(text)) }
}
