package site

import (
	"context"
	"fmt"

	"github.com/maas-agent/maas-agent/handlers"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

// fewMachines is the most that an intent may have and still go ahead of large jobs.
const fewMachines = 4

// flowOf is an intent's place in MAAS's request budget.
func flowOf(intent *model.Intent) maas.Flow {
	switch {
	case intent.Tasks > fewMachines, intent.Trigger == model.TriggerRefill:
		return maas.Flow{Caller: intent.Caller, Priority: maas.Bulk}
	case handlers.Kinds[intent.Request.Kind].Urgent:
		return maas.Flow{Caller: intent.Caller, Priority: maas.Urgent}
	}
	return maas.Flow{Caller: intent.Caller, Priority: maas.Normal}
}

func withFlow(ctx context.Context, intent *model.Intent) context.Context {
	return maas.WithFlow(ctx, flowOf(intent))
}

// poolOf gives each flow workers of its own, since a worker is taken while it waits for the budget.
func poolOf(intent *model.Intent) string { return fmt.Sprint(flowOf(intent)) }
