package handlers

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/changes"
	"github.com/maas-agent/maas-agent/internal/fleet"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/render"
)

// shape renders the drafts' sets and works out their changes, so that what cannot work fails before any write.
// barred reports whether another task has reserved a name.
func (h *handlers) shape(ctx context.Context, intent *model.Intent, barred func(lock string) bool, drafts ...*draft) error {
	checked := map[string]bool{}
	for {
		names, failure := h.renderAll(intent, barred, drafts)
		// Renaming logs nothing, so only MAAS knows whether a name is free now.
		names = slices.DeleteFunc(names, func(name string) bool { return checked[name] })
		if len(names) == 0 && failure != nil {
			return failure
		} else if len(names) == 0 {
			break
		}
		for _, name := range names {
			checked[name] = true
		}
		changed, err := h.checkNames(ctx, names, failure != nil)
		if err != nil {
			return err
		} else if !changed && failure == nil {
			break
		}
	}
	for _, d := range drafts {
		if name := d.task.Set.Hostname; name != "" {
			d.task.Locks = model.With(d.task.Locks, fleet.HostnameToken(name))
		}
		if err := h.planChanges(ctx, d); err != nil {
			return err
		}
	}
	return distinctAddresses(drafts)
}

// renderAll returns the new hostnames or, with an error, the name that may have been in the way.
func (h *handlers) renderAll(intent *model.Intent, barred func(lock string) bool, drafts []*draft) (names []string, err error) {
	given := map[string]bool{}
	if slices.ContainsFunc(drafts, func(d *draft) bool { return render.NumbersAddresses(d.set) }) {
		given = h.lingeringNames()
	}
	for _, d := range drafts {
		vars := h.vars(intent, d)
		var obstacle []string
		set, seq, err := render.Set(d.set, vars, func(name string) bool {
			if given[name] || barred(fleet.HostnameToken(name)) {
				return true
			}
			obstacle = []string{name}
			return h.Fleet.NameTaken(name, d.record.SystemID)
		})
		if err != nil {
			return obstacle, about(d.record, err)
		}
		for _, key := range []string{model.MarkKey, model.StampKey} {
			if _, clash := set.Annotations[key]; clash {
				return nil, model.Errorf(api.CodeInvalid, "set.annotations: %s is the agent's own mark", key)
			}
		}
		if vars.Seq = seq; d.chosen {
			if d.task.Member.Enforced, err = render.Freeze(d.enforced, vars); err != nil {
				return nil, about(d.record, err)
			}
		}
		d.task.Set, d.seq, given[set.Hostname] = set, seq, true
		if set.Hostname != "" && !strings.EqualFold(set.Hostname, d.record.Hostname) && set.Hostname != lastingName(d.record) {
			names = append(names, set.Hostname)
		}
	}
	return names, nil
}

// lingeringNames are those of machines that are being released. Such a machine gets its old name back at once,
// but keeps its static addresses until it is Ready, and whichever got its number next would want the same.
func (h *handlers) lingeringNames() map[string]bool {
	names := map[string]bool{}
	for _, record := range h.Store.Machines.All() {
		if record.Hold.Releasing() && record.Hold.Baseline.AddsAddress() {
			for _, name := range record.Hold.Baseline.Fields["hostname"].Ours {
				names[name] = true
			}
		}
	}
	return names
}

func distinctAddresses(drafts []*draft) error {
	owners := map[string]*draft{}
	for _, d := range drafts {
		for _, nic := range d.task.Set.Interfaces {
			for _, link := range nic.Links {
				if other := owners[link.Address]; other != nil && other != d && link.Address != "" {
					return model.Hinted(api.CodeInvalid, fmt.Sprintf(`give each member its own, or number them: {{ipAdd %q .Index}}`, link.Address),
						"set.interfaces: %s and %s would both get the address %s", other.record.Hostname, d.record.Hostname, link.Address)
				}
				owners[link.Address] = d
			}
		}
	}
	return nil
}

func (h *handlers) checkNames(ctx context.Context, names []string, taken bool) (changed bool, err error) {
	if taken {
		return true, h.Fleet.Read(ctx, h.Fleet.NameHolders(names[0])...)
	}
	found, err := h.Fleet.Search(ctx, maas.Filter{Hostnames: names})
	return len(found) > 0, err
}

func (h *handlers) planChanges(ctx context.Context, d *draft) (err error) {
	if reflect.ValueOf(d.set).IsZero() {
		return nil
	}
	if d.set.Hostname != "" {
		d.task.Member.Seq = d.seq
	}
	if d.changes, err = h.Changes(ctx, &d.record.Machine, d.task.Set); err != nil {
		return about(d.record, inSet(err))
	}
	if refusal := changes.Allowed(&d.record.Machine, d.changes); refusal != nil && !d.willAllocate {
		return about(d.record, refusal)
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

// reserved is shape's barred for a claim, which has no locks of its own yet.
func (h *handlers) reserved(lock string) bool { return h.Engine.LockedBy(lock) != "" }
