package model

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

// What the agent leaves in MAAS to know its own.
const (
	// MarkKey is the annotation on every held machine. Its value starts with the site.
	MarkKey = "maas_agent"
	// StampKey is the annotation with an allocation's Stamp, after the token of the member that has it.
	StampKey = "maas_agent_stamp"
	// QuarantineTag keeps a machine from matching anything.
	QuarantineTag = "maas-agent-quarantined"
	// RetiredTag does so for good.
	RetiredTag = "maas-agent-retired"
	// PlaceholderPrefix starts the hostname of a record that the agent has made.
	PlaceholderPrefix = "maas-agent-tmp-"
)

// UnknownParty has made a deployment of which the agent has no record.
const UnknownParty = "?"

// MachineRecord is the stored record of one machine: what MAAS says, and what the agent knows besides.
type MachineRecord struct {
	Machine `json:"facts"`
	// Power is nil until it has been read.
	Power *Power `json:"power,omitempty"`
	// Labels come from commission intents.
	Labels map[string]string `json:"labels,omitempty"`
	// Marked says that the machine has this site's mark.
	Marked bool `json:"marked,omitempty"`
	Hold   Hold `json:"hold,omitzero"`
	// Use is whom the hold is charged to, and since when. The store keeps it in step.
	Use *Span `json:"use,omitempty"`
	// EraseOwed outlives the hold, until MAAS's log shows that the disks were erased.
	EraseOwed api.Erasing `json:"erase_owed,omitzero"`
	// DataOf lists whose data may be on the disks: callers, "" for the operator, and UnknownParty.
	DataOf []string `json:"data_of,omitempty"`
	// QuickErased says that the last erase was a quick one, which has left that data readable.
	QuickErased bool `json:"quick_erased,omitempty"`
	// PowerCheckFrom is when a status was first seen that MAAS follows with a power check, until that has shown.
	PowerCheckFrom time.Time `json:"power_check_from,omitzero"`
	// Quarantine is why the agent set QuarantineTag, for whom, in which intent and when.
	Quarantine    string    `json:"quarantine,omitempty"`
	QuarantinedBy string    `json:"quarantined_by,omitempty"`
	QuarantinedIn string    `json:"quarantined_in,omitempty"`
	QuarantinedAt time.Time `json:"quarantined_at,omitzero"`
	// Mismatch is set if that was for not being as a commission intent said.
	Mismatch Mismatch `json:"mismatch,omitempty"`
	// FailedTests is set if it was for failing these scripts, which it has yet to pass.
	FailedTests []string `json:"failed_tests,omitempty"`
	// LastFailure is the deployment for which the agent last set the tag.
	LastFailure Failure `json:"last_failure,omitzero"`
	// Drift is the last thing that someone else did to the machine while it was held.
	Drift string `json:"drift,omitempty"`
	// Expected says that an intent has asked for this machine; Unmatched, that none had and that was reported.
	Expected  bool `json:"expected,omitempty"`
	Unmatched bool `json:"unmatched,omitempty"`
	// Unsettled says that a commission intent took the ready policies upon itself, and has not applied them.
	Unsettled bool `json:"unsettled,omitempty"`
	// Due is stored with the status change that calls for policies, so that a crash cannot lose it.
	Due      Due    `json:"due,omitzero"`
	Revision uint64 `json:"revision"`
	// ChangedAt is when Revision last rose.
	ChangedAt time.Time `json:"changed_at,omitzero"`

	public *api.Machine
}

// Mismatch is the part of a commission intent that a machine does not agree with.
type Mismatch string

// The mismatches.
const (
	MismatchExpect Mismatch = "expect"
	MismatchKeys   Mismatch = "keys"
)

// Failure is a deployment that did not work.
type Failure struct {
	// Image is the series and kernel that were asked for.
	Image string    `json:"image"`
	At    time.Time `json:"at"`
}

