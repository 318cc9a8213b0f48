package maas

import (
	"strings"

	"github.com/maas-agent/maas-agent/internal/model"
)

// statusNamed reads a status as MAAS shows it to people, such as "Failed deployment".
func statusNamed(label string) model.Status {
	switch label {
	case "Releasing failed":
		return model.StatusFailedReleasing
	case "Failed to enter rescue mode":
		return "failed_entering_rescue_mode"
	case "Failed to exit rescue mode":
		return "failed_exiting_rescue_mode"
	case "":
		return "unknown"
	}
	return model.Status(intern(strings.ReplaceAll(strings.ToLower(label), " ", "_")))
}
