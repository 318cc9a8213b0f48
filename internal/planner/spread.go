package planner

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// CheckSpread refuses a spread by a label that no machine has, which would otherwise seem to work.
// The agent's own intents go on regardless.
func (p *Chooser) CheckSpread(intent *model.Intent) *api.Error {
	by := intent.Request.Spread
	if by == "" || by == model.SpreadZone || intent.Trigger != "" {
		return nil
	}
	known := map[string]bool{}
	for _, record := range p.store.Machines.All() {
		if record.Labels[by] != "" {
			return nil
		}
		for name := range record.Labels {
			known[name] = true
		}
	}
	choices := append([]string{model.SpreadZone}, slices.Sorted(maps.Keys(known))...)
	return &api.Error{
		Code: api.CodeInvalid, Field: "spread", Message: fmt.Sprintf("spread: no machine has the label %q", by),
		Hint: "use one of: " + strings.Join(choices[:min(len(choices), 30)], ", ") + "; machines get their labels from import or commission",
	}
}
