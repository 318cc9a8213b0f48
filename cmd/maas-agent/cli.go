package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/bus"
	"github.com/maas-agent/maas-agent/internal/document"
)

// cli is what the commands share.
type cli struct {
	stdin io.Reader
	// out takes results, and log takes progress, notes and errors.
	out, log *printer
	environ  []string

	configFile, caller, output string
	// settings are the flags that were given, by config key.
	settings map[string]string
	// gateCommands answer the gates of the intents that are followed.
	gateCommands map[api.Gate]string
	// started is false for as long as an error is one of usage.
	started bool
}

// configKey is the annotation by which a flag names its key in the config.
const configKey = "config-key"

func settingFlag(flags *pflag.FlagSet, name, key, usage string) {
	flags.String(name, "", usage+" (config: "+key+")")
	flags.Lookup(name).Annotations = map[string][]string{configKey: {key}}
}

func (c *cli) addGlobalFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVarP(&c.configFile, "config", "c", "", "the YAML config `file` (default $MAAS_AGENT_CONFIG)")
	flags.StringVar(&c.caller, "caller", "", "send intents as this caller or named operator; without a `name`, as the operator")
	flags.StringVarP(&c.output, "output", "o", "text", "the `format`: text, or json for one record a line")
	settingFlag(flags, "site", "site", "the site's `name`")
	settingFlag(flags, "state-dir", "state_dir", "the `directory` with the embedded NATS server's data and token")
	settingFlag(flags, "nats-url", "nats.url", "the NATS server's `URL`")
	settingFlag(flags, "nats-creds", "nats.creds", "a NATS credentials `file`")
	completeWith(root, "output", "text", "json")
}

func completeWith(cmd *cobra.Command, flag string, values ...string) {
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

// start checks the global flags.
func (c *cli) start(cmd *cobra.Command, _ []string) (err error) {
	if c.output != "text" && c.output != "json" && (c.output != "csv" || cmd.Annotations[printsCSV] == "") {
		return fmt.Errorf("--output is text or json%s, not %q", only(cmd.Annotations[printsCSV] != "", " or csv"), c.output)
	}
	// cobra checks these only after this, when an error no longer counts as one of usage.
	if err := cmd.ValidateFlagGroups(); err != nil {
		return err
	}
	c.settings = map[string]string{}
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		// A script's unset variable must not make its caller the operator, or lift a filter.
		if isEmpty(flag.Value) {
			err = fmt.Errorf("--%s is empty; give it a value, or leave it out", flag.Name)
		}
		if key := flag.Annotations[configKey]; key != nil {
			c.settings[key[0]] = flag.Value.String()
			if strings.HasSuffix(key[0], ".url") && strings.Contains(flag.Value.String(), "@") {
				err = fmt.Errorf("--%s holds a login, which other users of this host can see; give it in the config or the environment", flag.Name)
			}
		}
	})
	c.started = err == nil
	return err
}

func isEmpty(value pflag.Value) bool {
	items := []string{value.String()}
	if list, ok := value.(pflag.SliceValue); ok {
		items = list.GetSlice()
	}
	return len(items) == 0 || slices.ContainsFunc(items, func(item string) bool { return strings.TrimSpace(item) == "" })
}

func (c *cli) json() bool { return c.output == "json" }

// textOutput is where text for people goes: with JSON output, not among the records.
func (c *cli) textOutput() *printer {
	if c.json() {
		return c.log
	}
	return c.out
}

func (c *cli) loadConfig() (config.Config, error) {
	cfg, err := config.Load(config.Source{File: c.configFile, Environ: c.environ, Flags: c.settings})
	if err != nil {
		return cfg, badInput{err}
	}
	return cfg, nil
}

// connection is a client with the NATS connection that it uses.
type connection struct {
	*api.Client
	site  api.Site
	close func()
}

func (c *cli) connect() (*connection, error) {
	cfg, err := c.loadConfig()
	if err != nil {
		return nil, err
	}
	return connectAs(cfg, c.caller)
}

func connectAs(cfg config.Config, caller string) (*connection, error) {
	// With the agent's own config, --caller acts with that caller's rights alone.
	if token := cfg.TokenOf(caller); token != "" && cfg.NATS.URL == "" {
		cfg.NATS.Token = token
	}
	nc, err := bus.Connect(cfg, "maas-agent command line")
	if err != nil {
		return nil, err
	}
	client, err := api.NewClient(nc, api.ClientOptions{Site: cfg.Site, Caller: caller, Domain: cfg.NATS.Domain})
	if err != nil {
		nc.Close()
		return nil, badInput{err}
	}
	return &connection{client, cfg.Site, nc.Close}, nil
}

// allMachines fails rather than give a part of those that fit.
func (conn *connection) allMachines(ctx context.Context, filter api.Query) ([]api.Machine, error) {
	machines, complete, err := api.ListAll(ctx, conn.Machines, filter)
	if err == nil && !complete {
		return nil, errors.New("the agent is still learning the fleet, so machines might be missing; try again when it has")
	}
	return machines, asBadInput(err)
}

// asBadInput marks the agent's refusal of a malformed question as bad input.
func asBadInput(err error) error {
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == api.CodeInvalid {
		return badInput{err}
	}
	return err
}

// durationFlag reads durations as intents do, days included.
type durationFlag struct{ *api.Duration }

func (f durationFlag) Set(text string) error { return f.UnmarshalText([]byte(text)) }
func (durationFlag) Type() string            { return "duration" }

// asBadFile marks a mistake in a file, such as a policy, as bad input.
func asBadFile(err error) error {
	if errors.As(err, new(*document.Error)) {
		return badInput{err}
	}
	return err
}
