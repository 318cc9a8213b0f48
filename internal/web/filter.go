package web

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
)

var typePattern = regexp.MustCompile(`^(?:maas\.)?(intent|machine|allocation|agent|\*)(?:\.([a-z_]+|\*))?$`)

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
	// types are patterns for path.Match, of which one must fit.
	types              []string
	allocation, caller string
}

// addTypes reads lists such as maas.intent.failed,machine.*,allocation.
func (f *filter) addTypes(lists []string) error {
	for _, list := range lists {
		for given := range strings.SplitSeq(list, ",") {
			parts := typePattern.FindStringSubmatch(given)
			if parts == nil {
				return invalid("type", fmt.Sprintf("%.40q is not a type of event", given), "write it like maas.intent.failed or maas.machine.*")
			}
			f.types = append(f.types, "maas."+parts[1]+"."+cmp.Or(parts[2], "*"))
		}
	}
	return nil
}

func (f filter) takesAll() bool { return f.types == nil && f.allocation == "" && f.caller == "" }

func (f filter) takes(event topic) bool {
	fits := func(pattern string) bool {
		matched, _ := path.Match(pattern, event.eventType) // typePattern lets no bad one through.
		return matched
	}
	return (f.types == nil || slices.ContainsFunc(f.types, fits)) &&
		(f.allocation == "" || f.allocation == event.allocation) && (f.caller == "" || f.caller == event.caller)
}
