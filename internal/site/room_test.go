package site_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

// sendWaiting sends intents that wait for an hour, and counts those that are accepted.
func sendWaiting(w *sitetest.World, caller, prefix string, count int, labels map[string]string) (accepted int) {
	resume := w.PauseIntake()
	for n := range count {
		w.Send(caller, api.Request{ID: fmt.Sprint(prefix, n), Kind: api.KindAllocate, Wait: api.Duration(time.Hour), Labels: labels})
	}
	resume()
	w.Pass(time.Second)
	for n := range count {
		if intent := w.Intent(fmt.Sprint(prefix, n)); intent.State == api.StateQueued {
			accepted++
		} else {
			w.Failed(intent, api.CodeQuota)
		}
	}
	return accepted
}

func largeLabels() map[string]string {
	labels := map[string]string{}
	for n := range 64 {
		labels[fmt.Sprint("label", n)] = strings.Repeat("x", 1024)
	}
	return labels
}

func TestOneCallerCannotFillTheOpenIntents(t *testing.T) {
	sitetest.Run(t, simulator.Options{}, func(w *sitetest.World) {
		w.Config.Limits.OpenIntents, w.Config.Callers = 8, map[string]config.Caller{"ci": {}, "lab": {}}
		w.Start()
		got := []int{sendWaiting(w, "ci", "a", 10, nil)}
		w.Restart()
		got = append(got, sendWaiting(w, "ci", "b", 1, nil), sendWaiting(w, "lab", "c", 10, nil), sendWaiting(w, "", "d", 10, nil))
		w.Pass(2 * time.Hour)
		if got = append(got, sendWaiting(w, "ci", "e", 10, nil)); fmt.Sprint(got) != "[4 0 2 2 4]" {
			t.Errorf("accepted %v", got)
		}
	})
}

func TestLargeIntentsAreBoundedWhileTheyWaitAndAfterwards(t *testing.T) {
	sitetest.Run(t, simulator.Options{}, func(w *sitetest.World) {
		w.Config.Callers = map[string]config.Caller{"ci": {}}
		w.Start()
		const fit = 32 << 20 / (62 << 10)
		if accepted := sendWaiting(w, "ci", "a", 300, largeLabels()); accepted > fit/2 {
			t.Errorf("a caller has %d open", accepted)
		}
		if accepted := sendWaiting(w, "", "b", 300, largeLabels()); accepted < fit/3 || accepted > fit/2 {
			t.Errorf("the operator has %d open", accepted)
		}
		if sendWaiting(w, "ci", "small", 1, nil) != 1 {
			t.Error("a small intent was refused")
		}
		w.Pass(61 * time.Minute)
		sendWaiting(w, "", "c", 100, largeLabels())
		w.Pass(62 * time.Minute)
		large := 0
		for _, intent := range w.Site().Store.Intents.All() {
			large += min(len(intent.Request.Labels), 1)
		}
		if large < fit*9/10 || large > fit || w.Intent("a0").State != api.StateFailed {
			t.Errorf("%d large intents are in memory, and the first is %s", large, w.Intent("a0").State)
		}
	})
}

func TestALargeIntentThatIsResentInALoopMakesFewBytesOfEvents(t *testing.T) {
	sitetest.Run(t, simulator.Options{Machines: 1}, func(w *sitetest.World) {
		request := api.Request{ID: "large", Kind: api.KindAllocate, Labels: largeLabels()}
		w.Succeeded(w.Await(w.Send("", request)))
		const repeats = 1000
		for range repeats {
			w.Send("", api.Request{ID: "large", Kind: api.KindAllocate})
		}
		w.Pass(10 * time.Second)
		events, size := w.Events("intent.conflict", "large"), 0
		for _, event := range events {
			size += len(event.Data)
		}
		if len(events) != repeats || size > 9<<20 || len(events[0].Data) < 64<<10 || !strings.Contains(string(events[repeats-1].Data), `"abridged":true`) {
			t.Errorf("%d answers, with %d bytes", len(events), size)
		}
	})
}
