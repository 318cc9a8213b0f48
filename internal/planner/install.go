package planner

import (
	"cmp"
	"context"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/cloudinit"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
)

// CheckInstall refuses, before any machine is touched, the installations that MAAS would refuse half-way.
func (p *Drafter) CheckInstall(ctx context.Context, client *maas.Client, texts *Texts, differences []*Difference) error {
	var drafts []*Draft
	for _, d := range differences {
		drafts = append(drafts, d.Draft)
		if series := d.Deployment.Series; series != "" {
			image, err := client.FindImage(ctx, series)
			if err != nil {
				return err
			}
			if refusal := image.Check(d.Record.Architecture, d.Deployment.Kernel); refusal != nil {
				return refusal
			}
		}
		text, err := texts.For(ctx, d.Task.Allocation, d.Task.Member, d.Deployment)
		if err == nil {
			text, err = p.UserData(texts.intent, &d.Task, d.Record, d.Deployment, text)
		}
		if err == nil && slices.Contains(d.Deployment.Options, OptionWaitForBoot) {
			_, err = cloudinit.Join([][]byte{[]byte(text)}, cloudinit.Additions{PhoneHome: "http://agent"})
		}
		if err != nil {
			return err
		}
	}
	return cmp.Or(distinctAddresses(drafts), p.checkAddresses(ctx, client, drafts))
}

// checkAddresses refuses a static address that MAAS has given to something else.
func (p *Drafter) checkAddresses(ctx context.Context, client *maas.Client, drafts []*Draft) error {
	if engine.Rechecking(ctx) {
		return nil
	}
	inUse := map[int]*maas.Addresses{}
	for _, d := range drafts {
		for _, change := range d.Changes {
			link := change.Link
			if change.Op != model.OpLink || link.Address == "" {
				continue
			}
			if inUse[link.SubnetID] == nil {
				var err error
				if inUse[link.SubnetID], err = client.AddressesInUse(ctx, link.SubnetID); err != nil {
					return err
				}
			}
			why, holder := inUse[link.SubnetID].Taken(link.Address)
			replaced := holder == d.Task.Member.Replaces && ownership.MayVacate(p.store.Machines.Get(holder), d.Task.Allocation)
			pinned := slices.ContainsFunc(d.Task.Member.Pins, func(pin model.Pin) bool { return pin.Link.Address == link.Address })
			if why != "" && holder != d.Record.SystemID && !replaced && !pinned {
				return model.Hinted(api.CodeWrongState, "choose another address, or free that one in MAAS",
					"%s cannot have the address %s: %s", cmp.Or(d.Task.Set.Hostname, d.Record.Hostname), link.Address, why)
			}
		}
	}
	return nil
}
