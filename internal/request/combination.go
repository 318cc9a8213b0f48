package request

import (
	"reflect"
	"slices"

	"github.com/maas-agent/maas-agent/api"
)

func (k Kinds) checkCombination(r *api.Request) *api.Error {
	if r.TTL == api.NoTTL && r.Kind != api.KindRenew {
		return Invalid("ttl", "leave it out", "can be none only in a renew")
	}
	return k[r.Kind].Check(r)
}

// Invalid is the error for one field. The hint may be empty.
func Invalid(field, hint, format string, args ...any) *api.Error {
	return hinted(invalid(field, format, args...), hint)
}

// Required refuses a field that is not given.
func Required(field string, given bool) *api.Error {
	if given {
		return nil
	}
	return invalid(field, "is required")
}

// NeedsTarget wants a machine, an allocation or both.
func NeedsTarget(r *api.Request) *api.Error {
	if r.Machine == nil && r.Allocation == "" {
		return invalid("machine", "%s needs machine or allocation", r.Kind)
	}
	return nil
}

// NeedsOneTarget wants either a machine or an allocation.
func NeedsOneTarget(r *api.Request) *api.Error {
	if r.Machine != nil && r.Allocation != "" {
		return invalid("machine", "%s takes machine or allocation, not both", r.Kind)
	}
	return NeedsTarget(r)
}

// FirstGiven returns the first of the fields that has a value, or "".
func FirstGiven(r *api.Request, fields ...string) string {
	for field := range givenFields(reflect.ValueOf(r).Elem()) {
		if slices.Contains(fields, field) {
			return field
		}
	}
	return ""
}
