package deployment

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

func TestAVMHostIsReleasedOnlyWithoutVMs(t *testing.T) {
	for _, option := range []string{"install_kvm", "register_vmhost"} {
		t.Run(option, func(t *testing.T) {
			run(t, 1, func(w world) {
				id := w.deployed(option + `: true, ttl: 1h`)
				vm := w.MAAS.AddVM(simulator.Server{VMHost: id, Hostname: "guest"})
				w.refused("", `{kind: release, allocation: web}`, api.CodeWrongState, "guest")
				w.refused("", `{kind: release, machine: {system_id: `+id+`}, force: true}`, api.CodeWrongState, "guest")
				w.Pass(3 * time.Hour)
				_, exists := w.MAAS.Machine(vm)
				w.expect(exists && w.Machine(id).Status == "deployed" && w.Known(id).Held, "both as they were after the lease", w.Known(id))

				w.Outsider(simulator.AdminKey, http.MethodDelete, "machines/"+vm+"/")
				w.Must(`{kind: release, allocation: web}`)
				_, hosts := w.MAAS.Do(simulator.AdminKey, http.MethodGet, "vm-hosts/", nil)
				w.expect(w.Machine(id).Status == "ready" && strings.TrimSpace(string(hosts)) == "[]", "it Ready, and no VM host left", string(hosts))
			})
		})
	}
}

func TestAVMHostThatMayBeInAClusterIsLeft(t *testing.T) {
	run(t, 1, func(w world) {
		w.deployed(`register_vmhost: true`)
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			if strings.HasSuffix(r.URL.Path, "/vm-clusters/") {
				return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(`[{"id": 1, "project": "maas"}]`)), Request: r}, nil
			}
			return next(), nil
		})
		w.refused("", `{kind: release, allocation: web}`, api.CodeWrongState, "cluster")
	})
}
