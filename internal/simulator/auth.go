package simulator

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const oauthWindow = 300 * time.Second

func isAdmin(name string) bool { return name == "admin" || name == "deputy" }
func isUser(name string) bool  { return isAdmin(name) || name == "user" || name == "other" }

// nonces remembers each nonce for at least as long as its timestamp is good.
type nonces struct {
	current, previous map[string]bool
	since             time.Time
}

func (n *nonces) firstUse(key string, now time.Time) bool {
	if now.Sub(n.since) > oauthWindow {
		n.previous, n.current, n.since = n.current, map[string]bool{}, now
	}
	used := n.current[key] || n.previous[key]
	n.current[key] = true
	return !used
}

// authenticate checks an OAuth PLAINTEXT header. An incomplete one is not an error: it makes the request anonymous.
func (m *MAAS) authenticate(header string) (user string, err error) {
	fields := map[string]string{}
	for pair := range strings.SplitSeq(strings.TrimPrefix(header, "OAuth "), ",") {
		key, value, _ := strings.Cut(strings.TrimSpace(pair), "=")
		fields[strings.TrimPrefix(key, "oauth_")], _ = url.QueryUnescape(strings.Trim(value, `"`))
	}
	for _, key := range []string{"consumer_key", "token", "signature", "signature_method", "timestamp", "nonce"} {
		if _, ok := fields[key]; !ok {
			return "", nil
		}
	}
	deny := func(format string, args ...any) (string, error) {
		return "", refuse(http.StatusUnauthorized, "Authorization Error: "+format, args...)
	}
	user = fields["token"]
	stamp, _ := strconv.ParseInt(fields["timestamp"], 10, 64)
	switch {
	case fields["consumer_key"] != "sim":
		return deny("Invalid API key.")
	case !isUser(user):
		return deny("'Invalid access token: %s'", user)
	case m.now.Sub(time.Unix(stamp, 0)) > oauthWindow:
		return deny("'Expired timestamp: given %d and now %d'", stamp, m.now.Unix())
	case fields["signature"] != "&secret":
		return deny("'Invalid signature.'")
	case !m.nonces.firstUse(user+" "+fields["timestamp"]+" "+fields["nonce"], m.now):
		return deny("'Nonce already used: %s'", fields["nonce"])
	}
	return strings.Clone(user), nil
}
