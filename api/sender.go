package api

// What an intent's By says when no name is to be given. The agent's own intents may also have a policy's name.
const (
	// ByOperator is the operator who has no name.
	ByOperator = "operator"
	// ByExpiry releases an allocation whose lease has run out.
	ByExpiry = "expiry"
	// ByRepair replaces a member that is lost or unhealthy.
	ByRepair = "repair"
	// ByStock fills a stock, or has it give way.
	ByStock = "stock"
	// ByCleanUp puts back the settings of a machine that someone else has released.
	ByCleanUp = "clean_up"
	// ByAgent is for work of the agent's own whose reason was not recorded.
	ByAgent = "agent"
)

// Sender says whom a token stands for, and what they may do. It is the answer of GET /v1/whoami.
type Sender struct {
	// Name is what their intents have as by. It is empty without a token.
	Name string `json:"name"`
	// Caller is empty for an operator.
	Caller string `json:"caller,omitempty"`
	// MayAct is false for a local reader who has given no token.
	MayAct bool `json:"may_act"`
	// Kinds are those that they may send.
	Kinds []Kind `json:"kinds"`
	// Held is how many machines they hold or are taking. Operators share theirs.
	Held int `json:"held"`
	// MaxMachines is the most that they may hold, and absent if there is no limit.
	MaxMachines *int `json:"max_machines,omitempty"`
	// MaxTTL is their longest lease, and absent if there is no limit.
	MaxTTL Duration `json:"max_ttl,omitempty"`
}

// TakenError is the ErrConflict for an id that another caller has used, with any content.
type TakenError struct {
	// By is who has used it.
	By string
}

func (e TakenError) Error() string { return "the id has been used by another caller (" + e.By + ")" }

// Unwrap gives ErrConflict.
func (TakenError) Unwrap() error { return ErrConflict }
