package planner

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/internal/cloudinit"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/render"
)

// UserData renders a member's user data. It sees the machine as its set will make it, and nothing that
// changes in between, so that it comes out in the claim as it will at the deploy call.
func (p *Drafter) UserData(intent *model.Intent, task *model.Task, record *model.MachineRecord, deployment model.Deployment, text string) (string, error) {
	if !deployment.Template {
		return text, nil
	}
	vars, set := p.vars(intent, &Draft{Task: *task, Record: record, chosen: task.Member.Replaces != ""}), task.Set
	machine := *vars.Machine
	machine.Hostname, machine.Domain = cmp.Or(set.Hostname, machine.Hostname), cmp.Or(set.Domain, machine.Domain)
	machine.FQDN, machine.Pool, machine.Zone = machine.Hostname+"."+machine.Domain, cmp.Or(set.Pool, machine.Pool), cmp.Or(set.Zone, machine.Zone)
	machine.Status, machine.StatusMessage, machine.PowerState, machine.Owner, machine.DistroSeries = "", "", "", "", deployment.Series
	machine.IPAddresses, vars.Addresses = render.Addresses(set)
	if len(set.Interfaces) == 0 && task.Token == "" && task.Action == "" {
		machine.IPAddresses, vars.Addresses = staticOn(record) // An earlier intent has given them.
	}
	vars.Machine, vars.Seq = &machine, cmp.Or(vars.Seq, vars.Index+1)
	rendered, failure := render.UserData(text, vars)
	if failure = cmp.Or(failure, cloudinit.Check(rendered)); failure != nil {
		return "", about(record, failure)
	}
	return rendered, nil
}

func staticOn(record *model.MachineRecord) (all []string, byInterface map[string]string) {
	byInterface = map[string]string{}
	for _, nic := range record.Interfaces {
		if addresses := (&model.Machine{Interfaces: []model.Interface{nic}}).StaticAddresses(); len(addresses) > 0 {
			byInterface[nic.Name] = addresses[0]
		}
	}
	return record.StaticAddresses(), byInterface
}

// fingerprint is what a template is compared by: its text, and the labels that it names.
// What it makes may depend on facts that change with no need for an installation.
func fingerprint(template string, labels map[string]string) string {
	parts := []string{template}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if strings.Contains(template, "{{") && strings.Contains(strings.ToLower(template), ".labels") && strings.Contains(template, key) {
			parts = append(parts, key+"="+labels[key])
		}
	}
	return strings.Join(parts, "\x00")
}
