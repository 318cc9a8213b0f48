package notify

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// namedMachines is how many of an intent's or an allocation's a line names.
const namedMachines = 5

// phrases are for the events whose own name does not read as what happened.
var phrases = map[string]string{
	"intent.accepted": "was accepted", "intent.progress": "is under way", "intent.waiting": "waits for a resume",
	"intent.cancelled": "was cancelled", "intent.rejected": "was rejected",
	"intent.duplicate": "was sent again", "intent.conflict": "was sent again with other content",
	"machine.discovered": "was discovered", "machine.unmatched": "is new, and nothing expects it", "machine.booted": "has booted",
	"machine.quarantined": "was quarantined", "machine.removed": "was removed from MAAS",
	"allocation.created": "was created", "allocation.released": "was released",
	"agent.leader": "now leads", "agent.maas_unreachable": "cannot use MAAS", "agent.maas_reachable": "can use MAAS again",
	"agent.unreadable": "got a message that it cannot read",
}

// describe says in a line what happened, to what, by whom and why.
func describe(event api.Event) string {
	record, what := event.Split()
	happened := cmp.Or(phrases[record+"."+what], what)
	switch record {
	case "intent":
		return describeIntent(dataOf[api.Intent](event), happened)
	case "machine":
		m := dataOf[api.Machine](event)
		why := ""
		if what == "status" {
			happened = "is now " + m.Status
		} else if what == "quarantined" && m.Quarantine != nil {
			happened, why = happened+part(" by ", m.Quarantine.By), m.Quarantine.Reason
		}
		return fmt.Sprintf("Machine %s (%s)%s %s%s", m.Hostname, m.SystemID, part(" of ", m.Allocation), happened, part(": ", why))
	case "allocation":
		return describeAllocation(dataOf[api.Allocation](event), happened)
	}
	health := dataOf[api.Health](event)
	return fmt.Sprintf("Agent %s %s%s", health.Agent, happened, part(": ", health.Message))
}

func describeIntent(intent api.Intent, happened string) string {
	var names []string
	for _, m := range intent.Machines {
		// When some have failed, the others only lengthen the line.
		if intent.Error == nil || m.Error != nil {
			names = model.With(names, cmp.Or(m.Hostname, m.SystemID, m.PowerAddress, fmt.Sprint("#", m.Index))+part(" at the gate ", string(m.Gate)))
		}
	}
	why := intent.Message
	if intent.Error != nil {
		why = intent.Error.Error()
	}
	return fmt.Sprintf("Intent %s (%s%s) %s%s%s", intent.ID, intent.Kind, part(" by ", intent.By), happened, part(" on ", some(names)), part(": ", why))
}

func describeAllocation(allocation api.Allocation, happened string) string {
	var names, why []string
	for _, m := range allocation.Machines {
		names = append(names, m.Hostname)
	}
	switch {
	case happened == "expiring":
		happened = "expires at " + cmp.Or(allocation.GraceUntil, allocation.ExpiresAt).UTC().Format(time.DateTime+" MST")
	case happened == "drifted" && len(allocation.Drift) > 0:
		why = append(why, allocation.Drift[len(allocation.Drift)-1].Message)
	}
	for _, attention := range allocation.Attention {
		why = append(why, attention.Message)
	}
	about := "made by " + cmp.Or(allocation.By, api.ByOperator) + part("; ", some(names))
	return fmt.Sprintf("Allocation %s (%s) %s%s", allocation.Name, about, happened, part(": ", strings.Join(why, "; ")))
}

func some(names []string) string {
	if more := len(names) - namedMachines; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:namedMachines], ", "), more)
	}
	return strings.Join(names, ", ")
}

// part is empty without a text.
func part(lead, text string) string {
	if text == "" {
		return ""
	}
	return lead + text
}

// dataOf gives what it can of an event's record, which another release may have written.
func dataOf[T any](event api.Event) (data T) {
	_ = json.Unmarshal(event.Data, &data)
	return data
}
