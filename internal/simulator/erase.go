package simulator

import (
	"net/http"
	"time"
)

// wipe is the options of MAAS's wipe script. With neither, it zeroes every disk.
type wipe struct{ secure, quick bool }

func (w wipe) String() string {
	switch {
	case w.secure && w.quick:
		return "secure quick"
	case w.secure:
		return "secure"
	case w.quick:
		return "quick"
	}
	return "zero"
}

// takes is for disks that have no secure erase of their own if quick is set too, and for disks that have one otherwise.
func (w wipe) takes() time.Duration {
	switch {
	case w.quick:
		return quickEraseTime
	case w.secure:
		return secureEraseTime
	}
	return fullEraseTime
}

// eraseSettings are the site's three.
type eraseSettings struct {
	forced bool
	wipe
}

func (s *eraseSettings) named(name string) *bool {
	return map[string]*bool{
		"enable_disk_erasing_on_release": &s.forced, "disk_erase_with_secure_erase": &s.secure, "disk_erase_with_quick_erase": &s.quick,
	}[name]
}

// setConfig knows only the erase settings and kernel_opts.
func (c *call) setConfig() (any, error) {
	if c.get("name") == "kernel_opts" {
		c.siteKernelOptions = c.get("value")
		return plainText("OK"), nil
	}
	setting := c.erasing.named(c.get("name"))
	if setting == nil {
		return nil, refuse(http.StatusBadRequest, "The simulator cannot set %s.", c.get("name"))
	}
	*setting = c.flag("value")
	return plainText("OK"), nil
}

// asksToErase is false on 3.4 for a method without erase itself.
func (c *call) asksToErase() bool {
	return c.flag("erase") || c.v37 && (c.flag("secure_erase") || c.flag("quick_erase"))
}

// chosenWipe is the request's on 3.4, with the site's for each flag that is not sent. Later versions take all from one of the two.
func (c *call) chosenWipe() wipe {
	asked := wipe{c.flag("secure_erase"), c.flag("quick_erase")}
	switch {
	case !c.v37:
		return wipe{asked.secure || !c.has("secure_erase") && c.erasing.secure, asked.quick || !c.has("quick_erase") && c.erasing.quick}
	case c.erasing.forced:
		return c.erasing.wipe
	}
	return asked
}

func (c *call) startErasing(mc *machine) (<-chan error, error) {
	before, during, request := mc.status, statusDiskErasing, "User erasing disk"
	if len(mc.scriptsAsked) > 0 || c.v37 && c.erasing.forced && c.asksToErase() { // wipe-disks is then listed twice, and passes for any other
		during, request = statusReleasing, "User releasing node"
	}
	if mc.wipe = c.chosenWipe(); c.v37 && !mc.scriptsOnly {
		mc.releaseResults = append(mc.releaseResults, newReleaseResult(c.nextID("scripts")))
	}
	c.logRequest(mc, request)
	c.setStatus(mc, during)
	if err := mc.checkIdle(restart); err != nil {
		c.setStatus(mc, statusFailedDiskErasing)
		if !before.in(statusBroken, statusFailedDiskErasing) { // MAAS trips over its own attempt to go back
			err = conflict("Invalid transition: Disk erasing -> %s.", before)
		}
		return nil, err
	}
	mc.wipeEpoch = mc.epoch
	return c.bootInto(mc), nil
}

func (r *run) erase() {
	mc := r.mc
	if mc.scriptsOnly {
		r.runReleaseScripts()
		return
	}
	r.then(mc.wipe.takes(), func() {
		asScript := mc.status == statusReleasing
		if mc.faults[faultErase] && asScript {
			mc.storeWipeResult(resultFailed, "")
			r.log(mc, levelInfo, "Script", "wipe-disks failed")
			r.fail(mc, "Failed to release machine.")
			return
		}
		if mc.faults[faultErase] {
			r.log(mc, levelDebug, "Node status event", "'cloudinit' running modules for final")
			r.fail(mc, "Failed to erase disks.")
			return
		}
		output := r.wipeDisks()
		if mc.counts.Erases++; asScript {
			mc.scriptsRun = mc.scriptsAsked
			mc.storeWipeResult(resultPassed, output)
			r.log(mc, levelDebug, "Script result", "wipe-disks changed status from 'Running' to 'Passed'")
			r.log(mc, levelInfo, "Release scripts executed successfully.", "")
		} else {
			r.log(mc, levelInfo, "Disks erased", "")
		}
		r.log(mc, levelDebug, "User releasing node", "")
		r.startReleasing(mc)
	})
}

// wipeDisks returns the script's output. A quick wipe that fails shows nowhere else.
func (r *run) wipeDisks() string {
	const end = "All disks have been successfully wiped.\n"
	if r.mc.wipe.quick && r.mc.faults[faultQuickErase] {
		return "sda: failed to be quickly wiped.\n" + end
	}
	r.s.holdsData = false
	return end
}

// releaseResultJSON is the part of a set of release script results that tells how they went.
type releaseResultJSON struct {
	ID       int                 `json:"id"`
	TypeName string              `json:"type_name"`
	Results  [1]scriptResultJSON `json:"results"`
}

type scriptResultJSON struct {
	Name       string `json:"name"`
	Status     result `json:"status"`
	StatusName string `json:"status_name"`
	Output     []byte `json:"output,omitempty"`
}

func newReleaseResult(id int) releaseResultJSON {
	return releaseResultJSON{id, "Release", [1]scriptResultJSON{{"wipe-disks", resultPending, resultNames[resultPending], nil}}}
}

// storeWipeResult is for a machine that is Releasing. In Disk erasing the result stays pending.
func (mc *machine) storeWipeResult(outcome result, output string) {
	mc.releaseResults[len(mc.releaseResults)-1].Results[0] = scriptResultJSON{"wipe-disks", outcome, resultNames[outcome], []byte(output)}
}

// listResults knows only the results of tests and of release scripts.
func (c *call) listResults() (any, error) {
	if kind := c.get("type"); kind == "testing" || kind == "2" {
		return each(c.mc.testRuns, c.showTests), nil
	}
	if !c.v37 || c.get("type") != "release" {
		return nil, refuse(http.StatusBadRequest, "The simulator keeps only the results of tests and of release scripts.")
	}
	return each(c.mc.releaseResults, func(set releaseResultJSON) releaseResultJSON {
		if !c.has("include_output") {
			set.Results[0].Output = nil
		}
		return set
	}), nil
}
