// Package render merges sets and fills in their templates.
package render

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// MaxTemplate is the most bytes in one template, and in any text that it
	// makes. A string with no {{ is not a template.
	MaxTemplate = 4096
	// MaxOutput is the most bytes that the templates of one set may make, counting every step.
	MaxOutput = 1 << 20
	// MaxSeq is the highest .Seq.
	MaxSeq = 100_000
)

// Vars are the values that templates can read. A nil record reads as an empty one.
type Vars struct {
	Machine    *api.Machine    `json:"machine"`
	Intent     *api.Intent     `json:"intent"`
	Allocation *api.Allocation `json:"allocation"`
	// Index is the machine's place in its intent, from 0.
	Index int `json:"index"`
	// Member is the machine's name within its allocation.
	Member string `json:"member"`
	// Seq, unless 0, is tried before the search for the lowest free number.
	Seq int `json:"seq"`
	// Addresses has the first static address of each interface in the set. It is only for user data.
	Addresses map[string]string `json:"addresses"`
}

// Check finds the first string that could not be rendered for any machine.
// The error's Field is the path below set.
func Check(set api.Set) *api.Error {
	r := renderer{vars: Vars{Seq: 1}, checking: true}
	if _, err := mapStrings(set, r.render); err != nil {
		return err
	}
	if err := checkHostname(set.Hostname); err != nil {
		return invalid("hostname", err)
	}
	return nil
}

// Set renders every string of a set, and returns the .Seq that they saw: the
// lowest that gives a free hostname or, if the hostname does not depend on it,
// Index+1. taken is asked about lower-case names without a domain, and must not
// count the machine's own; nil means that every name is free. Errors are
// *api.Error, with a Field that starts with "set.".
func Set(set api.Set, vars Vars, taken func(hostname string) bool) (api.Set, int, error) {
	rendered, seq, err := renderSet(set, vars, taken)
	if err != nil {
		err.Field = "set." + err.Field
		err.Message = err.Field + ": " + err.Message
		return api.Set{}, 0, err
	}
	return rendered, seq, nil
}

// NumbersAddresses reports whether .Seq gives both a set's hostname and one of its addresses.
func NumbersAddresses(set api.Set) bool {
	numbered := func(text string) bool { return isTemplate(text) && strings.Contains(strings.ToLower(text), ".seq") }
	return numbered(set.Hostname) && slices.ContainsFunc(set.Interfaces, func(nic api.Interface) bool {
		return slices.ContainsFunc(nic.Links, func(link api.Link) bool { return numbered(link.Address) })
	})
}

func renderSet(set api.Set, vars Vars, taken func(string) bool) (api.Set, int, *api.Error) {
	name, err := chooseName(set.Hostname, vars, taken)
	if err != nil {
		return set, 0, err
	}
	vars.Seq = cmp.Or(name.seq, vars.Seq, vars.Index+1)
	set.Hostname = ""
	r := renderer{vars: vars}
	if set, err = mapStrings(set, r.render); err != nil {
		return set, 0, err
	}
	if name.domain != "" && set.Domain != "" && !strings.EqualFold(name.domain, set.Domain) {
		return set, 0, invalid("hostname", fmt.Errorf("the name is in the domain %s, but domain is %.80q", name.domain, set.Domain))
	}
	set.Hostname, set.Domain = name.host, cmp.Or(set.Domain, name.domain)
	if err := tidyTags(&set); err != nil {
		return set, 0, err
	}
	return set, vars.Seq, nil
}

// tidyTags drops repeats, and tags that a condition left empty.
func tidyTags(set *api.Set) *api.Error {
	isEmpty := func(tag string) bool { return tag == "" }
	set.Tags = mergeTags(nil, nil, slices.DeleteFunc(set.Tags, isEmpty))
	set.RemoveTags = mergeTags(nil, nil, slices.DeleteFunc(set.RemoveTags, isEmpty))
	// Merge settles this for equal spellings. Here the order is lost, and a guess could undo an enforced tag.
	added := setOf(set.Tags)
	for _, tag := range set.RemoveTags {
		if added[tag] {
			return invalid("remove_tags", fmt.Errorf("the tag %.80q is both added and removed", tag))
		}
	}
	return nil
}

func invalid(field string, cause error) *api.Error {
	err := model.Errorf(api.CodeInvalid, "%.400s", cause.Error())
	err.Field = field
	if _, isEmpty := errors.AsType[emptyError](cause); isEmpty {
		err.Hint = `give it a value, or a fallback such as {{… | default "none"}}`
	}
	return err
}
