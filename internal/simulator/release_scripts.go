package simulator

import (
	"net/http"
	"slices"
	"time"
)

const releaseScriptTime = 2 * time.Minute

type releaseScript struct {
	Name string   `json:"name"`
	Tags []string `json:"tags"`
}

// releaseRun is what a machine's latest release was asked to run, and what the latest one that ran scripts did run.
type releaseRun struct {
	scriptsAsked, scriptsRun []string
	scriptsOnly              bool // there is no erase
}

// AddReleaseScript uploads a script that a release may ask for by its name or a tag. Only 3.7 has them.
func (m *MAAS) AddReleaseScript(name string, tags ...string) {
	m.locked(func() { m.releaseScripts = append(m.releaseScripts, releaseScript{name, copyOf(tags)}) })
}

// listScripts knows only release scripts, and only their names and tags.
func (c *call) listScripts() (any, error) {
	if !c.v37 || c.get("type") != "release" {
		return nil, refuse(http.StatusBadRequest, "The simulator lists only release scripts.")
	}
	return copyOf(c.releaseScripts), nil
}

// askedScripts resolves a release's names and tags. 3.4 ignores them.
func (c *call) askedScripts() (names []string, err error) {
	if !c.v37 {
		return nil, nil
	}
	for _, word := range words(c.get("scripts")) {
		found := filter(c.releaseScripts, func(s releaseScript) bool { return s.Name == word || slices.Contains(s.Tags, word) })
		if len(found) == 0 {
			return nil, invalid("scripts", "Select a valid choice. %s is not one of the available choices.", word)
		}
		for _, script := range found {
			names = append(without(names, script.Name), script.Name)
		}
	}
	return names, nil
}

// runReleaseScripts is a release that runs scripts and does not erase. An erase fault makes them fail.
func (r *run) runReleaseScripts() {
	mc := r.mc
	r.then(releaseScriptTime, func() {
		if mc.faults[faultErase] {
			r.log(mc, levelInfo, "Script", mc.scriptsAsked[0]+" failed")
			r.fail(mc, "Failed to release machine.")
			return
		}
		mc.scriptsRun = mc.scriptsAsked
		r.log(mc, levelInfo, "Release scripts executed successfully.", "")
		r.startReleasing(mc)
	})
}
