package maas

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/maas-agent/maas-agent/internal/model"
)

// Identity is who the agent is to MAAS, and which MAAS that is.
type Identity struct{ User, Version string }

// Before35 reports whether MAAS is older than 3.5.
func (i Identity) Before35() bool { return slices.Compare(majorMinor(i.Version), []int{3, 5}) < 0 }

func whoami() request { return request{method: http.MethodGet, path: "users/", op: "whoami"} }

// Identify checks that the API key is an administrator's.
func (c *Client) Identify(ctx context.Context) (Identity, error) {
	var user struct {
		Name  string `json:"username"`
		Admin bool   `json:"is_superuser"`
	}
	if err := c.do(ctx, whoami(), &user); err != nil {
		return Identity{}, err
	}
	if user.Name == "" {
		return Identity{}, &Error{Op: whoami().label(), Message: "the answer names no user; check the MAAS URL", fault: faultUnreachable}
	}
	if !user.Admin {
		return Identity{}, fmt.Errorf("%w: its user %q is not a MAAS administrator, and only an admin may rename, tag and configure machines", ErrBadKey, user.Name)
	}
	version, err := c.version(ctx)
	return Identity{User: user.Name, Version: version}, err
}

func (c *Client) version(ctx context.Context) (string, error) {
	var server struct {
		Version string `json:"version"`
	}
	err := c.call(ctx, http.MethodGet, "version/", "", nil, &server)
	return server.Version, err
}

// Zones lists the zones' names, sorted.
func (c *Client) Zones(ctx context.Context) ([]string, error) { return c.names(ctx, "zones/") }

// Pools lists the resource pools' names, sorted.
func (c *Client) Pools(ctx context.Context) ([]string, error) { return c.names(ctx, "resourcepools/") }

// Domains lists the domains' names, sorted.
func (c *Client) Domains(ctx context.Context) ([]string, error) { return c.names(ctx, "domains/") }

// Tags lists the tags' names, sorted.
func (c *Client) Tags(ctx context.Context) ([]string, error) { return c.names(ctx, "tags/") }

func (c *Client) names(ctx context.Context, path string) ([]string, error) {
	var list []named
	if err := c.call(ctx, http.MethodGet, path, "", nil, &list); err != nil {
		return nil, err
	}
	return sorted(convert(list, func(n named) string { return n.Name })), nil
}

// VLANs lists the VLANs of all fabrics, by fabric and VID.
func (c *Client) VLANs(ctx context.Context) ([]model.VLAN, error) {
	var fabrics []struct {
		VLANs []vlanJSON `json:"vlans"`
	}
	if err := c.call(ctx, http.MethodGet, "fabrics/", "", nil, &fabrics); err != nil {
		return nil, err
	}
	var vlans []model.VLAN
	for _, fabric := range fabrics {
		vlans = append(vlans, convert(fabric.VLANs, vlanJSON.vlan)...)
	}
	slices.SortFunc(vlans, func(a, b model.VLAN) int { return cmp.Or(a.FabricID-b.FabricID, a.VID-b.VID) })
	return vlans, nil
}

// FabricVLANs lists the VLANs of one fabric, by VID. A fabric that is gone has none.
func (c *Client) FabricVLANs(ctx context.Context, fabricID int) ([]model.VLAN, error) {
	var list []vlanJSON
	if err := c.call(ctx, http.MethodGet, fmt.Sprintf("fabrics/%d/vlans/", fabricID), "", nil, &list); err != nil && !IsNotFound(err) {
		return nil, err
	}
	vlans := convert(list, vlanJSON.vlan)
	slices.SortFunc(vlans, func(a, b model.VLAN) int { return a.VID - b.VID })
	return vlans, nil
}

type subnetJSON struct {
	ID      number   `json:"id"`
	Name    string   `json:"name"`
	CIDR    string   `json:"cidr"`
	Gateway string   `json:"gateway_ip"`
	VLAN    vlanJSON `json:"vlan"`
}

// Subnets lists the subnets, by id.
func (c *Client) Subnets(ctx context.Context) ([]model.Subnet, error) {
	var list []subnetJSON
	if err := c.call(ctx, http.MethodGet, "subnets/", "", nil, &list); err != nil {
		return nil, err
	}
	slices.SortFunc(list, func(a, b subnetJSON) int { return cmp.Compare(a.ID, b.ID) })
	return convert(list, func(j subnetJSON) model.Subnet {
		return model.Subnet{ID: int(j.ID), Name: j.Name, CIDR: j.CIDR, Gateway: j.Gateway, VLAN: j.VLAN.vlan()}
	}), nil
}
