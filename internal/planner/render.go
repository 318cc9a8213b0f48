package planner

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/changes"
	"github.com/maas-agent/maas-agent/internal/engine"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/ownership"
	"github.com/maas-agent/maas-agent/internal/render"
)

// Render renders the drafts' sets and works out their changes, so that what cannot work fails before any write.
// barred reports whether another task has reserved a name.
func (p *Drafter) Render(ctx context.Context, intent *model.Intent, barred func(lock string) bool, drafts ...*Draft) error {
	if err := p.renderNamed(ctx, intent, barred, drafts); err != nil {
		return err
	}
	for _, d := range drafts {
		if err := p.planChanges(ctx, d); err != nil {
			return err
		}
	}
	return distinctAddresses(drafts)
}

func (p *Drafter) renderNamed(ctx context.Context, intent *model.Intent, barred func(lock string) bool, drafts []*Draft) error {
	checked := map[string]bool{}
	for {
		names, failure := p.renderAll(intent, barred, drafts)
		// Renaming logs nothing, so only MAAS knows whether a name is free now.
		names = slices.DeleteFunc(names, func(name string) bool { return checked[name] || engine.Rechecking(ctx) })
		if len(names) == 0 && failure != nil {
			return failure
		} else if len(names) == 0 {
			break
		}
		for _, name := range names {
			checked[name] = true
		}
		changed, err := p.checkNames(ctx, names, failure != nil)
		if err != nil {
			return err
		} else if !changed && failure == nil {
			break
		}
	}
	for _, d := range drafts {
		if name := d.Task.Set.Hostname; name != "" {
			d.Task.Locks = model.With(d.Task.Locks, fleet.HostnameToken(name))
		}
		if d.Set.Hostname != "" {
			d.Task.Member.Seq = d.seq
		}
	}
	return nil
}

// renderAll returns the new hostnames or, with an error, the name that may have been in the way.
func (p *Drafter) renderAll(intent *model.Intent, barred func(lock string) bool, drafts []*Draft) (names []string, err error) {
	given := map[string]bool{}
	if slices.ContainsFunc(drafts, func(d *Draft) bool { return render.NumbersAddresses(d.Set) }) {
		given = p.lingeringNames()
	}
	for _, d := range drafts {
		vars := p.vars(intent, d)
		var obstacle []string
		set, seq, err := render.Set(d.Set, vars, func(name string) bool {
			if given[name] || barred(fleet.HostnameToken(name)) {
				return true
			}
			obstacle = []string{name}
			return p.nameTaken(name, d)
		})
		if err != nil {
			return obstacle, about(d.Record, err)
		}
		for _, key := range []string{model.MarkKey, model.StampKey} {
			if _, clash := set.Annotations[key]; clash {
				return nil, model.Errorf(api.CodeInvalid, "set.annotations: %s is the agent's own mark", key)
			}
		}
		if vars.Seq = seq; d.chosen {
			if d.Task.Member.Enforced, err = render.Freeze(d.enforced, vars); err != nil {
				return nil, about(d.Record, err)
			}
		}
		d.Task.Set, d.seq, given[set.Hostname] = set, seq, true
		if set.Hostname != "" && !strings.EqualFold(set.Hostname, d.Record.Hostname) && set.Hostname != d.Record.LastingName() {
			names = append(names, set.Hostname)
		}
	}
	return names, nil
}

// nameTaken does not count the machine that the draft's replaces, if the agent may rename that.
func (p *Drafter) nameTaken(name string, d *Draft) bool {
	return slices.ContainsFunc(p.fleet.NameHolders(name), func(id string) bool {
		return id != d.Record.SystemID && (id != d.Task.Member.Replaces || !ownership.MayVacate(p.store.Machines.Get(id), d.Task.Allocation))
	})
}

// lingeringNames are those of machines that are being released. Such a machine gets its old name back at once,
// but keeps its static addresses until it is Ready, and whichever got its number next would want the same.
func (p *Drafter) lingeringNames() map[string]bool {
	names := map[string]bool{}
	for _, record := range p.store.Machines.All() {
		if record.Hold.Releasing() && record.Hold.Baseline.AddsAddress() {
			for _, name := range record.Hold.Baseline.Fields["hostname"].Ours {
				names[name] = true
			}
		}
	}
	return names
}

func distinctAddresses(drafts []*Draft) error {
	owners := map[string]*Draft{}
	for _, d := range drafts {
		for _, nic := range d.Task.Set.Interfaces {
			for _, link := range nic.Links {
				if other := owners[link.Address]; other != nil && other != d && link.Address != "" {
					return model.Hinted(api.CodeInvalid, fmt.Sprintf(`give each member its own, or number them: {{ipAdd %q .Index}}`, link.Address),
						"set.interfaces: %s and %s would both get the address %s", other.Record.Hostname, d.Record.Hostname, link.Address)
				}
				owners[link.Address] = d
			}
		}
	}
	return nil
}

func (p *Drafter) checkNames(ctx context.Context, names []string, taken bool) (changed bool, err error) {
	if taken {
		return true, p.fleet.Read(ctx, p.fleet.NameHolders(names[0])...)
	}
	found, err := p.fleet.SearchNames(ctx, names)
	return len(found) > 0, err
}

func (p *Drafter) planChanges(ctx context.Context, d *Draft) (err error) {
	if reflect.ValueOf(d.Set).IsZero() && reflect.ValueOf(d.Task.Set).IsZero() { // The latter also undoes what a spec has dropped.
		return nil
	}
	if d.Changes, err = ownership.Changes(ctx, p.fleet, &d.Record.Machine, d.Task.Set, d.Task.Member.Pins...); err != nil {
		return about(d.Record, inSet(err))
	}
	if refusal := changes.Allowed(&d.Record.Machine, d.Changes); refusal != nil && !d.WillAllocate {
		return about(d.Record, refusal)
	}
	return nil
}

// inSet gives an error about a part of a set the field's whole path.
func inSet(err error) error {
	failure, final := errors.AsType[*api.Error](err)
	if !final || failure.Field == "" {
		return err
	}
	placed := *failure
	placed.Field = "set." + failure.Field
	if placed.Code == api.CodeHardwareMismatch && placed.Hint == "" {
		placed.Hint = "change the set, or choose other hardware with match"
	}
	return &placed
}

// about makes sure that an error says which machine it is about.
func about(record *model.MachineRecord, err error) error {
	failure, final := errors.AsType[*api.Error](err)
	if !final || strings.Contains(failure.Message, record.Hostname) {
		return err
	}
	named := *failure
	named.Message = fmt.Sprintf("%s: %s", record.Hostname, failure.Message)
	return &named
}

// Locked is Render's barred for a claim, which has no locks of its own yet.
func (p *Drafter) Locked(lock string) bool { return p.engine.LockedBy(lock) != "" }
