package render

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"text/template/parse"
)

func isTemplate(text string) bool { return strings.Contains(text, "{{") }

// renderer executes templates within the limits.
type renderer struct {
	vars Vars
	// checking takes every branch, and lets empty values be printed.
	checking bool
	// naming prepares what is printed for use in a hostname.
	naming bool
	// long allows a whole file.
	long bool
	// usedSeq says that .Seq has been read.
	usedSeq bool

	spent int
	out   []byte
}

func (r *renderer) render(text string) (string, error) {
	if !isTemplate(text) {
		return text, nil
	}
	t, err := r.parse(text)
	if err != nil {
		return "", err
	}
	rendered, err := r.execute(t)
	if r.checking {
		return text, err
	}
	return rendered, err
}

func (r *renderer) parse(text string) (*template.Template, error) {
	if len(text) > MaxTemplate && !r.long {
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
	c := checker{renderer: r, funcs: template.FuncMap{"field": r.field, "printed": r.printed, "truth": r.truth, "never": func(any) bool { return false }}}
	if c.list(tree.Root); c.err != nil {
		return nil, c.err
	}
	return template.New("").Funcs(c.funcs).AddParseTree("", tree)
}

func (r *renderer) execute(t *template.Template) (string, error) {
	r.out = r.out[:0]
	err := t.Execute(r, value{data: reflect.ValueOf(&r.vars).Elem()})
	if failed, ok := errors.AsType[template.ExecError](err); ok {
		// The wrapping quotes the rewritten template, which its author would not know.
		err = cmp.Or(errors.Unwrap(failed.Err), err)
	}
	return string(r.out), err
}

func (r *renderer) Write(text []byte) (int, error) {
	r.out = append(r.out, text...)
	return len(text), r.spend(len(text), len(r.out))
}

// spend counts bytes that were added to a text of the given length.
func (r *renderer) spend(bytes, length int) error {
	if length > MaxTemplate && !r.long {
		return errTooLong
	}
	if r.spent += bytes; r.spent > MaxOutput {
		return fmt.Errorf("the templates make more than the limit of %d bytes in all", MaxOutput)
	}
	return nil
}

func (r *renderer) field(start any, names ...string) (v value, err error) {
	v = valueOf(start)
	for _, name := range names {
		if v, err = v.field(name); err != nil {
			return v, err
		}
	}
	r.usedSeq = r.usedSeq || v.name == ".Seq"
	return v, nil
}

func (r *renderer) printed(result any) (string, error) {
	v := valueOf(result)
	text, err := v.text()
	switch {
	case err != nil:
		return "", err
	case v.empty && !r.checking:
		return "", emptyError(v.name)
	case r.naming:
		return namePart(text, v.name)
	}
	return text, nil
}

// truth gives a false value in a form that text/template takes as false, as it does no struct.
func (r *renderer) truth(result any) any {
	switch v := valueOf(result); {
	case r.checking, v.isTrue():
		return v
	case v.empty:
		return nil
	default:
		return v.data.Interface()
	}
}

// checker refuses what could make a template unbounded: loops, other templates
// and functions that are not ours. It also sends each field, condition and
// printed value through the renderer, so that no method of a record can be called.
type checker struct {
	renderer *renderer
	funcs    template.FuncMap
	err      error
}

func (c *checker) refuse(format string, args ...any) {
	c.err = cmp.Or(c.err, fmt.Errorf(format, args...))
}

func (c *checker) list(list *parse.ListNode) {
	if list == nil {
		return
	}
	for _, node := range slices.Clone(list.Nodes) {
		switch node := node.(type) {
		case *parse.TextNode:
		case *parse.ActionNode:
			if c.pipe(node.Pipe); len(node.Pipe.Decl) == 0 {
				node.Pipe.Cmds = append(node.Pipe.Cmds, command("printed"))
			}
		case *parse.IfNode:
			c.branch(list, node, &node.BranchNode)
		case *parse.WithNode:
			c.branch(list, node, &node.BranchNode)
		default:
			c.refuse("a template cannot loop or call another; for a list, use index or join")
		}
	}
}

func (c *checker) branch(parent *parse.ListNode, node parse.Node, b *parse.BranchNode) {
	c.pipe(b.Pipe)
	c.list(b.List)
	c.list(b.ElseList)
	if c.renderer.checking {
		// Every condition is then true, so the else needs a copy that is false.
		other := &parse.IfNode{BranchNode: *b}
		other.Pipe = b.Pipe.CopyPipe()
		other.Pipe.Cmds = append(other.Pipe.Cmds, command("never"))
		parent.Nodes = slices.Insert(parent.Nodes, slices.Index(parent.Nodes, node), parse.Node(other))
	}
	b.Pipe.Cmds = append(b.Pipe.Cmds, command("truth"))
}

func (c *checker) pipe(pipe *parse.PipeNode) {
	for stage, cmd := range pipe.Cmds {
		name, isCall := cmd.Args[0].(*parse.IdentifierNode)
		if !isCall {
			if len(cmd.Args) > 1 || stage > 0 {
				c.refuse("%s is not a function", cmd.Args[0])
			}
			cmd.Args[0] = c.operand(cmd.Args[0])
			continue
		}
		// text/template's own and and or stop at the value that decides. They do not test the last.
		builtin := (name.Ident == "and" || name.Ident == "or") && !c.renderer.checking
		for i := 1; i < len(cmd.Args); i++ {
			if cmd.Args[i] = c.operand(cmd.Args[i]); builtin && (stage > 0 || i < len(cmd.Args)-1) {
				cmd.Args[i] = call("truth", cmd.Args[i])
			}
		}
		switch f, found := functions[name.Ident]; {
		case !found:
			c.refuse("there is no function %q; there are %s", name.Ident, functionNames())
		case !builtin:
			c.funcs[name.Ident] = c.renderer.bind(name.Ident, f)
		}
	}
}

func (c *checker) operand(node parse.Node) parse.Node {
	switch node := node.(type) {
	case *parse.StringNode, *parse.BoolNode, *parse.DotNode:
		return node
	case *parse.NumberNode:
		if node.IsInt {
			return &parse.NumberNode{IsInt: true, Int64: node.Int64, Text: strconv.FormatInt(node.Int64, 10)}
		}
	case *parse.PipeNode:
		c.pipe(node)
		return node
	case *parse.FieldNode:
		return call("field", &parse.DotNode{}, node.Ident...)
	case *parse.VariableNode:
		return call("field", &parse.VariableNode{Ident: node.Ident[:1]}, node.Ident[1:]...)
	case *parse.ChainNode:
		return call("field", c.operand(node.Node), node.Field...)
	}
	c.refuse("%s is not text, a whole number or a field", node)
	return node
}

func command(name string, args ...parse.Node) *parse.CommandNode {
	return &parse.CommandNode{Args: append([]parse.Node{parse.NewIdentifier(name)}, args...)}
}

func call(name string, first parse.Node, texts ...string) parse.Node {
	cmd := command(name, first)
	for _, text := range texts {
		cmd.Args = append(cmd.Args, &parse.StringNode{Text: text, Quoted: strconv.Quote(text)})
	}
	return &parse.PipeNode{Cmds: []*parse.CommandNode{cmd}}
}
