package planner

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/render"
	"github.com/maas-agent/maas-agent/internal/scheduler"
)

// Warm drafts the handover of ready machines to as many of an order's first members as it can. It says why not to the others.
func (p *Chooser) Warm(ctx context.Context, o Order, ready []*model.MachineRecord) (drafts []*Draft, why string, err error) {
	var candidates []scheduler.Candidate
	o.ID = cmp.Or(o.ID, o.Intent.ID())
	r := p.request(o)
	for _, record := range ready {
		c := scheduler.Candidate{Facts: &record.Machine, Public: record.Public()}
		switch kept, loan := p.queue.KeptFrom(r, record.SystemID); {
		case !p.owner.LooksOurs(record), slices.Contains(o.Exclude, record.SystemID):
			continue
		case p.owner.HasOthersData(record, p.PartyOf(o)):
			c.Unavailable = "not erased of another caller's data"
		case p.queue.GivingWay(record.SystemID, o.ID):
			c.Unavailable = "giving way to another request"
		case kept:
			c.Unavailable, c.Loan = keptForAnother, loan
		}
		candidates = append(candidates, c)
	}
	want, chosen := p.want(o), []scheduler.Candidate(nil)
	why = fmt.Sprintf("it has %d ready", len(candidates))
	for count := min(len(o.Members), len(candidates)); count > 0 && chosen == nil; count-- {
		want.Slots = want.Slots[:count]
		result, err := scheduler.Choose(want, candidates)
		if err != nil {
			return nil, "", err
		}
		if chosen = result.Chosen; result.Shortfall != nil {
			why = result.Shortfall.Message
		}
	}
	if chosen == nil {
		return nil, why, nil
	}
	var ids []string
	for _, c := range chosen {
		ids = append(ids, c.Facts.SystemID)
	}
	if drafts, err = p.DraftChosen(ctx, o, ids); err != nil {
		return nil, "", err
	}
	noteLoans(drafts, chosen)
	for _, d := range drafts {
		// A layout that cannot be seen is a policy's, since the request has none, and was made on the way into stock.
		d.Changes = slices.DeleteFunc(d.Changes, func(change model.Change) bool { return change.Once })
		if at := slices.IndexFunc(d.Changes, func(change model.Change) bool { return change.AtInstallation() || change.Op == model.OpTagInterface }); at >= 0 {
			return nil, "it takes an installation to " + strings.Replace(d.Changes[at].What, "kernel_opts", "set kernel_opts", 1), nil
		}
		d.Task.Set.Interfaces, d.Task.Set.Storage, d.Task.Set.KernelOpts, d.WillAllocate = nil, nil, nil, false
		d.Task.Warm, d.Task.Token, d.Steps = true, d.Record.Hold.Token, []string{"take", "hand-over"}
	}
	return drafts, why, nil
}

// Cold is a member with a stock's spec under its own.
func Cold(member model.Member, spec api.Request) model.Member {
	member.Matches = append(overlay(model.Deref(spec.Match), member.Matches[0]), member.Matches[1:]...)
	member.Set = render.Merge(render.Numbered(model.Deref(spec.Set)), member.Set)
	return member
}

// DeploymentFrom is an intent's deployment with a stock's spec under it.
func DeploymentFrom(intent *model.Intent, stock *model.Allocation) model.Deployment {
	own, spec := DeploymentOf(intent), DeploymentOf(&model.Intent{Request: *stock.Spec})
	if own.Series == "" || strings.EqualFold(own.Series, spec.Series) {
		own.Series, own.Kernel = spec.Series, cmp.Or(own.Kernel, spec.Kernel)
	}
	own.Options = slices.Sorted(slices.Values(model.With(own.Options, model.Without(spec.Options, OptionStock, OptionWaitForBoot)...)))
	if stock.Spec.UserData != "" || stock.Spec.LicenseKey != "" || len(stock.Spec.SSHKeys) > 0 {
		own.From = stock.Name
	}
	return own
}

// NeedsInstallation says why no machine in a stock, which runs that series and kernel, could be made what a request, given whole, asks for, or "".
func NeedsInstallation(ctx context.Context, client *maas.Client, r api.Request, stock *model.Allocation, series, kernel string) (string, error) {
	for _, member := range append([]api.Member{{UserData: r.UserData, Set: r.Set}}, r.Members...) {
		switch set := model.Deref(member.Set); {
		case member.UserData != "" && !strings.HasPrefix(member.UserData, "#!"):
			return "user_data that is not a script takes an installation", nil
		case set.Storage != nil, len(set.Interfaces)+len(member.Addresses) > 0:
			return "disks and interfaces take an installation", nil
		}
	}
	asked, has := DeploymentOf(&model.Intent{Request: r}), DeploymentOf(&model.Intent{Request: *stock.Spec})
	if options := model.Without(asked.Options, append(has.Options, OptionWaitForBoot)...); len(options) > 0 {
		return options[0] + " takes an installation", nil
	}
	if r.LicenseKey != "" {
		return "license_key takes an installation", nil
	}
	if r.HWEKernel != "" && r.HWEKernel != kernel {
		return "it runs the kernel " + kernel, nil
	}
	if r.DistroSeries != "" && r.DistroSeries != series {
		if image, err := client.FindImage(ctx, r.DistroSeries); err != nil || image.Series != series {
			return "it runs " + series, err
		}
	}
	return "", nil
}

// FreeIndex is the lowest that no member of an allocation has, or is about to.
func (p *Chooser) FreeIndex(allocation string) (index int) {
	members := p.membersOf(allocation)
	for slices.ContainsFunc(members, func(member model.Member) bool { return member.Index == index }) {
		index++
	}
	return index
}
