package simulator

import (
	"cmp"
	"net/http"
	"net/url"
	"time"
)

// run is what a server does for a record after one boot. It dies with the power, or when the record moves on.
type run struct {
	*MAAS
	mc           *machine
	s            *server
	boots, epoch int
}

func (r *run) alive() bool { return r != nil && r.s.boots == r.boots && r.mc.epoch == r.epoch }

func (r *run) then(d time.Duration, step func()) {
	r.after(d, func() {
		if r.alive() {
			step()
		}
	})
}

// moveTo changes the status and keeps the run alive.
func (r *run) moveTo(to status) {
	r.setStatus(r.mc, to)
	r.epoch = r.mc.epoch
}

func (m *MAAS) newRun(mc *machine, s *server) *run {
	mc.server, mc.run = s, &run{m, mc, s, s.boots, mc.epoch}
	return mc.run
}

func (s *server) switchOff() {
	s.on = false
	s.boots++
}

// shutDown is the server turning itself off. MAAS's periodic polling, which would find that out, takes no time.
func (r *run) shutDown() {
	r.s.switchOff()
	r.mc.observePower("off")
}

// switchOn starts or restarts a server.
func (m *MAAS) switchOn(s *server) {
	if s.on {
		s.powerCycles++
	}
	s.on = true
	s.boots++
	boots := s.boots
	m.after(bootTime, func() {
		if s.boots == boots && len(s.MACs) > 0 {
			m.netboot(s)
		}
	})
}

func (m *MAAS) recordOf(s *server) *machine {
	for _, mac := range s.MACs {
		if mc := m.byMAC[mac]; mc != nil {
			return mc
		}
	}
	return nil
}

// netboot is a server asking MAAS what to do. MAAS knows it only by its MACs.
func (m *MAAS) netboot(s *server) {
	if m.rackDown {
		return
	}
	mc := m.recordOf(s)
	if mc == nil {
		if s.racked { // one that was only assumed has gone with its record
			m.enlistServer(s)
		}
		return
	}
	if m.isPlaceholder(mc) && !s.racked { // a real server has been racked in its place meanwhile
		return
	}
	m.noteBoot(mc, s)
	r := m.newRun(mc, s)
	switch mc.status {
	case statusNew, statusCommissioning:
		r.logBoot("commissioning")
		r.commission()
	case statusTesting:
		r.logBoot("commissioning")
		r.test()
	case statusDeploying:
		r.logBoot("installation")
		r.install()
	case statusDiskErasing, statusReleasing:
		if mc.wipeEpoch != mc.epoch {
			r.shutDown()
			return
		}
		r.logBoot("commissioning")
		r.erase()
	case statusEnteringRescueMode:
		r.logBoot("rescue mode")
		r.enterRescueMode()
	case statusDeployed:
		r.startService()
	case statusRescueMode:
	default:
		r.shutDown()
	}
}

// noteBoot records what a network boot shows. An enlisting server boots before it has a record to note this in.
func (m *MAAS) noteBoot(mc *machine, s *server) {
	mc.uefi = true
	for _, d := range mc.devices {
		d.legacy = false
	}
	if n := find(mc.nics, func(n *nic) bool { return n.mac == s.MACs[0] }); n != nil && n.vlan == nil {
		m.setVLAN(n, m.subnets[0].vlan)
	}
}

func (r *run) logBoot(purpose string) {
	r.log(r.mc, levelDebug, "PXE Request", purpose)
	r.log(r.mc, levelInfo, "Performing PXE boot", "")
}

// enlistServer sends the same anonymous request as a real server does.
func (m *MAAS) enlistServer(s *server) {
	power := s.powerSettings(cmp.Or(s.EnlistAs, s.PowerType))
	form := url.Values{
		"architecture": {"amd64"}, "mac_addresses": s.MACs[:1], "commission": {"True"}, "power_type": {power.powerType},
	}
	for _, field := range m.powerFields(power.powerType) {
		form.Set("power_parameters_"+field.name, power.parameters[field.name])
	}
	c := m.newCall(http.MethodPost, apiRoot+"machines/", nil, form)
	if _, err := c.enlist(); err != nil {
		s.switchOff()
		return
	}
	m.newRun(c.mc, s).commission()
}
