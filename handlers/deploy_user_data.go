package handlers

import (
	"cmp"
	"context"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/cloudinit"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
)

// tokens are digests of those in one deploy call's user data.
type tokens struct {
	boot, service string
	// serviceState is how the service starts out.
	serviceState model.ServiceState
}

// userData is what the machine gets, with new tokens where it is to call the agent, and its license key. It fills in the deployment's digests.
func (h *deployHandler) userData(ctx context.Context, t *engine.Task, record *model.MachineRecord, deployment *model.Deployment) (data []byte, licenseKey string, digests tokens, err error) {
	texts := h.drafter.Texts(t.Intent)
	var parts [][]byte
	var add cloudinit.Additions
	include := func(allocation string, member model.Member, source model.Deployment) (text string) {
		if err != nil {
			return ""
		}
		if text, err = texts.For(ctx, allocation, member, source); err != nil {
			return ""
		}
		licenseKey = cmp.Or(texts.LicenseKey(source), licenseKey)
		var rendered string
		rendered, err = h.drafter.UserData(t.Intent, &t.Task, record, source, text)
		parts, add.SSHKeys = append(parts, []byte(rendered)), model.With(add.SSHKeys, texts.Keys(source)...)
		return text
	}
	if deployment.From != "" {
		stock := h.store.Allocations.Get(deployment.From)
		if !stock.IsStock() {
			return nil, "", digests, model.Errorf(api.CodeWrongState, "stock %s, whose user data it was to get, is gone", deployment.From)
		}
		include(stock.Name, model.Member{}, model.Deployment{Source: stock.SpecIntent, Template: stock.Spec.UserDataTemplate, Series: deployment.Series})
	}
	deployment.UserData = texts.Digest(record.Hold, *deployment, include(t.Allocation, t.Member, *deployment))
	inPlace := false
	if err == nil {
		inPlace, err = h.inPlaceOfWarm(ctx, t)
	}
	if inPlace {
		parts, digests.serviceState = parts[:len(parts)-1], model.ServiceClaimed // Its script comes with its claim.
	}
	deployment.License = texts.LicenseDigest(record.Hold, *deployment)
	if waitsForBoot(t) {
		var token string
		token, digests.boot = ownership.NewBootToken(t.SystemID)
		add.PhoneHome = h.home + "/hooks/phone-home/" + token
	}
	if (fillsStock(t) || inPlace) && err == nil {
		add.Service = &cloudinit.Service{URL: h.home}
		add.Service.Token, digests.service = ownership.NewBootToken(t.SystemID)
		add.Service.CACert, err = h.http.TrustedCert()
	}
	if err == nil {
		data, err = cloudinit.Join(parts, add)
	}
	return data, licenseKey, digests, err
}
