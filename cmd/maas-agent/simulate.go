package main

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/maas-agent/maas-agent/internal/simulator"
)

// Racked servers have the BMC addresses 192.0.2.11 to 192.0.2.254, a range kept for documentation.
const (
	firstRackHost = 11
	maxRacked     = 254 - firstRackHost + 1
)

// simulation says which simulated MAAS to serve.
type simulation struct {
	listen, version   string
	machines, servers int
	speed             float64
	zones             []string
}

// simulated is a simulated MAAS that is being served.
type simulated struct {
	URL      string `json:"url"`
	AdminKey string `json:"admin_key"`
	UserKey  string `json:"user_key"`
	// failed gets the error if serving ends before stop is called.
	failed chan error
	stop   func()
	inside *simulator.MAAS
}

func (c *cli) simulateCommand() *cobra.Command {
	var s simulation
	cmd := &cobra.Command{
		Use:   "simulate",
		Short: "Serve a simulated MAAS",
		Long: `Serve a simulated MAAS on a loopback address until interrupted. It keeps nothing on disk.
At speed 1 commissioning takes 5 minutes and deployment 10.`,
		Example: "  maas-agent simulate --machines 12 --zones default,zone-a,zone-b --servers 5 --speed 60",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			maas, err := s.serve()
			if err != nil {
				return err
			}
			defer maas.stop()
			if c.json() {
				c.out.record(maas)
			} else {
				c.out.line("Simulating MAAS %s with %s, at speed %g. Ctrl-C stops.", s.version, counted(s.machines, "Ready machine"), s.speed)
				c.out.fields("  ", [][]string{
					{"URL:", maas.URL}, {"Admin key:", maas.AdminKey}, {"User key:", maas.UserKey},
					{"Racked:", only(s.servers > 0, fmt.Sprintf("%s unknown to MAAS, from %s up", counted(s.servers, "server"), rackedServer(0).PowerAddress))},
				})
			}
			select {
			case <-cmd.Context().Done():
				return nil
			case err := <-maas.failed:
				return err
			}
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&s.listen, "listen", "127.0.0.1:5240", "the loopback `address` to serve on")
	flags.IntVar(&s.machines, "machines", 10, "the `number` of Ready machines")
	flags.StringSliceVar(&s.zones, "zones", []string{"default"}, "the `zones` that the Ready machines take turns in")
	flags.IntVar(&s.servers, "servers", 0, "rack this `number` of switched-off servers that MAAS does not know, IPMI and Redfish in turn")
	flags.Float64Var(&s.speed, "speed", 1, "how many `times` faster than life")
	flags.StringVar(&s.version, "maas-version", "3.4", "the `version` to behave as: 3.4 or 3.7")
	completeWith(cmd, "maas-version", "3.4", "3.7")
	return cmd
}

// rackedServer is the rack's nth server, counted from 0.
func rackedServer(n int) simulator.Server {
	return simulator.Server{
		PowerType:    []string{"ipmi", "redfish"}[n%2],
		PowerAddress: fmt.Sprintf("192.0.2.%d", firstRackHost+n),
		Serial:       fmt.Sprintf("RACK%04d", n+1),
	}
}

var zoneName = regexp.MustCompile(`^\w[\w-]*$`)

func (s simulation) check() error {
	host, _, err := net.SplitHostPort(s.listen)
	switch {
	case err != nil || host != "localhost" && !net.ParseIP(host).IsLoopback():
		return fmt.Errorf("--listen %q: the simulator's keys are public, so give a loopback address and a port, such as 127.0.0.1:5240", s.listen)
	case s.machines < 0 || s.machines > simulator.MaxMachines:
		return fmt.Errorf("--machines must be from 0 to %d", simulator.MaxMachines)
	case s.servers < 0 || s.servers > maxRacked:
		return fmt.Errorf("--servers must be from 0 to %d", maxRacked)
	case s.speed <= 0:
		return errors.New("--speed must be above 0")
	case len(s.zones) == 0 || slices.ContainsFunc(s.zones, func(zone string) bool { return !zoneName.MatchString(zone) }):
		return errors.New("--zones takes names with commas between them, such as default,zone-a,zone-b")
	}
	return nil
}

func (s simulation) serve() (*simulated, error) {
	if err := s.check(); err != nil {
		return nil, badInput{err}
	}
	maas, err := simulator.New(simulator.Options{Version: s.version, Speed: s.speed, RequestLog: -1})
	if err != nil {
		return nil, badInput{err}
	}
	for n := range s.machines {
		maas.AddReady(simulator.Server{Serial: fmt.Sprintf("SIM%06d", n+1), Zone: s.zones[n%len(s.zones)]})
	}
	for n := range s.servers {
		err = errors.Join(err, maas.Rack(rackedServer(n)))
	}
	var listener net.Listener
	if err == nil {
		listener, err = net.Listen("tcp", s.listen)
	}
	if err != nil {
		maas.Close()
		return nil, err
	}
	server := &http.Server{Handler: maas, ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	return &simulated{
		URL: "http://" + listener.Addr().String() + "/MAAS", AdminKey: simulator.AdminKey, UserKey: simulator.UserKey, failed: failed, inside: maas,
		stop: func() {
			_ = server.Close()
			maas.Close()
		},
	}, nil
}
