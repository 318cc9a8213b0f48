package cloudinit

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
)

// Service is the service in which a stock's member waits for its claim.
type Service struct {
	// URL is the agent's base URL.
	URL string
	// Token opens this machine's claim.
	Token string
	// CACert is PEM text to trust for URL, in place of the system's certificates.
	CACert string
}

var (
	//go:embed wait.sh
	waitScript string
	//go:embed maas-agent-stock.service
	waitUnit string
)

const (
	serviceDir  = "/var/lib/maas-agent-stock"
	serviceUnit = "maas-agent-stock.service"
	// endOfFile ends each here-document.
	endOfFile = "MAAS_AGENT_EOF"
)

// part is a script that installs the service. Unlike write_files and runcmd, it shares no key with the user's cloud-config.
func (s Service) part(configs []part) ([]byte, error) {
	address, err := agentURL(s.URL, "stock")
	if err != nil {
		return nil, err
	}
	if !api.ValidName(s.Token) || strings.Contains(s.CACert, endOfFile) {
		return nil, &api.Error{Code: api.CodeInvalid, Field: "stock", Message: "the waiting service's token or certificate is malformed"}
	}
	for _, p := range configs {
		if slices.ContainsFunc(p.settings(finalModules), setting.skipsScripts) {
			return nil, invalid("user_data leaves scripts_user out of "+finalModules+", so a stock's waiting service would never start",
				"add scripts_user to the list")
		}
	}
	script := fmt.Appendf(nil, "Content-Type: text/x-shellscript\r\n"+
		"Content-Disposition: attachment; filename=\"maas-agent-stock.sh\"\r\n\r\n"+
		"#!/bin/sh\nset -eu\nroot=${MAAS_AGENT_ROOT:-}\nmkdir -p -m 700 \"$root%s\"\n", serviceDir)
	for _, file := range []struct{ path, text string }{
		{serviceDir + "/url", strings.TrimRight(address, "/")},
		{serviceDir + "/header", "Authorization: Bearer " + s.Token},
		{serviceDir + "/ca.pem", s.CACert},
		{serviceDir + "/wait.sh", waitScript},
		{"/etc/systemd/system/" + serviceUnit, waitUnit},
	} {
		if text := strings.TrimSpace(file.text); text != "" {
			script = fmt.Appendf(script, "cat >\"$root%s\" <<'%s'\n%s\n%[2]s\n", file.path, endOfFile, text)
		}
	}
	// The unit waits for cloud-init, which is running this.
	return fmt.Appendf(script, "systemctl enable %s\nsystemctl start --no-block %[1]s\n", serviceUnit), nil
}

func (s setting) skipsScripts() bool {
	list, known := s.modules()
	return known && !slices.ContainsFunc(list, func(m module) bool { return moduleName(m) == "scripts_user" })
}
