package main

import (
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/maas-agent/maas-agent/agent"
	"github.com/maas-agent/maas-agent/config"
)

func (c *cli) runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the agent",
		Long: `Run the agent until it is interrupted. It needs MAAS's URL and an admin's API key.
With no NATS URL it embeds a NATS server, whose data and token are kept in the state directory.`,
		Example: `  MAAS_API_URL=http://maas.example.com:5240/MAAS MAAS_API_KEY=... maas-agent run
  maas-agent run --config examples/agent.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := c.loadConfig()
			if err != nil {
				return err
			}
			if err := cfg.CheckMAAS(); err != nil {
				return badInput{err}
			}
			// Most of the heap is records that stay, so the default, which lets it double, would mostly hold garbage.
			if os.Getenv("GOGC") == "" {
				debug.SetGCPercent(25)
			}
			running, err := agent.Start(cmd.Context(), cfg, agent.Options{Logger: c.logger(cfg.Log), Version: currentBuild().Version})
			if err != nil {
				return asBadFile(err)
			}
			return running.Wait()
		},
	}
	flags := cmd.Flags()
	settingFlag(flags, "maas-url", "maas.url", "MAAS's `URL`")
	settingFlag(flags, "nats-listen", "nats.listen", "the embedded NATS server's `address`")
	settingFlag(flags, "http-listen", "http.listen", "the HTTP server's `address`, or off")
	settingFlag(flags, "log-level", "log.level", "the `level`: debug, info, warn or error")
	settingFlag(flags, "log-format", "log.format", "the `format`: text or json")
	return cmd
}

func (c *cli) logger(settings config.Log) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(settings.Level)) // the config has been checked
	options := &slog.HandlerOptions{Level: level}
	if settings.Format == "json" {
		return slog.New(slog.NewJSONHandler(c.log, options))
	}
	return slog.New(slog.NewTextHandler(c.log, options))
}
