package config

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/robfig/cron/v3"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/document"
)

const (
	// maxReplicas is JetStream's limit.
	maxReplicas     = 5
	minSecretLength = 16

	urlForm = "an http or https URL with no login in it, such as http://maas.example.com:5240/MAAS"
	keyForm = "an admin's API key, three parts with colons between them, as `maas apikey --username NAME` prints it"
)

// CheckMAAS says which of maas.url and maas.api_key is missing or malformed, and how to give it.
func (c Config) CheckMAAS() error {
	var mistakes []error
	need := func(key string, set, valid bool, form, ways string) {
		fault := "is malformed"
		if !set {
			fault = "is not set"
		}
		if !valid {
			mistakes = append(mistakes, fmt.Errorf("%s %s: it must be %s; give it as %s", key, fault, form, ways))
		}
	}
	need("maas.url", c.MAAS.URL != "", validWebURL(c.MAAS.URL), urlForm,
		"maas.url in the config file, the variable MAAS_API_URL or the flag --maas-url")
	need("maas.api_key", c.MAAS.APIKey != "", validAPIKey(c.MAAS.APIKey), keyForm,
		"maas.api_key or maas.api_key_file in the config file, or the variable MAAS_API_KEY")
	return errors.Join(mistakes...)
}

// problem is a setting that cannot be used. Its cause never quotes a secret or a URL.
type problem struct{ key, cause string }

type checker struct {
	problems []problem
	given    func(key string) bool
}

func (k *checker) require(ok bool, key, format string, args ...any) {
	if !ok {
		k.problems = append(k.problems, problem{key, fmt.Sprintf(format, args...)})
	}
}

func check(c Config, given func(key string) bool) []problem {
	k := checker{given: given}
	k.require(api.ValidName(string(c.Site)), "site", api.NameRule)
	k.require(c.StateDir != "", "state_dir", "is empty")
	k.require(c.MAAS.URL == "" || validWebURL(c.MAAS.URL), "maas.url", "must be %s", urlForm)
	k.require(c.MAAS.APIKey == "" || validAPIKey(c.MAAS.APIKey), "maas.api_key", "must be %s", keyForm)
	k.require(c.Secrets.Key == "" || len(c.Secrets.Key) >= minSecretLength, "secrets.key",
		"must have at least %d characters; `openssl rand -base64 32` makes a good one", minSecretLength)
	k.numbers("", reflect.ValueOf(c))
	k.nats(c.NATS)
	k.http(c.HTTP)
	k.schedule("poll.waiting", c.Poll.Waiting)
	k.schedule("poll.census", c.Poll.Census)
	k.schedule("poll.resync", c.Poll.Resync)
	k.choice("log.level", c.Log.Level, "debug", "info", "warn", "error")
	k.choice("log.format", c.Log.Format, "text", "json")
	k.choice("erase_between_callers", c.EraseBetweenCallers, "secure", "quick", "full", "off")
	k.credentials(c.Credentials)
	k.callers(c.Callers)
	k.operators(c)
	k.tokens(c)
	k.receivers(c.Notify)
	return k.problems
}

// numbers checks every count, rate and duration in the fixed sections.
func (k *checker) numbers(section string, v reflect.Value) {
	for field, value := range v.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		key := document.JoinPath(section, name)
		switch {
		case value.Kind() == reflect.Struct:
			k.numbers(key, value)
		case field.Type == reflect.TypeFor[api.Duration]():
			k.duration(key, api.Duration(value.Int()))
		case key == "maas.generation":
			k.require(value.Int() >= 0, key, "cannot be negative")
		case value.CanInt():
			k.require(value.Int() > 0, key, "must be at least 1")
		case value.CanFloat():
			k.require(value.Float() > 0, key, "must be more than zero")
		}
	}
}

func (k *checker) duration(key string, d api.Duration) {
	k.require(d > 0 && d <= api.MaxDuration, key, "must be more than zero and at most %s", api.MaxDuration)
}

func (k *checker) choice(key, value string, choices ...string) {
	k.require(slices.Contains(choices, value), key, "%.40q is not known; %s", value, document.Suggest(value, choices))
}

func (k *checker) nats(n NATS) {
	k.require(n.URL == "" || validNATSURLs(n.URL), "nats.url", "must be NATS URLs with commas between them, such as nats://nats.example.com:4222")
	k.require(validListen(n.Listen), "nats.listen", "must be HOST:PORT, such as 127.0.0.1:4222")
	k.require(n.Domain == "" || n.URL != "", "nats.domain", "the embedded server has none; set nats.url too")
	k.require(!strings.ContainsAny(n.Domain, ".*> \t\r\n"), "nats.domain", "must be the name alone, with no dot, space or wildcard")
	k.require(n.Replicas <= maxReplicas, "nats.replicas", "must be at most %d", maxReplicas)
	k.require(n.Replicas <= 1 || n.URL != "", "nats.replicas", "must be 1 with the embedded server; set nats.url to use a cluster")
	k.require(n.Creds == "" || n.NKey == "", "nats.nkey", "cannot be given with nats.creds")
	k.keyPair("nats", n.TLSCert, n.TLSKey)
}

