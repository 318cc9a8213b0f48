package api

import (
	"fmt"
	"time"
)

// Since is a time past: a duration before now, such as 2h or 30d, an RFC 3339 time, or a date in UTC.
type Since string

// Time is the zero time for an empty Since. Its error is an *Error.
func (s Since) Time(now time.Time) (time.Time, error) {
	if s == "" {
		return time.Time{}, nil
	}
	var ago Duration
	if ago.UnmarshalText([]byte(s)) == nil && ago != NoTTL {
		return now.Add(-time.Duration(ago)), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if at, err := time.Parse(layout, string(s)); err == nil {
			return at, nil
		}
	}
	return time.Time{}, &Error{
		Code: CodeInvalid, Field: "since", Message: fmt.Sprintf("since: %.40q is not a duration or a time", s),
		Hint: "write it like 2h, 30d, 2026-03-02 or 2026-03-02T09:00:00Z",
	}
}
