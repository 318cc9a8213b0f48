package changes_test

import (
	"testing"

	"github.com/maas-agent/maas-agent/internal/simulator"
)

// The PXE NIC keeps its lease from commissioning, which MAAS shows on a dhcp link and counts against link_up.
func TestLinksOnANICWithAnOldLease(t *testing.T) {
	for _, link := range []string{`{subnet: other, mode: dhcp}`, `{subnet: pxe, mode: link_up}`} {
		onBothVersions(t, simulator.Server{}, func(t *testing.T, s *site) {
			start := s.state()
			s.set(`interfaces: [{name: eth0, links: [` + link + `]}]`)
			equal(t, "kept", s.restore(true), nil)
			equal(t, "the restored state", s.state(), start)
		})
	}
}
