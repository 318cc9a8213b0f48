package api

// ApproveAll in a request's Approve stands for every member.
const ApproveAll = "all"

// Rollout says how an apply reinstalls and removes members.
type Rollout struct {
	// Batch is how many are down at a time, and defaults to 1. The first goes alone.
	Batch int `json:"batch,omitempty"`
	// Pause is the time between batches.
	Pause Duration `json:"pause,omitempty"`
	// Gates are where each member waits for a resume: drain before it is wiped, and ready once it is back.
	Gates []Gate `json:"gates,omitempty"`
}

// Gate is a point at which a rollout waits for a resume.
type Gate string

// The gates.
const (
	GateDrain Gate = "drain"
	GateReady Gate = "ready"
)

// Repair has the agent replace the members that are lost or unhealthy.
type Repair struct {
	// After is how long a member must have been so, and defaults to 10m.
	After Duration `json:"after,omitempty"`
	// Max is the most replacements in an hour, and defaults to 1.
	Max int `json:"max,omitempty"`
}

// Action is what an apply does about one member.
type Action string

// The actions.
const (
	ActionKeep      Action = "keep"
	ActionAdd       Action = "add"
	ActionUpdate    Action = "update"
	ActionReinstall Action = "reinstall"
	ActionRemove    Action = "remove"
)

// Stock makes an allocation's members wait, already deployed, for a deploy with from.
type Stock struct {
	// Callers may take machines from it. The operator always may.
	Callers []string `json:"callers,omitempty"`
}

// StockLevel is how a stock is doing.
type StockLevel struct {
	// Ready is how many members can be handed over now.
	Ready int `json:"ready"`
	// Hits counts the machines that it has handed over.
	Hits int `json:"hits"`
	// Misses counts those that were asked of it, and deployed from cold.
	Misses int `json:"misses"`
}
