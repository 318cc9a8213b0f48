package simulator

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

type level uint8

const (
	levelAudit level = iota
	levelDebug
	levelInfo
	levelWarning
	levelError
)

var levelNames = []string{"AUDIT", "DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"}

// event is a row of the event log. Its id is its index plus one.
type event struct {
	mc                      *machine
	hostname                string // as it was then
	kind, description, user string
	created                 int64 // Unix nanoseconds
	level                   level
	late                    bool
}

func (m *MAAS) log(mc *machine, l level, kind, description string) {
	m.logAs("", mc, l, kind, description)
}

func (m *MAAS) logAs(user string, mc *machine, l level, kind, description string) {
	late := m.options.EventLag > 0 && m.random.IntN(4) == 0
	mc.events = append(mc.events, len(m.events))
	m.events = append(m.events, event{mc, mc.hostname, kind, description, user, m.now.UnixNano(), l, late})
	if l >= levelInfo {
		if mc.statusMessage, mc.statusAction = kind, nil; description != "" {
			mc.statusMessage += " - " + description
		}
	}
}

// logFromRack keeps no hostname, so the event shows the current one.
func (m *MAAS) logFromRack(mc *machine, l level, kind, description string) {
	m.log(mc, l, kind, description)
	m.events[len(m.events)-1].hostname = ""
}

func (c *call) logRequest(mc *machine, kind string) {
	description := "(" + c.user + ")"
	if comment := c.get("comment"); comment != "" {
		description += " - " + comment
	}
	c.logAs(c.user, mc, levelDebug, kind, description)
}

type eventJSON struct {
	ID          int    `json:"id"`
	Node        string `json:"node"`
	Hostname    string `json:"hostname"`
	Username    string `json:"username"`
	Level       string `json:"level"`
	Created     string `json:"created"`
	Type        string `json:"type"`
	Description string `json:"description"`
}

type eventPage struct {
	Count   int         `json:"count"`
	Events  []eventJSON `json:"events"`
	NextURI string      `json:"next_uri"`
	PrevURI *string     `json:"prev_uri"`
}

const maxEvents = 1000

func (c *call) queryEvents() (any, error) {
	numbers := map[string]int{"limit": 100}
	for _, key := range []string{"limit", "after", "before"} {
		if c.has(key) {
			n, err := strconv.Atoi(c.get(key))
			if err != nil {
				return nil, refuse(http.StatusBadRequest, "Invalid %s: Please enter an integer value", key)
			}
			numbers[key] = n
		}
	}
	floor := slices.Index(levelNames, cmp.Or(c.get("level"), "INFO"))
	switch {
	case numbers["limit"] > maxEvents:
		return nil, refuse(http.StatusBadRequest, "Requested number of events %d is greater than limit: %d", numbers["limit"], maxEvents)
	case floor < 0:
		return nil, refuse(http.StatusBadRequest, "Unrecognised log level: %s", c.get("level"))
	case c.has("after") && c.has("before"):
		return nil, refuse(http.StatusBadRequest, "There is undetermined behaviour when both `after` and `before` are specified.")
	}
	page := eventPage{Events: []eventJSON{}}
	if level(floor) != levelAudit { // nothing that is simulated is audited
		page.Events = c.findEvents(level(floor), numbers["after"], numbers["before"], max(numbers["limit"], 1))
	}
	page.Count, page.NextURI = len(page.Events), c.eventsURI("", 0)
	if page.Count > 0 {
		page.NextURI = c.eventsURI("after", page.Events[0].ID)
		page.PrevURI = new(c.eventsURI("before", page.Events[page.Count-1].ID))
	} else if c.has("after") {
		page.PrevURI = new(c.eventsURI("before", numbers["after"]+1))
	}
	return page, nil
}

// findEvents returns the page next to the cursor, newest first.
func (c *call) findEvents(floor level, after, before, limit int) []eventJSON {
	count, rowAt := len(c.events), func(i int) int { return i }
	from, to := min(max(after, 0), count), count
	if c.has("before") {
		to = min(max(before, 1)-1, count)
	}
	if c.has("id") {
		var rows []int
		for _, mc := range c.candidates() {
			rows = append(rows, mc.events...)
		}
		slices.Sort(rows)
		from, _ = slices.BinarySearch(rows, from)
		to, _ = slices.BinarySearch(rows, to)
		rowAt = func(i int) int { return rows[i] }
	}
	found, forward := []eventJSON{}, c.has("after")
	for i := 0; i < to-from && len(found) < limit; i++ {
		row := rowAt(to - 1 - i)
		if forward {
			row = rowAt(from + i)
		}
		if e := &c.events[row]; e.level >= floor && c.wantsEvent(e) {
			found = append(found, eventJSON{
				ID: row + 1, Node: e.mc.systemID, Hostname: cmp.Or(e.hostname, e.mc.hostname), Username: cmp.Or(e.user, "unknown"),
				Level: levelNames[e.level], Created: time.Unix(0, e.created).UTC().Format("Mon, 02 Jan. 2006 15:04:05"),
				Type: e.kind, Description: e.description,
			})
		}
	}
	if forward {
		slices.Reverse(found)
	}
	return found
}

func (c *call) wantsEvent(e *event) bool {
	if e.mc.deleted || !c.sees(e.mc) || e.late && c.now.Sub(time.Unix(0, e.created)) < c.scaled(c.options.EventLag) {
		return false
	}
	allows := func(key, value string) bool { return !c.has(key) || slices.Contains(c.values[key], value) }
	return allows("id", e.mc.systemID) && allows("hostname", e.mc.hostname) && allows("zone", e.mc.zone.name) &&
		allows("agent_name", e.mc.agentName) && allows("owner", e.user) &&
		(!c.has("mac_address") || slices.ContainsFunc(e.mc.nics, func(n *nic) bool { return allows("mac_address", n.mac) }))
}

// eventsURI keeps only the last value of each filter, as MAAS does.
func (c *call) eventsURI(cursor string, id int) string {
	parts := []string{"op=query"}
	for _, key := range []string{"agent_name", "hostname", "id", "mac_address", "owner", "zone", "level", "limit"} {
		if c.has(key) {
			parts = append(parts, key+"="+url.QueryEscape(c.get(key)))
		}
	}
	if cursor != "" {
		parts = append(parts, cursor+"="+strconv.Itoa(id))
	}
	return uri("events/?%s", strings.Join(parts, "&"))
}
