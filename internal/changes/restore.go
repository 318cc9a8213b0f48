package changes

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/maas-agent/maas-agent/internal/model"
)

// Restore lists the changes that put back what b holds, where m is still as we
// left it or on the way there or back. Kept says what is left, and why. Storage
// is judged rightly only on a Ready machine: MAAS shows other file systems while
// it is allocated, and none while it is being released.
func Restore(m *model.Machine, b *model.Baseline) (list []model.Change, kept []string) {
	if b == nil {
		return nil, nil
	}
	var left notes
	fields := left.undoAll("", b.Fields, fieldsOf(m))
	if b.Apart {
		for _, field := range keys(fields) {
			list = append(list, update(m, map[string]string{field: fields[field]})...)
		}
	} else {
		list = update(m, fields)
	}
	for _, tag := range keys(b.Tags) {
		if had := b.Tags[tag]; had != slices.Contains(m.Tags, tag) {
			list = append(list, retag(tag, had))
		}
	}
	if holdsAnnotations(m, b) {
		list = append(list, annotate(m, left.undoAll("annotation ", b.Annotations, m.Annotations))...)
	}
	interfaces, leftInterfaces := restoreNetwork(m, b.Interfaces)
	storage, leftStorage := restoreStorage(m, b)
	return slices.Concat(list, untagInterfaces(m, b), interfaces, storage, untagDisks(m, b.Storage.Tags)), slices.Concat(left, leftInterfaces, leftStorage)
}

// holdsAnnotations is false once a release has begun, since that clears them.
func holdsAnnotations(m *model.Machine, b *model.Baseline) bool {
	releasing := []model.Status{model.StatusReleasing, model.StatusFailedReleasing, model.StatusDiskErasing, model.StatusFailedDiskErasing}
	return m.Owner != "" && (b.Owner == "" || b.Owner == m.Owner) && !slices.Contains(releasing, m.Status)
}

// Keep gives up on a change of Restore's that MAAS has refused, say because the
// old hostname or address has been taken since, so that the rest can go on.
// Fields that were refused together are first tried one by one.
func Keep(prev *model.Baseline, refused model.Change) *model.Baseline {
	b := cloneBaseline(prev)
	switch {
	case refused.Op == model.OpUpdate && len(refused.Values) > 1:
		b.Apart = true
	case refused.Op == model.OpUpdate:
		for field := range refused.Values {
			delete(b.Fields, field)
		}
	case refused.Op == model.OpUntagInterface:
		b.InterfaceTags = nil
	case refused.Op == model.OpUntagDisk:
		b.Storage.Tags = nil
	case refused.AnyState():
		delete(b.Tags, refused.Name)
	case refused.NeedsOwner():
		b.Annotations = nil
	case refused.Network():
		keepInterface(b.Interfaces, refused)
		if prev != nil && reflect.DeepEqual(b.Interfaces, prev.Interfaces) {
			// No one interface accounts for the change, and it must not be listed again.
			b.Interfaces = nil
		}
	default:
		b.Storage, b.BootDisk = model.StorageBaseline{Tags: b.Storage.Tags}, model.Setting{}
	}
	return b
}

// notes says in words what a restore leaves.
type notes []string

func (n *notes) add(format string, args ...any) { *n = append(*n, fmt.Sprintf(format, args...)) }

// undo returns the old value if the present one is ours, and notes one that is someone else's.
func (n *notes) undo(what string, setting model.Setting, have string) (old string, changed bool) {
	if len(setting.Ours) == 0 || have == setting.Old {
		return "", false
	}
	if !slices.Contains(setting.Ours, have) {
		n.add("%s stays %.80q, since someone has changed it; it was %.80q", what, have, setting.Old)
		return "", false
	}
	return setting.Old, true
}

func (n *notes) undoAll(prefix string, settings map[string]model.Setting, have map[string]string) map[string]string {
	values := map[string]string{}
	for _, key := range keys(settings) {
		if old, changed := n.undo(prefix+key, settings[key], have[key]); changed {
			values[key] = old
		}
	}
	return values
}
