package maas

import (
	"strings"

	"github.com/maas-agent/maas-agent/internal/model"
)

// statuses is indexed by MAAS's number for each.
var statuses = [...]model.Status{
	model.StatusNew, model.StatusCommissioning, model.StatusFailedCommissioning, "missing", model.StatusReady, "reserved",
	model.StatusDeployed, "retired", model.StatusBroken, model.StatusDeploying, model.StatusAllocated,
	model.StatusFailedDeployment, model.StatusReleasing, model.StatusFailedReleasing, model.StatusDiskErasing,
	model.StatusFailedDiskErasing, "rescue_mode", "entering_rescue_mode", "failed_entering_rescue_mode",
	"exiting_rescue_mode", "failed_exiting_rescue_mode", model.StatusTesting, model.StatusFailedTesting,
}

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
