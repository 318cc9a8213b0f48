package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/maas-agent/maas-agent/config"
)

func (c *cli) healthCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "health",
		Short: "Exit with 0 if the agent on this host is ready",
		Long:  "Ask /readyz of the agent on this host, as a container's health check does. It needs no token and no NATS.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := c.loadConfig()
			if err != nil {
				return err
			}
			if err := askReady(cmd.Context(), cfg.HTTP); err != nil {
				c.printFinding(finding{Name: "ready", Error: err.Error()})
				return errReported
			}
			c.printFinding(finding{Name: "ready", OK: true, Detail: cfg.HTTP.Listen})
			return nil
		},
	}
	settingFlag(cmd.Flags(), "http-listen", "http.listen", "the agent's HTTP `address`")
	return cmd
}

func askReady(ctx context.Context, settings config.HTTP) error {
	host, port, err := net.SplitHostPort(settings.Listen)
	if err != nil {
		return errors.New("http.listen is off, so there is no /readyz to ask")
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	url := "http" + only(settings.TLSCert != "", "s") + "://" + net.JoinHostPort(host, port) + "/readyz"
	question, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	// No proxy, and no check of the certificate: that is for the public name, and nothing secret is sent.
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{
		DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	}}
	answer, err := client.Do(question)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	if answer.StatusCode == http.StatusOK {
		return nil
	}
	reason, _ := io.ReadAll(io.LimitReader(answer.Body, 1024))
	return fmt.Errorf("%s answers %s", url, joined(": ", answer.Status, strings.TrimSpace(string(reason))))
}
