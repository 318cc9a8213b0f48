package request

import (
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/api"
)

func TestEveryLaterAttemptIsARetryOfItsOwnIntentOnly(t *testing.T) {
	firsts := []string{"web", "rack-r1", "row-r12", "a-r2-r2"}
	for length := 58; length <= 64; length++ {
		firsts = append(firsts, strings.Repeat("x", length-1)+"a", strings.Repeat("x", length-1)+"b", strings.Repeat("y", length-3)+"-r7")
	}
	attempts := []int{1, 2, 3, 9, 10, 11, 100}
	for _, first := range firsts {
		for _, other := range firsts {
			for i, n := range attempts {
				for _, k := range attempts[:i] {
					id, earlier := AttemptID(first, n), AttemptID(other, k)
					if got := IsRetry(id, earlier); got != (first == other) || !api.ValidName(id) {
						t.Errorf("IsRetry(%s, %s) = %t", id, earlier, got)
					}
				}
			}
		}
	}
	for id, earlier := range map[string]string{"web": "web-r2", "web-r1": "web", "web-r02": "web", "web-r2": "web-r3"} {
		if IsRetry(id, earlier) {
			t.Errorf("%s passes for a retry of %s", id, earlier)
		}
	}
}

// Attempts are looked up by id for good, so the id of one must never change.
func TestTheIDOfAnAttemptIsFixed(t *testing.T) {
	if got, want := AttemptID(strings.Repeat("x", 64), 2), strings.Repeat("x", 52)+"-7ce10097-r2"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
