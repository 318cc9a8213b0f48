// Package policies loads an operator's policies and decides what they say
// about a machine.
package policies

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/robfig/cron/v3"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/changes"
	"github.com/maas-agent/maas-agent/internal/document"
	"github.com/maas-agent/maas-agent/internal/render"
	"github.com/maas-agent/maas-agent/internal/rule"
)

// Trigger is the moment at which a policy applies.
type Trigger string

// The triggers.
const (
	// Discovered is a New machine that no intent waits for.
	Discovered Trigger = "discovered"
	// Ready is a machine that has finished commissioning.
	Ready Trigger = "ready"
	// Allocate is a machine that an intent allocates, or might.
	Allocate Trigger = "allocate"
	// ExternalAllocate is a machine that someone has allocated in MAAS itself.
	ExternalAllocate Trigger = "external_allocate"
	// Schedule is a time that the policy's cron names.
	Schedule Trigger = "schedule"
)

// Policy is one standing rule, as it is written in a file.
type Policy struct {
	// Name is unique among the policies, and appears in results.
	Name string `json:"name"`
	// Trigger is discovered, ready, allocate, external_allocate or schedule.
	Trigger Trigger `json:"trigger"`
	// When is a CEL condition over machine, intent and allocation. Without it the policy always matches.
	When string `json:"when,omitempty"`
	// Set says what a matching machine should be.
	Set *api.Set `json:"set,omitempty"`
	// Deny rules a matching machine out of an allocation, and is the reason given.
	Deny string `json:"deny,omitempty"`
	// Enforce makes Set win over the intent's own.
	Enforce bool `json:"enforce,omitempty"`
	// Commission commissions a discovered machine.
	Commission *struct {
		// Options are MAAS's commissioning options.
		Options *api.CommissionOptions `json:"options,omitempty"`
	} `json:"commission,omitempty"`
	// Cron says when a round of tests begins, such as "0 2 * * SAT".
	Cron string `json:"cron,omitempty"`
	// Test is run on each idle machine that fits, once in each round.
	Test *Test `json:"test,omitempty"`
}

// checked is a policy that is ready for use.
type checked struct {
	Policy
	when     *rule.Rule
	schedule cron.Schedule
	// source is where it is written.
	source *document.Document
}

func (p *checked) matches(facts rule.Facts) (bool, error) {
	if p.when == nil {
		return true, nil
	}
	return p.when.Eval(facts)
}

// check returns errors whose Field is the path below the policy.
func check(p Policy) (checked, *api.Error) {
	schedule, refusal := checkSchedule(p)
	if err := cmp.Or(checkIdentity(p), refusal, checkKeys(p)); err != nil {
		return checked{}, err
	}
	result := checked{Policy: p, schedule: schedule}
	if p.When != "" {
		var err error
		if result.when, err = rule.Compile(p.When); err != nil {
			return checked{}, invalid("when", "%v", err)
		}
	}
	if p.Set != nil {
		if err := cmp.Or(render.Check(*p.Set), changes.Check(*p.Set)); err != nil {
			err.Field = strings.TrimSuffix("set."+strings.TrimPrefix(err.Field, "set."), ".")
			return checked{}, err
		}
	}
	return result, nil
}

func checkIdentity(p Policy) *api.Error {
	triggers := []string{string(Discovered), string(Ready), string(Allocate), string(ExternalAllocate), string(Schedule)}
	switch {
	case p.Name == "":
		return invalid("name", "is required")
	case !api.ValidName(p.Name):
		return invalid("name", api.NameRule)
	case !slices.Contains(triggers, string(p.Trigger)):
		err := invalid("trigger", "must be one of %s", strings.Join(triggers, ", "))
		if nearest := document.Nearest(string(p.Trigger), triggers); nearest != "" {
			err.Hint = "did you mean " + nearest + "?"
		}
		return err
	}
	return nil
}

// checkKeys refuses what could never take effect.
func checkKeys(p Policy) *api.Error {
	set := cmp.Or(p.Set, &api.Set{})
	switch {
	case p.Commission != nil && p.Trigger != Discovered:
		return invalid("commission", "needs the trigger discovered, not %s", p.Trigger)
	case p.Deny != "" && p.Trigger != Allocate:
		return invalid("deny", "needs the trigger allocate, not %s", p.Trigger)
	case p.Deny != "" && p.Set != nil:
		return invalid("set", "cannot go with deny, since a denied machine is not changed; make it a policy of its own")
	case p.Enforce && p.Set == nil:
		return invalid("enforce", "needs a set to enforce; a deny holds without it")
	case p.Set == nil && p.Deny == "" && p.Commission == nil && p.Test == nil:
		return invalid("", "the policy %s does nothing; give it a set, a deny or commission: {}", p.Name)
	case set.Storage != nil && p.Trigger == ExternalAllocate:
		return invalid("set.storage", "cannot be changed once a machine is Allocated; use the trigger ready")
	case len(set.Annotations) > 0 && (p.Trigger == Discovered || p.Trigger == Ready):
		return invalid("set.annotations", "need a machine that has an owner; use tags, or the trigger allocate")
	}
	return nil
}

func invalid(field, format string, args ...any) *api.Error {
	return &api.Error{Code: api.CodeInvalid, Field: field, Message: fmt.Sprintf(format, args...)}
}
