package policies

import (
	"fmt"
	"maps"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/document"
	"github.com/maas-agent/maas-agent/internal/render"
	"github.com/maas-agent/maas-agent/internal/rule"
)

// maxPolicies bounds the work that one decision takes.
const maxPolicies = 1000

// List is checked policies, in order. It never changes, so it is safe for
// concurrent use. A nil *List is empty.
type List struct {
	policies []checked
}

// Decision is what the policies say about one machine.
type Decision struct {
	// Policies names those that matched, in the order in which they are written.
	Policies []string
	// Set is merged, and its templates are not rendered yet.
	Set api.Set
	// Enforced is the part of Set that later intents for the machine cannot override either.
	Enforced api.Set
	// Enforcers names the policies that Enforced comes from.
	Enforcers []string
	// Commission is not nil if a policy that matched commissions the machine.
	Commission *api.CommissionOptions
	// Problems tells of each policy that was left out because its when failed to evaluate.
	Problems []string
}

func (l *List) add(policy Policy, source *document.Document) *api.Error {
	if len(l.policies) == maxPolicies {
		return invalid("", "there are more policies than the limit of %d", maxPolicies)
	}
	if slices.ContainsFunc(l.policies, func(p checked) bool { return p.Name == policy.Name }) {
		return invalid("name", "there is already a policy named %s", policy.Name)
	}
	p, err := check(policy)
	if err == nil {
		p.source = source
		l.policies = append(l.policies, p)
	}
	return err
}

func (l *List) all() []checked {
	if l == nil {
		return nil
	}
	return l.policies
}

// Len is the number of policies.
func (l *List) Len() int { return len(l.all()) }

// Deny names the first policy that rules the machine out of an allocation, and
// its reason. A policy whose when fails to evaluate denies too.
func (l *List) Deny(facts rule.Facts) (policy, reason string) {
	for _, p := range l.all() {
		if p.Deny == "" {
			continue
		}
		if matches, err := p.matches(facts); err != nil {
			return p.Name, fmt.Sprintf("%s (its when failed to evaluate: %v)", p.Deny, err)
		} else if matches {
			return p.Name, p.Deny
		}
	}
	return "", ""
}

// Decide merges the sets of the trigger's policies that match, in order, then
// own, then those of the policies with enforce. It leaves denials to Deny.
func (l *List) Decide(trigger Trigger, facts rule.Facts, own ...api.Set) Decision {
	var decision Decision
	var defaults, enforced []api.Set
	for _, p := range l.all() {
		if p.Trigger != trigger || p.Deny != "" {
			continue
		}
		matches, err := p.matches(facts)
		if err != nil {
			decision.Problems = append(decision.Problems, fmt.Sprintf("policy %s was not applied: its when failed to evaluate: %v", p.Name, err))
		}
		if !matches {
			continue
		}
		decision.Policies = append(decision.Policies, p.Name)
		if p.Commission != nil {
			decision.Commission = mergeOptions(decision.Commission, p.Commission.Options)
		}
		if p.Enforce {
			enforced, decision.Enforcers = append(enforced, *p.Set), append(decision.Enforcers, p.Name)
		} else if p.Set != nil {
			defaults = append(defaults, *p.Set)
		}
	}
	decision.Enforced = render.Merge(enforced...)
	decision.Set = render.Merge(slices.Concat(defaults, own, enforced)...)
	return decision
}

// mergeOptions lays later over merged. A switch that one policy turns on stays on.
func mergeOptions(merged, later *api.CommissionOptions) *api.CommissionOptions {
	if merged == nil {
		merged = &api.CommissionOptions{}
	}
	if later == nil {
		return merged
	}
	merged.EnableSSH = merged.EnableSSH || later.EnableSSH
	merged.SkipBMCConfig = merged.SkipBMCConfig || later.SkipBMCConfig
	merged.SkipNetworking = merged.SkipNetworking || later.SkipNetworking
	merged.SkipStorage = merged.SkipStorage || later.SkipStorage
	if len(later.CommissioningScripts) > 0 {
		merged.CommissioningScripts = slices.Clone(later.CommissioningScripts)
	}
	if len(later.TestingScripts) > 0 {
		merged.TestingScripts = slices.Clone(later.TestingScripts)
	}
	if merged.ScriptParameters == nil {
		merged.ScriptParameters = maps.Clone(later.ScriptParameters)
	} else {
		maps.Copy(merged.ScriptParameters, later.ScriptParameters)
	}
	return merged
}
