// Package request reads and checks intents, and parts them from their secrets.
package request

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/document"
)

// Reserved reports whether id is one that only the agent gives.
func Reserved(id string) bool { return strings.HasPrefix(id, "auto-") }

// Kind is how one kind of intent is written.
type Kind struct {
	Name api.Kind
	// Fields are those that it takes, besides id, kind, labels and timeout.
	Fields []string
	// Check says which of them it needs, and which exclude each other.
	Check func(*api.Request) *api.Error
	// Selectors lists those that would narrow a request if they had a value, and so must not be blank.
	Selectors func(api.Request) []string
}

// Kinds reads and checks intents.
type Kinds map[api.Kind]Kind

var commonFields = []string{"id", "kind", "labels", "timeout"}

// Fields lists the fields that an intent of this kind may have.
func (k Kinds) Fields(kind api.Kind) []string { return slices.Concat(commonFields, k[kind].Fields) }

// Choices lists the values of a field that takes one of a few, and is nil for any other.
func Choices(field string) []string {
	switch field {
	case "kind":
		return texts(api.Kinds()...)
	case "boot":
		return texts(api.BootIfOff, api.BootAlways, api.BootNever)
	case "wait_for":
		return texts(api.WaitForDeployed, api.WaitForCloudInit)
	case "on_failure":
		return texts(api.OnFailureRelease, api.OnFailureKeep, api.OnFailureReplace)
	case "gate":
		return texts(api.GateDrain, api.GateReady)
	case "state":
		return texts(api.PowerOn, api.PowerOff, api.PowerCycle, api.MaintainOut, api.MaintainRescue, api.MaintainIn)
	}
	return nil
}

func texts[T ~string](values ...T) []string {
	list := make([]string, len(values))
	for i, value := range values {
		list[i] = string(value)
	}
	return list
}

// checkChoice lets the empty value pass.
func checkChoice[T ~string](field string, value T) *api.Error {
	return oneOf(field, value, Choices(field))
}

// NeedsState wants one of the states that a kind takes.
func NeedsState(r *api.Request, states ...api.Power) *api.Error {
	return cmp.Or(Required("state", r.State != ""), oneOf("state", r.State, texts(states...)))
}

func oneOf[T ~string](field string, value T, choices []string) *api.Error {
	if value == "" || slices.Contains(choices, string(value)) {
		return nil
	}
	return hinted(invalid(field, "%.40q is not known", value), document.Suggest(string(value), choices))
}

func checkKind(kind api.Kind) *api.Error {
	if kind == "" {
		return hinted(invalid("kind", "is required"), "use one of: "+strings.Join(Choices("kind"), ", "))
	}
	return checkChoice("kind", kind)
}

// checkBelongs refuses a field that this kind does not take.
func (k Kinds) checkBelongs(kind api.Kind, field string) *api.Error {
	if slices.Contains(commonFields, field) || slices.Contains(k[kind].Fields, field) {
		return nil
	}
	owners := slices.DeleteFunc(api.Kinds(), func(other api.Kind) bool { return !slices.Contains(k[other].Fields, field) })
	if len(owners) == 0 {
		return invalid(document.JoinPath("", field), "unknown field; %s", document.Suggest(field, k.Fields(kind)))
	}
	hint := "it is for " + strings.Join(texts(owners...), ", ")
	if kind == api.KindAllocate && field == "machine" {
		hint = "name the machine in match, by system_id or hostname"
	}
	return hinted(invalid(field, "is not a field of %s", kind), hint)
}

func invalid(field, format string, args ...any) *api.Error {
	return under(field, &api.Error{Code: api.CodeInvalid, Message: fmt.Sprintf(format, args...)})
}

func hinted(err *api.Error, hint string) *api.Error {
	err.Hint = hint
	return err
}

// under returns err with its field below parent, and its message led by the whole path.
func under(parent string, err *api.Error) *api.Error {
	if err == nil || parent == "" {
		return err
	}
	moved := *err
	if moved.Field = parent + "." + err.Field; err.Field == "" || err.Field[0] == '[' {
		moved.Field = parent + err.Field
	}
	moved.Message = moved.Field + ": " + strings.TrimPrefix(err.Message, err.Field+": ")
	return &moved
}
