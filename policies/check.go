package policies

import (
	"errors"
	"fmt"
	"slices"

	"github.com/maas-agent/maas-agent/internal/document"
)

// Check is Load that also refuses what loads but cannot apply: a glob that matches
// no file, and a rule that names a caller who is not among callers.
func Check(configFile string, globs, callers []string) (*List, error) {
	list, err := Load(configFile, globs)
	if err != nil {
		return nil, err
	}
	var mistakes []error
	for _, glob := range globs {
		if matches, _ := expand(glob); len(matches) == 0 { // Load has reported any error.
			mistakes = append(mistakes, fmt.Errorf("policy_files: %s matches no file; correct it, or take it out", glob))
		}
	}
	for _, p := range list.policies {
		if p.when == nil {
			continue
		}
		for _, name := range p.when.Callers() {
			// The operator's name is empty.
			if name == "" || slices.Contains(callers, name) {
				continue
			}
			mistake := invalid("when", "there is no caller %.64q", name)
			mistake.Hint = `add it under callers in the config; the operator is ""`
			if nearest := document.Nearest(name, callers); nearest != "" {
				mistake.Hint = "did you mean " + nearest + "?"
			}
			mistakes = append(mistakes, p.source.Locate(mistake))
		}
	}
	if mistakes != nil {
		return nil, errors.Join(mistakes...)
	}
	return list, nil
}
