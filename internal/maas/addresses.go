package maas

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"

	gomaas "github.com/canonical/gomaasclient/client"
	"github.com/canonical/gomaasclient/entity/subnet"
)

// allocationObserved is an address that MAAS has only seen in use, and will give to a link all the same.
const allocationObserved = 6

// Addresses are those of one subnet that a static link cannot have.
type Addresses struct {
	assigned []subnet.IPAddress
	ranges   []subnet.ReservedIPRange
}

// AddressesInUse reads a subnet's addresses, with those of devices and BMCs, which no list of machines shows.
func (c *Client) AddressesInUse(ctx context.Context, subnetID int) (*Addresses, error) {
	assigned, err := get(ctx, c, func(l *gomaas.Client) ([]subnet.IPAddress, error) { return l.Subnet.GetIPAddresses(subnetID) })
	if err != nil {
		return nil, err
	}
	ranges, err := get(ctx, c, func(l *gomaas.Client) ([]subnet.ReservedIPRange, error) {
		return l.Subnet.GetReservedIPRanges(subnetID)
	})
	return &Addresses{assigned, ranges}, err
}

// Taken says why an address is not free, or "", and gives the system id of the node that has it, if one does.
func (a *Addresses) Taken(address string) (why, systemID string) {
	ip := net.ParseIP(address)
	for _, used := range a.assigned {
		if node := used.NodeSummary; used.IP.Equal(ip) && used.AllocType != allocationObserved {
			return cmp.Or(node.Hostname, "something else in MAAS") + " has it", node.SystemID
		}
	}
	for _, span := range a.ranges {
		switch {
		case bytes.Compare(span.Start.To16(), ip) > 0 || bytes.Compare(ip, span.End.To16()) > 0:
		case slices.Contains(span.Purpose, "dynamic"):
			return fmt.Sprintf("it is in the dynamic range %s to %s", span.Start, span.End), ""
		case slices.Contains(span.Purpose, "gateway-ip") && span.Start.Equal(span.End):
			return "it is the subnet's gateway", ""
		}
	}
	return "", ""
}
