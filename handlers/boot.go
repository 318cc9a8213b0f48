package handlers

import (
	"cmp"
	"context"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/cloudinit"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/hold"
	"github.com/maas-agent/maas-agent/internal/model"
)

// userData is the member's own, or else the intent's. For wait_for: cloud-init it phones home with a new token, whose digest is returned.
func (h *handlers) userData(ctx context.Context, t *engine.Task, r api.Request) (data []byte, digest string, err error) {
	text := r.UserData
	if allocation := h.Store.Allocations.Get(t.Allocation); allocation != nil && len(allocation.Secrets) > 0 {
		secrets, err := h.secrets(ctx, t.Member.Source)
		if err != nil {
			return nil, "", err
		}
		text = cmp.Or(secrets.MemberUserData[t.Member.Position], text)
	}
	if r.WaitFor != api.WaitForCloudInit {
		return []byte(text), "", nil
	}
	token, digest := hold.NewBootToken(t.SystemID)
	data, err = cloudinit.AddPhoneHome([]byte(text), strings.TrimSuffix(h.config.HTTP.PublicURL, "/")+"/hooks/phone-home/"+token)
	return data, digest, err
}

func (h *handlers) awaitBoot(ctx context.Context, t *engine.Task) engine.Result {
	if t.Intent.Request.WaitFor != api.WaitForCloudInit || !t.Started || !t.Deployed {
		return engine.Skip()
	}
	record, err := h.Known(ctx, t.SystemID)
	if err == nil && !h.LooksOurs(record) {
		record, err = h.Confirm(ctx, t)
	}
	switch {
	case err != nil:
		return hold.Outcome(err)
	case record.Hold.Booted:
		return engine.Done()
	case record.Status != model.StatusDeployed:
		return refuse(api.CodeWrongState, "", "%s became %s before cloud-init had finished", record.Hostname, record.Status)
	}
	return engine.Wait("waiting for cloud-init to phone home")
}
