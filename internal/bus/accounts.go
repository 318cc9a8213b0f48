package bus

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
	"text/template"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
)

const (
	operatorAccount = "MAAS"
	callerAccount   = "CALLER_"
)

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)

func checkName(what, name string) error {
	if !validName.MatchString(name) {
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
      {{- range .Callers}}
      {service: "{{$site.IntentSubject "*" .}}", accounts: ["CALLER_{{.}}"]}
      {{- end}}
    ]
  }
  {{- range .Callers}}
  "CALLER_{{.}}" {
    imports: [
      {stream: {account: MAAS, subject: "{{$site.EventsSubject}}"}}
      {service: {account: MAAS, subject: "{{$site.QuerySubject "*"}}"}}
      {service: {account: MAAS, subject: "$JS.API.INFO"}}
      {service: {account: MAAS, subject: "$JS.API.STREAM.INFO.{{$events}}"}}
      {service: {account: MAAS, subject: "$JS.API.DIRECT.GET.{{$events}}"}}
      {service: {account: MAAS, subject: "{{$site.IntentSubject "*" .}}"}}
    ]
  }
  {{- end}}
}
`))

// authenticator sends each client to the account that its token is for.
type authenticator struct {
	// callers is keyed by a token's hash, so that the time of a lookup tells nothing
	// of a token. The operator's name is "".
	callers map[[sha256.Size]byte]string
	open    bool
	server  *server.Server
}

// newAuthenticator also gives options the accounts. A caller with no token cannot connect, and gets none.
func newAuthenticator(options *server.Options, cfg config.Config, operatorToken string, open bool) (*authenticator, error) {
	if err := checkName("site", string(cfg.Site)); err != nil {
		return nil, err
	}
	a := &authenticator{callers: map[[sha256.Size]byte]string{}, open: open}
	if operatorToken != "" {
		a.callers[sha256.Sum256([]byte(operatorToken))] = ""
	}
	var names []string
	for name, caller := range cfg.Callers {
		if err := checkName("caller", name); err != nil {
			return nil, err
		}
		if caller.Token == "" {
			continue
		}
		hash := sha256.Sum256([]byte(caller.Token))
		if _, taken := a.callers[hash]; taken {
			return nil, fmt.Errorf("callers.%s.token is also the operator's or another caller's; give each its own", name)
		}
		a.callers[hash], names = name, append(names, name)
	}
	var text strings.Builder
	err := accountsTemplate.Execute(&text, struct {
		Site    api.Site
		Callers []string
	}{cfg.Site, names})
	if err != nil {
		return nil, err
	}
	return a, options.ProcessConfigString(text.String())
}

// Check implements server.Authentication. A caller gives its token alone, or as the password of its name.
func (a *authenticator) Check(client server.ClientAuthentication) bool {
	given := client.GetOpts()
	token := given.Token
	if token == "" {
		token = given.Password
	}
	name, known := a.callers[sha256.Sum256([]byte(token))]
	if !known && !a.open || given.Token == "" && given.Username != name && !a.open {
		return false
	}
	accountName := operatorAccount
	if name != "" {
		accountName = callerAccount + name
	}
	account, err := a.server.LookupAccount(accountName)
	if err != nil {
		return false
	}
	client.RegisterUser(&server.User{Username: name, Account: account})
	return true
}
