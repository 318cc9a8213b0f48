package main

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/maas-agent/maas-agent/internal/schema"
)

func (c *cli) schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema [NAME]",
		Short: "Print a JSON Schema, or all of them in one object",
		Long:  "Print a JSON Schema, or all of them in one object by name. The names are " + listed(schema.Names()) + ".",
		Args:  cobra.MaximumNArgs(1), ValidArgs: schema.Names(),
		RunE: func(_ *cobra.Command, args []string) error {
			all := map[string]json.RawMessage{}
			for _, name := range schema.Names() {
				all[name], _ = schema.Get(name) // every listed name has one
			}
			var chosen any = all
			if len(args) > 0 {
				if chosen = all[args[0]]; !slices.Contains(schema.Names(), args[0]) {
					return badInput{fmt.Errorf("no schema is named %q; the names are %s", args[0], listed(schema.Names()))}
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
