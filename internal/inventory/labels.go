package inventory

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/maas-agent/maas-agent/internal/model"
)

var (
	// fieldWords are the words of the fields' headers, against which a misspelling is tried.
	fieldWords = strings.Fields(`hostname host name domain power type address user username login password passwd passwort kennwort
		credentials mac macaddress serial number serialnumber seriennummer service servicetag tag tags zone pool resource architecture arch
		description cores count memory ram bmc ipmi idrac ilo redfish mgmt management pxe boot node cipher suite privilege level driver`)

	// ordinaryWords, in a header, say that its column describes the server and holds no login.
	ordinaryWords = strings.Fields(`rack slot row room cabinet cage aisle floor hall building site location position unit u ru bay chassis
		enclosure blade shelf datacenter datacentre dc region city country pod cluster group role function purpose environment env stage tier
		class category type team owner customer tenant project department cost price vendor manufacturer make supplier brand model product
		sku part asset order po invoice batch delivery warranty date status cpu cpus processor gpu gpus disk disks storage ssd hdd nvme raid
		nic network switch port vlan subnet netmask gateway dns ip ipv pdu psu os image series kernel firmware version mode uuid
		name id no nr number tag address mac serial host hostname fqdn center centre size speed count gb tb server system data of
		raum schrank standort reihe hersteller modell rolle kunde kostenstelle salle baie`)

	// secretHeader matches a header's words joined by underscores.
	secretHeader = regexp.MustCompile(`pass|pwd|pswd|psw|secret|token|cred|kennw|zugang|geheim|contrasena|senha|wachtwoord|losenord|` +
		`adgangskode|salasana|haslo|heslo|jelszo|parol|sifre|community|` +
		`(pw|key|keys)\d*(_|$)|(^|_)(p_w|pin|psk|otp|mdp|clave|auth|login|k_g)\d*(_|$)`)
	bmcHeader = regexp.MustCompile(`(^|_)` + controllerWord + `|^power_(on|off|query|verify)`)
	bmcDetail = regexp.MustCompile(`(firmware|version|model|vendor|vlan|subnet|mask|gateway|dns|switch(_port)?)$`)
	labelKey  = regexp.MustCompile(`^[a-z0-9_]{1,63}$`)

	// loginText is a login in any column: "pw: x", root/x, a URL with a password, or a key.
	loginText = regexp.MustCompile(`(?i)(pass(word|wort|wd)?|pwd?|secret|token)\s*(=|:|is\s)|\b(root|admin\w*|userid)\s*[/:]\s*\S|://\S*:\S*@|PRIVATE KEY`)
	// plainWord is a word as in prose, a short code, a number, a date, or an IP or MAC address.
	plainWord = regexp.MustCompile(`^(.{0,5}|\(?\pL\p{Ll}*[.,;:)]*|\d+([-./:,]\d+)+|[[:xdigit:]]*([-:.][[:xdigit:]]*){2,})$`)
	// factoryPasswords are the plain words that BMCs are shipped with.
	factoryPasswords = []string{"calvin", "admin", "password", "changeme", "superuser", "secret"}
)

func looksSecret(name string) bool {
	return secretHeader.MatchString(name) || model.SecretParameter(name)
}

func isOrdinary(word string) bool {
	stem := strings.TrimRight(word, "0123456789")
	return stem == "" || slices.Contains(ordinaryWords, stem)
}

// nearMiss returns the field that a header would name but for one misspelt word, or "".
func nearMiss(header string) field {
	for _, words := range [][]string{wordsOf(header), wordsOf(bracketed.ReplaceAllString(header, " ")), {strings.Join(wordsOf(header), "")}} {
		for i, word := range words {
			for _, meant := range fieldWords {
				if !misspelt(word, meant) || isOrdinary(word) {
					continue
				}
				if f, _ := recognise(slices.Concat(words[:i], []string{meant}, words[i+1:])); f != "" {
					return f
				}
			}
		}
	}
	return ""
}

// misspelt allows one slip, or two in a long word. With another first letter, a short word is another word.
func misspelt(word, meant string) bool {
	if len(word) < 3 || len(word) > len(meant)+2 || strings.TrimRight(word, "0123456789") == meant {
		return false
	}
	distance := levenshtein.ComputeDistance(word, meant)
	swapped := distance == 2 && slices.Equal(slices.Sorted(slices.Values([]byte(word))), slices.Sorted(slices.Values([]byte(meant))))
	return swapped || distance == 1 && (word[0] == meant[0] || len(meant) > 5) || distance == 2 && word[0] == meant[0] && len(meant) > 7
}

// becomeLabel makes a label of a column that gives no field. Labels are public,
// so a column that may hold secrets is left out, or is an error if it is in doubt.
// afterUser says that the column stands where a password would.
func (c *column) becomeLabel(cells []string, afterUser bool) error {
	asked, unknown, words := c.field == fieldLabel, c.field == "", wordsOf(c.header)
	ordinary := !unknown || bmcDetail.MatchString(c.name) || !slices.ContainsFunc(words, func(word string) bool { return !isOrdinary(word) })
	choose := fmt.Sprintf("use --column FIELD=%q, where FIELD may also be label or ignore", c.header)
	c.field = fieldIgnore
	switch meant := nearMiss(c.header); {
	case c.header == "":
	case unknown && meant != "":
		return fmt.Errorf("column %q is not known; did you mean %s? Correct it, or %s", c.header, meant, choose)
	case looksSecret(c.name) || !asked && slices.ContainsFunc(words, func(word string) bool { return misspelt(word, "password") }):
		c.leftOut = "it looks like a password, and labels are public (for the BMC's, use --column power_password=HEADER)"
	case !labelKey.MatchString(c.name):
		c.leftOut = "a label's name needs 1 to 63 Latin letters or digits"
	case asked:
		c.field = fieldLabel
	case unknown && bmcHeader.MatchString(c.name) && !bmcDetail.MatchString(c.name):
		return fmt.Errorf("column %q is about the BMC, but is no known field; %s", c.header, choose)
	case slices.ContainsFunc(cells, loginText.MatchString),
		!ordinary && (afterUser && len(cells) > 0 || slices.ContainsFunc(cells, mayBePassword)):
		return fmt.Errorf("column %q may hold secrets, and labels are public; %s", c.header, choose)
	default:
		c.field = fieldLabel
	}
	return nil
}

func mayBePassword(cell string) bool {
	return slices.Contains(factoryPasswords, strings.ToLower(cell)) ||
		slices.ContainsFunc(strings.Fields(cell), func(word string) bool { return !plainWord.MatchString(word) })
}
