package acceptance

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/api"
)

// setup gives one machine each kind of setting in turn. Each stage takes the machine, and gives it back.
type setup struct{ *wiping }

func TestSettings(t *testing.T) {
	eachWiping(t, func(w *wiping) []stage {
		s := setup{w}
		return []stage{
			{"NIC and kernel", s.nicAndKernel}, {"partitions", s.partitions}, {"RAID and LVM", s.raid}, {"bcache", s.bcache}, {"VMFS", s.vmfs},
			{"license key", s.licenseKey}, {"crash dump", s.crashDump}, {"release scripts", s.releaseScripts},
		}
	})
}

// try runs an allocate or deploy intent, and has check look at MAAS. Then it requires a release to put everything back.
func (s setup) try(t *testing.T, request api.Request, check func(record) map[string]bool) {
	t.Helper()
	request.ID, request.Match = "take-"+strings.ToLower(rand.Text()), &api.Match{SystemID: s.id}
	s.agent.succeed(t, request)
	m := s.maas.read(t, s.id)
	shows(t, m, check(m))
	// A machine's record does not show enough of a bcache or a datastore for the agent to find it unchanged.
	if set := request.Set; set != nil && (set.Storage == nil || set.Storage.Layout == "flat" && set.Storage.Bcaches == nil) {
		s.withoutWrites(t, func() {
			s.agent.succeed(t, api.Request{ID: request.ID + "-again", Kind: api.KindConfigure, Allocation: request.ID, Set: request.Set})
		})
	}
	s.agent.succeed(t, api.Request{ID: request.ID + "-release", Kind: api.KindRelease, Allocation: request.ID})
	s.expectAsBefore(t, s.id)
}

func allocateWith(storage api.Storage) api.Request {
	return api.Request{Kind: api.KindAllocate, Set: &api.Set{Storage: &storage}}
}

// dataDisks skips the test unless the machine has this many disks that can be named, besides its boot disk.
func (s setup) dataDisks(t *testing.T, count int) []device {
	m := s.maas.read(t, s.id)
	disks := slices.DeleteFunc(m.disks(), func(d device) bool { return d.Name == m.BootDisk.Name || d.IDPath == "" })
	if len(disks) < count {
		t.Skipf("the machine has %d data disks with an id_path, and this takes %d", len(disks), count)
	}
	return disks
}

// isShare allows for the partition table, and for MAAS's rounding.
func isShare(part, whole device, percent int64) bool {
	short := whole.Size*percent/100 - part.Size
	return short >= 0 && short < 32<<20
}

func (s setup) nicAndKernel(t *testing.T) {
	set := &api.Set{
		KernelOpts: new("test=" + s.name),
		Interfaces: []api.Interface{{Match: &api.NICMatch{Boot: new(true)}, Tags: []string{s.name}, AcceptRA: new(false)}},
	}
	s.try(t, api.Request{Kind: api.KindAllocate, Set: set}, func(m record) map[string]bool {
		options, err := s.maas.kernelOptions(t.Context())
		must(t, err)
		boot := m.bootNIC()
		return map[string]bool{
			"the kernel options": slices.ContainsFunc(m.Tags, func(tag string) bool { return options[tag] == *set.KernelOpts }),
			"the NIC's tag":      slices.Contains(boot.Tags, s.name),
			"accept_ra off":      boot.Params.AcceptRA != nil && !*boot.Params.AcceptRA,
		}
	})
}

func (s setup) partitions(t *testing.T) {
	disk := s.dataDisks(t, 1)[0]
	s.try(t, allocateWith(api.Storage{Layout: "flat", Disks: []api.Disk{{
		Match: &api.DiskMatch{IDPath: disk.IDPath}, Tags: []string{s.name},
		Partitions: []api.Partition{
			{Size: "25%", Filesystem: api.Filesystem{FS: "ext4", Label: "logs", Mount: "/srv/logs", MountOptions: "noatime"}},
			{Filesystem: api.Filesystem{FS: "xfs", Label: "data", Mount: "/srv/data"}},
		},
	}}}), func(m record) map[string]bool {
		now := m.Devices[slices.IndexFunc(m.Devices, func(d device) bool { return d.IDPath == disk.IDPath })]
		logs, data := m.mounted("/srv/logs"), m.mounted("/srv/data")
		return map[string]bool{
			"the disk's tag":         slices.Contains(now.Tags, s.name),
			"two partitions on it":   len(now.Partitions) == 2,
			"their filesystems":      logs.Filesystem == filesystem{"ext4", "logs", "/srv/logs", "noatime"} && data.Filesystem == filesystem{"xfs", "data", "/srv/data", ""},
			"a quarter and the rest": isShare(logs, disk, 25) && data.Size > disk.Size*74/100,
		}
	})
}

