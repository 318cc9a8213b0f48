package fleet

import (
	"context"
	"fmt"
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
	// node tells apart the intents for machines behind one address.
	node string
	// fits narrows down the machines that have one of the tokens. It may be nil.
	fits func(*model.MachineRecord) model.Fit
}

// KeysOf reads the keys in a machine reference and a BMC, either of which may be nil.
func (f *Fleet) KeysOf(ctx context.Context, ref *api.MachineRef, bmc *api.BMC) Keys {
	var keys Keys
	if ref != nil {
		keys.ref = *ref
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

	powers := []model.Power{model.ParsePower("", map[string]string{"power_address": keys.ref.PowerAddress})}
	if bmc != nil {
		powers = append(powers, PowerOf(*bmc))
	}
	for _, power := range powers {
		if power.Host == "" {
			continue
		}
		power = f.names.resolve(ctx, power)
		power.BMCMAC = ""
		keys.list = append(keys.list, key{
			words: strings.TrimSpace("power address " + power.Address + " " + power.NodeKey()), tokens: powerTokens(power), node: power.NodeKey(),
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

// Locks are the same for two intents that name one server in one way.
func (k Keys) Locks() []string {
	var locks []string
	for _, key := range k.list {
		for _, token := range key.tokens {
			locks = model.With(locks, "seek:"+token+"/"+key.node)
		}
	}
	return locks
}

func (k Keys) String() string {
	words := make([]string, len(k.list))
	for i, key := range k.list {
		words[i] = key.words
	}
	return strings.Join(words, ", ")
}

// hits returns the machines that fit one key: real ones ahead of placeholders, and exact ones ahead of loose.
func (f *Fleet) hits(key key, except string) []*model.MachineRecord {
	var exact, loose, placeholders []*model.MachineRecord
	others := 0
	for _, record := range f.having(key.tokens...) {
		fit := model.FitYes
		if key.fits != nil {
			fit = key.fits(record)
		}
		switch {
		case record.SystemID == except:
		case record.IsPlaceholder():
			if fit == model.FitYes {
				placeholders = append(placeholders, record)
			}
		case fit == model.FitYes:
			exact = append(exact, record)
		case fit == model.FitLoose:
			loose = append(loose, record)
		default:
			others++
		}
	}
	switch {
	case len(exact) > 0:
		return exact
	case len(loose) > 0 && others == 0:
		// A server enlists without its second key. That is no guess only while nothing else has the address.
		return loose
	}
	return placeholders
}

// Match returns the one known machine that the keys name, other than except, or nil. It never guesses between two.
func (f *Fleet) Match(keys Keys, except string) (*model.MachineRecord, error) {
	var common, all []*model.MachineRecord
	for _, key := range keys.list {
		hits := f.hits(key, except)
		if all == nil {
			common = hits
		} else if len(hits) > 0 {
			common = slices.DeleteFunc(common, func(record *model.MachineRecord) bool { return !listed(hits, record) })
		}
		for _, hit := range hits {
			if !listed(all, hit) {
				all = append(all, hit)
			}
		}
	}
	if len(all) == 0 {
		return nil, nil
	}
	if len(common) == 1 {
		return common[0], nil
	}
	var names []string
	for _, record := range all[:min(len(all), 10)] {
		names = append(names, fmt.Sprintf("%s (%s)", record.Hostname, record.SystemID))
	}
	return nil, model.Hinted(api.CodeAmbiguous, "name it by system_id, or give the key that tells them apart, such as bmc.parameters.node_id",
		"%s fits %d machines: %s", keys, len(all), strings.Join(names, ", "))
}

// Fit reports whether any of the keys fits a machine.
func (f *Fleet) Fit(keys Keys, record *model.MachineRecord) bool {
	return slices.ContainsFunc(keys.list, func(key key) bool { return listed(f.hits(key, ""), record) })
}

func listed(records []*model.MachineRecord, record *model.MachineRecord) bool {
	return slices.ContainsFunc(records, func(other *model.MachineRecord) bool { return other.SystemID == record.SystemID })
}
