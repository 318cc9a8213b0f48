package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
)

func (c *cli) healthCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "health",
		Short: "Exit with 0 if the agent on this host is ready, and MAAS answers it",
		Long:  "Ask /readyz of the agent on this host, as a container's health check does. It needs no token and no NATS.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := c.loadConfig()
			if err != nil {
				return err
			}
			health, err := askReady(cmd.Context(), cfg.HTTP)
			if err != nil {
				c.printFinding(finding{Name: "ready", Error: err.Error()})
				return errReported
			}
			c.printFinding(finding{Name: "ready", OK: true, Detail: cfg.HTTP.Listen})
			if !health.MAASSlow {
				return nil
			}
			age := only(!health.LastPoll.IsZero(), fmt.Sprintf("the agent's picture of it is %s old", time.Since(health.LastPoll).Round(time.Second)))
			c.printFinding(finding{Name: "maas", Error: joined(": ", "MAAS is slow or silent", age)})
			return errReported
		},
	}
	settingFlag(cmd.Flags(), "http-listen", "http.listen", "the agent's HTTP `address`")
	return cmd
}

// askReady returns the few fields of the agent's health that need no token.
func askReady(ctx context.Context, settings config.HTTP) (health api.Health, err error) {
	host, port, err := net.SplitHostPort(settings.Listen)
	if err != nil {
		return health, errors.New("http.listen is off, so there is no /readyz to ask")
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	url := "http" + only(settings.TLSCert != "", "s") + "://" + net.JoinHostPort(host, port) + "/readyz"
	question, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return health, err
	}
	// No proxy, and no check of the certificate: that is for the public name, and nothing secret is sent.
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{
		DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	}}
	answer, err := client.Do(question)
	if err != nil {
		return health, err
	}
	defer answer.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(answer.Body, 1024))
	if answer.StatusCode == http.StatusOK {
		_ = json.Unmarshal(body, &health) // The status says that it is ready, whatever the body.
		return health, nil
	}
	return health, fmt.Errorf("%s answers %s", url, joined(": ", answer.Status, strings.TrimSpace(string(body))))
}
