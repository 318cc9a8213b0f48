package api

// Code classifies an Error. More codes may be added.
type Code string

// The error codes.
const (
	CodeInvalid          Code = "invalid"
	CodeForbidden        Code = "forbidden"
	CodeQuota            Code = "quota"
	CodeNotFound         Code = "not_found"
	CodeAmbiguous        Code = "ambiguous"
	CodeNoCapacity       Code = "no_capacity"
	CodeWrongState       Code = "wrong_state"
	CodeHardwareMismatch Code = "hardware_mismatch"
	CodeUnsupported      Code = "unsupported"
	CodeMAASRefused      Code = "maas_refused"
	CodeMAASFailed       Code = "maas_failed"
	CodeTimeout          Code = "timeout"
	// CodeUnavailable answers a query that the agent cannot serve just now.
	CodeUnavailable Code = "unavailable"
	// CodeInternal fails an intent that has met a bug in the agent.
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
}

func (e *Error) Error() string {
	if e.Hint == "" {
		return string(e.Code) + ": " + e.Message
	}
	return string(e.Code) + ": " + e.Message + " (" + e.Hint + ")"
}
