package render

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"text/template/parse"
)

func isTemplate(text string) bool { return strings.Contains(text, "{{") }

func parseTemplate(text string) (*parse.ListNode, error) {
	if len(text) > MaxTemplate {
		return nil, fmt.Errorf("the template has %d bytes, and the limit is %d", len(text), MaxTemplate)
	}
	tree, trees := parse.New(""), map[string]*parse.Tree{}
	tree.Mode = parse.SkipFuncCheck
	if _, err := tree.Parse(text, "", "", trees); err != nil {
		return nil, errors.New(strings.Replace(err.Error(), "template: :", "the template does not parse, at its line ", 1))
	}
	if len(trees) != 1 || trees[""] != tree {
		return nil, errors.New("a template cannot define another")
	}
	return tree.Root, nil
}

// run evaluates templates. It walks Go's parse tree itself, because
// text/template can neither check a branch that it does not take, nor be
// bounded, nor tell a value that is empty from one that was given a default.
type run struct {
	vars Vars
	// checking takes every branch, and lets empty values be printed.
	checking bool
	// naming prepares what is printed for use in a hostname.
	naming bool
	// usedSeq says that .Seq has been read.
	usedSeq bool

	spent     int
	variables []variable
	out       []byte
}

type variable struct {
	name  string
	value value
}

func newRun(vars Vars) *run { return &run{vars: vars} }

func (r *run) render(text string) (string, error) {
	if !isTemplate(text) {
		return text, nil
	}
	template, err := parseTemplate(text)
	if err != nil {
		return "", err
	}
	rendered, err := r.execute(template)
	if r.checking {
		return text, err
	}
	return rendered, err
}

func (r *run) execute(template *parse.ListNode) (string, error) {
	root := value{Value: reflect.ValueOf(&r.vars).Elem()}
	r.out, r.variables = r.out[:0], append(r.variables[:0], variable{"$", root})
	err := r.walk(root, template)
	return string(r.out), err
}

func (r *run) walk(dot value, list *parse.ListNode) (err error) {
	if list == nil {
		return nil
	}
	for _, node := range list.Nodes {
		switch node := node.(type) {
		case *parse.TextNode:
			err = r.write(string(node.Text))
		case *parse.ActionNode:
			err = r.action(dot, node.Pipe)
		case *parse.IfNode:
			err = r.branch(dot, &node.BranchNode)
		case *parse.WithNode:
			err = r.branch(dot, &node.BranchNode)
		default:
			err = errors.New("a template cannot loop or call another; for a list, use index or join")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *run) action(dot value, pipe *parse.PipeNode) error {
	result, err := r.pipeline(dot, pipe)
	if err != nil || len(pipe.Decl) > 0 {
		return err
	}
	text, err := result.text()
	switch {
	case err != nil:
		return err
	case result.empty && !r.checking:
		return emptyError(result.name)
	case r.naming:
		if text, err = namePart(text, result.name); err != nil {
			return err
		}
	}
	return r.write(text)
}

func (r *run) write(text string) error {
	if len(r.out)+len(text) > MaxTemplate {
		return errTooLong
	}
	r.out = append(r.out, text...)
	return r.spend(text)
}

func (r *run) spend(text string) error {
	if r.spent += len(text); r.spent > MaxOutput {
		return fmt.Errorf("the templates make more than the limit of %d bytes in all", MaxOutput)
	}
	return nil
}

func (r *run) branch(dot value, node *parse.BranchNode) error {
	defer func(outer int) { r.variables = r.variables[:outer] }(len(r.variables))
	condition, err := r.pipeline(dot, node.Pipe)
	if err != nil {
		return err
	}
	if r.checking || !condition.isTrue() {
		if err := r.walk(dot, node.ElseList); err != nil || !r.checking {
			return err
		}
	}
	if node.NodeType == parse.NodeWith {
		dot = condition
	}
	return r.walk(dot, node.List)
}

func (r *run) pipeline(dot value, pipe *parse.PipeNode) (result value, err error) {
	for _, command := range pipe.Cmds {
		if result, err = r.command(dot, command.Args, result); err != nil {
			return value{}, err
		}
	}
	for _, declared := range pipe.Decl {
		if !pipe.IsAssign {
			r.variables = append(r.variables, variable{name: declared.Ident[0]})
		}
		target, err := r.variable(declared.Ident[0])
		if err != nil {
			return value{}, err
		}
		*target = result
	}
	return result, nil
}

func (r *run) variable(name string) (*value, error) {
	for i, v := range slices.Backward(r.variables) {
		if v.name == name {
			return &r.variables[i].value, nil
		}
	}
	return nil, fmt.Errorf("there is no variable %s", name)
}

// command evaluates one stage of a pipeline. piped is not valid for the first.
func (r *run) command(dot value, words []parse.Node, piped value) (value, error) {
	name, isCall := words[0].(*parse.IdentifierNode)
	if !isCall {
		if len(words) > 1 || piped.IsValid() {
			return value{}, fmt.Errorf("%s is not a function", words[0])
		}
		return r.operand(dot, words[0])
	}
	args := make([]value, 0, len(words))
	for _, word := range words[1:] {
		arg, err := r.operand(dot, word)
		if err != nil {
			return value{}, err
		}
		if !r.checking && settles(name.Ident, arg) {
			return arg, nil
		}
		args = append(args, arg)
	}
	if piped.IsValid() {
		args = append(args, piped)
	}
	result, err := call(name.Ident, args)
	if err != nil || result.Kind() != reflect.String {
		return result, err
	}
	return result, r.spend(result.String())
}

func (r *run) operand(dot value, node parse.Node) (value, error) {
	switch node := node.(type) {
	case *parse.StringNode:
		return constant(node.Text), nil
	case *parse.BoolNode:
		return constant(node.True), nil
	case *parse.NumberNode:
		if node.IsInt {
			return constant(node.Int64), nil
		}
	case *parse.DotNode:
		return dot, nil
	case *parse.PipeNode:
		return r.pipeline(dot, node)
	case *parse.FieldNode:
		return r.follow(dot, node.Ident)
	case *parse.VariableNode:
		start, err := r.variable(node.Ident[0])
		if err != nil {
			return value{}, err
		}
		return r.follow(*start, node.Ident[1:])
	case *parse.ChainNode:
		start, err := r.operand(dot, node.Node)
		if err != nil {
			return value{}, err
		}
		return r.follow(start, node.Field)
	}
	return value{}, fmt.Errorf("%s is not text, a whole number or a field", node)
}

func (r *run) follow(v value, fields []string) (_ value, err error) {
	for _, name := range fields {
		if v, err = v.field(name); err != nil {
			return value{}, err
		}
	}
	r.usedSeq = r.usedSeq || v.name == ".Seq"
	return v, nil
}
