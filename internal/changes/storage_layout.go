package changes

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// MAAS's layouts.
const (
	blank  = "blank"
	flat   = "flat"
	lvm    = "lvm"
	bcache = "bcache"
	custom = "custom"
	vmfs6  = "vmfs6"
	vmfs7  = "vmfs7"
)

// The sizes in MAAS's layouts.
const (
	efiSize      = 512 * mib
	smallestBoot = 512 * mib
	smallestRoot = 3 * gib
)

var layoutOptions = map[string][]string{
	flat:   {"boot_size", "root_device", "root_size"},
	lvm:    {"boot_size", "root_device", "root_size", "vg_name", "lv_name", "lv_size"},
	bcache: {"boot_size", "root_device", "root_size", "cache_device", "cache_mode", "cache_size", "cache_no_part"},
	vmfs6:  {"root_device", "root_size"},
	vmfs7:  {"root_device", "root_size"},
}

// smallestESXiDisk is the least boot disk for each VMFS layout.
var smallestESXiDisk = map[string]int64{vmfs6: 10 * gib, vmfs7: 32 * gib}

// foreseeable says that a layout's result is known beforehand, and so can be recognised on a machine.
func foreseeable(want api.Storage) bool {
	return !slices.Contains([]string{custom, vmfs6, vmfs7}, want.Layout) && (want.Layout != bcache || len(want.LayoutOptions) == 0)
}

// layout is one of MAAS's layouts on a given boot disk.
type layout struct {
	name, boot string
	// options name disks as MAAS does.
	options map[string]string
}

// change returns the write that applies the layout, with what MAAS will build.
func (l layout) change(m *model.Machine, now stack) (model.Change, *api.Error) {
	change := model.Change{
		Op: model.OpLayout, Name: l.name, Values: map[string]string{},
		What: "storage layout", Old: now.summary(), New: strings.TrimSpace(l.name + " " + pairs(l.options, "=")),
	}
	if l.name == blank || l.name == custom {
		return change, nil
	}
	if l.boot == "" {
		return change, mismatch("storage.layout", "%s has no disks", m.Hostname)
	}
	for name, value := range l.options {
		change.Values[name] = value
	}
	b := &builder{m: m, stack: now.bare()}
	// size sends a size as bytes, since MAAS reads fewer units than we do.
	size := func(option string, whole, least int64) int64 {
		if l.options[option] == "" {
			return 0
		}
		bytes, _ := parseShare(l.options[option], whole)
		if bytes < least && b.err == nil {
			b.err = invalid("storage.layout_options."+option, "MAAS needs at least %s", sizeText(least))
		}
		change.Values[option] = strconv.FormatInt(bytes, 10)
		return bytes
	}
	room := b.get(l.boot).Size - efiSize
	bootSize, rootSize := size("boot_size", room, smallestBoot), size("root_size", room, smallestRoot)
	if b.err == nil && max(bootSize, smallestBoot)+max(rootSize, smallestRoot) > room {
		b.err = mismatch("storage.layout", "layout %s does not fit on the boot disk %s; %s", l.name, l.boot, diskInventory(m))
	}
	if least, forESXi := smallestESXiDisk[l.name]; forESXi {
		if b.get(l.boot).Size < least {
			return change, mismatch("storage.layout", "layout %s needs a boot disk of %s; %s", l.name, sizeText(least), diskInventory(m))
		}
		return change, b.err
	}
	l.addBoot(b, bootSize)
	rootFS := model.Filesystem{Type: "ext4", Label: "root", Mount: "/"}
	root := b.partition("storage.layout", cmp.Or(l.options["root_device"], l.boot), rootSize, model.Filesystem{})
	switch l.name {
	case flat:
		b.format(root, rootFS)
	case lvm:
		group := cmp.Or(l.options["vg_name"], "vgroot")
		b.group(group, []string{root})
		volumeSize := size("lv_size", b.free(m, model.GroupName(group)), smallestRoot)
		b.volume("storage.layout_options.lv_size", group, cmp.Or(l.options["lv_name"], "lvroot"), volumeSize, rootFS)
	case bcache:
		cache := cmp.Or(l.options["cache_device"], l.cacheDisk(m))
		if l.cacheDisk(m) == "" || cache == l.boot { // MAAS wants an SSD even if it is told to use another disk.
			return change, mismatch("storage.layout", "layout bcache needs an SSD besides the boot disk %s; %s", l.boot, diskInventory(m))
		}
		b.format(root, model.Filesystem{Type: model.BcacheBacking})
		cacheSize := size("cache_size", b.free(m, cache), alignment)
		cache = b.partition("storage.layout_options.cache_size", cache, cacheSize, model.Filesystem{Type: model.BcacheCache})
		b.stack = append(b.stack, model.Device{Kind: model.KindOther, Name: "bcache0", On: sorted([]string{root, cache}), Size: b.get(root).Size, Filesystem: rootFS})
	}
	change.Result = b.stack
	return change, b.err
}

func (l layout) addBoot(b *builder, size int64) {
	arch, _, _ := strings.Cut(b.m.Architecture, "/")
	bootFS := model.Filesystem{Type: "ext4", Label: "boot", Mount: "/boot"}
	switch uefi := b.m.BootMethod == "uefi"; {
	case uefi && arch != "ppc64el":
		b.partition("storage.layout", l.boot, efiSize, model.Filesystem{Type: "fat32", Label: "efi", Mount: efiMount})
	case !uefi && arch == "arm64" && l.name != bcache:
		size = cmp.Or(size, smallestBoot)
	}
	if l.name == bcache {
		size = cmp.Or(size, gib)
	}
	if size > 0 {
		b.partition("storage.layout_options.boot_size", l.boot, size, bootFS)
	}
}

// cacheDisk is the one that MAAS takes by itself: the smallest SSD but the boot disk.
func (l layout) cacheDisk(m *model.Machine) string {
	ssds := where(m.Storage.Devices, func(block model.BlockDevice) bool {
		return !block.Virtual && block.Name != l.boot && slices.Contains(block.Tags, "ssd")
	})
	if len(ssds) == 0 {
		return ""
	}
	return slices.MinFunc(ssds, func(a, b model.BlockDevice) int { return cmp.Compare(a.Size, b.Size) }).Name
}
