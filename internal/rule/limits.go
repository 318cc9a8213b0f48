package rule

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
)

// CEL's cost limit covers only evaluation, and compiling cannot be stopped once it has begun. So these are checked first.
const (
	// MaxTotalLength is the most bytes in the rules of one intent's members.
	MaxTotalLength = 32 << 10
	// unicodeLength is what a Unicode class or range counts for, since one can take milliseconds to parse.
	unicodeLength = 512
	// maxTypeDepth bounds lists and maps within each other. The type checker's work grows steeply with it.
	maxTypeDepth = 16
	// maxRegexSize bounds a rule's compiled regular expressions, in instructions and ranges of characters.
	maxRegexSize = 20_000
)

var unicodeClass = regexp.MustCompile(`\\[pP]|-\\x\{|-[^[:ascii:]]`)

// CheckTotal refuses rules that together would be slow to compile.
func CheckTotal(exprs []string) error {
	total := 0
	for _, expr := range exprs {
		if total += len(expr); expr != "" && len(expr) <= MaxLength && total <= MaxTotalLength {
			_, patterns, _ := parse(expr) // Compile reports any error.
			total += unicodeLength * unicodeClasses(patterns)
		}
	}
	if total > MaxTotalLength {
		return fmt.Errorf("the rules have more than the limit of %d bytes in all, with %d for each Unicode class or range", MaxTotalLength, unicodeLength)
	}
	return nil
}

func unicodeClasses(patterns []string) int {
	return len(unicodeClass.FindAllStringIndex(strings.Join(patterns, " "), -1))
}

// parse returns a rule that is quick to type-check, and its regular expressions.
func parse(expr string) (tree *cel.Ast, patterns []string, err error) {
	env, err := environment()
	if err != nil {
		return nil, nil, err
	}
	tree, issues := env.Parse(expr)
	if issues.Err() != nil {
		return nil, nil, firstIssue(issues)
	}
	root := ast.NavigateAST(tree.NativeRep())
	if typeDepth(root) > maxTypeDepth {
		return nil, nil, fmt.Errorf("the rule builds lists and maps more than %d deep, counting each map and filter", maxTypeDepth)
	}
	// The type checker's work doubles with each {x: x}.
	for _, e := range ast.MatchDescendants(root, ast.KindMatcher(ast.MapKind)) {
		for _, entry := range e.AsMap().Entries() {
			if entry.AsMapEntry().Key().Kind() != ast.LiteralKind {
				return nil, nil, errors.New("the keys of a map must be constants")
			}
		}
	}
	for _, e := range ast.MatchDescendants(root, ast.FunctionMatcher(overloads.Matches)) {
		args := e.AsCall().Args()
		if len(args) == 0 || args[len(args)-1].Kind() != ast.LiteralKind {
			return nil, nil, errors.New("the pattern of matches must be a constant; to compare with a value, use ==, contains or startsWith")
		}
		patterns = append(patterns, texts(args[len(args)-1])...)
	}
	return tree, patterns, nil
}

// typeDepth is the most levels of lists and maps that e can add to a type.
func typeDepth(e ast.NavigableExpr) (depth int) {
	children := e.Children()
	if e.Kind() == ast.ComprehensionKind {
		// The loop's body builds on the items of its range, which is the first child.
		depth, children = typeDepth(children[0]), children[1:]
	} else if e.Kind() == ast.ListKind || e.Kind() == ast.MapKind {
		depth = 1
	}
	deepest := 0
	for _, child := range children {
		deepest = max(deepest, typeDepth(child))
	}
	return depth + deepest
}

// callCosts holds the size of each of a rule's regular expressions. It prices the calls that CEL prices far too low.
type callCosts map[string]int

func measurePatterns(patterns []string) (callCosts, error) {
	if most := MaxLength / unicodeLength; unicodeClasses(patterns) > most {
		return nil, fmt.Errorf("the rule's patterns have more than the limit of %d Unicode classes and ranges", most)
	}
	costs, size := callCosts{}, 0
	for _, pattern := range patterns {
		parsed, err := syntax.Parse(pattern, syntax.Perl)
		if err != nil {
			return nil, fmt.Errorf("invalid matches argument: %.300s", err.Error())
		}
		if costs[pattern] = regexSize(parsed); size+costs[pattern] > maxRegexSize {
			return nil, fmt.Errorf("the rule's patterns are too large: the limit is %d steps and ranges of characters, counting each repeat", maxRegexSize)
		}
		size += costs[pattern]
	}
	return costs, nil
}

// regexSize is about the size of the program, which is not built to find it out.
func regexSize(re *syntax.Regexp) int {
	size := 1 + len(re.Rune)/2
	for _, part := range re.Sub {
		size += regexSize(part)
	}
	return size * max(1, re.Min, re.Max)
}

func (c callCosts) CallCost(function, _ string, args []ref.Val, _ ref.Val) *uint64 {
	switch {
	case function == overloads.Matches:
		text, _ := args[0].(types.String)
		pattern, _ := args[1].(types.String)
		return new(uint64(1 + len(text)*c[string(pattern)]/20))
	case strings.HasPrefix(function, "get") && len(args) == 2:
		// getHours and its like read the time zone's file each time.
		return new(uint64(100))
	}
	return nil
}
