package maas

import (
	"cmp"
	"context"
	"encoding/base64"
	"net/http"
	"net/url"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// NewMachine is a record to create. Only an IPMI one can do without MACs.
type NewMachine struct {
	Hostname string
	// Architecture defaults to amd64/generic: without one, MAAS would drop the MACs.
	Architecture string
	MACs         []string
	BMC          api.BMC
}

// Create makes a New record, and starts nothing. The record may exist even after an error.
func (c *Client) Create(ctx context.Context, machine NewMachine) (*model.Machine, error) {
	form, err := bmcForm(machine.BMC)
	if err != nil {
		return nil, err
	}
	for _, typed := range machine.MACs {
		mac, err := model.ParseMAC(typed)
		if err != nil {
			return nil, model.Errorf(api.CodeInvalid, "%v", err)
		}
		form.Add("mac_addresses", mac)
	}
	form.Set("commission", "false")
	setText(form, "hostname", machine.Hostname)
	form.Set("architecture", cmp.Or(machine.Architecture, "amd64/generic"))
	return c.callMachine(ctx, http.MethodPost, "machines/", "", form)
}

// Delete removes a machine's record. It leaves the server's power as it is.
func (c *Client) Delete(ctx context.Context, id string) error {
	return c.call(ctx, http.MethodDelete, machinePath(id), "", nil, nil)
}

// Commission starts commissioning, which power-cycles the server.
func (c *Client) Commission(ctx context.Context, id string, options api.CommissionOptions) (*model.Machine, error) {
	r := request{method: http.MethodPost, path: machinePath(id), op: "commission", params: url.Values{}}
	for name, value := range options.ScriptParameters {
		r.params.Set(name, string(value))
		// Only the script knows which of its parameters are passwords.
		if len(value) >= shortestPart {
			r.secrets = append(r.secrets, string(value))
		}
	}
	setFlag(r.params, "enable_ssh", options.EnableSSH)
	setFlag(r.params, "skip_bmc_config", options.SkipBMCConfig)
	setFlag(r.params, "skip_networking", options.SkipNetworking)
	setFlag(r.params, "skip_storage", options.SkipStorage)
	// Of a repeated parameter MAAS would read only the last.
	setText(r.params, "commissioning_scripts", strings.Join(options.CommissioningScripts, ","))
	setText(r.params, "testing_scripts", strings.Join(options.TestingScripts, ","))
	return c.doMachine(ctx, r)
}

// MarkBroken takes a machine out of use. MAAS allows that only to its owner.
func (c *Client) MarkBroken(ctx context.Context, id, comment string) (*model.Machine, error) {
	return c.callMachine(ctx, http.MethodPost, machinePath(id), "mark_broken", url.Values{"comment": {comment}})
}

// Abort stops commissioning, testing, deploying or erasing, and powers the server off.
func (c *Client) Abort(ctx context.Context, id string) (*model.Machine, error) {
	return c.callMachine(ctx, http.MethodPost, machinePath(id), "abort", nil)
}

// Deployment holds MAAS's deploy options. Those left unset get MAAS's defaults.
type Deployment struct {
	DistroSeries, HWEKernel, Comment string
	// AgentName counts only for a machine that is Ready, which MAAS then allocates in the same call.
	AgentName string
	// UserData is the bytes that the machine is to get.
	UserData                                                          []byte
	InstallKVM, InstallRackd, RegisterVMHost, Ephemeral, EnableHWSync bool
}

// Deploy starts a deployment. The addresses in the reply are stale.
func (c *Client) Deploy(ctx context.Context, id string, deployment Deployment) (*model.Machine, error) {
	form := url.Values{}
	if name := deployment.DistroSeries; name != "" {
		image, err := c.FindImage(ctx, name)
		if err != nil {
			return nil, err
		}
		form.Set("distro_series", image.distroSeries(name))
	}
	setText(form, "agent_name", deployment.AgentName)
	setText(form, "hwe_kernel", deployment.HWEKernel)
	setText(form, "comment", deployment.Comment)
	setText(form, "user_data", base64.StdEncoding.EncodeToString(deployment.UserData))
	setFlag(form, "install_kvm", deployment.InstallKVM)
	setFlag(form, "install_rackd", deployment.InstallRackd)
	setFlag(form, "register_vmhost", deployment.RegisterVMHost)
	setFlag(form, "ephemeral_deploy", deployment.Ephemeral)
	setFlag(form, "enable_hw_sync", deployment.EnableHWSync)
	return c.callMachine(ctx, http.MethodPost, machinePath(id), "deploy", form)
}
