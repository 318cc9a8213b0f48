package render

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/maas-agent/maas-agent/api"
)

// Merge lays each set over those before it. Later values replace earlier ones,
// tags add up, annotations merge by key and interfaces by name. The arguments
// are not changed, but the result may share storage and links with them.
func Merge(sets ...api.Set) api.Set {
	var merged api.Set
	for _, set := range sets {
		mergeName(&merged, set)
		replace(&merged.Pool, set.Pool)
		replace(&merged.Zone, set.Zone)
		replace(&merged.Description, set.Description)
		replace(&merged.KernelOpts, set.KernelOpts)
		replace(&merged.Storage, set.Storage)
		merged.Tags = mergeTags(merged.Tags, set.RemoveTags, set.Tags)
		merged.RemoveTags = mergeTags(merged.RemoveTags, set.Tags, set.RemoveTags)
		if merged.Annotations == nil && len(set.Annotations) > 0 {
			merged.Annotations = map[string]string{}
		}
		maps.Copy(merged.Annotations, set.Annotations)
		merged.Interfaces = mergeInterfaces(merged.Interfaces, set.Interfaces)
	}
	return merged
}

func replace[T comparable](value *T, later T) { *value = cmp.Or(later, *value) }

// mergeName lets the later domain win, whether it is given by itself or in a dotted hostname.
func mergeName(merged *api.Set, later api.Set) {
	if later.Domain != "" {
		merged.Hostname, _ = cutDomain(merged.Hostname)
	}
	if _, dotted := cutDomain(later.Hostname); dotted {
		merged.Domain = ""
	}
	replace(&merged.Hostname, later.Hostname)
	replace(&merged.Domain, later.Domain)
}

// cutDomain removes a domain that is spelt out after any template actions.
func cutDomain(hostname string) (host string, found bool) {
	start := strings.LastIndex(hostname, "}}") + 1
	tail, _, found := strings.Cut(hostname[start:], ".")
	return hostname[:start] + tail, found
}

func setOf(names []string) map[string]bool {
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[name] = true
	}
	return set
}

func mergeTags(earlier, drop, add []string) []string {
	seen := make(map[string]bool, len(earlier)+len(add))
	dropped := setOf(drop)
	var tags []string
	for i, tag := range slices.Concat(earlier, add) {
		if !seen[tag] && (i >= len(earlier) || !dropped[tag]) {
			seen[tag] = true
			tags = append(tags, tag)
		}
	}
	return tags
}

// mergeInterfaces merges only across sets: a name given twice in one set is a
// mistake, and stays visible to whoever checks the result.
func mergeInterfaces(merged, later []api.Interface) []api.Interface {
	earlier := make(map[string]int, len(merged))
	for i, nic := range merged {
		earlier[interfaceName(nic)] = i
	}
	for _, nic := range later {
		name := interfaceName(nic)
		if i, found := earlier[name]; found && name != "" {
			mergeInterface(&merged[i], nic)
			delete(earlier, name)
		} else {
			merged = append(merged, nic)
		}
	}
	return merged
}

func interfaceName(nic api.Interface) string {
	if nic.Name == "" && nic.Type == "vlan" && len(nic.Parents) == 1 && nic.VID != nil {
		return nic.Parents[0] + "." + strconv.Itoa(*nic.VID)
	}
	return nic.Name
}

func mergeInterface(nic *api.Interface, later api.Interface) {
	if later.Type != "" && later.Type != cmp.Or(nic.Type, later.Type) {
		// What suited the earlier type, such as bond options, does not suit this one.
		*nic = later
		return
	}
	replace(&nic.Name, later.Name)
	replace(&nic.Type, later.Type)
	replace(&nic.Match, later.Match)
	replace(&nic.Fabric, later.Fabric)
	replace(&nic.VID, later.VID)
	replace(&nic.MTU, later.MTU)
	replace(&nic.AcceptRA, later.AcceptRA)
	nic.Tags = mergeTags(nic.Tags, nil, later.Tags)
	replace(&nic.BondMode, later.BondMode)
	replace(&nic.BondMiimon, later.BondMiimon)
	replace(&nic.BondDowndelay, later.BondDowndelay)
	replace(&nic.BondUpdelay, later.BondUpdelay)
	replace(&nic.BondLACPRate, later.BondLACPRate)
	replace(&nic.BondXmitHashPolicy, later.BondXmitHashPolicy)
	replace(&nic.BondNumGratARP, later.BondNumGratARP)
	replace(&nic.BridgeType, later.BridgeType)
	replace(&nic.BridgeSTP, later.BridgeSTP)
	replace(&nic.BridgeFD, later.BridgeFD)
	if len(later.Parents) > 0 {
		nic.Parents = later.Parents
	}
	if later.Links != nil {
		nic.Links = later.Links
	}
}
