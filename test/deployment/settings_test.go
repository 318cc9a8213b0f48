package deployment

import (
	"slices"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

func TestLaterOptionsAreUnsupportedOnAnOlderMAAS(t *testing.T) {
	runOn(t, "3.4", 2, func(w world) {
		w.deployed(``)
		w.refused("", `{kind: deploy, match: {}, enable_kernel_crash_dump: true}`, api.CodeUnsupported, "MAAS 3.6")
		w.refused("", spec(`count: 1, enable_kernel_crash_dump: true`), api.CodeUnsupported, "MAAS 3.6")
		w.refused("", `{kind: release, allocation: web, scripts: [reset-firmware]}`, api.CodeUnsupported, "MAAS 3.5")
	})
}

func TestStorageSettingsReachADeploymentAndAreRestored(t *testing.T) {
	runOn(t, "3.4", 1, func(w world) {
		w.MAAS.AddImage("esxi/7.0")
		was := w.Machine(w.ids[0])
		for fields, shows := range map[string]string{
			`distro_series: esxi/7.0, set: {storage: {layout: vmfs7}}`:                                                                                "datastore1",
			`set: {storage: {disks: [{name: sdb, tags: [osd]}], bcaches: [{name: b, backing_device: sdb, cache_device: sdc, fs: xfs, mount: /srv}]}}`: "writethrough through sdc",
		} {
			m := w.Machine(w.Must(`{kind: deploy, allocation: web, match: {}, %s}`, fields).Machines[0].SystemID)
			w.expect(strings.Contains(m.Storage, shows), shows, m.Storage)
			w.Must(`{kind: release, allocation: web}`)
			w.expect(w.Machine(was.SystemID).Storage == was.Storage, "the first layout", w.Machine(was.SystemID).Storage)
		}
		w.expect(len(w.calls("add_tag")) == 1 && len(w.calls("remove_tag")) == 1, "the disk tagged and untagged", w.Writes())
	})
}

func TestApplyReinstallsOnlyForWhatNeedsIt(t *testing.T) {
	runOn(t, "3.7", 2, func(w world) {
		const base = `count: 1, protect: false, `
		first := w.apply(base + `set: {kernel_opts: quiet}`).Machines[0].SystemID
		w.plans("keep", base+`set: {kernel_opts: quiet}`)
		w.refused("", `{kind: configure, allocation: w, set: {kernel_opts: loud}}`, api.CodeWrongState, "only when it is installed")

		const tagged = base + `set: {kernel_opts: quiet, interfaces: [{name: eth1, tags: [sriov]}]}`
		w.plans("update", tagged)
		w.apply(tagged)
		w.plans("keep", tagged)
		m := w.Machine(first)
		w.expect(m.Deployments == 1 && m.KernelOptions == "quiet" && strings.Contains(m.Network, "tags=sriov"), "the tag in place", m)

		const dumping = base + `enable_kernel_crash_dump: true, set: {kernel_opts: iommu=pt, interfaces: [{name: eth1, tags: [sriov]}]}`
		w.apply(dumping)
		w.plans("keep", dumping)
		m = w.Machine(first)
		w.expect(m.Deployments == 2 && m.KernelOptions == "iommu=pt" && m.CrashDump, "a reinstall", m)

		w.Must(`{kind: replace, machine: {system_id: %s}}`, first)
		m = w.members()[0]
		w.expect(m.SystemID != first && m.KernelOptions == "iommu=pt" && m.CrashDump && strings.Contains(m.Network, "tags=sriov"), "the same on the replacement", m)
		w.plans("keep", dumping)

		w.apply(base + `enable_kernel_crash_dump: true`)
		m = w.members()[0]
		w.expect(m.Deployments == 2 && m.KernelOptions == "", "a reinstall without the options", m)
		w.Must(`{kind: release, allocation: w}`)
		m = w.Machine(m.SystemID)
		w.expect(len(m.Tags) == 0 && !strings.Contains(m.Network, "tags="), "no tag left", m)
	})
}

func TestACrashDumpThatMAASWouldDropIsRefused(t *testing.T) {
	runOn(t, "3.7", 0, func(w world) {
		w.MAAS.AddReady(simulator.Server{CPUs: 2})
		w.refused("", `{kind: deploy, match: {}, enable_kernel_crash_dump: true}`, api.CodeHardwareMismatch, "2 cores")
	})
}

func TestALicenseKeyGoesOnlyToMAAS(t *testing.T) {
	const key, other = "AAAAA-BBBBB-CCCCC-DDDDD-EEEEE", "ZZZZZ-BBBBB-CCCCC-DDDDD-EEEEE"
	const fields = `count: 1, protect: false, distro_series: win2019, license_key: %s`
	runOn(t, "3.4", 4, func(w world) {
		w.MAAS.AddImage("windows/win2019")
		licensed := func(m simulator.Snapshot) string { return m.DeployOptions.Get("license_key") }
		w.refused("", `{kind: deploy, match: {}, distro_series: noble, license_key: `+key+`}`, api.CodeInvalid, "only for Windows")
		id := w.deployed(`distro_series: win2019, license_key: ` + key)
		w.expect(licensed(w.Machine(id)) == key, "the key in the deploy call")
		w.refused("", `{kind: deploy, allocation: web, distro_series: win2019, license_key: `+other+`}`, api.CodeWrongState, "license_key")

		first := w.apply(fields, key).Machines[0].SystemID
		w.plans("keep", fields, key)
		plan := w.plans("reinstall", fields, other)
		applied := w.apply(fields, other)
		w.has("keys", other, licensed)
		w.Restart()
		w.Must(`{kind: replace, machine: {system_id: %s}, user_data: "#!/bin/sh"}`, first)
		w.has("keys", other, licensed)
		w.refused("", `{kind: replace, machine: {system_id: `+id+`}}`, api.CodeWrongState, "give it as license_key")
		next := w.Must(`{kind: replace, machine: {system_id: %s}, license_key: %s}`, id, key).Machines[0].SystemID
		w.expect(licensed(w.Machine(next)) == key, "the key that was given")
		shown := sitetest.Show([]any{plan, applied, w.Intent("web"), w.Allocation("w"), w.Known(id), w.Site().Store.Intents.All()}) + w.Log()
		w.expect(!strings.Contains(shown, "BBBBB"), "the key nowhere else", shown)
	})
}

func TestReleaseScripts(t *testing.T) {
	runOn(t, "3.7", 1, func(w world) {
		w.MAAS.AddReleaseScript("reset-firmware")
		w.MAAS.AddReleaseScript("clear-tpm", "security")
		id := w.deployed(``)
		w.refused("", `{kind: release, allocation: web, scripts: [reset]}`, api.CodeNotFound, "reset")
		w.Must(`{kind: release, allocation: web, scripts: [reset-firmware, security]}`)
		m := w.Machine(id)
		w.expect(m.Status == "ready" && m.Erases == 0 && slices.Equal(m.ReleaseScripts, []string{"reset-firmware", "clear-tpm"}), "both scripts and no erase", m)
		w.refused("", `{kind: release, allocation: web, scripts: [security]}`, api.CodeWrongState, "no script was run")

		w.Must(`{kind: deploy, allocation: db, match: {}}`)
		w.fault(id, "erase")
		w.Failed(w.Do(`{kind: release, allocation: db, scripts: [security]}`), api.CodeMAASFailed, "failed_releasing")
		w.MAAS.ClearFault(id)
		w.Must(`{kind: release, allocation: db, quick_erase: true, scripts: [security]}`)
		m = w.Machine(id)
		w.expect(m.Erases == 1 && slices.Equal(m.ReleaseScripts, []string{"clear-tpm"}), "one erase and the script", m)

		w.Must(`{kind: allocate, allocation: held, match: {}, mark: false}`)
		w.refused("", `{kind: release, allocation: held, scripts: [security]}`, api.CodeWrongState, "as a release begins")
	})
}
