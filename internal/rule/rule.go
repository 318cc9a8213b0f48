// Package rule compiles and evaluates CEL conditions over the public records.
package rule

import (
	"errors"

	"github.com/maas-agent/maas-agent/api"
)

// Facts are the records that a rule can read. A nil one reads as the empty record.
type Facts struct {
	Machine    *api.Machine
	Intent     *api.Intent
	Allocation *api.Allocation
}

// Rule is a checked condition. It is safe for concurrent use.
type Rule struct{}

// Compile checks a condition.
func Compile(expr string) (*Rule, error) { return nil, errors.ErrUnsupported }

// Eval says whether the condition holds.
func (r *Rule) Eval(facts Facts) (bool, error) { return false, errors.ErrUnsupported }
