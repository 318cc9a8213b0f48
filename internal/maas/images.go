package maas

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	gomaas "github.com/canonical/gomaasclient/client"
	"github.com/canonical/gomaasclient/entity"

	"github.com/maas-agent/maas-agent/api"
)

// Image is an operating system that MAAS can deploy, named as a deployed machine shows it.
type Image struct {
	OSystem, Series string
	// version is Ubuntu's number for the series.
	version string
	// platforms has each architecture and kernel that it is listed for, such as amd64/ga-24.04, with spaces around.
	platforms string
}

// Check refuses a kernel, or an architecture such as amd64/generic, for which MAAS lacks the image.
func (i Image) Check(architecture, kernel string) *api.Error {
	arch, _, _ := strings.Cut(architecture, "/")
	has := strings.Join(strings.Fields(i.platforms), ", ")
	switch {
	case !strings.Contains(i.platforms, " "+arch+"/"):
		return &api.Error{Code: api.CodeInvalid, Field: "distro_series", Message: fmt.Sprintf("distro_series: MAAS has no %s for %s", i, arch), Hint: "it has " + has}
	case kernel != "" && i.OSystem == "ubuntu" && !strings.Contains(i.platforms, " "+arch+"/"+kernel+" "):
		return &api.Error{Code: api.CodeInvalid, Field: "hwe_kernel", Message: fmt.Sprintf("hwe_kernel: MAAS has no %.40q for %s", kernel, i), Hint: "it has " + has}
	}
	return nil
}

func (i Image) String() string { return i.OSystem + "/" + i.Series }

func (i Image) isNamed(name string, equal func(a, b string) bool) bool {
	osystem, series, qualified := strings.Cut(name, "/")
	if !qualified {
		osystem, series = i.OSystem, name
	}
	return equal(osystem, i.OSystem) && (equal(series, i.Series) || i.version != "" && series == i.version)
}

// FindImage returns the one image with this whole name. MAAS itself would take golden to mean golden-v2.
// Case counts only where it tells images apart.
func (c *Client) FindImage(ctx context.Context, name string) (Image, error) {
	asked := time.Now()
	images, err := c.images.Get(ctx, asked.Add(-cacheTime), c.readImages)
	if err == nil && len(imagesNamed(images, name)) != 1 {
		images, err = c.images.Get(ctx, asked, c.readImages) // It may just have been uploaded.
	}
	if err != nil {
		return Image{}, err
	}
	refusal := &api.Error{Code: api.CodeInvalid, Field: "distro_series"}
	switch found := imagesNamed(images, name); len(found) {
	case 1:
		return found[0], nil
	case 0:
		refusal.Message, refusal.Hint = "MAAS has no image", "import it, or choose one of "+imageNames(images)
	default:
		refusal.Message, refusal.Hint = "MAAS has several images", "choose one of "+imageNames(found)
	}
	refusal.Message = fmt.Sprintf("distro_series: %s named %.80q", refusal.Message, name)
	return Image{}, refusal
}

func imagesNamed(images []Image, name string) (found []Image) {
	for _, equal := range []func(a, b string) bool{func(a, b string) bool { return a == b }, strings.EqualFold} {
		if found = slices.DeleteFunc(slices.Clone(images), func(i Image) bool { return !i.isNamed(name, equal) }); len(found) > 0 {
			break
		}
	}
	return found
}

func imageNames(images []Image) string {
	return oneLine(strings.Join(sorted(convert(images, Image.String)), ", "))
}

// distroSeries is how to ask MAAS for an image that was given by this name.
func (i Image) distroSeries(name string) string {
	// Before 3.6, MAAS refuses the full name of a Windows image.
	if strings.Contains(name, "/") && i.OSystem != "windows" {
		return i.String()
	}
	return i.Series
}

// bootLoaders are listed among the images.
var bootLoaders = []string{"grub-efi", "grub-efi-signed", "grub-ieee1275", "pxelinux"}

func (c *Client) readImages(ctx context.Context) ([]Image, error) {
	resources, err := get(ctx, c, func(l *gomaas.Client) ([]entity.BootResource, error) { return l.BootResources.Get(nil) })
	if err != nil {
		return nil, err
	}
	var images []Image
	at := map[string]int{}
	for _, resource := range resources {
		osystem, series, qualified := strings.Cut(resource.Name, "/")
		if !qualified {
			osystem, series = "custom", resource.Name
		}
		if slices.Contains(bootLoaders, osystem) {
			continue
		}
		image := Image{OSystem: osystem, Series: series}
		if _, seen := at[image.String()]; !seen {
			at[image.String()], images = len(images), append(images, image)
		}
		images[at[image.String()]].platforms += " " + resource.Architecture + " "
		// An image is listed once for each kernel, and the first, such as amd64/ga-24.04, has its number.
		if _, kernel, ok := strings.Cut(resource.Architecture, "/ga-"); ok && osystem == "ubuntu" {
			images[at[image.String()]].version, _, _ = strings.Cut(kernel, "-")
		}
	}
	return images, nil
}
