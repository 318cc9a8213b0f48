package inventory

import (
	"errors"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/maas-agent/maas-agent/internal/model"
)

const retype = "format the column as text and enter it again"

var (
	// A service tag such as 12E3456 has neither the sign nor the point.
	scientific   = regexp.MustCompile(`^(?i)\d+([.,]\d+E[+-]?|E\+)\d+$`)
	decimal      = regexp.MustCompile(`^\d+[.,]0+$|^\d{1,3}(,\d{3})+$`)
	wholeNumber  = regexp.MustCompile(`^(\d+)[.,]0+$`)
	digits       = regexp.MustCompile(`^[\d,]+$`)
	formulaError = regexp.MustCompile(`^#(REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|N/A|#+)$`)
	absent       = regexp.MustCompile(`^(?i)(n/a|n\.a\.|tbd|tba|unknown|none|null|nan|[-–—?]+)$`)
	hostLabel    = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
	plainName    = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

	errMangled = errors.New("a spreadsheet has turned it into a number; " + retype)
)

// checkIntact refuses a cell that a spreadsheet or a stray quote has destroyed.
func checkIntact(cell string) error {
	switch {
	case scientific.MatchString(cell):
		return errMangled
	case formulaError.MatchString(cell):
		return errors.New("holds a spreadsheet's error in place of a value")
	case strings.ContainsFunc(cell, unicode.IsControl):
		return errors.New("holds a line break or another control character")
	}
	return nil
}

func parseMAC(cell string) (string, error) {
	mac, err := model.ParseMAC(cell)
	switch {
	case err == nil:
		return mac, nil
	case digits.MatchString(cell), decimal.MatchString(cell):
		return "", errMangled
	}
	return "", errors.New("is not a MAC address, which has six octets, such as 52:54:00:12:00:01")
}

// parseMACs returns the first of a list. Any one card's address finds the server.
func parseMACs(cell string) (string, error) {
	if list := strings.FieldsFunc(cell, func(r rune) bool { return strings.ContainsRune(`,;| []'"`, r) }); len(list) > 0 {
		if !slices.ContainsFunc(list, func(item string) bool { _, err := model.ParseMAC(item); return err != nil }) {
			cell = list[0]
		}
	}
	return parseMAC(cell)
}

var withPrefix = regexp.MustCompile(`^([\d.]+|\[?[[:xdigit:]]*:[[:xdigit:]:.]+]?) ?/ ?(\d{1,3}|255\.[\d.]+)$`)

// parseAddress drops the length of the subnet, which lists of addresses often have.
func parseAddress(cell string) (string, error) {
	if digits.MatchString(cell) {
		return "", errMangled
	}
	if subnet, err := netip.ParsePrefix(cell); err == nil && subnet == subnet.Masked() && subnet.Bits() < subnet.Addr().BitLen()-1 {
		return "", errors.New("is a subnet, not the address of one BMC")
	}
	return withPrefix.ReplaceAllString(cell, "$1"), nil
}

// parseSerial returns "" for what firmware says in place of a serial.
func parseSerial(cell string) (string, error) {
	if model.FirmwareText(cell) == "" {
		return "", nil
	}
	if decimal.MatchString(cell) {
		return "", errMangled
	}
	// A line of prose under the table would otherwise be waited for as a server.
	if len(wordsOf(cell)) == 0 || len(strings.Fields(cell)) > 2 && !strings.ContainsFunc(cell, unicode.IsDigit) {
		return "", errors.New("is not a serial number; empty the cell, or start the line with # if it is a remark")
	}
	return cell, nil
}

// parseName reads a hostname or a domain.
func parseName(cell string) (string, error) {
	name := strings.TrimSuffix(strings.ToLower(cell), ".")
	for label := range strings.SplitSeq(name, ".") {
		if !hostLabel.MatchString(label) {
			return "", errors.New("is not a DNS name, whose parts have up to 63 letters, digits and inner hyphens")
		}
	}
	return name, nil
}

func parsePowerType(cell string) string {
	powerType := strings.ToLower(cell)
	if slices.Contains([]string{"ipmi2", "ipmi20", "ipmiv2", "ipmiv20"}, strings.Join(wordsOf(cell), "")) {
		return "ipmi"
	}
	return powerType
}

func parseArchitecture(cell string) string {
	switch architecture := strings.ToLower(cell); architecture {
	case "x86_64", "x86-64", "x64":
		return "amd64"
	case "aarch64":
		return "arm64"
	case "ppc64le":
		return "ppc64el"
	default:
		return architecture
	}
}

func parseTags(cell string) ([]string, error) {
	var tags []string
	for _, tag := range strings.FieldsFunc(cell, func(r rune) bool { return strings.ContainsRune(",;|", r) || isBlank(r) }) {
		if !plainName.MatchString(tag) {
			return nil, errors.New("a tag may have only letters, digits, - and _; separate tags with , ; | or spaces")
		}
		if !slices.Contains(tags, tag) {
			tags = append(tags, tag)
		}
	}
	return tags, nil
}

var coreCount = regexp.MustCompile(`^(?i)(?:(\d{1,2}) ?[x×] ?)?(\d{1,5})(?:[.,]00?)? ?(?:c|cores?)?$`)

// parseCores reads 64, 64 cores or 2 x 32.
func parseCores(cell string) (int, error) {
	m := coreCount.FindStringSubmatch(cell)
	if m == nil {
		return 0, errors.New("is not a number of cores, such as 64 or 2 x 32")
	}
	return int(times(m[1], m[2])), nil
}

var (
	// Three digits after a mark may be thousands or a fraction, and so do not match.
	memorySize = regexp.MustCompile(`^(?:(\d{1,3}) ?[x×] ?)?(\d{1,9}(?:[.,]\d\d?)?)(?:\s*([mgt])(?:i?b)?(?: .*)?)?$`)
	memoryUnit = regexp.MustCompile(`([mgt])i?b$`)
)

// parseMemory reads 256 GB, 8 x 32GB or a number in the header's unit, as MiB. Memory is sold in binary units.
func parseMemory(cell, header string) (int64, error) {
	m := memorySize.FindStringSubmatch(strings.Join(strings.Fields(strings.ToLower(cell)), " "))
	if m == nil {
		return 0, errors.New("is not an amount of memory, such as 256 GB or 8 x 32 GB, with no mark for thousands")
	}
	amount, unit := times(m[1], m[2]), m[3]
	if inHeader := memoryUnit.FindStringSubmatch(header); unit == "" && inHeader != nil {
		unit = inHeader[1]
	}
	// No server has under 1 GiB, and next to none has 16 TiB.
	switch {
	case unit == "t":
		amount *= 1 << 20
	case unit == "g", unit == "" && amount < 1<<10:
		amount *= 1 << 10
	case unit == "" && amount < 1<<14:
		return 0, errors.New(`may be MB or GB; put the unit in the cell or in the header, as in "RAM (GB)"`)
	}
	return int64(math.Round(amount)), nil
}

// times multiplies two numbers that a pattern has matched. The count may be empty.
func times(count, each string) float64 {
	amount, _ := strconv.ParseFloat(strings.ReplaceAll(each, ",", "."), 64)
	if n, err := strconv.Atoi(count); err == nil {
		amount *= float64(n)
	}
	return amount
}

// literal returns the template that renders as text.
func literal(text string) string { return strings.ReplaceAll(text, "{{", `{{"{{"}}`) }
