package main

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/maas-agent/maas-agent/schemas"
)

func (c *cli) schemaCommand() *cobra.Command {
	names := []string{"intent", "policies", "config", "asyncapi"}
	return &cobra.Command{
		Use:   "schema [NAME]",
		Short: "Print a JSON Schema, or all of them in one object",
		Long:  "Print a JSON Schema, or all of them in one object by name. The names are " + listed(names) + ".",
		Args:  cobra.MaximumNArgs(1), ValidArgs: names,
		RunE: func(_ *cobra.Command, args []string) error {
			all := map[string]json.RawMessage{}
			for _, name := range names {
				all[name], _ = schemas.Files.ReadFile(name + ".json") // every listed name has one
			}
			var chosen any = all
			if len(args) > 0 {
				if chosen = all[args[0]]; !slices.Contains(names, args[0]) {
					return badInput{fmt.Errorf("no schema is named %q; the names are %s", args[0], listed(names))}
				}
			}
			encoder := json.NewEncoder(c.out)
			encoder.SetEscapeHTML(false)
			if !c.json() {
				encoder.SetIndent("", "  ")
			}
			return encoder.Encode(chosen)
		},
	}
}
