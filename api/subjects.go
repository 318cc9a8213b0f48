package api

// Site names one MAAS region, and gives its subjects and streams.
type Site string

// DefaultSite is the site of an agent whose config names none.
const DefaultSite Site = "default"

func (s Site) subject(rest string) string { return "maas." + string(s) + "." + rest }

// IntentSubject is where a caller, or a named operator, publishes an intent. The operator's caller is "".
func (s Site) IntentSubject(kind Kind, caller string) string {
	if caller == "" {
		return s.subject("intent." + string(kind))
	}
	return s.subject("intent." + string(kind) + "." + caller)
}

// EventSubject is where an event about an intent, machine or allocation is
// published. Agent events have no name. Any part may be a NATS wildcard.
func (s Site) EventSubject(record, name, what string) string {
	if name == "" {
		return s.subject("event." + record + "." + what)
	}
	return s.subject("event." + record + "." + name + "." + what)
}

// EventsSubject matches every event of the site.
func (s Site) EventsSubject() string { return s.subject("event.>") }

// QuerySubject is where a query is asked: intents, machines, allocations, history, erasures, usage, plan or health.
func (s Site) QuerySubject(name string) string { return s.subject("query." + name) }

// PowerSubject is where the agent asks a power controller for on, off or query.
func (s Site) PowerSubject(systemID, action string) string {
	return s.subject("power." + systemID + "." + action)
}

// IntentStream is the JetStream stream that holds intents until the agent has recorded them.
func (s Site) IntentStream() string { return "MAAS_" + string(s) + "_INTENTS" }

// EventStream is the JetStream stream that keeps the events.
func (s Site) EventStream() string { return "MAAS_" + string(s) + "_EVENTS" }
