package fleet

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// Keys are the ways in which an intent names one machine.
type Keys struct {
	ref  api.MachineRef
	list []key
}

type key struct {
	words  string
	tokens []string
	// power is set in a key that is a BMC address.
	power *model.Power
	// fits narrows down the machines that have one of the tokens. It may be nil.
	fits func(*model.MachineRecord) model.Fit
}

// KeysOf reads the keys in a machine reference and a BMC, either of which may be nil.
func (f *Fleet) KeysOf(ctx context.Context, ref *api.MachineRef, bmc *api.BMC) Keys {
	var keys Keys
	if ref != nil {
		keys.ref = *ref
	}
	powers := []model.Power{model.ParsePower("", map[string]string{"power_address": keys.ref.PowerAddress})}
	if bmc != nil {
		power := PowerOf(*bmc)
		if powers = append(powers, power); power.Host == "" {
			keys.ref.BMCMAC = cmp.Or(keys.ref.BMCMAC, power.BMCMAC)
		}
	}
	add := func(name, value string, token func(string) string, fits func(*model.MachineRecord) model.Fit) {
		if value != "" {
			keys.list = append(keys.list, key{words: name + " " + value, tokens: []string{token(value)}, fits: fits})
		}
	}
	add("system_id", keys.ref.SystemID, idToken, nil)
	add("hostname", keys.ref.Hostname, HostnameToken, func(record *model.MachineRecord) model.Fit {
		if name := strings.TrimSuffix(keys.ref.Hostname, "."); strings.Contains(name, ".") && !strings.EqualFold(name, record.FQDN()) {
			return model.FitNo
		}
		return model.FitYes
	})
	add("mac", keys.ref.MAC, macToken, nil)
	add("serial", keys.ref.Serial, serialToken, nil)
	add("bmc_mac", keys.ref.BMCMAC, bmcMACToken, nil)
	for _, power := range powers {
		if power.Host == "" {
			continue
		}
		power = f.names.resolve(ctx, power)
		power.BMCMAC = ""
		keys.list = append(keys.list, key{
			words: "power address " + bmcOf(power), tokens: powerTokens(power), power: &power,
			fits: func(record *model.MachineRecord) model.Fit {
				if record.Power == nil {
					return model.FitNo
				}
				return power.Fits(*record.Power)
			},
		})
	}
	return keys
}

// PowerOf is the power control that MAAS would report for a BMC.
func PowerOf(bmc api.BMC) model.Power {
	parameters, _ := model.BMCParameters(bmc) // Checked when the intent arrived.
	return model.ParsePower(bmc.Type, parameters)
}

// Signals are the tokens that a machine which fits would have one of.
func (k Keys) Signals() []string {
	var tokens []string
	for _, key := range k.list {
		tokens = append(tokens, key.tokens...)
	}
	return tokens
}

// Awaitable reports whether a server brings one of the keys along when it enlists.
func (k Keys) Awaitable() bool { return k.ref.BMCMAC != "" || k.hasSureKey() }

// OnlyBMCMAC reports that an enlisting server would be known by its BMC's MAC alone, which Redfish does not report.
func (k Keys) OnlyBMCMAC() bool { return k.ref.BMCMAC != "" && !k.hasSureKey() }

func (k Keys) hasSureKey() bool {
	return k.ref.MAC != "" || k.ref.Serial != "" || slices.ContainsFunc(k.list, func(key key) bool { return key.power != nil })
}

// Locks are the same for two intents that name one server in one way.
func (k Keys) Locks() []string {
	var locks []string
	for _, key := range k.list {
		for _, token := range key.tokens {
			if key.power == nil {
				locks = model.With(locks, findLock(token, ""))
			} else {
				locks = model.With(locks, findLock(token, key.power.NodeKey()))
			}
		}
	}
	return locks
}

// LocksFor lists the Locks that an intent for this machine would have one of.
func LocksFor(record *model.MachineRecord) []string {
	var locks []string
	for _, token := range Tokens(record) {
		locks = append(locks, findLock(token, ""))
	}
	if record.Power != nil && record.Power.Node != nil {
		for _, host := range record.Power.Hosts() {
			locks = append(locks, findLock(bmcToken(host), record.Power.NodeKey()))
		}
	}
	return locks
}

func findLock(token, node string) string { return "seek:" + token + "/" + node }

// otherBMC reports whether a machine has another BMC than the one that the keys name.
func (k Keys) otherBMC(record *model.MachineRecord) bool {
	return record.Power != nil && slices.ContainsFunc(k.list, func(key key) bool { return key.power != nil && key.power.Excludes(*record.Power) })
}

// Contradictions lists the keys that are not a machine's, as far as MAAS knows its own.
func (k Keys) Contradictions(record *model.MachineRecord) (differences []string) {
	if k.ref.Serial != "" && record.Serial != "" && !strings.EqualFold(k.ref.Serial, record.Serial) {
		differences = append(differences, "has serial "+record.Serial+", want "+k.ref.Serial)
	}
	// Until a server has reported its hardware, MAAS knows only the NIC that it booted from.
	if macs := record.Public().MACs; k.ref.MAC != "" && record.CPUCount > 0 && !slices.Contains(macs, k.ref.MAC) {
		differences = append(differences, "has the MACs "+strings.Join(macs, " ")+", want "+k.ref.MAC)
	}
	if has := record.Public().BMCMAC; k.ref.BMCMAC != "" && has != "" && has != k.ref.BMCMAC {
		differences = append(differences, "has the BMC MAC "+has+", want "+k.ref.BMCMAC)
	}
	if k.otherBMC(record) {
		differences = append(differences, "has its BMC at "+bmcOf(*record.Power))
	}
	return differences
}

func bmcOf(power model.Power) string { return strings.TrimSpace(power.Address + " " + power.NodeKey()) }

// Unresolved returns a BMC's DNS name that has no known IP address, or "".
func (k Keys) Unresolved() string {
	for _, key := range k.list {
		if key.power != nil && key.power.Unresolved() {
			return key.power.Name()
		}
	}
	return ""
}

func (k Keys) String() string {
	words := make([]string, len(k.list))
	for i, key := range k.list {
		words[i] = key.words
	}
	return strings.Join(words, ", ")
}
