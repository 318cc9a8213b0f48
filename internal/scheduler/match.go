package scheduler

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/rule"
)

const (
	// MaxConstraint is the most bytes in a storage or interfaces constraint.
	MaxConstraint = 1024
	// MaxTags is the most tags, and the most not_tags, in one match.
	MaxTags = 64
)

// constraint is one condition of a match, other than where.
type constraint struct {
	// name is how a list of what was ruled out shows the constraint.
	name string
	fits func(*model.Machine) bool
	// differs says how a machine that does not fit falls short.
	differs func(*model.Machine) string
}

// filter is a checked match.
type filter struct {
	constraints []constraint
	where       *rule.Rule
	whereName   string
}

// Check says what is wrong with a match. The error's Field is the path below it.
func Check(match api.Match) *api.Error {
	_, err := compile(match)
	return err
}

// MayFit reports whether a machine fits a match, but for its where rule.
func MayFit(match api.Match, m *model.Machine) bool {
	match.Where = ""
	f, err := compile(match)
	return err == nil && !slices.ContainsFunc(f.constraints, func(c constraint) bool { return !c.fits(m) })
}

// Mismatch says each way in which a machine differs from a match. An error is
// an *api.Error about the match.
func Mismatch(match api.Match, c Candidate) ([]string, error) {
	f, err := compile(match)
	if err != nil {
		return nil, err
	}
	var differences []string
	for _, constraint := range f.constraints {
		if !constraint.fits(c.Facts) {
			differences = append(differences, constraint.differs(c.Facts))
		}
	}
	if f.where != nil {
		if holds, err := f.where.Eval(rule.Facts{Machine: c.Public}); err != nil {
			differences = append(differences, fmt.Sprintf("cannot be judged by %s: %v", f.whereName, err))
		} else if !holds {
			differences = append(differences, "does not satisfy "+f.whereName)
		}
	}
	return differences, nil
}

func compile(match api.Match) (*filter, *api.Error) {
	tags, notTags := splitTags(match.Tags), splitTags(match.NotTags)
	switch {
	case match.MinCPUCount < 0:
		return nil, refuse("min_cpu_count", errors.New("must not be negative"))
	case match.MinMemory < 0:
		return nil, refuse("min_memory", errors.New("must not be negative"))
	case len(tags) > MaxTags:
		return nil, refuse("tags", fmt.Errorf("has more than the limit of %d", MaxTags))
	case len(notTags) > MaxTags:
		return nil, refuse("not_tags", fmt.Errorf("has more than the limit of %d", MaxTags))
	}
	f := &filter{}
	f.addNames(match)
	f.addSizes(match)
	f.addTags(tags, notTags)
	if err := cmp.Or(
		f.addParsed("storage", match.Storage, storageConstraint),
		f.addParsed("interfaces", match.Interfaces, interfacesConstraint),
	); err != nil {
		return nil, err
	}
	if match.Where != "" {
		var err error
		if f.where, err = rule.Compile(match.Where); err != nil {
			return nil, refuse("where", err)
		}
		f.whereName = constraintName("where", match.Where)
	}
	return f, nil
}

func refuse(field string, cause error) *api.Error {
	err, isCoded := errors.AsType[*api.Error](cause)
	if !isCoded {
		err = model.Errorf(api.CodeInvalid, "%v", cause)
	}
	err.Field = field
	return err
}

func constraintName(key, value string) string {
	return fmt.Sprintf("%s %.120s", key, strings.Join(strings.Fields(value), " "))
}

func (f *filter) addNames(match api.Match) {
	add := func(key, want string, get func(*model.Machine) string, fits func(has, want string) bool) {
		if want == "" {
			return
		}
		f.constraints = append(f.constraints, constraint{
			name: constraintName(key, want),
			fits: func(m *model.Machine) bool { return fits(get(m), want) },
			differs: func(m *model.Machine) string {
				return fmt.Sprintf("has %s %s, want %.120s", key, cmp.Or(get(m), "none"), want)
			},
		})
	}
	equal := func(has, want string) bool { return has == want }
	hostname := func(m *model.Machine) string { return m.Hostname }
	if strings.Contains(strings.TrimSuffix(match.Hostname, "."), ".") {
		hostname = (*model.Machine).FQDN
	}
	add("system_id", match.SystemID, func(m *model.Machine) string { return m.SystemID }, equal)
	add("hostname", match.Hostname, hostname, func(has, want string) bool {
		return strings.EqualFold(has, strings.TrimSuffix(want, "."))
	})
	add("pool", match.Pool, func(m *model.Machine) string { return m.Pool }, equal)
	add("zone", match.Zone, func(m *model.Machine) string { return m.Zone }, equal)
	add("arch", match.Arch, func(m *model.Machine) string { return m.Architecture }, func(has, want string) bool {
		family, _, _ := strings.Cut(has, "/")
		return want == has || want == family || want == "arm" && family == "armhf"
	})
}

func (f *filter) addSizes(match api.Match) {
	add := func(key, unit string, want int64, get func(*model.Machine) int64) {
		if want > 0 {
			f.constraints = append(f.constraints, constraint{
				name:    fmt.Sprintf("%s %d", key, want),
				fits:    func(m *model.Machine) bool { return get(m) >= want },
				differs: func(m *model.Machine) string { return fmt.Sprintf("has %d %s, want at least %d", get(m), unit, want) },
			})
		}
	}
	add("min_cpu_count", "cores", int64(match.MinCPUCount), func(m *model.Machine) int64 { return int64(m.CPUCount) })
	add("min_memory", "MiB of memory", match.MinMemory, func(m *model.Machine) int64 { return m.MemoryMiB })
}

func (f *filter) addTags(tags, notTags []string) {
	add := func(key, complaint string, tags []string, want bool) {
		for _, tag := range tags {
			f.constraints = append(f.constraints, constraint{
				name:    constraintName(key, tag),
				fits:    func(m *model.Machine) bool { return slices.Contains(m.Tags, tag) == want },
				differs: func(*model.Machine) string { return fmt.Sprintf(complaint, tag) },
			})
		}
	}
	add("tags", "lacks the tag %.120s", tags, true)
	add("not_tags", "has the tag %.120s, and should not", notTags, false)
}

// splitTags reads "a,b" as two tags, as MAAS does.
func splitTags(tags []string) []string {
	return strings.FieldsFunc(strings.Join(tags, ","), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

func (f *filter) addParsed(key, text string, parse func(string) (constraint, error)) *api.Error {
	if text == "" {
		return nil
	}
	if len(text) > MaxConstraint {
		return refuse(key, fmt.Errorf("has %d bytes, and the limit is %d", len(text), MaxConstraint))
	}
	c, err := parse(text)
	if err != nil {
		return refuse(key, err)
	}
	c.name = constraintName(key, text)
	f.constraints = append(f.constraints, c)
	return nil
}

func hasAll(has, want []string) bool {
	return !slices.ContainsFunc(want, func(tag string) bool { return !slices.Contains(has, tag) })
}
