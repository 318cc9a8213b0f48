package planner

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/cloudinit"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/request"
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
		if err == nil {
			err = CheckOptions(ctx, client, &d.Record.Machine, d.Deployment, texts.LicenseKey(d.Deployment))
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

// CheckOptions refuses a deployment's options that MAAS would refuse, or drop in silence, for a machine.
func CheckOptions(ctx context.Context, client *maas.Client, m *model.Machine, deployment model.Deployment, licenseKey string) error {
	if licenseKey != "" {
		var image maas.Image
		if deployment.Series != "" {
			var err error
			if image, err = client.FindImage(ctx, deployment.Series); err != nil {
				return err
			}
		}
		if image.OSystem != "windows" {
			return request.Invalid("license_key", "name a Windows image in distro_series, or leave it out", "MAAS takes one only for Windows")
		}
	}
	if !slices.Contains(deployment.Options, OptionCrashDump) {
		return nil
	}
	if err := client.Needs(ctx, OptionCrashDump, "3.6"); err != nil {
		return err
	}
	arch, _, _ := strings.Cut(m.Architecture, "/")
	if m.CPUCount < 4 || m.MemoryMiB < 6<<10 || m.MemoryMiB > 2<<20 || !slices.Contains([]string{"amd64", "arm64", "s390x"}, arch) {
		return model.Hinted(api.CodeHardwareMismatch, "ask for min_cpu_count: 4 and min_memory: 6144 in match",
			"%s needs amd64, arm64 or s390x, 4 cores, and 6 GiB to 2 TiB of memory; %s is %s with %d cores and %d MiB", OptionCrashDump, m.Hostname, arch, m.CPUCount, m.MemoryMiB)
	}
	return nil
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
