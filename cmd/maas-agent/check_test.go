package main

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

func TestCheckRefusesPoliciesThatCanNeverApply(t *testing.T) {
	check := func(glob, rule string) outcome {
		dir := t.TempDir()
		config := filepath.Join(dir, "agent.yaml")
		policy := "name: no-gpu\ntrigger: allocate\ndeny: reserved\nwhen: " + strconv.Quote(rule)
		must(t, os.WriteFile(filepath.Join(dir, "site.yml"), []byte(policy), 0o600))
		must(t, os.WriteFile(filepath.Join(dir, ".hidden.yaml"), nil, 0o600))
		must(t, os.WriteFile(config, []byte("callers: {ci: {}, shop: {}}\npolicy_files: [site.yml, '"+glob+"']"), 0o600))
		return invoke(t.Context(), "", "check", "--config", config, "--nats-url", startFakeAgent(t, byCount).url)
	}
	// MAAS's address is not set, so each check as a whole fails.
	for _, glob := range []string{"*.json", "polices/*.yml", "*hidden.yaml"} {
		check(glob, "true").expect(t, exitFailed, "FAILED policies", glob+" matches no file")
	}
	for _, rule := range []string{
		`intent.caller == "CI"`, `"CI" != intent.caller`, `machine.memory > 1 && !(allocation.caller in ["shop", "CI"])`,
		`intent.caller in {"CI": 1}`, `machine.tags.exists(tag, tag == "gpu" && intent.caller == "CI")`,
	} {
		check("*.yml", rule).expect(t, exitFailed, "FAILED policies", `site.yml:4: when: there is no caller "CI"`)
	}
	for _, rule := range []string{
		`intent.caller == "ci"`, `intent.caller in ["", "shop"]`, `intent.labels.caller == "anyone"`,
		`intent.caller == machine.pool`, `intent.caller in machine.tags`, `has(intent.caller) && machine.owner == "admin"`,
	} {
		check("*.yml", rule).expect(t, exitFailed, "ok policies 1 loaded")
	}
}
