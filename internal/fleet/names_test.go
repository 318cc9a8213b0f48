package fleet

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/maas-agent/maas-agent/internal/model"
)

type oneAddress struct{}

func (oneAddress) LookupHost(context.Context, string) ([]string, error) {
	return []string{"192.0.2.1"}, nil
}

func TestNamesThatAreNoLongerAskedForAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := names{resolver: oneAddress{}, known: map[string]resolved{}}
		for day := range 1000 {
			cache.resolve(t.Context(), model.ParsePower("ipmi", map[string]string{"power_address": fmt.Sprintf("bmc-%d.example.test", day)}))
			time.Sleep(24 * time.Hour)
		}
		if count := len(cache.known); count < 7 || count > 8 {
			t.Errorf("%d names are remembered", count)
		}
	})
}
