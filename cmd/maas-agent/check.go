package main

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/maas-agent/maas-agent/agent"
)

// finding is the JSON for one check.
type finding struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail,omitempty"`
	Error  string `json:"error,omitempty"`
}

func (c *cli) checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check the config, the policies and the connections to MAAS and NATS",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := c.loadConfig()
			if err != nil {
				if c.json() {
					c.out.record(finding{Name: "config", Error: err.Error()})
				}
				return err
			}
			findings := []agent.Finding{{Name: "config", Detail: cmp.Or(cfg.File, "no file; defaults and the environment")}}
			var verdict error
			for _, f := range append(findings, agent.Check(cmd.Context(), cfg)...) {
				shown := finding{Name: f.Name, OK: f.Err == nil, Detail: f.Detail}
				if f.Err != nil {
					shown.Error, verdict = f.Err.Error(), errReported
				}
				c.printFinding(shown)
			}
			return verdict
		},
	}
	settingFlag(cmd.Flags(), "maas-url", "maas.url", "MAAS's `URL`")
	return cmd
}

func (c *cli) printFinding(f finding) {
	if c.json() {
		c.out.record(f)
		return
	}
	verdict, name := cmp.Or(only(f.OK, "ok"), "FAILED"), f.Name
	for line := range strings.SplitSeq(joined(": ", f.Detail, f.Error), "\n") {
		c.out.line("%-7s %-9s %s", verdict, name, line)
		verdict, name = "", ""
	}
}
