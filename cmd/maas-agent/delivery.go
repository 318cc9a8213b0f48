package main

import (
	"cmp"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/inventory"
)

// section is one part of the delivery report.
type section struct {
	title string
	// rows start with the header.
	rows [][]string
}

func newSection(title string, header ...string) *section { return &section{title, [][]string{header}} }
func (s *section) add(cells ...string)                   { s.rows = append(s.rows, cells) }
func (s *section) count() int                            { return len(s.rows) - 1 }

// delivery prints what became of each server of an inventory, and says whether all are Ready.
func (p *printer) delivery(servers []inventory.Server, outcomes []api.Outcome, flagged []api.Machine) bool {
	ready := newSection("Ready", "WHERE", "HOSTNAME", "SYSTEM ID", "PXE MAC", "BMC")
	failed := newSection("Failed", "WHERE", "SERVER", "SYSTEM ID", "WHY")
	wrong := newSection("Wrong hardware", "WHERE", "SERVER", "SYSTEM ID", "WHAT DIFFERS")
	unseen := newSection("Never seen", "WHERE", "SERVER", "LOOKED FOR BY", "WHY")
	unlisted := newSection("Seen but not listed", "HOSTNAME", "SYSTEM ID", "PXE MAC", "SERIAL", "BMC")

	inFile := map[string]bool{}
	for i, o := range outcomes {
		var m api.IntentMachine
		if len(o.Intent.Machines) > 0 {
			m = o.Intent.Machines[0]
		}
		inFile[m.SystemID] = true
		where, keys := servers[i].Place.String(), serverKeys(servers[i].Request)
		name := cmp.Or(m.Hostname, keys[0])
		if set := servers[i].Request.Set; set != nil {
			name = cmp.Or(set.Hostname, name)
		}
		cause := cmp.Or(o.Intent.Error, m.Error, &api.Error{Code: api.Code(o.Intent.State), Message: "the agent keeps no reason"})
		why := joined(" ", cause.Message, only(cause.Hint != "", "("+cause.Hint+")"))
		switch {
		case o.Err != nil:
			failed.add(where, name, m.SystemID, o.Err.Error())
		case o.Intent.State == api.StateSucceeded:
			ready.add(where, cmp.Or(m.Hostname, name), m.SystemID, m.PXEMAC, m.PowerAddress)
		case o.Intent.State == api.StateCancelled:
			failed.add(where, name, m.SystemID, "cancelled")
		case cause.Code == api.CodeHardwareMismatch:
			wrong.add(where, name, m.SystemID, cause.Message)
		case cause.Code == api.CodeTimeout && m.SystemID == "":
			unseen.add(where, name, listed(keys), why)
		default:
			failed.add(where, name, m.SystemID, cause.Error())
		}
	}
	for _, m := range flagged {
		if !inFile[m.SystemID] && slices.ContainsFunc(m.Attention, func(a api.Attention) bool { return a.Reason == "unmatched" }) {
			unlisted.add(m.Hostname, m.SystemID, m.PXEMAC, m.Serial, m.PowerAddress)
		}
	}

	for _, s := range []*section{ready, failed, wrong, unseen, unlisted} {
		p.line("%s: %d", s.title, s.count())
		if s.count() > 0 {
			p.table("  ", s.rows)
		}
	}
	p.line("\n%d of %s Ready.", ready.count(), counted(len(servers), "server"))
	if ready.count() < len(servers) {
		p.line("Put right the rest, in the rack or in the file, and run this again with --retry.")
	}
	return ready.count() == len(servers)
}

// serverKeys lists what a row knows its server by. Every row has at least one key.
func serverKeys(r api.Request) []string {
	bmc, machine := cmp.Or(r.BMC, &api.BMC{}), cmp.Or(r.Machine, &api.MachineRef{})
	return slices.DeleteFunc([]string{bmc.Address, machine.Serial, machine.MAC, machine.BMCMAC}, func(key string) bool { return key == "" })
}
