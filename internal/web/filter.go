package web

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
)

// topic is what an event can be filtered by.
type topic struct{ eventType, allocation, caller string }

func topicOf(event api.Event) topic {
	var data struct{ Allocation, Caller string }
	_ = json.Unmarshal(event.Data, &data) // What cannot be read has neither.
	if record, _ := event.Split(); record == "allocation" {
		data.Allocation = event.Subject
	}
	return topic{event.Type, data.Allocation, data.Caller}
}

// filter says which events a client wants. The zero one takes all.
type filter struct {
	types              []api.EventPattern
	allocation, caller string
}

// addTypes reads lists such as maas.intent.failed,machine.*,allocation.
func (f *filter) addTypes(lists []string) error {
	for _, list := range lists {
		for given := range strings.SplitSeq(list, ",") {
			if !api.EventPattern(given).Known() {
				return invalid("type", fmt.Sprintf("%.40q is not a type of event", given), "write it like maas.intent.failed or maas.machine.*")
			}
			f.types = append(f.types, api.EventPattern(given))
		}
	}
	return nil
}

func (f filter) takesAll() bool { return f.types == nil && f.allocation == "" && f.caller == "" }

func (f filter) takes(event topic) bool {
	fits := func(pattern api.EventPattern) bool { return pattern.Fits(event.eventType) }
	return (f.types == nil || slices.ContainsFunc(f.types, fits)) &&
		(f.allocation == "" || f.allocation == event.allocation) && (f.caller == "" || f.caller == event.caller)
}
