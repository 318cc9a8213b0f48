package scheduler

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

var interfaceLabel = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_-]*$`)

// nicTest judges one interface of a machine by one key and value.
type nicTest func(*model.Machine, *model.Interface) bool

// wantedNIC is one labelled term of an interfaces constraint.
type wantedNIC struct {
	text string
	keys []nicKey
}

// nicKey holds the values given for one key. Any of them may fit or, after not_, none.
type nicKey struct {
	name    string
	negated bool
	tests   []nicTest
}

// interfacesConstraint judges as MAAS does: each term needs an interface that
// fits all its keys, and one interface may serve several terms.
func interfacesConstraint(text string) (constraint, error) {
	var wanted []wantedNIC
	labels := map[string]bool{}
	for term := range strings.SplitSeq(text, ";") {
		label, pairs, found := strings.Cut(term, ":")
		if !found || !interfaceLabel.MatchString(label) {
			return constraint{}, badInterfaces("want LABEL:KEY=VALUE at %.40q", term)
		}
		if labels[label] {
			return constraint{}, badInterfaces("the label %.40q is used twice", label)
		}
		labels[label] = true
		keys, err := parseNICKeys(pairs)
		if err != nil {
			return constraint{}, err
		}
		wanted = append(wanted, wantedNIC{text: term, keys: keys})
	}
	firstUnmet := func(m *model.Machine) int {
		return slices.IndexFunc(wanted, func(w wantedNIC) bool { return !w.isMet(m) })
	}
	return constraint{
		fits: func(m *model.Machine) bool { return firstUnmet(m) < 0 },
		differs: func(m *model.Machine) string {
			return fmt.Sprintf("has no interface for %s; its interfaces are %s", wanted[firstUnmet(m)].text, describeNICs(m.Interfaces))
		},
	}, nil
}

func badInterfaces(format string, args ...any) error {
	return model.Hinted(api.CodeInvalid, "write it with no spaces, such as data:fabric=fabric-0,vid=100;pxe:name=eth0", format, args...)
}

func parseNICKeys(pairs string) ([]nicKey, error) {
	var keys []nicKey
	for pair := range strings.SplitSeq(pairs, ",") {
		name, value, _ := strings.Cut(pair, "=")
		if value = strings.TrimSpace(value); value == "" {
			return nil, badInterfaces("want KEY=VALUE at %.40q", pair)
		}
		key, negated := strings.CutPrefix(name, "not_")
		if negated && (key == "mode" || key == "type" || key == "link_speed") {
			return nil, badInterfaces("MAAS has no key %s", name)
		}
		test, err := parseNICTest(key, value)
		if err != nil {
			return nil, err
		}
		at := slices.IndexFunc(keys, func(k nicKey) bool { return k.name == name })
		if at < 0 {
			at, keys = len(keys), append(keys, nicKey{name: name, negated: negated})
		}
		keys[at].tests = append(keys[at].tests, test)
	}
	return keys, nil
}

func (w wantedNIC) isMet(m *model.Machine) bool {
	for i := range m.Interfaces {
		fails := func(key nicKey) bool {
			return slices.ContainsFunc(key.tests, func(test nicTest) bool { return test(m, &m.Interfaces[i]) }) == key.negated
		}
		if !slices.ContainsFunc(w.keys, fails) {
			return true
		}
	}
	return false
}

func describeNICs(nics []model.Interface) string {
	var described []string
	for _, nic := range nics {
		facts := "disconnected"
		if isConnected(&nic) {
			facts = fmt.Sprintf("%s, VID %d", nic.VLAN.Fabric, nic.VLAN.VID)
		}
		if nic.LinkSpeed > 0 {
			facts += fmt.Sprintf(", %d Mbit/s", nic.LinkSpeed)
		}
		described = append(described, fmt.Sprintf("%s (%s)", nic.Name, facts))
	}
	return cmp.Or(strings.Join(described, ", "), "none")
}

func isConnected(nic *model.Interface) bool { return nic.VLAN != model.VLAN{} }
