package rule

import (
	"slices"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// The @ keeps these functions out of reach of a rule's own text.
const (
	labelName   = "@label"
	boundedName = "@bounded"
)

// maxOperand is the most characters and items in an operand that bounded guards.
const maxOperand = 4096

// rewriter makes missing labels read "", and guards the calls that CEL's cost
// limit cannot, because it charges for a call only after making it.
type rewriter struct{}

func (rewriter) Optimize(ctx *cel.OptimizerContext, tree *ast.AST) *ast.AST {
	isLabels := func(e ast.Expr) bool {
		return e.Kind() != ast.MapKind && tree.GetType(e.ID()).IsExactType(cel.MapType(cel.StringType, cel.StringType))
	}
	ast.PostOrderVisit(tree.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		switch e.Kind() {
		case ast.SelectKind:
			if field := e.AsSelect(); !field.IsTestOnly() && isLabels(field.Operand()) {
				e.SetKindCase(ctx.NewCall(labelName, field.Operand(), ctx.NewLiteral(types.String(field.FieldName()))))
			}
		case ast.CallKind:
			if call := e.AsCall(); call.FunctionName() == operators.Index && isLabels(call.Args()[0]) {
				e.SetKindCase(ctx.NewCall(labelName, call.Args()...))
			} else {
				guard(ctx, tree, e)
			}
		}
	}))
	return tree
}

// guard bounds the operands of a call whose work can far exceed their cost.
func guard(ctx *cel.OptimizerContext, tree *ast.AST, e ast.Expr) {
	call := e.AsCall()
	args := slices.Clone(call.Args())
	switch name := call.FunctionName(); name {
	case "replace", "join", "format":
		for i, arg := range args {
			args[i] = ctx.NewCall(boundedName, arg)
		}
		e.SetKindCase(ctx.NewMemberCall(name, ctx.NewCall(boundedName, call.Target()), args...))
	case "matches":
		if call.IsMemberFunction() {
			args = slices.Insert(args, 0, call.Target())
		}
		e.SetKindCase(ctx.NewMemberCall(name, ctx.NewCall(boundedName, args[0]), args[1]))
	case operators.Equals, operators.NotEquals, operators.In:
		if isNested(tree.GetType(args[1].ID())) {
			e.SetKindCase(ctx.NewCall(name, args[0], ctx.NewCall(boundedName, args[1])))
		}
	}
}

// isNested reports whether a value of this type may hold lists within lists.
func isNested(t *cel.Type) bool {
	return t.Kind() == types.DynKind || slices.ContainsFunc(t.Parameters(), func(item *cel.Type) bool {
		return item.Kind() == types.DynKind || len(item.Parameters()) > 0
	})
}

func label(labels, key ref.Val) ref.Val {
	if value, found := labels.(traits.Mapper).Find(key); found {
		return value
	}
	return types.String("")
}

func bounded(value ref.Val) ref.Val {
	if roomAfter(value, maxOperand) < 0 {
		return types.NewErr("a value has more than %d characters and items", maxOperand)
	}
	return value
}

// roomAfter takes a value's size from room, and stops counting once none is left.
func roomAfter(value ref.Val, room int) int {
	switch value := value.(type) {
	case types.String:
		return room - max(len(value), 1)
	case types.Bytes:
		return room - max(len(value), 1)
	case traits.Iterable:
		entries, isMap := value.(traits.Mapper)
		for items := value.Iterator(); room >= 0 && items.HasNext() == types.True; {
			item := items.Next()
			if room = roomAfter(item, room); isMap {
				room = roomAfter(entries.Get(item), room)
			}
		}
	}
	return room - 1
}
