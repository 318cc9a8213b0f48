package rule

import (
	"reflect"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/ext"

	"github.com/maas-agent/maas-agent/api"
)

var environment = sync.OnceValues(func() (*cel.Env, error) {
	text, anything := cel.StringType, cel.TypeParamType("T")
	return cel.NewEnv(
		ext.NativeTypes(ext.ParseStructTag("json"),
			reflect.TypeFor[api.Machine](), reflect.TypeFor[api.Intent](), reflect.TypeFor[api.Allocation]()),
		cel.Variable("machine", cel.ObjectType("api.Machine")),
		cel.Variable("intent", cel.ObjectType("api.Intent")),
		cel.Variable("allocation", cel.ObjectType("api.Allocation")),
		ext.Strings(),
		cel.Function(inCIDRName, cel.Overload("in_cidr", []*cel.Type{text, text}, cel.BoolType, cel.BinaryBinding(inCIDR))),
		cel.Function(labelName, cel.Overload("label", []*cel.Type{cel.MapType(text, text), text}, text, cel.BinaryBinding(label))),
		cel.Function(boundedName, cel.Overload("bounded", []*cel.Type{anything}, anything, cel.UnaryBinding(bounded))),
		cel.CrossTypeNumericComparisons(true),
		cel.ASTValidators(cidrLiterals{}, cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals()),
		cel.ParserRecursionLimit(maxNesting),
	)
})
