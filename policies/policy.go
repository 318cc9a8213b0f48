// Package policies loads an operator's policies and decides what they say
// about a machine.
package policies

import (
	"context"
	"errors"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/rule"
)

// Trigger is the moment at which a policy applies.
type Trigger string

// The triggers.
const (
	Discovered       Trigger = "discovered"
	Ready            Trigger = "ready"
	Allocate         Trigger = "allocate"
	ExternalAllocate Trigger = "external_allocate"
)

// Policy is one standing rule, as it is written in a file.
type Policy struct {
	Name       string   `json:"name"`
	Trigger    Trigger  `json:"trigger"`
	When       string   `json:"when,omitempty"`
	Set        *api.Set `json:"set,omitempty"`
	Deny       string   `json:"deny,omitempty"`
	Enforce    bool     `json:"enforce,omitempty"`
	Commission *struct {
		Options *api.CommissionOptions `json:"options,omitempty"`
	} `json:"commission,omitempty"`
}

// List is a checked list of policies.
type List struct{}

// Decision is what the policies say about one machine.
type Decision struct {
	Policies   []string
	Set        api.Set
	Commission *api.CommissionOptions
	Problems   []string
}

// New checks policies.
func New(policies ...Policy) (*List, error) { return nil, errors.ErrUnsupported }

// Load reads policies from files.
func Load(configFile string, globs []string) (*List, error) { return nil, errors.ErrUnsupported }

// Len is the number of policies.
func (l *List) Len() int { return 0 }

// Deny names the first policy that rules the machine out.
func (l *List) Deny(facts rule.Facts) (policy, reason string) { return "", "" }

// Decide merges the policies that match.
func (l *List) Decide(trigger Trigger, facts rule.Facts, own ...api.Set) Decision { return Decision{} }

// Watch reloads the policies on change, until ctx ends.
func Watch(ctx context.Context, configFile string, globs []string, changed func(*List), refused func(error)) {
	<-ctx.Done()
}
