// Package rule compiles and evaluates CEL conditions over the public records.
package rule

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/interpreter"

	"github.com/maas-agent/maas-agent/api"
)

const (
	// MaxLength is the most bytes that a rule may have.
	MaxLength = 4096
	// MaxCost is the most that one evaluation may cost, in CEL's units. A
	// comparison costs about 3, and a search of 100 disks about 1,000.
	MaxCost = 20_000
	// maxNesting bounds the depth of brackets and chained calls.
	maxNesting = 64
)

// ErrTooCostly ends an evaluation that goes past MaxCost.
var ErrTooCostly = fmt.Errorf("the rule costs more than the limit of %d", MaxCost)

// Facts are the records that a rule can read. A nil one reads as the empty record.
type Facts struct {
	Machine    *api.Machine
	Intent     *api.Intent
	Allocation *api.Allocation
}

// Rule is a checked condition. It is safe for concurrent use.
type Rule struct {
	program cel.Program
	callers []string
}

// Compile checks a condition's syntax and types.
func Compile(expr string) (*Rule, error) {
	if len(expr) > MaxLength {
		return nil, fmt.Errorf("the rule has %d bytes, and the limit is %d", len(expr), MaxLength)
	}
	if strings.TrimSpace(expr) == "" {
		return nil, errors.New("the rule is empty")
	}
	tree, patterns, err := parse(expr)
	if err != nil {
		return nil, err
	}
	costs, err := measurePatterns(patterns)
	if err != nil {
		return nil, err
	}
	env, _ := environment() // parse has reported any error.
	var issues *cel.Issues
	if tree, issues = env.Check(tree); issues.Err() != nil {
		return nil, firstIssue(issues)
	}
	if !tree.OutputType().IsExactType(cel.BoolType) {
		return nil, fmt.Errorf("the rule gives %s, and must give true or false", tree.OutputType())
	}
	callers := namedCallers(tree)
	optimizer, err := cel.NewStaticOptimizer(rewriter{})
	if err != nil {
		return nil, err
	}
	if tree, issues = optimizer.Optimize(env, tree); issues.Err() != nil {
		return nil, firstIssue(issues)
	}
	program, err := env.Program(tree, cel.CostTracking(costs), cel.CostLimit(MaxCost), cel.OptimizeRegex(interpreter.MatchesRegexOptimization))
	if err != nil {
		return nil, err
	}
	return &Rule{program: program, callers: callers}, nil
}

// firstIssue gives one line, since later issues mostly follow from the first.
func firstIssue(issues *cel.Issues) error {
	issue := issues.Errors()[0]
	message := strings.TrimSuffix(issue.Message, " (in container '')")
	if strings.HasPrefix(message, "undeclared reference") {
		message += "; a rule can read machine, intent and allocation, and text needs quotes"
	}
	switch line, column := issue.Location.Line(), issue.Location.Column()+1; {
	case line > 1:
		return fmt.Errorf("%.300s (line %d, column %d of the rule)", message, line, column)
	case line == 1:
		return fmt.Errorf("%.300s (column %d of the rule)", message, column)
	}
	return fmt.Errorf("%.300s", message)
}

// Eval says whether the condition holds.
func (r *Rule) Eval(facts Facts) (bool, error) {
	holds, _, err := r.Measure(facts)
	return holds, err
}

// Measure is Eval with the cost, for a caller that has a budget over many evaluations.
func (r *Rule) Measure(facts Facts) (holds bool, cost uint64, err error) {
	result, details, err := r.program.Eval((*activation)(&facts))
	if spent := details.ActualCost(); spent != nil {
		cost = *spent
	}
	if _, stopped := errors.AsType[interpreter.EvalCancelledError](err); stopped {
		return false, MaxCost, ErrTooCostly
	}
	if err != nil {
		return false, cost, fmt.Errorf("%.300s", err.Error())
	}
	return result == types.True, cost, nil
}

// activation hands CEL the records themselves, so only the fields that a rule reads are converted.
type activation Facts

var empty = Facts{Machine: &api.Machine{}, Intent: &api.Intent{}, Allocation: &api.Allocation{}}

func (a *activation) ResolveName(name string) (any, bool) {
	switch name {
	case "machine":
		return cmp.Or(a.Machine, empty.Machine), true
	case "intent":
		return cmp.Or(a.Intent, empty.Intent), true
	case "allocation":
		return cmp.Or(a.Allocation, empty.Allocation), true
	}
	return nil, false
}

func (a *activation) Parent() cel.Activation { return nil }
