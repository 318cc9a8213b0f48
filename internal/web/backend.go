package web

import (
	"context"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// Backend is the agent, as HTTP sees it. An *api.Error from it is shown to the
// client; any other error is only logged. A caller here may also be a named operator; the operator's is "".
type Backend interface {
	// Submit stores an intent and waits briefly for its record. It returns
	// api.ErrConflict for a known id with other content.
	Submit(ctx context.Context, caller string, body []byte) (intent api.Intent, created bool, err error)
	// Sender says what the holder of a name's token may do.
	Sender(name string) api.Sender
	Intents(ctx context.Context, query api.Query) (api.Page[api.Intent], error)
	Machines(ctx context.Context, query api.Query) (api.Page[api.Machine], error)
	Allocations(ctx context.Context, query api.Query) (api.Page[api.Allocation], error)
	History(ctx context.Context, query api.Query) (api.Page[api.HistoryEntry], error)
	Erasures(ctx context.Context, query api.Query) (api.Page[api.HistoryEntry], error)
	Usage(ctx context.Context, query api.UsageQuery) (api.Usage, error)
	Plan(ctx context.Context, caller string, body []byte) (api.Plan, error)

	// Events calls each for the events from after+1, one at a time, in order and
	// with their Sequence, until ctx ends or each fails. It returns api.ErrGap if
	// they have expired. It does not call each after it has returned.
	Events(ctx context.Context, after uint64, each func(api.Event) error) error
	// Sequence is that of the newest event.
	Sequence(ctx context.Context) (uint64, error)
	Health() api.Health

	// Hint asks for a machine to be read from MAAS, and returns at once.
	// It must coalesce hints and limit their rate.
	Hint(ctx context.Context, machine api.MachineRef) error
	// PhoneHome reports that cloud-init has finished. A token that is not current is not_found.
	PhoneHome(ctx context.Context, token string) error
	// AwaitClaim gives a waiting service its claim, or nil if none comes within ClaimWait. A token that is not current is not_found.
	AwaitClaim(ctx context.Context, token string) (*model.Claim, error)
	// ReportClaim returns once the leader has stored what the report changes.
	ReportClaim(ctx context.Context, token string, report model.ClaimReport) error
	// Alerts returns once the leader has stored what the notices change.
	Alerts(ctx context.Context, notices []model.AlertNotice) error
	// Power asks a power controller for on, off or query, and returns on or off.
	Power(ctx context.Context, systemID, action string) (state string, err error)
}