// Due is a policy trigger that has fired and is yet to be handled.
type Due struct {
	Trigger Trigger `json:"trigger"`
	// Revision is the record's when it fired, and makes the intent's id.
	Revision uint64 `json:"revision"`
}

// Hold is an allocation's claim on a machine.
type Hold struct {
	Allocation string `json:"allocation"`
	// MarkedFor is the allocation that the mark names, if the machine has since been set aside in another.
	MarkedFor string `json:"marked_for,omitempty"`
	// Token is the agent_name in MAAS, and part of the mark.
	Token  string    `json:"token"`
	Member Member    `json:"member"`
	State  HoldState `json:"state,omitempty"`
	// AskedAt is when an allocate or deploy was sent that MAAS may yet act on.
	AskedAt time.Time `json:"asked_at,omitzero"`
	// Nameless says that MAAS may have dropped the agent_name, so that the mark must do as proof.
	Nameless bool      `json:"nameless,omitempty"`
	Baseline *Baseline `json:"baseline,omitempty"`
	// BootTokens are digests of the phone-home tokens of the current deployment.
	BootTokens []string `json:"boot_tokens,omitempty"`
	Booted     bool     `json:"booted,omitempty"`
	// Deployment is what the agent last asked MAAS to deploy, as far as MAAS does not show it.
	Deployment *Deployment `json:"deployment,omitempty"`
	// Rescuer is the MAAS user who put the machine in rescue mode, and so became its owner.
	Rescuer string `json:"rescuer,omitempty"`
	// Service is nil unless the machine was deployed for a stock, and has yet to be handed over.
	Service *Service `json:"service,omitempty"`
	// Adoption is nil for a machine that has the mark.
	Adoption *Adoption `json:"adoption,omitempty"`
	// Alerts are those that monitoring has raised about the machine, and not resolved.
	Alerts []Alert `json:"alerts,omitempty"`
	// Attention says why the agent has left the machine for a person to decide on.
	Attention api.Attention `json:"attention,omitzero"`
}

// Alert makes a member unhealthy.
type Alert struct {
	// ID tells it from the machine's other alerts.
	ID   string `json:"id"`
	Name string `json:"name"`
	// Since is when the agent first heard of it.
	Since time.Time `json:"since"`
}

// HoldState is how far MAAS has been told of a hold.
type HoldState string

// Under mark: false a hold stays HoldReserved. HoldAsked follows an allocate call, whatever came of it.
const (
	HoldReserved  HoldState = ""
	HoldAsked     HoldState = "asked"
	HoldAllocated HoldState = "allocated"
	HoldReleasing HoldState = "releasing"
)

// Owned reports whether MAAS has allocated the machine to the agent under this hold.
func (h Hold) Owned() bool { return h.State == HoldAllocated || h.State == HoldReleasing }

// Releasing reports whether the agent has asked MAAS to release the machine.
func (h Hold) Releasing() bool { return h.State == HoldReleasing }

// The reasons for a hold's Attention.
const (
	ReasonStale       = "stale"
	ReasonUnconfirmed = "unconfirmed"
	ReasonOutage      = "outage"
	ReasonFailed      = "failed"
)

// Mark is the value of MarkKey for a hold at a site.
func (h Hold) Mark(site api.Site) string {
	return string(site) + ":" + cmp.Or(h.MarkedFor, h.Allocation) + ":" + h.Token
}

// Reservation is the hold as it stands while MAAS has not allocated the machine.
func (h Hold) Reservation() Hold {
	return Hold{Allocation: h.Allocation, Token: h.Token, Member: h.Member, Baseline: h.Baseline, Deployment: h.Deployment}
}

// Held reports whether an allocation has the machine.
func (r *MachineRecord) Held() bool { return r != nil && r.Hold.Allocation != "" }

// Stamp is the stamp that a held machine has in MAAS, or 0.
func (r *MachineRecord) Stamp() int64 {
	number, ours := strings.CutPrefix(r.Annotations[StampKey], r.Hold.Token+" ")
	if stamp, err := strconv.ParseInt(number, 10, 64); ours && err == nil {
		return stamp
	}
	return 0
}

