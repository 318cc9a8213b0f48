package request

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/changes"
	"github.com/maas-agent/maas-agent/internal/cloudinit"
	"github.com/maas-agent/maas-agent/internal/document"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/render"
	"github.com/maas-agent/maas-agent/internal/rule"
	"github.com/maas-agent/maas-agent/internal/scheduler"
)

// Check validates an intent, whose id may be empty, and returns it in its one
// spelling. It fills in no defaults, and does not change what r points to.
func (k Kinds) Check(r api.Request) (api.Request, *api.Error) {
	checked, err := k.checkContent(r)
	if err != nil {
		return r, err
	}
	if size := encodedSize(checked); size > api.MaxRequestSize {
		return r, tooLarge(size)
	}
	return checked, nil
}

func (k Kinds) checkContent(r api.Request) (api.Request, *api.Error) {
	r = clone(r)
	// The limits come before the steps that compile rules and templates.
	for _, step := range []func(*api.Request) *api.Error{k.checkFields, checkValues, normalise, k.checkCombination, checkRules} {
		if err := step(&r); err != nil {
			return r, err
		}
	}
	return r, nil
}

func (k Kinds) checkFields(r *api.Request) *api.Error {
	if err := checkKind(r.Kind); err != nil {
		return err
	}
	value := reflect.ValueOf(r).Elem()
	for field := range givenFields(value) {
		if err := k.checkBelongs(r.Kind, field); err != nil {
			return err
		}
	}
	if err := checkLimits(value, ""); err != nil {
		return err
	}
	return checkPublicSize(*r)
}

// MaxPriority is the highest priority, and its negative the lowest.
const MaxPriority = 100

func checkValues(r *api.Request) *api.Error {
	switch {
	case Reserved(r.ID):
		return hinted(invalid("id", "ids that start with auto- are the agent's own"), "choose another")
	case r.Count < 0 || r.Count > MaxCount:
		return countOutOfRange()
	case r.MaxReplacements != nil && (*r.MaxReplacements < 0 || *r.MaxReplacements > MaxReplacements):
		return invalid("max_replacements", "must be from 0 to %d", MaxReplacements)
	case r.Priority < -MaxPriority || r.Priority > MaxPriority:
		return invalid("priority", "must be from %d to %d", -MaxPriority, MaxPriority)
	case r.Members != nil && len(r.Members) == 0:
		return invalid("members", "is empty")
	case slices.ContainsFunc(r.Approve, func(name string) bool { return strings.TrimSpace(name) == "" }):
		return invalid("approve", "has an empty name")
	case model.Deref(r.Protect) && r.TTL != 0:
		return hinted(invalid("protect", "cannot be given with ttl"), "a lease would wipe the machines that it protects; leave one out")
	}
	return cmp.Or(
		checkName("id", r.ID), checkName("allocation", r.Allocation), checkName("intent", r.Intent), checkName("from", r.From),
		checkChoice("boot", r.Boot), checkName("spread", r.Spread),
		checkChoice("wait_for", r.WaitFor), checkChoice("on_failure", r.OnFailure), checkChoice("gate", r.Gate),
		checkRollout(model.Deref(r.Rollout)), checkRepair(model.Deref(r.Repair)),
		checkNotHidden(*r),
	)
}

func checkRollout(rollout api.Rollout) *api.Error {
	if rollout.Batch < 0 || rollout.Batch > MaxCount {
		return invalid("rollout.batch", "must be from 1 to %d", MaxCount)
	}
	for i, gate := range rollout.Gates {
		if !slices.Contains(Choices("gate"), string(gate)) {
			return hinted(invalid(fmt.Sprintf("rollout.gates[%d]", i), "%.40q is not known", gate), "use drain or ready")
		}
	}
	return nil
}

func checkRepair(repair api.Repair) *api.Error {
	if repair.Max < 0 || repair.Max > MaxReplacements {
		return invalid("repair.max", "must be from 1 to %d", MaxReplacements)
	}
	return nil
}

