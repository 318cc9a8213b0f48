package maas

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	gomaas "github.com/canonical/gomaasclient/client"
	"github.com/canonical/gomaasclient/entity"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// Identity is who the agent is to MAAS, and which MAAS that is.
type Identity struct{ User, Version string }

// Before35 reports whether MAAS is older than 3.5.
func (i Identity) Before35() bool { return slices.Compare(majorMinor(i.Version), []int{3, 5}) < 0 }

func whoami() request { return request{method: http.MethodGet, path: "users/", op: "whoami"} }

// Identify checks that the API key is an administrator's.
func (c *Client) Identify(ctx context.Context) (Identity, error) {
	user, err := get(ctx, c, func(l *gomaas.Client) (*entity.User, error) { return l.Users.Whoami() })
	if err != nil {
		return Identity{}, err
	}
	if user.UserName == "" {
		return Identity{}, &Error{Op: whoami().label(), Message: "the answer names no user; check the MAAS URL", fault: faultUnreachable}
	}
	if !user.IsSuperUser {
		return Identity{}, fmt.Errorf("%w: its user %q is not a MAAS administrator, and only an admin may rename, tag and configure machines", ErrBadKey, user.UserName)
	}
	version, err := c.version(ctx)
	return Identity{User: user.UserName, Version: version}, err
}

func (c *Client) version(ctx context.Context) (string, error) {
	server, err := get(ctx, c, func(l *gomaas.Client) (*entity.Version, error) { return l.Version.Get() })
	if err != nil {
		return "", err
	}
	return server.Version, nil
}

// Needs refuses a field that came with a later MAAS, such as 3.6, since this one would ignore it in silence.
func (c *Client) Needs(ctx context.Context, field, since string) error {
	version, err := c.versions.Get(ctx, time.Now().Add(-cacheTime), c.version)
	if err != nil || slices.Compare(majorMinor(version), majorMinor(since)) >= 0 {
		return err
	}
	refusal := model.Hinted(api.CodeUnsupported, "leave it out, or upgrade MAAS", "%s needs MAAS %s or later, and this is %.40s", field, since, version)
	refusal.Field = field
	return refusal
}

// Zones lists the zones' names, sorted.
func (c *Client) Zones(ctx context.Context) ([]string, error) {
	list, err := get(ctx, c, func(l *gomaas.Client) ([]entity.Zone, error) { return l.Zones.Get() })
	return sorted(convert(list, func(zone entity.Zone) string { return zone.Name })), err
}

// Pools lists the resource pools' names, sorted.
func (c *Client) Pools(ctx context.Context) ([]string, error) {
	list, err := get(ctx, c, func(l *gomaas.Client) ([]entity.ResourcePool, error) { return l.ResourcePools.Get() })
	return sorted(convert(list, func(pool entity.ResourcePool) string { return pool.Name })), err
}

// Domains lists the domains' names, sorted.
func (c *Client) Domains(ctx context.Context) ([]string, error) {
	list, err := get(ctx, c, func(l *gomaas.Client) ([]entity.Domain, error) { return l.Domains.Get() })
	return sorted(convert(list, func(domain entity.Domain) string { return domain.Name })), err
}

// Tags lists the tags' names, sorted.
func (c *Client) Tags(ctx context.Context) ([]string, error) {
	list, err := get(ctx, c, func(l *gomaas.Client) ([]entity.Tag, error) { return l.Tags.Get() })
	return sorted(convert(list, func(tag entity.Tag) string { return tag.Name })), err
}

// VLANs lists the VLANs of all fabrics, by fabric and VID.
func (c *Client) VLANs(ctx context.Context) ([]model.VLAN, error) {
	fabrics, err := get(ctx, c, func(l *gomaas.Client) ([]entity.Fabric, error) { return l.Fabrics.Get() })
	var vlans []model.VLAN
	for _, fabric := range fabrics {
		vlans = append(vlans, convert(fabric.VLANs, vlanOf)...)
	}
	slices.SortFunc(vlans, func(a, b model.VLAN) int { return cmp.Or(a.FabricID-b.FabricID, a.VID-b.VID) })
	return vlans, err
}

// FabricVLANs lists the VLANs of one fabric, by VID. A fabric that is gone has none.
func (c *Client) FabricVLANs(ctx context.Context, fabricID int) ([]model.VLAN, error) {
	list, err := get(ctx, c, func(l *gomaas.Client) ([]entity.VLAN, error) { return l.VLANs.Get(fabricID) })
	if IsNotFound(err) {
		return nil, nil
	}
	slices.SortFunc(list, func(a, b entity.VLAN) int { return a.VID - b.VID })
	return convert(list, vlanOf), err
}

// Subnets lists the subnets, by id.
func (c *Client) Subnets(ctx context.Context) ([]model.Subnet, error) {
	list, err := get(ctx, c, func(l *gomaas.Client) ([]entity.Subnet, error) { return l.Subnets.Get() })
	slices.SortFunc(list, func(a, b entity.Subnet) int { return a.ID - b.ID })
	return convert(list, func(subnet entity.Subnet) model.Subnet {
		return model.Subnet{ID: subnet.ID, Name: subnet.Name, CIDR: subnet.CIDR, Gateway: ipText(subnet.GatewayIP), VLAN: vlanOf(subnet.VLAN)}
	}), err
}
