package request

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/maas-agent/maas-agent/api"
)

// checkCombination checks which fields each kind needs, and which exclude each other.
func checkCombination(r *api.Request) *api.Error {
	if r.TTL == api.NoTTL && r.Kind != api.KindRenew {
		return hinted(invalid("ttl", "can be none only in a renew"), "leave it out")
	}
	switch r.Kind {
	case api.KindCommission:
		if r.Machine == nil && !identifies(r.BMC) {
			return hinted(invalid("machine", "is required unless bmc has an address"), "name the server by mac, serial or bmc_mac, or give bmc.address")
		}
	case api.KindAllocate:
		return checkAllocate(r)
	case api.KindConfigure:
		return cmp.Or(checkOneTarget(r), required("set", r.Set != nil))
	case api.KindDeploy:
		return checkDeploy(r)
	case api.KindRelease:
		return checkSomeTarget(r)
	case api.KindPower:
		return cmp.Or(checkOneTarget(r), required("state", r.State != ""))
	case api.KindRenew:
		return cmp.Or(required("allocation", r.Allocation != ""), required("ttl", r.TTL != 0))
	case api.KindCancel:
		if r.Intent != "" && r.Intent == r.ID {
			return hinted(invalid("intent", "is the id of this cancel itself"), "give the cancel an id of its own")
		}
		return required("intent", r.Intent != "")
	}
	return nil
}

func required(field string, given bool) *api.Error {
	if given {
		return nil
	}
	return invalid(field, "is required")
}

func checkSomeTarget(r *api.Request) *api.Error {
	if r.Machine == nil && r.Allocation == "" {
		return invalid("machine", "%s needs machine or allocation", r.Kind)
	}
	return nil
}

func checkOneTarget(r *api.Request) *api.Error {
	if r.Machine != nil && r.Allocation != "" {
		return invalid("machine", "%s takes machine or allocation, not both", r.Kind)
	}
	return checkSomeTarget(r)
}

func checkAllocate(r *api.Request) *api.Error {
	switch {
	case r.Count > 0 && r.Members != nil:
		return hinted(invalid("count", "cannot be given with members"), "each member is one machine")
	case r.Grow && r.Allocation == "":
		return invalid("allocation", "is required with grow")
	case r.Count > 1 && namesMachine(r.Match):
		return hinted(invalid("count", "is %d, but match names one machine", r.Count), "name each machine in members")
	case !r.Adopt:
		return nil
	case r.Mark != nil && !*r.Mark:
		return invalid("mark", "cannot be false with adopt, which takes a machine that is already allocated")
	}
	const unnamed = "adopt needs each machine named by system_id or hostname"
	if len(r.Members) <= 1 && namesMachine(r.Match) {
		return nil
	}
	if r.Members == nil {
		return invalid("match", unnamed)
	}
	if i := slices.IndexFunc(r.Members, func(m api.Member) bool { return !namesMachine(m.Match) }); i >= 0 {
		return invalid(fmt.Sprintf("members[%d].match", i), unnamed)
	}
	return nil
}

func namesMachine(match *api.Match) bool {
	return match != nil && (match.SystemID != "" || match.Hostname != "")
}

func checkDeploy(r *api.Request) *api.Error {
	switch {
	case r.Machine != nil:
		if field := firstGiven(r, "match", "count", "members", "grow", "spread", "mark", "adopt"); field != "" {
			return hinted(invalid(field, "cannot be given with machine"), "leave out machine, and name it in match")
		}
	case r.Match != nil || r.Count > 0 || r.Members != nil:
		if r.Mark != nil && !*r.Mark {
			return invalid("mark", "cannot be false in a deploy, since deploying allocates the machine in MAAS")
		}
		return checkAllocate(r)
	case r.Allocation == "":
		return hinted(invalid("match", "deploy needs allocation, machine or match"), "match: {} is any machine")
	default:
		// wait is not among these: it also applies to a replacement.
		if field := firstGiven(r, "grow", "spread", "mark", "adopt", "ttl", "on_release"); field != "" {
			return hinted(invalid(field, "does not apply to an allocation that exists"), "add match to allocate machines first")
		}
	}
	return nil
}

func firstGiven(r *api.Request, fields ...string) string {
	for field := range givenFields(reflect.ValueOf(r).Elem()) {
		if slices.Contains(fields, field) {
			return field
		}
	}
	return ""
}
