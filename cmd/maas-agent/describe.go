package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

func machineName(m api.MachineSummary) string {
	return cmp.Or(m.Hostname, m.SystemID, m.Member, m.PowerAddress, "the server")
}

func errorText(err *api.Error) string {
	if err == nil {
		return ""
	}
	return string(err.Code) + ": " + err.Message
}

func queueText(q *api.Queue) string {
	if q == nil {
		return ""
	}
	return joined(", ", only(q.Position > 0, "position "+strconv.Itoa(q.Position)), string(q.Reason), only(!q.Estimate.IsZero(), "until about "+when(q.Estimate)))
}

func (p *printer) problem(indent string, err *api.Error) {
	if err != nil {
		p.fields(indent, [][]string{{"Error:", errorText(err)}, {"Field:", err.Field}, {"Hint:", err.Hint}})
	}
}

func (p *printer) machines(machines []api.MachineSummary) {
	if len(machines) == 0 {
		return
	}
	rows := [][]string{{"HOSTNAME", "SYSTEM ID", "STATUS", "HELD", "ZONE", "POOL", "PXE MAC", "ADDRESSES"}}
	for _, m := range machines {
		rows = append(rows, []string{m.Hostname, m.SystemID, m.Status, only(m.Held, "yes"), m.Zone, m.Pool, m.PXEMAC, listed(m.IPAddresses)})
	}
	p.table("  ", rows)
}

// result prints how an intent stands or ended: its machines, its error and the hint.
func (p *printer) result(intent api.Intent) {
	took := only(!intent.EndedAt.IsZero() && !intent.CreatedAt.IsZero(), "after "+intent.EndedAt.Sub(intent.CreatedAt).Round(time.Second).String())
	p.line("%s: %s", intent.ID, joined(" ", string(intent.Kind), string(intent.State), took))
	var machines []api.MachineSummary
	var warm []string
	for _, m := range intent.Machines {
		if m.SystemID != "" {
			machines = append(machines, m.MachineSummary)
		}
		if m.Warm {
			warm = append(warm, machineName(m.MachineSummary))
		}
	}
	p.fields("  ", [][]string{{"Allocation:", intent.Allocation}, {"Warm:", listed(warm)}, {"Policies:", listed(intent.Policies)}, {"Note:", intent.Message}})
	p.fields("  ", [][]string{{"Queue:", queueText(intent.Queue)}, {"Waited:", only(intent.Waited > 0, intent.Waited.String())}})
	p.machines(machines)
	for _, m := range intent.Machines {
		name := machineName(m.MachineSummary)
		if !intent.State.Ended() {
			p.line("  %s: %s", name, joined(": ", m.Step, waitingFor(m)))
		}
		for _, note := range m.Notes {
			p.line("  %s: %s", name, note)
		}
		if m.Error != nil && (intent.Error == nil || m.Error.Error() != intent.Error.Error()) {
			p.line("  %s: %s", name, m.Error)
		}
		for _, result := range m.Results {
			p.line("  %s: test %s", name, testText(result))
			for line := range strings.Lines(result.Output) {
				p.line("    | %s", strings.TrimRight(line, "\r\n"))
			}
		}
		if m.Erasure != nil {
			p.fields("  ", erasureRows(*m.Erasure))
		}
		for _, event := range m.Events {
			p.line("  %s: MAAS logged: %s", name, event)
		}
	}
	p.problem("  ", intent.Error)
}

func (p *printer) intentDetail(intent api.Intent) {
	p.result(intent)
	p.fields("  ", [][]string{
		{"By:", intent.By}, {"Labels:", pairs(intent.Labels)}, {"Created:", when(intent.CreatedAt)}, {"Ended:", when(intent.EndedAt)},
	})
	rows := [][]string{{"MACHINE", "STEP", "STARTED", "TOOK"}}
	for _, m := range intent.Machines {
		for _, step := range m.Steps {
			took := only(!step.EndedAt.IsZero(), step.EndedAt.Sub(step.StartedAt).Round(100*time.Millisecond).String())
			rows = append(rows, []string{machineName(m.MachineSummary), step.Name, when(step.StartedAt), took})
		}
	}
	if len(rows) > 1 {
		p.table("  ", rows)
	}
}

