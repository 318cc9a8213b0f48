package rule

import (
	"slices"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
)

// Callers lists the names with which the rule compares a record's caller, by ==, != or in.
func (r *Rule) Callers() []string { return r.callers }

func namedCallers(tree *cel.Ast) (names []string) {
	isCaller := func(e ast.NavigableExpr) bool {
		return e.Kind() == ast.SelectKind && e.AsSelect().FieldName() == "caller" && e.Children()[0].Type().Kind() == types.StructKind
	}
	comparisons := []string{operators.Equals, operators.NotEquals, operators.In}
	for _, caller := range ast.MatchDescendants(ast.NavigateAST(tree.NativeRep()), isCaller) {
		if e, ok := caller.Parent(); ok && e.Kind() == ast.CallKind && slices.Contains(comparisons, e.AsCall().FunctionName()) {
			names = append(names, texts(e.AsCall().Args()...)...)
		}
	}
	return names
}

// texts finds the strings that are spelt out: alone, in a list, or as a map's keys.
func texts(exprs ...ast.Expr) (found []string) {
	for _, e := range exprs {
		switch e.Kind() {
		case ast.LiteralKind:
			if text, ok := e.AsLiteral().(types.String); ok {
				found = append(found, string(text))
			}
		case ast.ListKind:
			found = append(found, texts(e.AsList().Elements()...)...)
		case ast.MapKind:
			for _, entry := range e.AsMap().Entries() {
				found = append(found, texts(entry.AsMapEntry().Key())...)
			}
		}
	}
	return found
}