// Orphaned reports whether MAAS holds the machine under this site's mark, and no allocation does.
func (r *MachineRecord) Orphaned() bool {
	return r.Marked && r.Owner != "" && r.Status != StatusReady && !r.Held() && r.Drift == ""
}

// Quarantined reports whether the machine has the quarantine tag.
func (m *Machine) Quarantined() bool { return slices.Contains(m.Tags, QuarantineTag) }

// Retired reports whether the machine has the tag that a retire leaves.
func (m *Machine) Retired() bool { return slices.Contains(m.Tags, RetiredTag) }

// SetQuarantine records why an intent has quarantined the machine.
func (r *MachineRecord) SetQuarantine(intent *Intent, why string) {
	r.Quarantine, r.QuarantinedBy, r.QuarantinedIn, r.QuarantinedAt = why, intent.By(), intent.ID(), time.Now().UTC()
	r.FailedTests = nil
	r.Tags = slices.Sorted(slices.Values(With(r.Tags, QuarantineTag)))
}

// IsPlaceholder reports whether the agent made this record and no server has reported hardware to it.
func (m *Machine) IsPlaceholder() bool {
	return strings.HasPrefix(m.Hostname, PlaceholderPrefix) && m.CPUCount == 0
}

// MACs lists the addresses of the physical interfaces.
func (m *Machine) MACs() []string {
	macs := []string{}
	for _, nic := range m.Interfaces {
		if nic.Type == "physical" {
			macs = append(macs, nic.MAC)
		}
	}
	return macs
}

// Public is the machine as others see it, as of the last Refresh.
func (r *MachineRecord) Public() *api.Machine { return r.public }

// Refresh works out Public again. Rules read it for the whole fleet at once, so it is kept.
func (r *MachineRecord) Refresh() {
	r.public = &api.Machine{
		SystemID: r.SystemID, Hostname: r.Hostname, FQDN: r.FQDN(), Domain: r.Domain, Status: string(r.Status),
		StatusMessage: r.StatusMessage, Owner: r.Owner, Locked: r.Locked, Description: r.Description, DistroSeries: r.DistroSeries,
		PowerState: r.PowerState, PowerType: r.PowerType, PXEMAC: r.PXEMAC, MACs: r.MACs(), IPAddresses: orEmpty(r.IPAddresses),
		Pool: r.Pool, Zone: r.Zone, Tags: orEmpty(r.Tags), Serial: r.Serial, Vendor: r.Vendor, Product: r.Product,
		Architecture: r.Architecture, CPUCount: r.CPUCount, Memory: r.MemoryMiB,
		Labels: r.Labels, Held: r.Held(), Allocation: r.Hold.Allocation, Placeholder: r.IsPlaceholder(), Attention: r.attention(), Revision: r.Revision,
	}
	if r.Quarantined() && r.Quarantine != "" {
		r.public.Quarantine = &api.Quarantine{Reason: r.Quarantine, By: cmp.Or(r.QuarantinedBy, api.ByAgent), At: r.QuarantinedAt}
	}
	if r.Power != nil {
		r.public.PowerAddress, r.public.BMCMAC = r.Power.Address, r.Power.BMCMAC
	}
	annotations := maps.Clone(r.Annotations)
	delete(annotations, StampKey)
	if delete(annotations, MarkKey); len(annotations) > 0 {
		r.public.Annotations = annotations
	}
	for _, disk := range r.Storage.Devices {
		if !disk.Virtual {
			r.public.Disks = append(r.public.Disks, api.MachineDisk{Name: disk.Name, Size: disk.Size, Model: disk.Model, Tags: disk.Tags})
		}
	}
	for _, nic := range r.Interfaces {
		public := api.MachineInterface{Name: nic.Name, Type: nic.Type, MAC: nic.MAC, Speed: nic.Speed, Fabric: nic.VLAN.Fabric, VID: nic.VLAN.VID}
		for _, link := range nic.Links {
			if link.CIDR != "" {
				public.Subnets = With(public.Subnets, link.CIDR)
				public.Links = append(public.Links, api.MachineLink{Subnet: link.CIDR, Mode: link.Mode, Address: link.Address})
			}
		}
		r.public.Interfaces = append(r.public.Interfaces, public)
	}
}

