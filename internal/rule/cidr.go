package rule

import (
	"fmt"
	"net/netip"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"github.com/maas-agent/maas-agent/internal/model"
)

const inCIDRName = "inCIDR"

// inCIDR reads an address as the agent reads a BMC's. It resolves nothing, so a name is in no network.
func inCIDR(address, cidr ref.Val) ref.Val {
	network, err := parseCIDR(cidr)
	if err != nil {
		return types.WrapErr(err)
	}
	host := model.ParsePower("", map[string]string{"power_address": string(address.(types.String))}).Host
	ip, err := netip.ParseAddr(host)
	if err != nil {
		withPort, _ := netip.ParseAddrPort(host)
		ip = withPort.Addr()
	}
	return types.Bool(network.Contains(ip.WithZone("").Unmap()))
}

func parseCIDR(cidr ref.Val) (netip.Prefix, error) {
	text, _ := cidr.Value().(string)
	network, err := netip.ParsePrefix(text)
	if err != nil {
		return network, fmt.Errorf("%.60q is not a CIDR such as 192.0.2.0/24", text)
	}
	return network, nil
}

// cidrLiterals refuses, at compile time, a constant that is not a CIDR.
type cidrLiterals struct{}

func (cidrLiterals) Name() string { return "cidr_literals" }

func (cidrLiterals) Validate(_ *cel.Env, _ cel.ValidatorConfig, tree *ast.AST, issues *cel.Issues) {
	for _, call := range ast.MatchDescendants(ast.NavigateAST(tree), ast.FunctionMatcher(inCIDRName)) {
		if cidr := call.AsCall().Args()[1]; cidr.Kind() == ast.LiteralKind {
			if _, err := parseCIDR(cidr.AsLiteral()); err != nil {
				issues.ReportErrorAtID(cidr.ID(), "%v", err)
			}
		}
	}
}
