package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// Scalar is text that may also be written as a JSON number or boolean, such as
// a size (400GB, or a count of bytes) or a RAID level.
type Scalar string

// UnmarshalJSON keeps a number or boolean as it was spelt.
func (s *Scalar) UnmarshalJSON(data []byte) error {
	switch {
	case len(data) == 0, data[0] == '{', data[0] == '[':
		return errors.New("want text, a number or a boolean")
	case data[0] == '"', data[0] == 'n':
		return json.Unmarshal(data, (*string)(s))
	}
	*s = Scalar(data)
	return nil
}

// Duration reads and writes as 90s, 25m, 7d or 1d12h.
type Duration time.Duration

// NoTTL is written none. As the ttl of a renew, it lifts the lease.
const NoTTL Duration = -1

const day = 24 * time.Hour

// UnmarshalText reads a Go duration that may start with a number of days.
func (d *Duration) UnmarshalText(text []byte) error {
	bad := fmt.Errorf("%.40q is not a duration; write it like 90s, 25m, 2h or 7d", text)
	rest := strings.TrimSpace(string(text))
	if rest == "none" {
		*d = NoTTL
		return nil
	}
	var total time.Duration
	if count, after, found := strings.Cut(rest, "d"); found {
		// Read as hours, so that days take the same number forms as the other units.
		hours, err := time.ParseDuration(count + "h")
		if err != nil || strings.Trim(count, "0123456789.") != "" || hours > math.MaxInt64/24 {
			return bad
		}
		total, rest = hours*24, after
		if rest == "" {
			rest = "0"
		}
	}
	part, err := time.ParseDuration(rest)
	if err != nil || part < 0 || part > math.MaxInt64-total {
		return bad
	}
	*d = Duration(total + part)
	return nil
}

// MarshalText writes what String returns.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// String leaves out units that are zero at the end: 2h, not 2h0m0s.
func (d Duration) String() string {
	if d == NoTTL {
		return "none"
	}
	length := time.Duration(d)
	if length > 0 && length%day == 0 {
		return strconv.FormatInt(int64(length/day), 10) + "d"
	}
	text := length.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}
