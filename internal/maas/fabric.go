package maas

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/maas-agent/maas-agent/internal/model"
)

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
