package handlers

import (
	"context"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/planner"
)

// completeBMC gives MAAS the power control that it lacks. Credentials that it has are kept.
func (h *commissionHandler) completeBMC(ctx context.Context, t *engine.Task, record *model.MachineRecord) error {
	if t.Intent.Request.BMC == nil {
		return nil
	}
	bmc, err := h.bmc(ctx, t.Intent)
	if err != nil {
		return err
	}
	switch power := model.Deref(record.Power); {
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
	if err := h.fleet.Write(ctx, record.SystemID, func() (*model.Machine, error) { return h.maas.SetBMC(ctx, record.SystemID, bmc) }); err != nil {
		return err
	}
	_, err = h.fleet.ReadPower(ctx, record.SystemID)
	return err
}

// bmc is the intent's BMC with its login filled in.
func (h *commissionHandler) bmc(ctx context.Context, intent *model.Intent) (api.BMC, error) {
	r, err := planner.WholeRequest(ctx, h.store, intent)
	bmc := model.Deref(r.BMC)
	if err != nil || bmc.Credentials == "" {
		return bmc, err
	}
	login, known := h.credentials[bmc.Credentials]
	if !known {
		return bmc, model.Errorf(api.CodeNotFound, "the config no longer has the credentials %s", bmc.Credentials)
	}
	bmc.User, bmc.Password, bmc.Credentials = login.User, string(login.Password), ""
	return bmc, nil
}