func (r *MachineRecord) attention() []api.Attention {
	var list []api.Attention
	add := func(applies bool, reason, message string) {
		if applies {
			list = append(list, api.Attention{Reason: reason, Message: message})
		}
	}
	if r.Status == StatusBroken || strings.HasPrefix(string(r.Status), "failed_") {
		add(true, "failed", "MAAS reports "+string(r.Status))
	}
	add(r.Unmatched && !r.Expected && r.Status == StatusNew, "unmatched", "no intent or policy expects this machine")
	if r.Quarantine == "" {
		add(r.Quarantined(), "quarantined", "tagged "+QuarantineTag)
	} else {
		add(r.Quarantined(), "quarantined", r.Quarantine)
	}
	add(r.Drift != "", "drifted", r.Drift)
	for _, alert := range r.Hold.Alerts[:min(len(r.Hold.Alerts), 1)] {
		add(true, "unhealthy", "the alert "+alert.Name+" is firing")
	}
	add(r.Hold.Attention.Reason != "", r.Hold.Attention.Reason, r.Hold.Attention.Message)
	add(r.EraseOwed.Erase && !r.Held(), "erase_owed", "its disks were to be erased and were not; a release intent for it will erase them")
	add(r.Orphaned(), "orphaned", "it has the annotation "+MarkKey+" but no allocation; adopt it, or release it with force")
	return list
}

// Summary is what intents and allocations show of the machine.
func (r *MachineRecord) Summary() api.MachineSummary {
	return api.MachineSummary{
		SystemID: r.SystemID, Hostname: r.Hostname, FQDN: r.public.FQDN, Status: r.public.Status, PowerState: r.PowerState,
		PowerAddress: r.public.PowerAddress, PXEMAC: r.PXEMAC, IPAddresses: r.public.IPAddresses,
		Pool: r.Pool, Zone: r.Zone, Tags: r.public.Tags, Member: r.Hold.Member.Name, Held: r.Held(),
	}
}

// SyncState is the stored record of how far the agent has followed MAAS.
type SyncState struct {
	// Cursor is the id of the last MAAS event that has been dealt with.
	Cursor int `json:"cursor"`
	// Complete says that every machine has been read once.
	Complete bool `json:"complete"`
	// LastEvent is the newest event that has been read. MAAS is recognised by it.
	LastEvent EventRef `json:"last_event,omitzero"`
	// Generation is the highest maas.generation that has been acted on.
	Generation int `json:"generation,omitempty"`
	// User is the API key's. FormerUsers may still own machines that are held.
	User        string   `json:"user,omitempty"`
	FormerUsers []string `json:"former_users,omitempty"`
}

// EventRef is enough of an event in MAAS's log to tell it from another with the same id.
type EventRef struct {
	ID       int    `json:"id"`
	SystemID string `json:"system_id"`
	// Second is the seconds of its time.
	Second string `json:"second"`
}

// Idle reports whether a machine is Ready and nobody's in MAAS. One of ours that was marked broken and
// then fixed still shows our user and mark, and MAAS lets us allocate it.
// Our release ends in New instead if the machine has never passed commissioning.
func (r *MachineRecord) Idle() bool {
	if r.Status == StatusNew {
		return r.Hold.Releasing() && r.Owner == ""
	}
	return r.Status == StatusReady && (r.Owner == "" || r.Marked)
}

// LastingName is a machine's hostname, or what takes the place of a placeholder's.
func (m *Machine) LastingName() string {
	if strings.HasPrefix(m.Hostname, PlaceholderPrefix) {
		return "node-" + m.SystemID
	}
	return m.Hostname
}
