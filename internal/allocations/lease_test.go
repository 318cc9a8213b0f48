package allocations

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAFrozenProcessHasNotHeardRenewals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var heard intake
		for range 3 {
			if time.Sleep(heartbeat); !heard.since().IsZero() {
				t.Fatal("a steady beat counts as a gap")
			}
		}
		if time.Sleep(time.Minute); !heard.since().Equal(time.Now()) {
			t.Errorf("renewals are heard since %s, and it is %s", heard.since(), time.Now())
		}
	})
}
