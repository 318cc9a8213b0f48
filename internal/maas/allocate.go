package maas

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	gomaas "github.com/canonical/gomaasclient/client"
	"github.com/canonical/gomaasclient/entity"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// Allocate takes the machine with this id and no other, if it is Ready and fits
// the constraints; IsConflict reports that it is not, or does not. MAAS is not
// told of Where or Hostname, nor of more than one Storage.
func (c *Client) Allocate(ctx context.Context, id, agentName string, constraints ...api.Match) (*model.Machine, error) {
	if strings.TrimSpace(id) == "" {
		return nil, errors.New("allocating needs a system id, or MAAS would pick any machine")
	}
	params := entity.MachineAllocateParams{SystemID: id, AgentName: agentName}
	if err := constrain(&params, constraints); err != nil {
		return nil, &Error{Op: "POST machines allocate", Status: http.StatusConflict, Message: err.Error()}
	}
	return c.onMachine(ctx, id, func(l *gomaas.Client) (*entity.Machine, error) { return l.Machines.Allocate(&params) })
}

// constrain asks for the strictest of the matches.
func constrain(all *entity.MachineAllocateParams, matches []api.Match) error {
	var interfaces []string
	for i, match := range matches {
		if err := errors.Join(narrow(&all.Zone, match.Zone), narrow(&all.Pool, match.Pool), narrow(&all.Arch, match.Arch)); err != nil {
			return err
		}
		all.Tags = sorted(append(all.Tags, match.Tags...))
		all.NotTags = sorted(append(all.NotTags, match.NotTags...))
		all.CPUCount = max(all.CPUCount, match.MinCPUCount)
		all.Mem = max(all.Mem, match.MinMemory)
		// Joined, two would each need disks of their own. So the one with more disks counts, or else the later.
		if match.Storage != "" && (all.Storage == nil || disks(match.Storage) >= disks(all.Storage[0])) {
			all.Storage = []string{match.Storage}
		}
		interfaces = append(interfaces, relabel(match.Interfaces, i, interfaces)...)
	}
	all.Interfaces = strings.Join(interfaces, ";")
	return nil
}

// narrow sets have to the narrower of two names, as amd64/generic is of amd64.
func narrow(have *string, want string) error {
	switch {
	case *have == "" || strings.HasPrefix(want, *have+"/"):
		*have = want
	case want != "" && want != *have && !strings.HasPrefix(*have, want+"/"):
		return fmt.Errorf("no machine fits both %q and %q", *have, want)
	}
	return nil
}

// disks counts the clauses of a storage constraint, whose tags in brackets have commas too.
func disks(constraint string) int {
	count, inTags := 1, false
	for _, r := range constraint {
		inTags = r == '(' || inTags && r != ')'
		if r == ',' && !inTags {
			count++
		}
	}
	return count
}

// relabel splits an interfaces constraint into clauses, and renames the labels
// that earlier ones use: MAAS would merge those into a demand on one interface.
func relabel(constraint string, match int, earlier []string) []string {
	var clauses []string
	for clause := range strings.SplitSeq(constraint, ";") {
		label, rest, _ := strings.Cut(clause, ":")
		if slices.ContainsFunc(earlier, func(other string) bool { return strings.HasPrefix(other, label+":") }) {
			clause = fmt.Sprintf("%s-%d:%s", label, match, rest)
		}
		if clause != "" {
			clauses = append(clauses, clause)
		}
	}
	return clauses
}
