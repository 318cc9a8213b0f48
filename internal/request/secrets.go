package request

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/document"
	"github.com/maas-agent/maas-agent/internal/model"
)

// hidden stands for a secret in what is printed.
const hidden = "(hidden)"

// Secrets are the parts of an intent that go to MAAS and nowhere else.
type Secrets struct {
	Password         string                `json:"password,omitempty"`
	BMCParameters    map[string]api.Scalar `json:"bmc_parameters,omitempty"`
	ScriptParameters map[string]api.Scalar `json:"script_parameters,omitempty"`
	UserData         string                `json:"user_data,omitempty"`
	LicenseKey       string                `json:"license_key,omitempty"`
	SSHKeys          []string              `json:"ssh_keys,omitempty"`
	// MemberUserData is keyed by the member's index.
	MemberUserData map[int]string `json:"member_user_data,omitempty"`
}

// Empty reports whether there is nothing to keep.
func (s Secrets) Empty() bool {
	return s.Password == "" && s.UserData == "" && s.LicenseKey == "" && len(s.BMCParameters)+len(s.ScriptParameters)+len(s.MemberUserData)+len(s.SSHKeys) == 0
}

// String keeps the secrets out of anything printed by mistake.
func (Secrets) String() string { return hidden }

// Split parts an intent from its secrets. It does not change what r points to.
func Split(r api.Request) (public api.Request, secrets Secrets) {
	public = clone(r)
	secrets.UserData, public.UserData = r.UserData, ""
	secrets.LicenseKey, public.LicenseKey = r.LicenseKey, ""
	secrets.SSHKeys, public.SSHKeys = public.SSHKeys, nil
	for i, member := range r.Members {
		if member.UserData != "" {
			put(&secrets.MemberUserData, i, member.UserData)
			public.Members[i].UserData = ""
		}
	}
	if secrets.ScriptParameters, public.ScriptParameters = public.ScriptParameters, nil; r.Options != nil {
		secrets.ScriptParameters, public.Options.ScriptParameters = public.Options.ScriptParameters, nil
	}
	if r.BMC != nil {
		secrets.Password, public.BMC.Password = r.BMC.Password, ""
		for name, value := range r.BMC.Parameters {
			if model.SecretParameter(name) || holdsSecret(string(value)) {
				put(&secrets.BMCParameters, name, value)
				delete(public.BMC.Parameters, name)
			}
		}
	}
	return public, secrets
}

// Join undoes Split. It does not change what its arguments point to.
func Join(public api.Request, secrets Secrets) api.Request {
	r := clone(public)
	r.LicenseKey = cmp.Or(secrets.LicenseKey, r.LicenseKey)
	if r.UserData = cmp.Or(secrets.UserData, r.UserData); secrets.SSHKeys != nil {
		r.SSHKeys = secrets.SSHKeys
	}
	for i := range r.Members {
		r.Members[i].UserData = cmp.Or(secrets.MemberUserData[i], r.Members[i].UserData)
	}
	for name, value := range secrets.ScriptParameters {
		if r.Options != nil {
			put(&r.Options.ScriptParameters, name, value)
		} else {
			put(&r.ScriptParameters, name, value)
		}
	}
	if r.BMC != nil {
		r.BMC.Password = cmp.Or(secrets.Password, r.BMC.Password)
		for name, value := range secrets.BMCParameters {
			put(&r.BMC.Parameters, name, value)
		}
	}
	return r
}

// Redact returns an intent that is safe to print, with a mark in place of each secret.
func Redact(r api.Request) api.Request {
	public, secrets := Split(r)
	hide(&secrets.Password)
	hide(&secrets.UserData)
	hide(&secrets.LicenseKey)
	for i := range secrets.SSHKeys {
		hide(&secrets.SSHKeys[i])
	}
	hideAll(secrets.BMCParameters)
	hideAll(secrets.ScriptParameters)
	hideAll(secrets.MemberUserData)
	// These hold a secret only in an intent that has not been checked.
	if public.BMC != nil && holdsSecret(public.BMC.Address) {
		public.BMC.Address = hidden
	}
	if public.Machine != nil && holdsSecret(public.Machine.PowerAddress) {
		public.Machine.PowerAddress = hidden
	}
	return Join(public, secrets)
}

// Spec is an apply as its allocation shows it: with a salted digest in place of each secret, and without what held only for that run.
func Spec(r api.Request, salt string) api.Request {
	r = clone(r)
	digest := func(text *string) {
		if *text != "" {
			*text = fmt.Sprintf("%s sha256:%x", hidden, sha256.Sum256([]byte(salt+*text)))
		}
	}
	digest(&r.UserData)
	digest(&r.LicenseKey)
	for i := range r.SSHKeys {
		digest(&r.SSHKeys[i])
	}
	for i := range r.Members {
		digest(&r.Members[i].UserData)
	}
	r.ID, r.Approve = "", nil
	return r
}

func hide(text *string) {
	if *text != "" {
		*text = hidden
	}
}

func hideAll[K comparable, V ~string](values map[K]V) {
	for key := range values {
		values[key] = hidden
	}
}

// checkNotHidden refuses printed output that is sent back in, since a wrong password can lock a BMC.
func checkNotHidden(r api.Request) *api.Error {
	_, secrets := Split(r)
	var fields []string
	note := func(field, value string) {
		if strings.HasPrefix(value, hidden) {
			fields = append(fields, field)
		}
	}
	note("bmc.password", secrets.Password)
	note("user_data", secrets.UserData)
	note("license_key", secrets.LicenseKey)
	for _, key := range secrets.SSHKeys {
		note("ssh_keys", key)
	}
	if r.BMC != nil {
		for name, value := range r.BMC.Parameters {
			note(document.JoinPath("bmc.parameters", name), string(value))
		}
	}
	for name, value := range secrets.ScriptParameters {
		if r.Options == nil {
			note(document.JoinPath("script_parameters", name), string(value))
		} else {
			note(document.JoinPath("options.script_parameters", name), string(value))
		}
	}
	for i, value := range secrets.MemberUserData {
		note(fmt.Sprintf("members[%d].user_data", i), value)
	}
	if fields == nil {
		return nil
	}
	return hinted(invalid(slices.Min(fields), "is the mark that printed output has in place of a secret"), "give the real value")
}

func put[K comparable, V any](values *map[K]V, key K, value V) {
	if *values == nil {
		*values = map[K]V{}
	}
	(*values)[key] = value
}

// clone copies the parts of r that this package changes.
func clone(r api.Request) api.Request {
	r.Machine, r.BMC, r.Options, r.OnRelease = copyOf(r.Machine), copyOf(r.BMC), copyOf(r.Options), copyOf(r.OnRelease)
	r.Match, r.Expect, r.Members = copyOf(r.Match), copyOf(r.Expect), slices.Clone(r.Members)
	r.SSHKeys, r.ScriptParameters = slices.Clone(r.SSHKeys), maps.Clone(r.ScriptParameters)
	for i := range r.Members {
		r.Members[i].Match = copyOf(r.Members[i].Match)
	}
	if r.BMC != nil {
		r.BMC.Parameters = maps.Clone(r.BMC.Parameters)
	}
	if r.Options != nil {
		r.Options.ScriptParameters = maps.Clone(r.Options.ScriptParameters)
	}
	return r
}

func copyOf[T any](value *T) *T {
	if value == nil {
		return nil
	}
	return new(*value)
}
