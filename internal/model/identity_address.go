package model

import (
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// address is a power address taken apart. MAAS stores any text, so reading one never fails.
type address struct {
	// public is the address as typed, less its password and secret query parameters.
	public         string
	scheme         string
	user, password string
	// name and port are in their one spelling.
	name, port string
	// query starts with "?", and holds no secret.
	path, query string
}

var (
	schemePrefix = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]*://`)
	systemPath   = regexp.MustCompile(`(?i)/systems/([^/]+)`)
	dottedQuad   = regexp.MustCompile(`^0*(\d{1,3})\.0*(\d{1,3})\.0*(\d{1,3})\.0*(\d{1,3})$`)
	dnsName      = regexp.MustCompile(`^([a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?\.)*[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?$`)
)

func parseAddress(text string) address {
	var a address
	rest := trimSpace(text)
	a.public = schemePrefix.FindString(rest)
	rest = rest[len(a.public):]
	a.scheme = strings.ToLower(strings.TrimSuffix(a.public, "://"))

	// The last @ ends the login, since people do not escape the / or @ in a password.
	if at := strings.LastIndex(rest, "@"); at >= 0 {
		a.user, a.password, _ = strings.Cut(rest[:at], ":")
		a.public += a.user + "@"
		rest = rest[at+1:]
	}
	rest, _, _ = strings.Cut(rest, "#")
	rest, query, _ := strings.Cut(rest, "?")
	a.query = publicQuery(query)
	a.public += rest + a.query

	if slash := strings.Index(rest, "/"); slash >= 0 {
		rest, a.path = rest[:slash], rest[slash:]
	}
	a.name, a.port = parseHost(rest)
	return a
}

func publicQuery(query string) string {
	pairs := slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return pair == "" || SecretParameter(name)
	})
	if len(pairs) == 0 {
		return ""
	}
	return "?" + strings.Join(pairs, "&")
}

func parseHost(text string) (name, port string) {
	name, port = splitHost(trimSpace(text))
	name, port = trimSpace(name), trimSpace(port)
	if number, err := strconv.ParseUint(port, 10, 16); err == nil {
		port = strconv.FormatUint(number, 10)
	}
	name = strings.TrimSuffix(strings.ToLower(name), ".")
	if ip, ok := parseIP(name); ok {
		name = ip.String()
	}
	return name, port
}

// parseIP reads leading zeros as decimal, which is what a person who pads an address means.
func parseIP(text string) (netip.Addr, bool) {
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		text = text[1 : len(text)-1]
	}
	text = strings.Replace(text, "%25", "%", 1)
	ip, err := netip.ParseAddr(dottedQuad.ReplaceAllString(text, "$1.$2.$3.$4"))
	return ip.Unmap(), err == nil && (ip.Zone() == "" || dnsName.MatchString(ip.Zone()))
}

// isDNSName refuses a name that ends in a number, which is a mistyped IP address.
func isDNSName(name string) bool {
	last := name[strings.LastIndex(name, ".")+1:]
	return len(name) <= 253 && dnsName.MatchString(name) && strings.Trim(last, "0123456789") != ""
}

// commonPort reports whether port is one on which any BMC answers: IPMI, HTTPS, HTTP or SSH.
func commonPort(port string) bool {
	return port == "" || port == "623" || port == "443" || port == "80" || port == "22"
}

// redfishSystem returns the ID of a path such as /redfish/v1/Systems/ID.
func redfishSystem(path string) string {
	match := systemPath.FindStringSubmatch(path)
	if match == nil {
		return ""
	}
	if id, err := url.PathUnescape(match[1]); err == nil {
		return trimSpace(id)
	}
	return match[1]
}
