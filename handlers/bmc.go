package handlers

import (
	"context"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/model"
)

// completeBMC gives MAAS the power control that it lacks. Credentials that it has are kept.
func (h *handlers) completeBMC(ctx context.Context, t *engine.Task, record *model.MachineRecord) error {
	if t.Intent.Request.BMC == nil {
		return nil
	}
	bmc, err := h.bmc(ctx, t.Intent)
	if err != nil {
		return err
	}
	switch power := deref(record.Power); {
	case (record.PowerType == "" || record.PowerType == "manual" && bmc.Address != "") && bmc.Type != "":
	case power.Host != "" && !power.HasLogin && bmc.Password != "":
		bmc = api.BMC{Type: record.PowerType, User: bmc.User, Password: bmc.Password}
	case placeholderOf(t).SystemID != "" && record.PowerType == "redfish" && power.Node == nil && fleet.PowerOf(bmc).Node["node_id"] != "":
		// A server enlists without its node id, and MAAS would then power the first system at that address.
		bmc = api.BMC{Type: record.PowerType, Parameters: map[string]api.Scalar{"node_id": api.Scalar(fleet.PowerOf(bmc).Node["node_id"])}}
	default:
		return nil
	}
	t.Try.Rounds++
	if err := t.Save(ctx); err != nil {
		return err
	}
	if err := h.Fleet.Write(ctx, record.SystemID, func() (*model.Machine, error) { return h.MAAS.SetBMC(ctx, record.SystemID, bmc) }); err != nil {
		return err
	}
	_, err = h.Fleet.ReadPower(ctx, record.SystemID)
	return err
}

// bmc is the intent's BMC with its login filled in.
func (h *handlers) bmc(ctx context.Context, intent *model.Intent) (api.BMC, error) {
	r, err := h.wholeRequest(ctx, intent)
	bmc := deref(r.BMC)
	if err != nil || bmc.Credentials == "" {
		return bmc, err
	}
	login, known := h.config.Credentials[bmc.Credentials]
	if !known {
		return bmc, model.Errorf(api.CodeNotFound, "the config no longer has the credentials %s", bmc.Credentials)
	}
	bmc.User, bmc.Password, bmc.Credentials = login.User, string(login.Password), ""
	return bmc, nil
}
