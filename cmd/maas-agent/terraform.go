package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/maas-agent/maas-agent/internal/document"
)

const maxStateFile = 256 << 20

// terraformState is what is read of a state file. The rest holds BMC passwords and user data.
type terraformState struct {
	Version   int `json:"version"`
	Resources []struct {
		Module    string `json:"module"`
		Mode      string `json:"mode"`
		Type      string `json:"type"`
		Name      string `json:"name"`
		Instances []struct {
			// IndexKey is a number for count, and a string for for_each.
			IndexKey json.RawMessage `json:"index_key"`
			// Deposed marks what create_before_destroy has replaced and is yet to destroy.
			Deposed string `json:"deposed"`
			// Attributes have each provider's own shape.
			Attributes json.RawMessage `json:"attributes"`
		} `json:"instances"`
	} `json:"resources"`
}

// terraformMachine is one maas_instance.
type terraformMachine struct{ address, systemID string }

func (c *cli) readTerraformState(ctx context.Context, path string) ([]terraformMachine, error) {
	data, err := c.read(ctx, path, maxStateFile)
	if err != nil {
		return nil, badInput{err}
	}
	machines, err := parseTerraformState(data)
	if err != nil {
		return nil, badInput{fmt.Errorf("%s %w", displayName(path), err)}
	}
	return machines, nil
}

// parseTerraformState quotes no value in its errors.
func parseTerraformState(data []byte) (machines []terraformMachine, _ error) {
	if len(data) > maxStateFile {
		return nil, fmt.Errorf("is larger than the limit of %d MiB", maxStateFile>>20)
	}
	text, err := document.Text(data)
	if err != nil {
		return nil, err
	}
	const advice = "give what 'terraform state pull' prints"
	var state terraformState
	err = json.Unmarshal([]byte(text), &state)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("is not valid JSON at line %d; %s", 1+strings.Count(text[:syntax.Offset], "\n"), advice)
	} else if err != nil || state.Version != 4 {
		return nil, errors.New("is not a Terraform state of version 4; " + advice)
	}
	for _, resource := range state.Resources {
		// A maas_machine only enlists a server, which anyone may have deployed since.
		if resource.Mode != "managed" || resource.Type != "maas_instance" {
			continue
		}
		for _, instance := range resource.Instances {
			address := joined(".", resource.Module, resource.Type, resource.Name) + only(instance.IndexKey != nil, "["+string(instance.IndexKey)+"]")
			var attributes struct {
				ID string `json:"id"`
			}
			if json.Unmarshal(instance.Attributes, &attributes) != nil || attributes.ID == "" {
				return nil, fmt.Errorf("has no id for %s", address)
			}
			if instance.Deposed == "" {
				machines = append(machines, terraformMachine{address, attributes.ID})
			}
		}
	}
	if len(machines) == 0 {
		return nil, errors.New("has no maas_instance resource")
	}
	return machines, nil
}
