package changes

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

func join(words []string) string { return strings.Join(words, ", ") }

// sorted returns a sorted copy with no repeats.
func sorted(words []string) []string { return slices.Compact(slices.Sorted(slices.Values(words))) }

func keys[V any](values map[string]V) []string { return slices.Sorted(maps.Keys(values)) }

// pairs writes the values that are not empty, each after its key.
func pairs(values map[string]string, between string) string {
	var words []string
	for _, key := range keys(values) {
		if values[key] != "" {
			words = append(words, key+between+values[key])
		}
	}
	return join(words)
}

// listing writes a list for an error, which must stay readable on a site with thousands of subnets.
func listing(words []string) string {
	const most = 40
	switch {
	case len(words) == 0:
		return "none"
	case len(words) > most:
		return fmt.Sprintf("%s and %d more", join(words[:most]), len(words)-most)
	}
	return join(words)
}

func notFound(field, kind, name string, known []string) *api.Error {
	return at(field, model.Errorf(api.CodeNotFound, "MAAS has no %s %.80q; it has %s", kind, name, listing(sorted(known))))
}

func mismatch(field, format string, args ...any) *api.Error {
	return at(field, model.Errorf(api.CodeHardwareMismatch, format, args...))
}

func vlanText(v model.VLAN) string {
	switch {
	case v == model.VLAN{}:
		return "no fabric"
	case v.VID == 0:
		return v.Fabric + " untagged"
	}
	return fmt.Sprintf("%s VLAN %d", v.Fabric, v.VID)
}

func linkText(link model.Link) string {
	text := link.Mode
	if link.Mode == static && link.Address != "" {
		text += " " + link.Address
	}
	if link.CIDR != "" {
		text += " on " + link.CIDR
	}
	if link.DefaultGateway {
		text += " (default gateway)"
	}
	return text
}

func linksText(links []model.Link) string { return join(each(links, linkText)) }

func filesystemText(fs model.Filesystem) string {
	text := fs.Type
	if fs.Mount != "" && fs.Mount != swapMount {
		text += " at " + fs.Mount
	}
	if fs.MountOptions != "" {
		text += " (" + fs.MountOptions + ")"
	}
	return text
}

func deviceText(device model.Device) string {
	text := sizeText(device.Size)
	switch device.Kind {
	case model.KindRAID:
		text = device.Level + " of " + join(device.On)
	case model.KindGroup, model.KindOther:
		text = "on " + join(device.On)
	}
	if len(device.Spares) > 0 {
		text += ", spare " + join(device.Spares)
	}
	return strings.TrimSpace(text + " " + filesystemText(device.Filesystem))
}

func each[T, U any](list []T, convert func(T) U) []U {
	var out []U
	for _, element := range list {
		out = append(out, convert(element))
	}
	return out
}

// where returns a new list of the elements that fit.
func where[S ~[]T, T any](list S, fits func(T) bool) S {
	var out S
	for _, element := range list {
		if fits(element) {
			out = append(out, element)
		}
	}
	return out
}

// first orders true before false.
func first(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
