package simulator

import (
	"cmp"
	"slices"
	"strings"
)

const defaultSeries = "jammy"

type image struct {
	osystem, series string
	// alias is Ubuntu's version number, which 3.7 takes for the series.
	alias   string
	kernels []string
	// unsynced says that MAAS lists the image, and no rack has it.
	unsynced bool
}

func ubuntuImages() []*image {
	return []*image{
		{osystem: "ubuntu", series: "focal", alias: "20.04", kernels: []string{"ga-20.04"}},
		{osystem: "ubuntu", series: "jammy", alias: "22.04", kernels: []string{"ga-22.04", "hwe-22.04"}},
		{osystem: "ubuntu", series: "noble", alias: "24.04", kernels: []string{"ga-24.04"}},
	}
}

func (i *image) fullName() string { return i.osystem + "/" + i.series }

// AddImage uploads an image such as golden, custom/golden or windows/win2019, and has the rack sync it.
func (m *MAAS) AddImage(name string) { m.locked(func() { m.addImage(name) }) }

func (m *MAAS) addImage(name string) *image {
	osystem, series, qualified := strings.Cut(name, "/")
	if !qualified {
		osystem, series = "custom", name
	}
	img := &image{osystem: osystem, series: series, kernels: []string{"ga-22.04"}}
	m.images = append(m.images, img)
	return img
}

// findImage guesses as MAAS does: failing an exact name, it takes the last image of which name is the operating
// system or, but for Ubuntu's, a prefix.
func (m *MAAS) findImage(name string) *image {
	var guesses []*image
	for _, img := range m.images {
		qualified := img.fullName() == name && (m.v37 || img.osystem != "windows")
		if qualified || img.series == name || m.v37 && img.alias != "" && strings.TrimPrefix(name, "ubuntu/") == img.alias {
			return img
		}
		prefix := strings.HasPrefix(img.series, name) || m.v37 && strings.Contains(name, "/") && strings.HasPrefix(img.fullName(), name)
		if img.osystem == name || img.osystem != "ubuntu" && prefix {
			guesses = append(guesses, img)
		}
	}
	if len(guesses) == 0 {
		return nil
	}
	return slices.MaxFunc(guesses, func(a, b *image) int { return cmp.Compare(a.series, b.series) })
}

func (c *call) listBootResources() (any, error) {
	var out []bootResourceJSON
	add := func(resource bootResourceJSON) {
		resource.ID = len(out) + 1
		resource.ResourceURI = uri("boot-resources/%d/", resource.ID)
		out = append(out, resource)
	}
	for _, img := range c.images {
		if img.osystem != "ubuntu" {
			add(bootResourceJSON{
				Type: "Uploaded", Name: strings.TrimPrefix(img.fullName(), "custom/"), Architecture: "amd64/generic", Subarches: "generic",
			})
			continue
		}
		for _, arch := range []string{"amd64", "arm64"} {
			for i, kernel := range img.kernels {
				add(bootResourceJSON{
					Type: "Synced", Name: img.fullName(), Architecture: arch + "/" + kernel,
					Subarches: "generic," + strings.Join(img.kernels[:i+1], ","), Platform: "generic", Platforms: "generic",
				})
			}
		}
	}
	return out, nil
}
