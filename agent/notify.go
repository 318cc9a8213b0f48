package agent

import (
	"context"
	"net/http"

	"github.com/maas-agent/maas-agent/internal/notify"
)

// receiverFaults has a fault for each receiver. They are logged and measured, and leave the agent ready.
type receiverFaults map[string]*fault

// openNotifier must come before the leader publishes, or a new receiver would miss its first events.
func (a *Agent) openNotifier(ctx context.Context, held func() error) (*notify.Notifier, receiverFaults, error) {
	receivers := receiverFaults{}
	for name := range a.config.Notify {
		receivers[name] = &fault{task: "notify " + name, log: a.log}
	}
	notifier, err := notify.Open(ctx, notify.Options{
		Site: a.config.Site, Receivers: a.config.Notify, Backend: leasedBackend{a.bus.Backend(), held, a.faults}, Watch: a.client.Watch,
		Transport: http.DefaultTransport, Logger: a.log,
		Posted: func(name string, err error) {
			receivers[name].set(err)
			a.metrics.Notified(name, err == nil)
		},
	})
	return notifier, receivers, err
}

func (r receiverFaults) failing() map[string]bool {
	failing := map[string]bool{}
	for name, fault := range r {
		failing[name] = fault.get() != nil
	}
	return failing
}
