// Package changes compares wanted settings with a machine's and lists the writes between them.
package changes

import (
	"errors"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// Check finds what is wrong with a set whatever the machine.
func Check(api.Set) *api.Error { return nil }

// ParseSize reads a size in bytes.
func ParseSize(string) (int64, error) { return 0, errors.ErrUnsupported }

// Plan lists the changes that make m as wanted.
func Plan(*model.Machine, api.Set, *model.Catalog) ([]model.Change, error) {
	return nil, errors.ErrUnsupported
}

// Allowed refuses a list that MAAS cannot apply in m's status.
func Allowed(*model.Machine, []model.Change) *api.Error { return nil }

// Remember adds a list that is about to be applied to a baseline.
func Remember(prev *model.Baseline, _ *model.Machine, _ []model.Change) *model.Baseline { return prev }

// Restore lists the changes that put back what the baseline holds.
func Restore(*model.Machine, *model.Baseline) (list []model.Change, kept []string) { return nil, nil }

// Keep gives up on a change of Restore's that MAAS has refused.
func Keep(b *model.Baseline, _ model.Change) *model.Baseline { return b }
