package main

import (
	"cmp"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/inventory"
	"github.com/maas-agent/maas-agent/internal/model"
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

// deliveryReport sorts an inventory's servers by what became of them.
type deliveryReport struct {
	ready, failed, wrong, unseen, unlisted *section
	// tests and faults are printed only after a burn-in, or a test that failed.
	tests, faults *section
	notes         []string
	// machines are the site's as they are now, which an outcome from an earlier run may no longer be true of.
	machines map[string]api.Machine
	// complete says that a machine which is not among them is not in MAAS.
	complete bool
}

// delivery prints what became of each server of an inventory, and says whether all are Ready.
func (p *printer) delivery(servers []inventory.Server, outcomes []api.Outcome, machines []api.Machine, complete bool) bool {
	r := &deliveryReport{
		ready:    newSection("Ready", "WHERE", "HOSTNAME", "SYSTEM ID", "PXE MAC", "BMC"),
		failed:   newSection("Failed", "WHERE", "SERVER", "SYSTEM ID", "WHY"),
		wrong:    newSection("Wrong hardware", "WHERE", "SERVER", "SYSTEM ID", "WHAT DIFFERS"),
		unseen:   newSection("Never seen", "WHERE", "SERVER", "LOOKED FOR BY", "WHY"),
		unlisted: newSection("Seen but not listed", "HOSTNAME", "SYSTEM ID", "PXE MAC", "SERIAL", "BMC"),
		tests:    newSection("Test results", "WHERE", "SERVER", "RESULTS"),
		faults:   newSection("Failed tests, for the supplier", "WHERE", "SERVER", "SERIAL", "WHAT IS WRONG"),
		machines: map[string]api.Machine{}, complete: complete,
	}
	for _, m := range machines {
		r.machines[m.SystemID] = m
	}
	inFile := map[string]bool{}
	for i, o := range outcomes {
		var m api.IntentMachine
		if len(o.Intent.Machines) > 0 {
			m = o.Intent.Machines[0]
		}
		inFile[m.SystemID] = true
		r.addServer(servers[i], o, m)
	}
	for _, m := range machines {
		if !inFile[m.SystemID] && slices.ContainsFunc(m.Attention, func(a api.Attention) bool { return a.Reason == "unmatched" }) {
			r.unlisted.add(m.Hostname, m.SystemID, m.PXEMAC, m.Serial, m.PowerAddress)
		}
	}

	for _, s := range []*section{r.ready, r.failed, r.wrong, r.unseen, r.unlisted, r.tests, r.faults} {
		if s.count() == 0 && (s == r.tests || s == r.faults) {
			continue
		}
		p.line("%s: %d", s.title, s.count())
		if s.count() > 0 {
			p.table("  ", s.rows)
		}
	}
	for _, note := range r.notes {
		p.line("Note: %s.", note)
	}
	p.line("\n%d of %s Ready.", r.ready.count(), counted(len(servers), "server"))
	if r.ready.count() < len(servers) {
		p.line("Put right the rest, in the rack or in the file, and run this again with --retry.")
	}
	if r.wrong.count() > 0 {
		p.line("If you change a server's hardware, add --recommission so that MAAS sees it.")
	}
	return r.ready.count() == len(servers)
}

func (r *deliveryReport) addServer(server inventory.Server, o api.Outcome, m api.IntentMachine) {
	where, keys := server.Place.String(), serverKeys(server.Request)
	name := cmp.Or(cmp.Or(server.Request.Set, &api.Set{}).Hostname, m.Hostname, keys[0])
	for _, note := range m.Notes {
		r.notes = append(r.notes, where+": "+note)
	}
	cause := cmp.Or(o.Intent.Error, m.Error, &api.Error{Code: api.Code(o.Intent.State), Message: "the agent keeps no reason"})
	now, exists := r.machines[m.SystemID]
	if len(m.Results) > 0 {
		r.tests.add(where, name, testSummary(m.Results))
	} else if server.Request.Options != nil && o.Intent.State == api.StateSucceeded {
		r.tests.add(where, name, "not tested")
	}
	switch succeeded := o.Intent.State == api.StateSucceeded; {
	case o.Err != nil:
		r.failed.add(where, name, m.SystemID, o.Err.Error())
	case succeeded && o.Duplicate && m.SystemID != "" && r.complete && !exists:
		r.failed.add(where, name, m.SystemID, "it was Ready, and has since been deleted from MAAS (change any cell of the row to send it anew)")
	case succeeded:
		r.ready.add(where, cmp.Or(m.Hostname, name), m.SystemID, m.PXEMAC, m.PowerAddress)
		if o.Duplicate && exists && (now.Hostname != m.Hostname || now.Status != m.Status) {
			r.notes = append(r.notes, where+": "+name+" was Ready in an earlier run; it is now "+now.Status+" under the name "+now.Hostname)
		}
	case o.Intent.State == api.StateCancelled:
		r.failed.add(where, name, m.SystemID, "cancelled")
	case slices.ContainsFunc(m.Results, api.ScriptResult.Failed):
		_, words, _ := strings.Cut(cause.Message, "testing: ")
		r.failed.add(where, name, m.SystemID, "failed its tests, as below")
		r.faults.add(where, name, cmp.Or(now.Serial, model.Deref(server.Request.Machine).Serial), cmp.Or(words, cause.Message))
	case cause.Code == api.CodeHardwareMismatch:
		r.wrong.add(where, name, m.SystemID, cause.Message)
	case cause.Code == api.CodeTimeout && m.SystemID == "":
		r.unseen.add(where, name, listed(keys), cause.Message)
	default:
		r.failed.add(where, name, m.SystemID, cause.Error())
	}
}

// testSummary has each script and outcome once, with the disks or NICs that had it.
func testSummary(results []api.ScriptResult) string {
	var outcomes []string
	devices := map[string][]string{}
	for _, result := range results {
		outcome := result.Name + " " + strings.ReplaceAll(result.Status, "_", " ")
		if outcomes = model.With(outcomes, outcome); result.Device != "" {
			devices[outcome] = append(devices[outcome], result.Device)
		}
	}
	for i, outcome := range outcomes {
		if on := devices[outcome]; on != nil {
			outcomes[i] += " on " + strings.Join(on, ", ")
		}
	}
	return strings.Join(outcomes, "; ")
}

// serverKeys lists what a row knows its server by. Every row has at least one key.
func serverKeys(r api.Request) []string {
	bmc, machine := cmp.Or(r.BMC, &api.BMC{}), cmp.Or(r.Machine, &api.MachineRef{})
	return slices.DeleteFunc([]string{bmc.Address, machine.Serial, machine.MAC, machine.BMCMAC}, func(key string) bool { return key == "" })
}
