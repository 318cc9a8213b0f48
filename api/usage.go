package api

import (
	"context"
	"time"
)

// UsageQuery says what to add up.
type UsageQuery struct {
	// Since defaults to 30d. If it is before the day before yesterday, the whole of its day counts, in UTC.
	Since Since `json:"since,omitempty"`
	// Label is the key of a label of allocations and intents, by whose values to group. Without it, the groups are callers.
	Label string `json:"label,omitempty"`
	// Caller keeps only the usage of one caller or named operator, or of operator.
	Caller string `json:"caller,omitempty"`
}

// Usage says how long machines were held and waited for. A stock's own count for nobody.
type Usage struct {
	// Since is when the time that is counted begins.
	Since time.Time `json:"since"`
	// Until is when the agent answered. What still goes on counts up to then.
	Until time.Time `json:"until"`
	// Label is the query's.
	Label string `json:"label,omitempty"`
	// UsageHours are those of all the groups together.
	UsageHours
	// Days has every day from Since to Until, for all the groups together.
	Days []UsageDay `json:"days"`
	// Items are the groups, most machine-hours first.
	Items []UsageGroup `json:"items"`
	// Omitted is how many of the last groups did not fit the answer. The whole includes them.
	Omitted int `json:"omitted,omitempty"`
}

// UsageHours is an amount of usage.
type UsageHours struct {
	// MachineHours adds up the time for which each machine was held.
	MachineHours float64 `json:"machine_hours"`
	// WaitingHours adds up the time for which each intent waited for machines.
	WaitingHours float64 `json:"waiting_hours"`
}

// UsageGroup is the usage of one caller, or of one value of a label.
type UsageGroup struct {
	// Name is a caller's, a named operator's, or operator. By label it is the value, which is empty for what lacks the label.
	Name string `json:"name"`
	UsageHours
	// Days match those of the whole. At most the first 20 groups have them.
	Days []UsageDay `json:"days,omitempty"`
}

// UsageDay is the usage on one day.
type UsageDay struct {
	// Date is the day in UTC, such as 2026-03-02.
	Date string `json:"date"`
	UsageHours
}

// Usage adds up how long machines were held and waited for.
func (c *Client) Usage(ctx context.Context, query UsageQuery) (Usage, error) {
	return ask[Usage](ctx, c, "usage", query)
}
