package handlers

import (
	"context"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/cloudinit"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/planner"
)

func waitsForBoot(t *engine.Task) bool {
	return slices.Contains(deploymentFor(t).Options, planner.OptionWaitForBoot)
}

// homeURL is where machines reach the agent, or "". A loopback address will do only for a MAAS
// that is on loopback too, as the simulated one is.
func homeURL(cfg config.Config) string {
	if cfg.HTTP.PublicURL != "" {
		return strings.TrimSuffix(cfg.HTTP.PublicURL, "/")
	}
	host, port, err := net.SplitHostPort(cfg.HTTP.Listen)
	if err != nil || host == "" || port == "0" || net.ParseIP(host).IsUnspecified() {
		return ""
	}
	if region, err := url.Parse(cfg.MAAS.URL); isLoopback(host) && (err != nil || !isLoopback(region.Hostname())) {
		return ""
	}
	if cfg.HTTP.TLSCert != "" {
		return "https://" + cfg.HTTP.Listen
	}
	return "http://" + cfg.HTTP.Listen
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// checkPhoneHome refuses a wait for cloud-init that could never end, before any machine is taken.
func (h *deployHandler) checkPhoneHome(ctx context.Context, intent *model.Intent) error {
	if intent.Request.WaitFor != api.WaitForCloudInit {
		return nil
	}
	if h.home == "" {
		return model.Hinted(api.CodeUnsupported, "set http.public_url to an address at which machines reach the agent",
			"wait_for: cloud-init needs an address to phone home to")
	}
	r, err := planner.WholeRequest(ctx, h.store, intent)
	for _, member := range append([]api.Member{{UserData: r.UserData}}, r.Members...) {
		if err == nil && !r.UserDataTemplate {
			_, err = cloudinit.Join([][]byte{[]byte(member.UserData)}, cloudinit.Additions{PhoneHome: h.home})
		}
	}
	return err
}

func (h *deployHandler) awaitBoot(ctx context.Context, t *engine.Task) engine.Result {
	if !waitsForBoot(t) || t.Warm || !deployed(&t.Task) {
		return engine.Skip()
	}
	record, err := h.owner.StillOurs(ctx, t)
	switch {
	case err != nil:
		return ownership.Outcome(err)
	case record.Hold.Booted:
		return engine.Done()
	case len(record.Hold.BootTokens) == 0:
		t.Note("it was not told to phone home, so nothing shows whether cloud-init has finished")
		return engine.Skip()
	case record.Status != model.StatusDeployed && !record.Status.InRescue():
		return engine.Refuse(api.CodeWrongState, "see its events in MAAS", "%s became %s before cloud-init had finished", record.Hostname, record.Status)
	}
	if address, err := url.Parse(h.home); err == nil && isLoopback(address.Hostname()) {
		return engine.Wait("waiting for cloud-init to phone home to %s, which only a simulated machine can reach; a real one needs http.public_url", h.home)
	}
	return engine.Wait("waiting for cloud-init to phone home to %s", h.home)
}
