package handlers

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/planner"
	"github.com/maas-agent/maas-agent/internal/render"
)

// checkOptions refuses deploy options that MAAS would not carry out on a machine.
func (h *deployHandler) checkOptions(ctx context.Context, intent *model.Intent, d *planner.Draft, wanted model.Deployment) error {
	texts := h.drafter.Texts(intent)
	if _, err := texts.For(ctx, d.Task.Allocation, model.Member{}, wanted); err != nil {
		return err
	}
	return planner.CheckOptions(ctx, h.maas, &d.Record.Machine, wanted, texts.LicenseKey(wanted))
}

// checkUserData refuses a template that cannot be filled in for a machine.
func (h *deployHandler) checkUserData(ctx context.Context, intent *model.Intent, d *planner.Draft) error {
	if wanted := planner.DeploymentOf(intent); wanted.Template && d.Record.Status != model.StatusDeployed {
		text, err := h.drafter.Texts(intent).For(ctx, d.Task.Allocation, d.Task.Member, wanted)
		if err == nil {
			_, err = h.drafter.UserData(intent, &d.Task, d.Record, wanted, text)
		}
		return err
	}
	return nil
}

// checkSame refuses a deploy that asks a machine which is deployed, or on its way, for anything else than it has.
// What the intent leaves out may be anything.
func (h *deployHandler) checkSame(ctx context.Context, intent *model.Intent, d *planner.Draft) error {
	record := d.Record
	if record.Status != model.StatusDeployed && record.Status != model.StatusDeploying {
		return nil
	}
	r, wanted, texts := intent.Request, planner.DeploymentOf(intent), h.drafter.Texts(intent)
	var differences []string
	if r.DistroSeries != "" {
		image, err := h.maas.FindImage(ctx, r.DistroSeries)
		if err != nil {
			return err
		}
		if image.Series != record.DistroSeries || image.OSystem != cmp.Or(record.OSystem, image.OSystem) {
			differences = append(differences, fmt.Sprintf("distro_series %s, not %s", record.DistroSeries, r.DistroSeries))
		}
	}
	if r.HWEKernel != "" && r.HWEKernel != record.HWEKernel {
		differences = append(differences, fmt.Sprintf("hwe_kernel %s, not %s", cmp.Or(record.HWEKernel, "unset"), r.HWEKernel))
	}
	text, err := texts.For(ctx, d.Task.Allocation, model.Member{}, wanted)
	if text != "" && record.Held() {
		text, err = texts.For(ctx, d.Task.Allocation, d.Task.Member, wanted)
	}
	if err != nil {
		return err
	}
	wanted.UserData, wanted.License = texts.Digest(record.Hold, wanted, text), texts.LicenseDigest(record.Hold, wanted)
	differences = append(differences, otherOptions(d, wanted)...)
	if len(differences) > 0 {
		return model.Hinted(api.CodeWrongState, "to install it anew, send an apply; to deploy only another member, name that in machine",
			"%s is %s with %s", record.Hostname, record.Status, strings.Join(differences, "; "))
	}
	return nil
}

func otherOptions(d *planner.Draft, wanted model.Deployment) (differences []string) {
	has := d.Record.Hold.Deployment
	if has == nil {
		if wanted.UserData != "" || wanted.License != "" || len(wanted.Options) > 0 {
			d.Task.Note("the agent has no record of its user data and options, and this intent's were not applied")
		}
		if slices.Contains(wanted.Options, planner.OptionEphemeral) && !d.Record.Ephemeral {
			return []string{"no ephemeral"}
		}
		return nil
	}
	if wanted.UserData != "" && wanted.UserData != has.UserData {
		differences = append(differences, "other user_data")
	}
	if wanted.License != "" && wanted.License != has.License {
		differences = append(differences, "other license_key")
	}
	for _, option := range model.Without(wanted.Options, has.Options...) {
		differences = append(differences, "no "+option)
	}
	return differences
}

// checkSameSet refuses settings that a deploy would not give to a member that is Deployed.
func (h *deployHandler) checkSameSet(ctx context.Context, intent *model.Intent, record *model.MachineRecord) error {
	set, asked := intent.Request.Set, record.Hold.Member.Set
	if set == nil || record.Status != model.StatusDeployed || reflect.DeepEqual(render.Merge(asked, *set), render.Merge(asked)) {
		return nil
	}
	d := planner.Amend(record, set)
	d.WillAllocate = true // This lists the changes without judging them.
	if err := h.drafter.Render(ctx, intent, h.drafter.Locked, d); err != nil {
		return err
	}
	if at := slices.IndexFunc(d.Changes, func(change model.Change) bool { return !change.Once }); at >= 0 {
		return model.Hinted(api.CodeWrongState, "send a configure intent, or release it and deploy again",
			"%s is deployed already, and set differs in %s", record.Hostname, d.Changes[at].What)
	}
	return nil
}
