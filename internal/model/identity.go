package model

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// spreadsheetNumber is what a spreadsheet makes of a MAC that has only digits.
var spreadsheetNumber = regexp.MustCompile(`^\d([.,]\d+)?[eE]\+\d+$`)

// ParseMAC reads a MAC address in any common spelling, and returns it in lower case with colons.
func ParseMAC(s string) (string, error) {
	s = trimSpace(s)
	if s == "" {
		return "", errors.New("the MAC address is empty")
	}
	if spreadsheetNumber.MatchString(s) {
		return "", fmt.Errorf("%.40q is not a MAC address: a spreadsheet has turned it into a number and lost digits; format the column as text", s)
	}
	groups := strings.FieldsFunc(s, func(r rune) bool { return r == ':' || r == '.' || unicode.Is(unicode.Pd, r) || isSpace(r) })
	if len(groups) == 6 {
		// Some tools print 0a as a.
		for i, group := range groups {
			if len(group) == 1 {
				groups[i] = "0" + group
			}
		}
	}
	digits := strings.Join(groups, "")
	if strings.Trim(digits, "0123456789abcdefABCDEF") != "" {
		return "", fmt.Errorf("%.40q is not a MAC address: only the digits 0-9 and a-f may be used", s)
	}
	octets, err := hex.DecodeString(digits)
	if err != nil || len(octets) != 6 {
		return "", fmt.Errorf("%.40q is not a MAC address: it has %d digits, where six octets have 12", s, len(digits))
	}
	// Four groups of three are a padded IPv4 address.
	if len(groups) == 4 || slices.ContainsFunc(groups, func(group string) bool { return len(group) != len(groups[0]) }) {
		return "", fmt.Errorf("%.40q is not a MAC address: its digits are oddly grouped", s)
	}
	return net.HardwareAddr(octets).String(), nil
}

// secondKeys are the parameters that tell apart the machines behind one address.
var secondKeys = []string{
	"node_id", "power_id", "instance_name", "project", "power_vm_name", "power_uuid", "power_hwaddress", "blade_id",
	"system_id", "uuid", "server_name", "lpar", "power_partition_name", "node_outlet", "outlet_id",
}

// ParsePower reads MAAS's power parameters. The type may be "", since MAAS
// gives the parameters without it.
func ParsePower(powerType string, parameters map[string]string) Power {
	powerType = strings.ToLower(trimSpace(powerType))
	if powerType == "" {
		powerType = guessType(parameters)
	}
	kind := powerTypes[powerType]
	typed := parameters[kind.addressName()]
	if typed == "" {
		typed = parameters["power_address"]
	}
	address := parseAddress(typed)

	power := Power{Address: address.public, Node: parseNode(powerType, address, parameters)}
	if address.name != "" {
		port := address.port
		if commonPort(port) || port == kind.port {
			port, power.UsualPort = "", kind.port
		}
		power.Host = joinHost(address.name, port)
	}
	power.BMCMAC, _ = ParseMAC(parameters["mac_address"]) // MAAS takes any text here; what is no MAC identifies nothing

	user, password := parameters["power_user"], address.password
	for _, name := range []string{"power_pass", "password", "power_token", "power_token_secret", "key"} {
		password += parameters[name]
	}
	power.HasLogin = password != ""
	if user != "" || password != "" {
		digest := sha256.Sum256([]byte(user + "\x00" + password))
		power.Login = hex.EncodeToString(digest[:8])
	}
	return power
}

// guessType recognises the types whose addresses are read in a way of their own.
func guessType(parameters map[string]string) string {
	has := func(name string) bool { _, ok := parameters[name]; return ok }
	switch {
	case has("power_query_uri"):
		return "webhook"
	case has("instance_name"):
		return "lxd"
	case has("power_partition_name"):
		return "hmcz"
	case has("power_vm_name") && !has("power_uuid"):
		return "proxmox"
	}
	return ""
}

func parseNode(powerType string, address address, parameters map[string]string) map[string]string {
	node := map[string]string{}
	if id := redfishSystem(address.path); id != "" && powerType != "webhook" {
		node["node_id"] = id
	}
	for _, name := range secondKeys {
		if value := canonicalKey(name, parameters[name]); value != "" {
			node[name] = value
		}
	}
	if node["instance_name"] != "" && node["project"] == "" {
		node["project"] = "default"
	}
	if rest := strings.TrimRight(address.path, "/") + address.query; powerType == "webhook" && rest != "" {
		node["power_query_uri"] = rest
	}
	if len(node) == 0 {
		return nil
	}
	return node
}

func canonicalKey(name, value string) string {
	value = trimSpace(value)
	switch name {
	case "uuid", "power_uuid", "power_hwaddress":
		return strings.ToLower(value)
	case "node_id":
		if id := redfishSystem(value); id != "" {
			return id
		}
		return strings.Trim(value, "/")
	case "node_outlet", "outlet_id", "blade_id":
		for len(value) > 1 && value[0] == '0' {
			value = value[1:]
		}
	}
	return value
}

// SecretParameter reports whether the value of a parameter with this name must never be shown.
func SecretParameter(name string) bool {
	name = strings.TrimPrefix(strings.ToLower(trimSpace(name)), "power_parameters_")
	if name == "power_token_name" {
		return false
	}
	return name == "k_g" || slices.ContainsFunc(
		[]string{"pass", "pwd", "secret", "token", "key", "certificate", "credential", "community"},
		func(word string) bool { return strings.Contains(name, word) },
	)
}

// isSpace counts in the invisible characters that come along with pasted text.
func isSpace(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

func trimSpace(s string) string { return strings.TrimFunc(s, isSpace) }