func (k *checker) http(h HTTP) {
	k.require(h.Listen == "off" || validListen(h.Listen), "http.listen", "must be HOST:PORT, such as 127.0.0.1:8480, or off")
	k.require(h.PublicURL == "" || validWebURL(h.PublicURL), "http.public_url", "must be an http or https URL with no login in it")
	k.keyPair("http", h.TLSCert, h.TLSKey)
}

func (k *checker) keyPair(section, cert, key string) {
	k.require(cert == "" || key != "", section+".tls_cert", "needs %s.tls_key too", section)
	k.require(key == "" || cert != "", section+".tls_key", "needs %s.tls_cert too", section)
}

func (k *checker) schedule(key, spec string) {
	_, err := ParseSchedule(spec)
	k.require(err == nil, key, `is not a cron schedule such as "@every 5m" or "*/5 * * * *": %v`, err)
}

// ParseSchedule reads a cron schedule, and refuses one that would never fire.
func ParseSchedule(spec string) (cron.Schedule, error) {
	// The parser panics on a time zone that nothing follows.
	if strings.Contains(spec, "TZ=") && !strings.Contains(spec, " ") {
		return nil, errors.New("nothing follows the time zone")
	}
	// It also reads any shorter interval as one second.
	if _, interval, found := strings.Cut(spec, "@every "); found {
		if d, err := time.ParseDuration(interval); err == nil && d <= 0 {
			return nil, errors.New("the interval must be more than zero")
		}
	}
	schedule, err := cron.NewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor).Parse(spec)
	if err == nil && schedule.Next(time.Now()).IsZero() {
		return nil, errors.New("that time never comes")
	}
	return schedule, err
}

func (k *checker) credentials(credentials map[string]Credential) {
	for _, name := range slices.Sorted(maps.Keys(credentials)) {
		key := "credentials." + name
		k.require(credentials[name].Password != "", key, "has no password; give password, password_file or %s", variableFor(fold(key)+".password"))
	}
}

func (k *checker) callers(callers map[string]Caller) {
	var kinds []string
	for _, kind := range api.Kinds() {
		kinds = append(kinds, string(kind))
	}
	for _, name := range slices.Sorted(maps.Keys(callers)) {
		caller, key := callers[name], "callers."+name
		k.require(len(caller.Kinds) > 0 || !k.given(key+".kinds"), key+".kinds", "is empty; list at least one kind, or leave it out for the default")
		for _, kind := range caller.Kinds {
			k.choice(key+".kinds", string(kind), kinds...)
		}
		k.require(caller.MaxMachines == nil || *caller.MaxMachines >= 0, key+".max_machines", "must not be negative")
		k.require(caller.Weight >= 1 && caller.Weight <= 1000 || caller.Weight == 0 && !k.given(key+".weight"), key+".weight", "must be from 1 to 1000")
		if k.given(key + ".max_ttl") {
			k.duration(key+".max_ttl", caller.MaxTTL)
		}
	}
}

// operators checks that each name, as an intent's by, can mean only that operator.
func (k *checker) operators(c Config) {
	reserved := []string{api.ByOperator, api.ByExpiry, api.ByRepair, api.ByStock, api.ByCleanUp, api.ByAgent}
	for _, name := range slices.Sorted(maps.Keys(c.Operators)) {
		_, isCaller := c.Callers[name]
		k.require(!isCaller, "operators."+name, "is also a caller's name; give each a name of its own")
		k.require(!slices.Contains(reserved, name), "operators."+name, "is a name that the agent itself gives as by; choose another")
	}
}

// tokens checks that each token says who is calling. Only the operator's two may be the same.
func (k *checker) tokens(c Config) {
	owners := map[Secret]string{}
	claim := func(key string, token Secret) {
		if token == "" {
			return
		}
		k.require(!strings.ContainsFunc(string(token), func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }),
			key, "must have no spaces or line breaks")
		owner, taken := owners[token]
		k.require(!taken || key == "http.token", key, "is the same as %s; each needs a token of its own", owner)
		owners[token] = key
	}
	claim("nats.token", c.NATS.Token)
	claim("http.token", c.HTTP.Token)
	claim("http.hook_token", c.HTTP.HookToken)
	for _, name := range slices.Sorted(maps.Keys(c.Operators)) {
		claim("operators."+name+".token", c.Operators[name].Token)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Callers)) {
		claim("callers."+name+".token", c.Callers[name].Token)
	}
}

func validAPIKey(key Secret) bool {
	parts := strings.Split(string(key), ":")
	return len(parts) == 3 && !slices.Contains(parts, "") && !strings.ContainsAny(string(key), " \t\n\"'")
}

func validWebURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.User == nil && validHost(u)
}

func validNATSURLs(text string) bool {
	for one := range strings.SplitSeq(strings.TrimSuffix(text, ","), ",") {
		if one = strings.TrimSpace(one); !strings.Contains(one, "://") {
			one = "nats://" + one
		}
		if u, err := url.Parse(one); err != nil || !slices.Contains([]string{"nats", "tls", "ws", "wss"}, u.Scheme) || !validHost(u) {
			return false
		}
	}
	return true
}

func validHost(u *url.URL) bool { return u.Hostname() != "" && (u.Port() == "" || validPort(u.Port())) }

func validListen(address string) bool {
	host, port, err := net.SplitHostPort(address)
	return err == nil && validPort(port) && !strings.ContainsAny(host, " /@")
}

func validPort(port string) bool {
	_, err := strconv.ParseUint(port, 10, 16)
	return err == nil
}
