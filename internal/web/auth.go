package web

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
)

// role says what a token is for. Roles add up to the set that a route admits.
type role int

const (
	roleOperator role = 1 << iota
	roleCaller
	roleHook
)

const senderTokens = "http.token, operators.NAME.token or callers.NAME.token" //nolint:gosec // These are the names of settings.

// key is a configured token. Hashing it gives every comparison the same length.
type key struct {
	hash   [sha256.Size]byte
	role   role
	caller string
	// setting is the token's place in the config.
	setting string
}

type keyring []key

func newKeyring(options Options) (keyring, error) {
	var ring keyring
	add := func(token string, k key) {
		if token = strings.TrimSpace(token); token != "" {
			k.hash = sha256.Sum256([]byte(token))
			ring = append(ring, k)
		}
	}
	add(options.Token, key{role: roleOperator, setting: "http.token"})
	add(options.HookToken, key{role: roleHook, setting: "http.hook_token"})
	for _, name := range slices.Sorted(maps.Keys(options.Operators)) {
		add(options.Operators[name], key{role: roleOperator, caller: name, setting: "operators." + name + ".token"})
	}
	for _, name := range slices.Sorted(maps.Keys(options.Callers)) {
		if name == "" {
			return nil, errors.New("a caller has no name, which would make it the operator")
		}
		add(options.Callers[name], key{role: roleCaller, caller: name, setting: "callers." + name + ".token"})
	}
	settings := map[[sha256.Size]byte]string{}
	for _, k := range ring {
		if first, taken := settings[k.hash]; taken {
			return nil, fmt.Errorf("%s and %s are the same; give each a token of its own", first, k.setting)
		}
		settings[k.hash] = k.setting
	}
	return ring, nil
}

func anyone(*http.Request) (string, error) { return "", nil }

func (ring keyring) reader(r *http.Request) (string, error) {
	if bearer(r) == "" && isLocal(r) {
		return "", nil
	}
	return ring.admit(r, roleOperator|roleCaller, senderTokens)
}

func (ring keyring) writer(r *http.Request) (string, error) {
	return ring.admit(r, roleOperator|roleCaller, senderTokens)
}

func (ring keyring) hook(r *http.Request) (string, error) {
	return ring.admit(r, roleOperator|roleHook, "http.hook_token or http.token")
}

// admit lets in the holder of a token with one of the roles, which settings names.
func (ring keyring) admit(r *http.Request, roles role, settings string) (string, error) {
	token := bearer(r)
	hash := sha256.Sum256([]byte(token))
	var held key
	var configured role
	for _, k := range ring {
		configured |= k.role
		if subtle.ConstantTimeCompare(hash[:], k.hash[:]) == 1 {
			held = k
		}
	}
	send := "send the header Authorization: Bearer TOKEN, with " + settings
	switch {
	case held.role&roles != 0:
		return held.caller, nil
	case configured&roles == 0:
		return "", refuse(http.StatusForbidden, api.CodeForbidden, "this request needs a token, and the agent has none for it",
			"set "+settings+" in the agent's config")
	case held.role != 0:
		return "", refuse(http.StatusForbidden, api.CodeForbidden, "this token is not good for this route", send)
	case token == "":
		return "", refuse(http.StatusUnauthorized, api.CodeForbidden, "this request needs a token", send)
	}
	return "", refuse(http.StatusUnauthorized, api.CodeForbidden, "the token is not known", send)
}

func (s *Server) whoami(w http.ResponseWriter, r *http.Request, name string) error {
	if bearer(r) == "" {
		return writeJSON(w, http.StatusOK, api.Sender{Kinds: []api.Kind{}})
	}
	return writeJSON(w, http.StatusOK, s.backend.Sender(name))
}

func bearer(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

// isLocal reports whether r was made on this host and on purpose: not passed on
// by a proxy, and not by a web page of another site or a name rebound to loopback.
func isLocal(r *http.Request) bool {
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	if err != nil || !peer.Addr().IsLoopback() {
		return false
	}
	for name := range r.Header {
		if name == "Forwarded" || name == "Via" || name == "X-Real-Ip" || strings.HasPrefix(name, "X-Forwarded-") {
			return false
		}
	}
	if new(http.CrossOriginProtection).Check(r) != nil {
		return false
	}
	host := (&url.URL{Host: r.Host}).Hostname()
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || (err == nil && address.IsLoopback())
}
