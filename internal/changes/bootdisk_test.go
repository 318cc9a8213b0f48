package changes_test

import (
	"testing"

	"github.com/maas-agent/maas-agent/internal/simulator"
)

// MAAS refuses a boot disk that is whole in a RAID or a volume group.
func TestBootDiskMovesToAFormerMember(t *testing.T) {
	const bootElsewhere = `
storage:
  layout: blank
  disks:
    - {name: sdb, boot: true, partitions: [{size: 512MiB, fs: fat32, mount: /boot/efi}, {fs: ext4, mount: /}]}
    - {name: sda}
  volume_groups: [{name: vg0, devices: [sda], volumes: [{name: data, fs: xfs, mount: /srv}]}]`
	for _, then := range []string{`{}`, `storage: {layout: flat, disks: [{name: sda, boot: true}]}`, `storage: {layout: lvm, layout_options: {vg_name: sys}, disks: [{name: sda, boot: true}]}`} {
		onBothVersions(t, simulator.Server{}, func(t *testing.T, s *site) {
			start := s.state()
			s.set(bootElsewhere)
			s.set(then)
			equal(t, "kept", s.restore(true), nil)
			equal(t, "the restored state", s.state(), start)
		})
	}
}
