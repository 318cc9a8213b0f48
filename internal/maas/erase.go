package maas

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	gomaas "github.com/canonical/gomaasclient/client"
	"github.com/canonical/gomaasclient/entity"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// Release gives a machine back. It never passes force, with which MAAS would delete the VMs on it.
func (c *Client) Release(ctx context.Context, id string, erasing api.Erasing, comment string, scripts ...string) (*model.Machine, error) {
	form := url.Values{} // The library cannot send false.
	// Before 3.5, the other two flags erase nothing without this one.
	setFlag(form, "erase", erasing != api.Erasing{})
	if erasing.SecureErase || erasing.QuickErase {
		// Before 3.5, one that is left out takes the site's value.
		form.Set("secure_erase", strconv.FormatBool(erasing.SecureErase))
		form.Set("quick_erase", strconv.FormatBool(erasing.QuickErase))
	}
	setText(form, "comment", comment)
	setText(form, "scripts", strings.Join(scripts, ","))
	return c.callMachine(ctx, http.MethodPost, machinePath(id), "release", form)
}

// CheckReleaseScripts refuses names that are neither a release script's nor a tag of one.
func (c *Client) CheckReleaseScripts(ctx context.Context, wanted []string) error {
	if err := c.Needs(ctx, "scripts", "3.5"); err != nil {
		return err
	}
	var scripts []struct {
		Name string   `json:"name"`
		Tags []string `json:"tags"`
	}
	if err := c.call(ctx, http.MethodGet, "scripts/", "", url.Values{"type": {"release"}}, &scripts); err != nil {
		return err
	}
	var known []string
	for _, script := range scripts {
		known, wanted = append(known, script.Name), model.Without(wanted, append(script.Tags, script.Name)...)
	}
	if len(wanted) == 0 {
		return nil
	}
	refusal := model.Hinted(api.CodeNotFound, "upload it, or choose from "+oneLine(strings.Join(sorted(known), ", ")), "MAAS has no release script with the name or tag %.80q", wanted[0])
	refusal.Field = "scripts"
	return refusal
}

// EraseSettings are the site's. Erase says that every release erases.
type EraseSettings struct {
	api.Erasing
	// before35 says that the site's method is a default, and not an override.
	before35 bool
}

// Applied is the erase that MAAS runs when Release asks for this one.
func (s EraseSettings) Applied(asked api.Erasing) api.Erasing {
	namesMethod := asked.SecureErase || asked.QuickErase
	if s.before35 && !namesMethod && (asked.Erase || s.Erase) || !s.before35 && s.Erase {
		return api.Erasing{Erase: true, SecureErase: s.SecureErase, QuickErase: s.QuickErase}
	}
	return asked
}

// EraseSettings reads how the site erases.
func (c *Client) EraseSettings(ctx context.Context) (EraseSettings, error) {
	return c.eraseSettings.Get(ctx, time.Now().Add(-cacheTime), func(ctx context.Context) (EraseSettings, error) {
		version, err := c.version(ctx)
		s := EraseSettings{before35: Identity{Version: version}.Before35()}
		read := func(name string, into *bool) {
			if err == nil {
				_, err = c.invoke(ctx, into, func(l *gomaas.Client) error { return errorOf(l.MAASServer.Get(name)) })
			}
		}
		if read("enable_disk_erasing_on_release", &s.Erase); s.Erase || s.before35 {
			read("disk_erase_with_secure_erase", &s.SecureErase)
			read("disk_erase_with_quick_erase", &s.QuickErase)
		}
		return s, err
	})
}

func majorMinor(version string) []int {
	major, rest, _ := strings.Cut(version, ".")
	minor, _, _ := strings.Cut(rest, ".")
	return convert([]string{major, minor}, func(text string) int { n, _ := strconv.Atoi(text); return n })
}

// EraseResult is what MAAS has to show for an erase.
type EraseResult int

// The results. MAAS itself counts EraseIncomplete, a quick erase that failed on some disk, as a success.
const (
	EraseMissing EraseResult = iota
	EraseIncomplete
	EraseDone
)

// Evidence puts in words how an event has shown this result.
func (r EraseResult) Evidence(event Event) []string {
	logged := fmt.Sprintf("event %d at %s: %s", event.ID, event.Created, strings.TrimSuffix(event.Type, "."))
	switch {
	case event.Type == "Disks erased":
		return []string{logged}
	case r == EraseDone:
		return []string{logged, "the script wipe-disks passed, and its output names no disk that failed"}
	}
	return []string{logged, "the output of the script wipe-disks says that the quick erase failed on a disk"}
}

// EraseShownBy tells whether an event is the end of an erase, and of what kind.
func (c *Client) EraseShownBy(ctx context.Context, event Event) (EraseResult, error) {
	switch event.Type {
	case "Disks erased":
		return EraseDone, nil // and MAAS keeps no output to say more
	case "Release scripts executed successfully.":
		return c.wipeResult(ctx, event.SystemID)
	}
	return EraseMissing, nil
}

// wipeResult reads the latest release scripts, as one of which MAAS erases from 3.5.
func (c *Client) wipeResult(ctx context.Context, id string) (EraseResult, error) {
	const script = "wipe-disks"
	var sets []entity.NodeResult
	// The library sends a type as its number, and only its name has been tried on MAAS.
	query := url.Values{"type": {"release"}, "filters": {script}, "include_output": {"true"}}
	if err := c.call(ctx, http.MethodGet, "nodes/"+url.PathEscape(id)+"/results/", "", query, &sets); err != nil || len(sets) == 0 {
		return EraseMissing, err
	}
	for _, result := range slices.MaxFunc(sets, func(a, b entity.NodeResult) int { return cmp.Compare(a.ID, b.ID) }).Results {
		switch output, err := base64.StdEncoding.DecodeString(result.Output); {
		case result.Name != script || result.StatusName != "Passed" || err != nil:
		case bytes.Contains(output, []byte("failed to be quickly wiped")):
			return EraseIncomplete, nil
		default:
			return EraseDone, nil
		}
	}
	return EraseMissing, nil
}
