// Package render merges sets and fills in their templates.
package render

import (
	"errors"

	"github.com/maas-agent/maas-agent/api"
)

// Vars are the values that templates can read. A nil record reads as an empty one.
type Vars struct {
	Machine    *api.Machine
	Intent     *api.Intent
	Allocation *api.Allocation
	Index      int
	Member     string
	Seq        int
}

// Check finds the first template that is wrong.
func Check(set api.Set) *api.Error { return nil }

// Set renders every string of a set.
func Set(set api.Set, vars Vars, taken func(hostname string) bool) (api.Set, int, error) {
	return api.Set{}, 0, errors.ErrUnsupported
}
