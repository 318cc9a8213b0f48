package request

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const (
	longestID = 64
	// digestLength is that of the hyphen and eight hex digits that stand for the end of an id that was cut.
	digestLength = 9
)

var (
	attemptPattern = regexp.MustCompile(`^(.+)-r([2-9]|[1-9]\d{1,8})$`)
	digestPattern  = regexp.MustCompile(`-[0-9a-f]{8}$`)
)

// AttemptID is the id of an intent's nth attempt. Where the first id has to be
// cut, a digest of it keeps apart the retries of ids that start alike.
func AttemptID(first string, n int) string {
	if n == 1 {
		return first
	}
	suffix := fmt.Sprintf("-r%d", n)
	if len(first)+len(suffix) <= longestID {
		return first + suffix
	}
	return fmt.Sprintf("%s-%.4x%s", first[:longestID-digestLength-len(suffix)], sha256.Sum256([]byte(first)), suffix)
}

// IsRetry reports whether AttemptID gives id for a later attempt of the intent that earlier is an attempt of.
func IsRetry(id, earlier string) bool {
	stem, n := splitAttempt(id)
	earlierStem, k := splitAttempt(earlier)
	switch {
	case n == 1:
		return false
	case id == AttemptID(earlier, n):
		return true
	case n <= k:
		return false
	case id == AttemptID(earlierStem, n):
		return true
	}
	// Both were cut, and a longer number has cut one further.
	digest := digestPattern.FindString(stem)
	return len(id) == longestID && len(earlier) == longestID && digest != "" &&
		strings.HasSuffix(earlierStem, digest) && strings.HasPrefix(earlierStem, strings.TrimSuffix(stem, digest))
}

func splitAttempt(id string) (stem string, n int) {
	parts := attemptPattern.FindStringSubmatch(id)
	if parts == nil {
		return id, 1
	}
	n, _ = strconv.Atoi(parts[2]) // the pattern allows only numbers that fit
	return parts[1], n
}
