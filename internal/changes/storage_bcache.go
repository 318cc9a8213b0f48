package changes

import (
	"cmp"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// cacheModes has the default first.
var cacheModes = []string{"writethrough", "writeback", "writearound"}

func inBcache(fs model.Filesystem) bool {
	return fs.Type == model.BcacheBacking || fs.Type == model.BcacheCache
}

func (s storageChecker) bcaches(entries []api.Bcache) {
	const taken = "%s is already partitioned, formatted or part of something else"
	caches := map[string]bool{}
	for i, entry := range entries {
		field := item("storage.bcaches", i)
		s.needed(field+".name", entry.Name, deviceForm)
		s.device(field, entry.Name, entry.Filesystem)
		s.oneOf(field+".cache_mode", entry.CacheMode, cacheModes...)
		s.needed(field+".backing_device", entry.BackingDevice, deviceForm)
		s.once(s.used, field+".backing_device", entry.BackingDevice, taken)
		if s.needed(field+".cache_device", entry.CacheDevice, deviceForm); !caches[entry.CacheDevice] {
			s.once(s.used, field+".cache_device", entry.CacheDevice, taken)
		}
		caches[entry.CacheDevice] = true
	}
}

// bcaches adds the entries. Claim turns a member's name into MAAS's, once.
func (b *builder) bcaches(entries []api.Bcache, claim func(field, member string) string) {
	cacheOf := map[string]string{}
	var caches []string
	for i, entry := range entries {
		if _, shared := cacheOf[entry.CacheDevice]; !shared {
			cacheOf[entry.CacheDevice] = claim(item("storage.bcaches", i)+".cache_device", entry.CacheDevice)
			caches = append(caches, cacheOf[entry.CacheDevice])
		}
	}
	for i, entry := range entries {
		field := item("storage.bcaches", i)
		want := model.Bcache{Backing: claim(field+".backing_device", entry.BackingDevice), Cache: cacheOf[entry.CacheDevice], Mode: cmp.Or(entry.CacheMode, cacheModes[0])}
		if b.err == nil && b.index(entry.Name) >= 0 {
			b.err = invalid(field+".name", "%s already has a device called %s", b.m.Hostname, entry.Name)
		}
		if b.err != nil {
			return
		}
		b.format(want.Backing, model.Filesystem{Type: model.BcacheBacking})
		b.format(want.Cache, model.Filesystem{Type: model.BcacheCache})
		b.stack = append(b.stack, model.Device{
			Kind: model.KindOther, Name: entry.Name, On: sorted(append([]string{want.Backing}, caches...)), Size: b.get(want.Backing).Size,
			Filesystem: filesystem(entry.Filesystem), Bcache: want,
		})
	}
}

// cutsBcache says that some members of the machine's bcaches would stay, while others go or are added.
// Since a machine does not show which cache is whose, they change all together or not at all.
func cutsBcache(now, others, described stack) bool {
	member := func(device model.Device) bool { return inBcache(device.Filesystem) }
	staying := len(where(others, member))
	gone := slices.ContainsFunc(now, func(device model.Device) bool { return device.Kind == model.KindOther && others.index(device.Name) < 0 })
	return staying > 0 && (gone || slices.ContainsFunc(described, member))
}

// setCaches has each bcache's mode and cache set in every plan, since neither can be seen on the machine.
func (r *storageDiff) setCaches(described stack) {
	for _, device := range described {
		if want := device.Bcache; want != (model.Bcache{}) {
			r.do(model.Change{Op: model.OpSetCache, Device: device, Once: true, What: "cache of " + device.Name, New: want.Mode + " on " + want.Cache})
		}
	}
}
