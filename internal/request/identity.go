package request

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/document"
	"github.com/maas-agent/maas-agent/internal/model"
)

const parameterPrefix = "power_parameters_"

func normaliseMachine(m *api.MachineRef) *api.Error {
	if m == nil {
		return nil
	}
	lower(&m.SystemID)
	trim(&m.Hostname, &m.Serial, &m.PowerAddress)
	if *m == (api.MachineRef{}) {
		return invalid("", "needs one of system_id, hostname, mac, serial, bmc_mac and power_address")
	}
	return cmp.Or(normaliseMAC("mac", &m.MAC), normaliseMAC("bmc_mac", &m.BMCMAC), checkAddress("power_address", m.PowerAddress))
}

func trim(texts ...*string) {
	for _, text := range texts {
		*text = strings.TrimSpace(*text)
	}
}

func normaliseMAC(field string, mac *string) *api.Error {
	if *mac == "" {
		return nil
	}
	parsed, err := model.ParseMAC(*mac)
	if err != nil {
		return invalid(field, "%v", err)
	}
	*mac = parsed
	return nil
}

// checkAddress keeps secrets out of addresses, which are public.
func checkAddress(field, address string) *api.Error {
	if holdsSecret(address) {
		return hinted(invalid(field, "must not hold a password or token"), "give it as bmc.password, in bmc.parameters, or by bmc.credentials")
	}
	return nil
}

// holdsSecret reports whether text, read as a URL, has a password or a secret query parameter.
func holdsSecret(text string) bool {
	_, query, _ := strings.Cut(text, "?")
	for pair := range strings.SplitSeq(query, "&") {
		if name, _, found := strings.Cut(pair, "="); found && model.SecretParameter(name) {
			return true
		}
	}
	return strings.Contains(text, "@") && model.ParsePower("", map[string]string{"power_address": text}).HasLogin
}

func normaliseBMC(bmc *api.BMC) *api.Error {
	if bmc == nil {
		return nil
	}
	lower(&bmc.Type)
	trim(&bmc.Address, &bmc.Credentials, &bmc.User)
	if err := normaliseParameters(bmc); err != nil {
		return err
	}
	if err := cmp.Or(checkAddress("address", bmc.Address), checkAddress("parameters.power_address", string(bmc.Parameters["power_address"])), checkLogin(*bmc)); err != nil {
		return err
	}
	switch {
	case bmc.Type == "" && (bmc.Address != "" || len(bmc.Parameters) > 0):
		return hinted(invalid("type", "is required with an address or parameters"), "give MAAS's power type, such as ipmi or redfish")
	case bmc.Type == "" && bmc.Credentials == "" && bmc.User == "":
		return invalid("", "is empty")
	case bmc.Type == "":
		return nil
	case !slices.Contains(model.PowerTypes(), bmc.Type):
		return hinted(invalid("type", "%.40q is not one of MAAS's power types", bmc.Type), document.Suggest(bmc.Type, model.PowerTypes()))
	}
	if _, err := model.BMCParameters(api.BMC{Type: bmc.Type, Address: bmc.Address}); err != nil {
		return invalid("address", "%v", err)
	}
	if _, err := model.BMCParameters(*bmc); err != nil {
		return invalid("parameters", "%v", err)
	}
	return nil
}

// normaliseParameters drops the prefix that MAAS's own CLI puts before each name.
func normaliseParameters(bmc *api.BMC) *api.Error {
	for _, name := range slices.Sorted(maps.Keys(bmc.Parameters)) {
		short := name
		for strings.HasPrefix(short, parameterPrefix) {
			short = short[len(parameterPrefix):]
		}
		if short == name {
			continue
		}
		if _, twice := bmc.Parameters[short]; twice || short == "" {
			return invalid(document.JoinPath("parameters", name), "is given twice, or has no name after its prefix")
		}
		bmc.Parameters[short] = bmc.Parameters[name]
		delete(bmc.Parameters, name)
	}
	return nil
}

func checkLogin(bmc api.BMC) *api.Error {
	user := bmc.User != "" || bmc.Parameters["power_user"] != ""
	password := bmc.Password != "" || bmc.Parameters["power_pass"] != ""
	// Some other drivers log in with a key, or with a password alone.
	paired := bmc.Type == "" || bmc.Type == "ipmi" || bmc.Type == "redfish"
	switch {
	case bmc.Credentials != "" && (user || password):
		return invalid("credentials", "give credentials, or user and password, not both")
	case paired && user && !password:
		return hinted(invalid("password", "is required with user"), "in YAML, put a password that starts with # in quotes")
	case paired && password && !user && !strings.Contains(bmc.Address, "@"):
		return invalid("user", "is required with password")
	}
	return checkName("credentials", bmc.Credentials)
}

// Identifies reports whether a checked BMC is enough to tell its server from others.
func Identifies(bmc *api.BMC) bool {
	if bmc == nil {
		return false
	}
	parameters, _ := model.BMCParameters(*bmc) // a login alone has none
	power := model.ParsePower(bmc.Type, parameters)
	return power.Address != "" || power.BMCMAC != ""
}
