package fleet

import (
	"fmt"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// Match returns the one known machine that the keys name, or nil. It never guesses between two.
// A placeholder counts only while there is no real record.
func (f *Fleet) Match(keys Keys) (*model.MachineRecord, error) {
	record, err := f.match(keys, (*model.MachineRecord).IsPlaceholder)
	if record != nil || err != nil {
		return record, err
	}
	return f.match(keys, func(*model.MachineRecord) bool { return false })
}

// Twin is Match for a server that is being booted through a placeholder. Whatever
// else fits, a machine at another BMC is not the one that was switched on.
func (f *Fleet) Twin(keys Keys, placeholder string) (*model.MachineRecord, error) {
	return f.match(keys, func(record *model.MachineRecord) bool {
		return record.SystemID == placeholder || record.IsPlaceholder() || keys.otherBMC(record)
	})
}

// Fit reports whether any of the keys fits a machine.
func (f *Fleet) Fit(keys Keys, record *model.MachineRecord) bool {
	return slices.ContainsFunc(keys.list, func(key key) bool {
		hits, _ := f.hits(key)
		return listed(hits, record)
	})
}

func (f *Fleet) match(keys Keys, skip func(*model.MachineRecord) bool) (*model.MachineRecord, error) {
	var common []*model.MachineRecord
	var fits []string
	var doubt error
	for _, key := range keys.list {
		hits, doubtful := f.hits(key)
		if len(doubtful) > 0 {
			doubt = model.Hinted(api.CodeAmbiguous, "add the server's mac or serial, or give those machines their second key in MAAS",
				"%s may or may not be %s: several machines share the address, and MAAS lacks the key that tells them apart", key.words, named(doubtful))
		}
		if hits = slices.DeleteFunc(hits, skip); len(hits) == 0 {
			continue
		}
		if fits = append(fits, key.words+" fits "+named(hits)); len(fits) == 1 {
			common = hits
		} else {
			common = slices.DeleteFunc(common, func(record *model.MachineRecord) bool { return !listed(hits, record) })
		}
	}
	switch ref := keys.ref; {
	case len(common) == 1 && !common[0].IsPlaceholder() && keys.otherBMC(common[0]):
		return nil, model.Hinted(api.CodeAmbiguous, "one of the keys is wrong, or two servers share one; if the BMC has moved, change its address in MAAS",
			"%s, whose BMC is at %s, so it cannot have all of %s", strings.Join(fits, "; "), bmcOf(*common[0].Power), keys)
	case len(common) == 1:
		return common[0], nil
	case len(common) > 1:
		return nil, model.Hinted(api.CodeAmbiguous, "name it by system_id, or give the key that tells them apart, such as bmc.parameters.node_id",
			"%s", strings.Join(fits, "; "))
	case len(fits) > 0:
		return nil, model.Hinted(api.CodeAmbiguous, "one of the keys is wrong, or two servers have been swapped", "%s", strings.Join(fits, ", but "))
	case ref.MAC != "" || ref.Serial != "" || ref.BMCMAC != "":
		return nil, nil // These would have found the machine, had it been one of the doubtful.
	}
	return nil, doubt
}

// hits returns the machines that fit one key or, if there are none, those that it cannot rule out.
func (f *Fleet) hits(key key) (hits, doubtful []*model.MachineRecord) {
	var loose []*model.MachineRecord
	shared := false
	for _, record := range f.having(key.tokens...) {
		fit := model.FitYes
		if key.fits != nil {
			fit = key.fits(record)
		}
		switch {
		case fit == model.FitYes:
			hits = append(hits, record)
		case fit == model.FitNo:
			shared = true
		case !record.IsPlaceholder():
			loose = append(loose, record)
			shared = shared || record.Power.Node != nil
		}
	}
	switch {
	case slices.ContainsFunc(hits, func(record *model.MachineRecord) bool { return !record.IsPlaceholder() }):
		return hits, nil
	case shared:
		return hits, loose
	}
	// A server enlists without its second key. That is no guess only while nothing else has the address.
	return append(hits, loose...), nil
}

func named(records []*model.MachineRecord) string {
	const shown = 10
	var names []string
	for _, record := range records[:min(len(records), shown)] {
		names = append(names, fmt.Sprintf("%s (%s)", record.Hostname, record.SystemID))
	}
	if len(records) > shown {
		names = append(names, fmt.Sprintf("%d more", len(records)-shown))
	}
	return strings.Join(names, " and ")
}

func listed(records []*model.MachineRecord, record *model.MachineRecord) bool {
	return slices.ContainsFunc(records, func(other *model.MachineRecord) bool { return other.SystemID == record.SystemID })
}
