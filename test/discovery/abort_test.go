package discovery

import (
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

// cancelled cancels a commission intent, and fails the test if its server goes on running.
func (w world) cancelled(id string) {
	w.T.Helper()
	w.Must(`{kind: cancel, intent: %s}`, id)
	w.Pass(10 * time.Second)
	state, _ := w.MAAS.ServerAt(address)
	w.want(w.Intent(id).State == api.StateCancelled && !state.PoweredOn, "a server that is off", w.Intent(id), state)
}

func TestAnAbortThatIsLostIsSentAgain(t *testing.T) {
	runEach(t, []string{"known", "placeholder"}, func(w world, record string) {
		w.Config.MAAS.Timeout = api.Duration(10 * time.Second)
		if record == "known" {
			w.MAAS.AddReady(server{PowerAddress: address})
		} else {
			w.rack(server{PowerAddress: address})
		}
		var aborts atomic.Int32
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			if r.URL.Query().Get("op") == "abort" && aborts.Add(1) == 1 {
				return nil, io.ErrUnexpectedEOF
			}
			return next(), nil
		})
		id := w.Submit(byBMC, "ipmi", "recommission: true")
		w.Eventually("it is commissioning", func() bool { return len(w.InStatus("commissioning")) == 1 })
		w.Pass(10 * time.Second)
		w.cancelled(id)
	})
}

func TestACancelAbortsCommissioningWhoseAnswerIsLost(t *testing.T) {
	run(t, func(w world) {
		w.MAAS.AddReady(server{PowerAddress: address})
		w.MAAS.Intercept(func(r *http.Request, next func() *http.Response) (*http.Response, error) {
			if r.URL.Query().Get("op") != "commission" {
				return next(), nil
			}
			next().Body.Close()
			time.Sleep(20 * time.Second)
			return nil, io.ErrUnexpectedEOF
		})
		id := w.Submit(byBMC, "ipmi", "recommission: true")
		w.Eventually("it is commissioning", func() bool { return len(w.InStatus("commissioning")) == 1 })
		w.cancelled(id)
	})
}
