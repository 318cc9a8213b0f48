package api

// Code classifies an Error. More codes may be added.
type Code string

// The error codes.
const (
	// CodeInvalid means that the intent or query is malformed.
	CodeInvalid Code = "invalid"
	// CodeForbidden means that the caller may not do that, or the machine is someone else's.
	CodeForbidden Code = "forbidden"
	// CodeQuota means that a caller's quota, the size of an allocation or the limit on open intents would be exceeded.
	CodeQuota Code = "quota"
	// CodeNotFound means that there is no such machine, allocation, intent, zone, domain, VLAN or subnet.
	CodeNotFound Code = "not_found"
	// CodeAmbiguous means that a machine's keys fit two machines, or contradict each other.
	CodeAmbiguous Code = "ambiguous"
	// CodeNoCapacity means that too few machines fit and are free.
	CodeNoCapacity Code = "no_capacity"
	// CodeWrongState means that the machine's or allocation's state does not allow it.
	CodeWrongState Code = "wrong_state"
	// CodeHardwareMismatch means that the hardware is not as expected, or lacks a NIC or disk that the settings need.
	CodeHardwareMismatch Code = "hardware_mismatch"
	// CodeUnsupported means that this MAAS, or the agent as configured, cannot do that.
	CodeUnsupported Code = "unsupported"
	// CodeMAASRefused means that MAAS turned a call down. The message is MAAS's.
	CodeMAASRefused Code = "maas_refused"
	// CodeMAASFailed means that commissioning, deployment, erasing or a power change failed.
	CodeMAASFailed Code = "maas_failed"
	// CodeTimeout means that the time ran out. The message says at which step.
	CodeTimeout Code = "timeout"
	// CodeNeedsApproval means that the intent would wipe or power off protected machines, which error.machines lists, and its approve does not name them.
	CodeNeedsApproval Code = "needs_approval"
	// CodeUnavailable means that a query cannot be answered just now. Ask again.
	CodeUnavailable Code = "unavailable"
	// CodeInternal means that the agent met a bug or a fault of its store. See its log.
	CodeInternal Code = "internal"
)

// Error says why an intent or a query did not succeed.
type Error struct {
	// Code is for programs to act on.
	Code Code `json:"code"`
	// Message is for people, and its wording may change.
	Message string `json:"message"`
	// Hint says what would work.
	Hint string `json:"hint,omitempty"`
	// Field is the path of the input at fault, such as set.interfaces[0].vid.
	Field string `json:"field,omitempty"`
	// Machines are the system ids that need approval.
	Machines []string `json:"machines,omitempty"`
}

func (e *Error) Error() string {
	if e.Hint == "" {
		return string(e.Code) + ": " + e.Message
	}
	return string(e.Code) + ": " + e.Message + " (" + e.Hint + ")"
}
