package deployment

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

// slowImages holds up the list of images, which a claim reads, for as long as it is told.
type slowImages struct {
	http.RoundTripper
	delay atomic.Int64
}

func (s *slowImages) RoundTrip(r *http.Request) (*http.Response, error) {
	if strings.Contains(r.URL.Path, "boot-resources") {
		time.Sleep(time.Duration(s.delay.Load()))
	}
	return s.RoundTripper.RoundTrip(r)
}

func TestAnIntentCancelledWhileItsClaimWaitsForMAASChangesNothing(t *testing.T) {
	cancelled := func(w world, slow *slowImages, request string) {
		w.Pass(time.Minute)
		slow.delay.Store(int64(30 * time.Second))
		id := w.Submit("%s", request)
		w.Pass(10 * time.Second)
		w.expect(len(w.Site().Engine.Claiming()) == 1, "a claim under way", w.Intent(id))
		w.Must(`{kind: cancel, intent: %s}`, id)
		w.expect(w.Intent(id).State == api.StateCancelled, "it cancelled", w.Intent(id))
		w.Pass(time.Hour)
	}
	for name, test := range map[string]func(world, *slowImages){
		"new": func(w world, slow *slowImages) {
			w.Start()
			cancelled(w, slow, spec(`count: 2, distro_series: noble`))
			w.expect(w.Site().Store.Allocations.Get("w") == nil, "no allocation", w.Allocation("w"))
		},
		"declared": func(w world, slow *slowImages) {
			first := w.apply(`count: 1, distro_series: noble`)
			cancelled(w, slow, spec(`count: 2, distro_series: noble`))
			allocation := w.Site().Store.Allocations.Get("w")
			w.expect(allocation.SpecIntent == first.ID, "the first spec", allocation.SpecIntent, allocation.Spec)
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, 2, func(w world) {
				slow := &slowImages{RoundTripper: w.Transport}
				w.Transport = slow
				test(w, slow)
			})
		})
	}
}
