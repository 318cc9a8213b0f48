package changes

import (
	"maps"
	"slices"

	"github.com/maas-agent/maas-agent/internal/model"
)

// Remember returns prev with a list added that is about to be applied to m. It
// must be saved first: it holds the first old values, and every value that the
// list may leave if it is cut off.
func Remember(prev *model.Baseline, m *model.Machine, list []model.Change) *model.Baseline {
	list = where(list, func(change model.Change) bool { return !change.Creates() })
	if len(list) == 0 {
		return prev
	}
	b := cloneBaseline(prev)
	for _, change := range list {
		switch change.Op {
		case model.OpUpdate:
			b.Fields = withValues(b.Fields, fieldsOf(m), change.Values)
		case model.OpAnnotate:
			b.Annotations, b.Owner = withValues(b.Annotations, m.Annotations, change.Values), m.Owner
		case model.OpBootDisk:
			b.BootDisk = withValue(b.BootDisk, bootDisk(m), change.Device.Name)
		case model.OpTag, model.OpUntag, model.OpKernelOpts:
			if b.Tags == nil {
				b.Tags = map[string]bool{}
			}
			if _, known := b.Tags[change.Name]; !known {
				b.Tags[change.Name] = slices.Contains(m.Tags, change.Name)
			}
		}
	}
	b.Interfaces = rememberNetwork(b.Interfaces, m, where(list, model.Change.Network))
	b.InterfaceTags = rememberInterfaceTags(b.InterfaceTags, m, list)
	b.Storage = rememberStorage(b.Storage, m, where(list, model.Change.Storage))
	return b
}

// cloneBaseline copies the maps, but not what they hold.
func cloneBaseline(prev *model.Baseline) *model.Baseline {
	if prev == nil {
		return &model.Baseline{}
	}
	b := *prev
	b.Fields, b.Tags, b.Annotations, b.Interfaces = maps.Clone(b.Fields), maps.Clone(b.Tags), maps.Clone(b.Annotations), maps.Clone(b.Interfaces)
	return &b
}

func withValues(settings map[string]model.Setting, have, values map[string]string) map[string]model.Setting {
	if settings == nil {
		settings = map[string]model.Setting{}
	}
	for key, value := range values {
		settings[key] = withValue(settings[key], have[key], value)
	}
	return settings
}

func withValue(setting model.Setting, have, value string) model.Setting {
	if len(setting.Ours) == 0 {
		setting.Old = have
	}
	// Until the write is made, the value from our last one is still there.
	setting.Ours = sorted(append(where(setting.Ours, func(ours string) bool { return ours == have }), value))
	return setting
}