func (p *printer) machineDetail(m api.Machine) {
	p.line("%s (%s)", cmp.Or(m.FQDN, m.Hostname), m.SystemID)
	rows := [][]string{
		{"Status:", joined(", ", m.Status, m.StatusMessage, only(m.Locked, "locked"), only(m.Placeholder, "a placeholder"))},
		{"Owner:", m.Owner}, {"Allocation:", m.Allocation}, {"Series:", m.DistroSeries}, {"Description:", m.Description},
		{"Zone:", m.Zone}, {"Pool:", m.Pool}, {"Tags:", listed(m.Tags)}, {"Labels:", pairs(m.Labels)}, {"Annotations:", pairs(m.Annotations)},
		{"Power:", joined(", ", m.PowerState, m.PowerType, m.PowerAddress, m.BMCMAC)},
		{"PXE MAC:", m.PXEMAC}, {"Addresses:", listed(m.IPAddresses)}, {"Serial:", m.Serial}, {"Model:", joined(" ", m.Vendor, m.Product)},
		{"Hardware:", joined(", ", m.Architecture, only(m.CPUCount > 0, counted(m.CPUCount, "core")), only(m.Memory > 0, fmt.Sprintf("%d MiB", m.Memory)))},
	}
	for _, disk := range m.Disks {
		rows = append(rows, []string{"Disk:", joined(", ", disk.Name, fmt.Sprintf("%d GB", disk.Size/1e9), disk.Model, listed(disk.Tags))})
	}
	for _, nic := range m.Interfaces {
		vlan := joined(" ", nic.Fabric, only(nic.VID > 0, "VID "+strconv.Itoa(nic.VID)))
		speed := only(nic.Speed > 0, fmt.Sprintf("%d Mbit/s", nic.Speed))
		var links []string
		for _, link := range nic.Links {
			links = append(links, joined(" on ", link.Address, link.Subnet)+" ("+link.Mode+")")
		}
		rows = append(rows, []string{"Interface:", joined(", ", nic.Name, nic.Type, nic.MAC, speed, vlan, listed(links))})
	}
	if q := m.Quarantine; q != nil {
		rows = append(rows, []string{"Quarantine:", q.Reason + " (" + joined(", ", "by "+q.By, when(q.At)) + ")"})
	}
	for _, attention := range m.Attention {
		rows = append(rows, []string{"Attention:", joined(": ", attention.Reason, attention.Message)})
	}
	p.fields("  ", rows)
}

func (p *printer) allocationDetail(a api.Allocation) {
	p.line("%s: %s", a.Name, a.State)
	rows := [][]string{
		{"Caller:", a.Caller}, {"By:", only(a.By != a.Caller, a.By)}, {"Intent:", a.Intent}, {"Labels:", pairs(a.Labels)}, {"Created:", when(a.CreatedAt)}, {"Expires:", when(a.ExpiresAt)},
		{"Grace until:", when(a.GraceUntil)}, {"Protected:", only(a.Protected, "yes")}, {"Stock:", stockLevel(a.Stock)},
	}
	if e := a.OnRelease; e != nil {
		rows = append(rows, []string{"On release:", joined(", ", only(e.Erase, "erase"), only(e.SecureErase, "secure_erase"), only(e.QuickErase, "quick_erase"))})
	}
	if a.Spec != nil {
		rows = append(rows, specRows(*a.Spec)...)
	}
	for _, m := range a.Missing {
		rows = append(rows, []string{"Missing:", machineName(m) + " (" + joined(", ", m.SystemID, only(m.Member != "", "as "+m.Member)) + ")"})
	}
	for _, attention := range a.Attention {
		rows = append(rows, []string{"Attention:", joined(": ", attention.Reason, attention.Message)})
	}
	for _, drift := range a.Drift {
		rows = append(rows, []string{"Drift:", joined(" ", when(drift.At), drift.SystemID, drift.What+":", drift.Message)})
	}
	p.fields("  ", rows)
	p.machines(a.Machines)
}

// membersInTrouble follows an allocation's detail, whose own record does not say how its members are.
func (c *cli) membersInTrouble(ctx context.Context, conn *connection, a api.Allocation) error {
	machines, _, err := api.ListAll(ctx, conn.Machines, api.Query{Allocation: a.Name, Attention: true})
	for _, m := range machines {
		for _, attention := range m.Attention {
			c.out.line("  %s", joined(": ", m.Hostname, attention.Reason, attention.Message))
		}
	}
	return err
}

func stockLevel(level *api.StockLevel) string {
	if level == nil {
		return ""
	}
	return fmt.Sprintf("%d ready, %s, %d missed", level.Ready, counted(level.Hits, "hit"), level.Misses)
}

func reasons(attention []api.Attention) string {
	var names []string
	for _, a := range attention {
		names = append(names, a.Reason)
	}
	return listed(names)
}

// specRows give the outline of a spec. JSON output has the whole of it.
func specRows(spec api.Request) [][]string {
	outline := joined(", ", counted(max(spec.Count, len(spec.Members), 1), "member"), spec.DistroSeries, spec.HWEKernel,
		only(spec.UserData != "", "user data"), only(spec.Revision != "", "revision "+spec.Revision), only(spec.Spread != "", "spread by "+spec.Spread))
	rows := [][]string{{"Spec:", outline}}
	if r := spec.Rollout; r != nil {
		parts := []string{fmt.Sprint("batch ", max(r.Batch, 1)), only(r.Pause > 0, "pause "+r.Pause.String())}
		for _, gate := range r.Gates {
			parts = append(parts, string(gate)+" gate")
		}
		rows = append(rows, []string{"Rollout:", joined(", ", parts...)})
	}
	if spec.Stock != nil {
		return append(rows, []string{"Serves:", listed(append([]string{"the operator"}, spec.Stock.Callers...))})
	}
	repair := "report only"
	if r := spec.Repair; r != nil {
		repair = joined(", ", "on", only(r.After > 0, "after "+r.After.String()), only(r.Max > 0, fmt.Sprintf("at most %d an hour", r.Max)))
	}
	return append(rows, []string{"Repair:", repair})
}