func checkUserData(r *api.Request, text string) *api.Error {
	if r.UserDataTemplate && strings.Contains(text, "{{") {
		return render.CheckUserData(text) // What it makes is checked for each machine.
	}
	return cloudinit.Check(text)
}

func checkAddresses(addresses map[string]string) *api.Error {
	for _, name := range slices.Sorted(maps.Keys(addresses)) {
		if _, err := netip.ParseAddr(addresses[name]); err != nil {
			return invalid(document.JoinPath("addresses", name), "%.60q is not an IP address with no prefix length", addresses[name])
		}
	}
	return nil
}

// checkName lets the empty name pass.
func checkName(field, name string) *api.Error {
	if name == "" || api.ValidName(name) {
		return nil
	}
	return invalid(field, api.NameRule)
}

func normalise(r *api.Request) *api.Error {
	lower(&r.Architecture, &r.HWEKernel)
	r.DistroSeries = strings.TrimSpace(r.DistroSeries)
	r.Erase = r.Erase || r.SecureErase || r.QuickErase
	if e := r.OnRelease; e != nil {
		e.Erase = e.Erase || e.SecureErase || e.QuickErase
	}
	normaliseMatch(r.Match)
	normaliseMatch(r.Expect)
	for _, member := range r.Members {
		normaliseMatch(member.Match)
	}
	return cmp.Or(normaliseKeys(r.SSHKeys), under("machine", normaliseMachine(r.Machine)), under("bmc", normaliseBMC(r.BMC)))
}

// normaliseKeys quotes no key, since one may be private by mistake.
func normaliseKeys(keys []string) *api.Error {
	for i := range keys {
		trim(&keys[i])
		if strings.Contains(keys[i], "PRIVATE KEY") || strings.ContainsFunc(keys[i], unicode.IsControl) || !strings.Contains(keys[i], " ") {
			return hinted(invalid(fmt.Sprintf("ssh_keys[%d]", i), "is not one line of an authorized_keys file"), "give the text of a .pub file, such as ssh-ed25519 AAAA…")
		}
	}
	return nil
}

func normaliseMatch(m *api.Match) {
	if m == nil {
		return
	}
	lower(&m.Arch)
	// An empty list is sent as written, but has the digest of an absent one.
	for _, tags := range []*[]string{&m.Tags, &m.NotTags} {
		if len(*tags) == 0 {
			*tags = nil
		}
	}
}

func lower(texts ...*string) {
	for _, text := range texts {
		*text = strings.ToLower(strings.TrimSpace(*text))
	}
}

func checkRules(r *api.Request) *api.Error {
	var rules []string
	for _, member := range r.Members {
		if member.Match != nil {
			rules = append(rules, member.Match.Where)
		}
	}
	if err := rule.CheckTotal(rules); err != nil {
		return hinted(invalid("members", "%v", err), "put what the members share in the intent's own match")
	}
	if err := cmp.Or(under("match", checkMatch(r.Match)), under("expect", checkMatch(r.Expect)), under("set", checkSet(r.Set)), checkUserData(r, r.UserData)); err != nil {
		return err
	}
	for i, member := range r.Members {
		err := cmp.Or(checkName("name", member.Name), under("match", checkMatch(member.Match)), under("set", checkSet(member.Set)),
			checkUserData(r, member.UserData), checkAddresses(member.Addresses))
		if first := slices.IndexFunc(r.Members, func(m api.Member) bool { return m.Name == member.Name }); err == nil && member.Name != "" && first < i {
			err = invalid("name", "is also that of members[%d]", first)
		}
		if err != nil {
			return under(fmt.Sprintf("members[%d]", i), err)
		}
	}
	return nil
}

func checkMatch(match *api.Match) *api.Error {
	if match == nil {
		return nil
	}
	return scheduler.Check(*match)
}

func checkSet(set *api.Set) *api.Error {
	if set == nil {
		return nil
	}
	return cmp.Or(render.Check(*set), changes.Check(*set))
}
