package render

import (
	"strings"

	"github.com/maas-agent/maas-agent/api"
)

// Freeze renders a set for good: rendering the result gives the same text, whatever the values are by then.
func Freeze(set api.Set, vars Vars) (api.Set, error) {
	rendered, _, err := Set(set, vars, nil)
	if err != nil {
		return api.Set{}, err
	}
	frozen, failure := mapStrings(rendered, func(text string) (string, error) { return strings.ReplaceAll(text, "{{", `{{"{{"}}`), nil })
	if failure != nil {
		return api.Set{}, failure
	}
	return frozen, nil
}

// Overrule lays what has been enforced over a later set, but only where that set speaks,
// so that changing a tag does not also undo what an operator has done to the interfaces.
func Overrule(set, enforced api.Set) api.Set {
	if set.Hostname == "" {
		enforced.Hostname = ""
	}
	if set.Hostname == "" && set.Domain == "" {
		enforced.Domain = ""
	}
	if set.Pool == "" {
		enforced.Pool = ""
	}
	if set.Zone == "" {
		enforced.Zone = ""
	}
	if set.Description == nil {
		enforced.Description = nil
	}
	if set.KernelOpts == nil {
		enforced.KernelOpts = nil
	}
	if len(set.Tags)+len(set.RemoveTags) == 0 {
		enforced.Tags, enforced.RemoveTags = nil, nil
	}
	if len(set.Annotations) == 0 {
		enforced.Annotations = nil
	}
	if len(set.Interfaces) == 0 {
		enforced.Interfaces = nil
	}
	if enforced.Storage != nil {
		// It was laid out before the machine was allocated.
		set.Storage, enforced.Storage = nil, nil
	}
	return Merge(set, enforced)
}