// twoDisks describes two data disks as a and b.
func twoDisks(disks []device) []api.Disk {
	return []api.Disk{{Name: "a", Match: &api.DiskMatch{IDPath: disks[0].IDPath}}, {Name: "b", Match: &api.DiskMatch{IDPath: disks[1].IDPath}}}
}

func (s setup) raid(t *testing.T) {
	disks := s.dataDisks(t, 2)[:2]
	s.try(t, allocateWith(api.Storage{
		Layout: "flat", Disks: twoDisks(disks), RAIDs: []api.RAID{{Name: "md0", Level: "1", Devices: []string{"a", "b"}}},
		VolumeGroups: []api.VolumeGroup{{Name: "vg0", Devices: []string{"md0"}, Volumes: []api.Volume{
			{Name: "half", Size: "50%", Filesystem: api.Filesystem{FS: "ext4", Label: "half", Mount: "/srv"}},
		}}},
	}), func(m record) map[string]bool {
		volume, smaller := m.mounted("/srv"), slices.MinFunc(disks, func(a, b device) int { return cmp.Compare(a.Size, b.Size) })
		return map[string]bool{"the volume": volume.Name == "vg0-half" && volume.Filesystem.Label == "half", "half of a mirror": isShare(volume, smaller, 50)}
	})
}

func (s setup) bcache(t *testing.T) {
	disks := s.dataDisks(t, 2)
	s.try(t, allocateWith(api.Storage{Layout: "flat", Disks: twoDisks(disks), Bcaches: []api.Bcache{
		{Name: "bcache0", BackingDevice: "a", CacheDevice: "b", CacheMode: "writeback", Filesystem: api.Filesystem{FS: "ext4", Mount: "/srv"}},
	}}), func(m record) map[string]bool {
		var bcaches []struct {
			Mode    string `json:"cache_mode"`
			Backing device `json:"backing_device"`
		}
		must(t, s.maas.call(t.Context(), http.MethodGet, "nodes/"+s.id+"/bcaches/", &bcaches))
		return map[string]bool{
			"the bcache": len(bcaches) == 1 && bcaches[0].Mode == "writeback" && bcaches[0].Backing.Name == disks[0].Name,
			"its mount":  m.mounted("/srv").Name == "bcache0",
		}
	})
}

func (s setup) vmfs(t *testing.T) {
	for _, layout := range []string{"vmfs6", "vmfs7"} {
		s.try(t, allocateWith(api.Storage{Layout: layout}), func(m record) map[string]bool {
			return map[string]bool{"a datastore for " + layout: m.mounted("/vmfs/volumes/datastore1").Name == "datastore1"}
		})
	}
}

func (s setup) licenseKey(t *testing.T) {
	image, key, given := strings.Cut(s.maas.windows, "=")
	if !given {
		t.Skip("name an image and its key with -windows")
	}
	s.try(t, api.Request{Kind: api.KindDeploy, DistroSeries: image, LicenseKey: key}, func(m record) map[string]bool {
		// MAAS refuses a malformed key, and never shows one.
		return map[string]bool{"Windows, deployed with the key": m.Status == "Deployed" && m.OS == "windows" && s.deployedWith(s.id, "license_key") == key}
	})
}

func (s setup) crashDump(t *testing.T) {
	request := api.Request{ID: "crash-dump", Kind: api.KindDeploy, Match: &api.Match{SystemID: s.id}, DistroSeries: *series, EnableKernelCrashDump: true}
	switch m := s.maas.read(t, s.id); {
	case !s.maas.atLeast(t, 6):
		s.withoutWrites(t, func() { s.agent.refuse(t, api.CodeUnsupported, request) })
	case m.CPUCount < 4 || m.Memory < 6<<10 || m.Memory > 2<<20:
		t.Skip("MAAS gives no crash dumps to a machine of this size")
	default:
		s.try(t, request, func(m record) map[string]bool { return map[string]bool{"crash dumps": m.CrashDump} })
	}
}

// releaseScripts names one that does not exist, which MAAS 3.4 would pass over in silence.
func (s setup) releaseScripts(t *testing.T) {
	code := api.CodeUnsupported
	if s.maas.atLeast(t, 5) {
		code = api.CodeNotFound
	}
	s.agent.succeed(t, api.Request{ID: allocation, Kind: api.KindAllocate, Match: &api.Match{SystemID: s.id}})
	s.agent.refuse(t, code, api.Request{ID: "scripts", Kind: api.KindRelease, Allocation: allocation, Scripts: []string{s.name}})
	s.expect(t, s.id, "Allocated")
	s.agent.succeed(t, api.Request{ID: "release", Kind: api.KindRelease, Allocation: allocation})
}
