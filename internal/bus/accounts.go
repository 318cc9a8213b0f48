package bus

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/template"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
)

// sender is a caller, a named operator or, with no name, the operator.
type sender struct {
	Name     string
	Operator bool
}

// Account is the sender's own. A named operator's adds the name to the operator's subjects, and reaches no other name's.
func (s sender) Account() string {
	switch {
	case s.Name == "":
		return "MAAS"
	case s.Operator:
		return "OPERATOR_" + s.Name
	}
	return "CALLER_" + s.Name
}

func checkName(what, name string) error {
	if !api.ValidName(name) {
		return fmt.Errorf("%.80q cannot name a %s: use 1 to 64 letters, digits, - and _, starting with a letter or digit", name, what)
	}
	return nil
}

// accountsTemplate is deploy/nats/accounts.conf without the users. A subject
// permission would not do: NATS itself publishes to any reply subject that a client
// names, and only an account keeps that from being someone else's subject.
var accountsTemplate = template.Must(template.New("accounts").Parse(`
{{- $site := .Site}}{{$events := .Site.EventStream}}
accounts {
  MAAS {
    jetstream: enabled
    exports: [
      {stream: "{{$site.EventsSubject}}"}
      {service: "{{$site.QuerySubject "*"}}"}
      {service: "$JS.API.INFO"}
      {service: "$JS.API.STREAM.INFO.{{$events}}"}
      {service: "$JS.API.DIRECT.GET.{{$events}}", response_type: stream, response_threshold: "10s"}
      {{- range .Senders}}
      {service: "{{$site.IntentSubject "*" .Name}}", accounts: ["{{.Account}}"]}
      {{- end}}
    ]
  }
  {{- range .Senders}}
  "{{.Account}}" {
    imports: [
      {stream: {account: MAAS, subject: "{{$site.EventsSubject}}"}}
      {service: {account: MAAS, subject: "{{$site.QuerySubject "*"}}"}}
      {service: {account: MAAS, subject: "$JS.API.INFO"}}
      {service: {account: MAAS, subject: "$JS.API.STREAM.INFO.{{$events}}"}}
      {service: {account: MAAS, subject: "$JS.API.DIRECT.GET.{{$events}}"}}
      {service: {account: MAAS, subject: "{{$site.IntentSubject "*" .Name}}"}}
      {{- if .Operator}}
      {service: {account: MAAS, subject: "{{$site.IntentSubject "*" .Name}}"}, to: "{{$site.IntentSubject "*" ""}}"}
      {{- end}}
    ]
  }
  {{- end}}
}
`))

// authenticator sends each client to the account that its token is for.
type authenticator struct {
	// senders is keyed by a token's hash, so that the time of a lookup tells nothing of a token.
	senders map[[sha256.Size]byte]sender
	open    bool
	server  *server.Server
}

// newAuthenticator also gives options the accounts. A sender with no token cannot connect, and gets none.
func newAuthenticator(options *server.Options, cfg config.Config, operatorToken string, open bool) (*authenticator, error) {
	if err := checkName("site", string(cfg.Site)); err != nil {
		return nil, err
	}
	a := &authenticator{senders: map[[sha256.Size]byte]sender{}, open: open}
	if operatorToken != "" {
		a.senders[sha256.Sum256([]byte(operatorToken))] = sender{}
	}
	var named []sender
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(cfg.Operators)), maps.Keys(cfg.Callers)) {
		next, what := sender{name, cfg.CallerOf(name) != name}, "caller"
		if next.Operator {
			what = "operator"
		}
		if err := checkName(what, name); err != nil {
			return nil, err
		}
		if cfg.TokenOf(name) == "" {
			continue
		}
		hash := sha256.Sum256([]byte(cfg.TokenOf(name)))
		if _, taken := a.senders[hash]; taken {
			return nil, fmt.Errorf("%ss.%s.token is also the operator's or another caller's; give each its own", what, name)
		}
		a.senders[hash], named = next, append(named, next)
	}
	var text strings.Builder
	err := accountsTemplate.Execute(&text, struct {
		Site    api.Site
		Senders []sender
	}{cfg.Site, named})
	if err != nil {
		return nil, err
	}
	return a, options.ProcessConfigString(text.String())
}

// Check implements server.Authentication. A sender gives its token alone, or as the password of its name.
func (a *authenticator) Check(client server.ClientAuthentication) bool {
	given := client.GetOpts()
	token := cmp.Or(given.Token, given.Password)
	who, known := a.senders[sha256.Sum256([]byte(token))]
	if !known && !a.open || given.Token == "" && given.Username != who.Name && !a.open {
		return false
	}
	account, err := a.server.LookupAccount(who.Account())
	if err != nil {
		return false
	}
	client.RegisterUser(&server.User{Username: who.Name, Account: account})
	return true
}
