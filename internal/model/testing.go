package model

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/maas-agent/maas-agent/api"
)

// HasSystem is Running for whoever would stop or wipe the machine: a system stays on it through its tests.
func (r *MachineRecord) HasSystem() bool {
	return r.Running() || r.OSystem != "" && (r.Status == StatusTesting || r.Status == StatusFailedTesting)
}

// CheckTests refuses scripts and parameters that MAAS would take for something else.
func CheckTests(scripts []string, parameters map[string]api.Scalar) *api.Error {
	invalid := func(field, why string) *api.Error {
		return &api.Error{Code: api.CodeInvalid, Field: field, Message: field + ": " + why}
	}
	if at := slices.IndexFunc(scripts, func(name string) bool {
		return strings.TrimSpace(name) == "" || name == "none" || strings.Contains(name, ",") || strings.ContainsFunc(name, unicode.IsControl)
	}); at >= 0 {
		return invalid(fmt.Sprintf("scripts[%d]", at), "must be the name or tag of one testing script")
	}
	for _, name := range []string{"op", "testing_scripts", "enable_ssh"} {
		if _, given := parameters[name]; given {
			return invalid("script_parameters."+name, "is an option of MAAS's own, and no parameter of a script")
		}
	}
	return nil
}
