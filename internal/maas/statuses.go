package maas

import (
	"slices"

	"github.com/maas-agent/maas-agent/internal/model"
)

// Statuses lists every status of the supported MAAS versions.
func Statuses() []model.Status { return slices.Clone(statuses[:]) }
