package simulator

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

type diskConstraint struct {
	label string
	size  int64
	tags  []string
}

var diskPattern = regexp.MustCompile(`(?:([\w-]+):)?(\d+(?:\.\d+)?)(?:\(([^)]*)\))?`)

func parseStorageConstraint(text string) (wanted []diskConstraint, problem string) {
	for _, found := range diskPattern.FindAllStringSubmatch(text, -1) {
		gigabytes, _ := strconv.ParseFloat(found[2], 64)
		wanted = append(wanted, diskConstraint{found[1], int64(gigabytes * 1e9), words(found[3])})
	}
	if wanted == nil {
		return nil, fmt.Sprintf("Malformed storage constraint, %q.", text)
	}
	slices.SortStableFunc(wanted[1:], func(a, b diskConstraint) int { return len(b.tags) - len(a.tags) })
	return wanted, ""
}

// matchStorage gives the device ids by label, or nil. The first constraint is about the device that holds the
// root file system now; the others take unused devices, smallest first.
func (mc *machine) matchStorage(wanted []diskConstraint) map[string][]int {
	devices := mc.allDevices()
	slices.SortStableFunc(devices, func(a, b *device) int { return cmp.Compare(a.size, b.size) })
	root := find(devices, func(d *device) bool { return d.fs != nil && d.fs.mountPoint == "/" })
	matched := map[string][]int{}
	for i, w := range wanted {
		partition := slices.Contains(w.tags, "partition")
		d := find(devices, func(d *device) bool {
			usable := d.free()
			if i == 0 {
				usable = root != nil && (d == root || d == root.disk)
			}
			return usable && (d.disk != nil) == partition && d.size >= w.size &&
				!slices.ContainsFunc(w.tags, func(tag string) bool { return tag != "partition" && !slices.Contains(d.tags, tag) })
		})
		if d == nil {
			return nil
		}
		if devices = without(devices, d); w.label != "" {
			matched[w.label] = append(matched[w.label], d.id)
		}
	}
	return matched
}

func onSubnet(n *nic, ref string) bool {
	return slices.ContainsFunc(n.links, func(l *link) bool { return l.subnet != nil && l.subnet.matches(ref) })
}

func hasVID(n *nic, vid string) bool {
	return n.vlan != nil && (vid == strconv.Itoa(n.vlan.vid) || vid == "untagged" && n.vlan.vid == 0)
}

var nicTests = map[string]func(n *nic, value string) bool{
	"id":           func(n *nic, v string) bool { return v == strconv.Itoa(n.id) },
	"name":         func(n *nic, v string) bool { return v == n.name },
	"type":         func(n *nic, v string) bool { return v == n.kind },
	"tag":          func(n *nic, v string) bool { return slices.Contains(n.tags, v) },
	"mac":          func(n *nic, v string) bool { mac, _ := parseMAC(v); return mac == n.mac },
	"space":        func(n *nic, v string) bool { return n.vlan != nil && v == "undefined" },
	"fabric_class": func(*nic, string) bool { return false },
	"fabric":       func(n *nic, v string) bool { return n.vlan != nil && refersTo(v, n.vlan.fabric.id, n.vlan.fabric.name) },
	"link_speed":   func(n *nic, v string) bool { least, err := strconv.Atoi(v); return err == nil && n.speed >= least },
	"subnet":       onSubnet,
	"subnet_cidr":  onSubnet,
	"cidr":         onSubnet,
	"vid":          hasVID,
	"vlan": func(n *nic, v string) bool {
		v = v[strings.Index(v, ":")+1:]
		return hasVID(n, v) || n.vlan != nil && refersTo(v, n.vlan.id, n.vlan.name)
	},
	"ip": func(n *nic, v string) bool {
		return slices.ContainsFunc(n.links, func(l *link) bool { return l.address.String() == v })
	},
	"mode": func(n *nic, v string) bool {
		return v == "unconfigured" && n.vlan != nil && !n.configured()
	},
}

// nicConstraints maps a label, then a key, to the values of which any will do.
type nicConstraints map[string]map[string][]string

func parseInterfacesConstraint(text string) (wanted nicConstraints, problem string) {
	wanted = nicConstraints{}
	for group := range strings.SplitSeq(strings.Trim(text, ";"), ";") {
		label, pairs, _ := strings.Cut(group, ":")
		wanted[label] = map[string][]string{}
		for pair := range strings.SplitSeq(pairs, ",") {
			key, value, ok := strings.Cut(pair, "=")
			if !ok {
				return nil, "Malformed constraint: '" + group + "' (required format: '<label>:<key>=<value>[,<key2>=<value2>[,...]]')"
			}
			if nicTests[strings.TrimPrefix(key, "not_")] == nil {
				return nil, "Unknown interfaces constraint: '" + key
			}
			wanted[label][key] = append(wanted[label][key], value)
		}
	}
	return wanted, ""
}

// matchInterfaces gives the interface ids by label, or nil.
func (mc *machine) matchInterfaces(wanted nicConstraints) map[string][]int {
	matched := map[string][]int{}
	for label, keys := range wanted {
		nics := mc.nics
		for key, values := range keys {
			key, negated := strings.CutPrefix(key, "not_")
			nics = filter(nics, func(n *nic) bool {
				return slices.ContainsFunc(values, func(value string) bool { return nicTests[key](n, value) }) != negated
			})
		}
		if len(nics) == 0 {
			return nil
		}
		matched[label] = each(nics, func(n *nic) int { return n.id })
	}
	return matched
}
