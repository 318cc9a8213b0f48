package maas

import (
	"cmp"
	"context"
	"encoding/base64"
	"net/http"
	"net/url"
	"strings"

	gomaas "github.com/canonical/gomaasclient/client"
	"github.com/canonical/gomaasclient/entity"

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
	power, err := powerParams(machine.BMC)
	if err != nil {
		return nil, err
	}
	params := entity.MachineCreateParams{
		Hostname: machine.Hostname, Architecture: cmp.Or(machine.Architecture, "amd64/generic"), PowerType: machine.BMC.Type, Commission: new(false),
	}
	for _, typed := range machine.MACs {
		mac, err := model.ParseMAC(typed)
		if err != nil {
			return nil, model.Errorf(api.CodeInvalid, "%v", err)
		}
		params.MACAddresses = append(params.MACAddresses, mac)
	}
	var reply machineJSON
	return reply.answerTo(c.invoke(ctx, &reply, func(l *gomaas.Client) error { return errorOf(l.Machines.Create(&params, power)) }))
}

// Delete removes a machine's record. It leaves the server's power as it is.
func (c *Client) Delete(ctx context.Context, id string) error {
	return errorOf(c.invokeOn(ctx, id, nil, func(l *gomaas.Client) error { return l.Machine.Delete(id) }))
}

// Commission starts commissioning, which power-cycles the server.
func (c *Client) Commission(ctx context.Context, id string, options api.CommissionOptions) (*model.Machine, error) {
	params := entity.MachineCommissionParams{
		EnableSSH: options.EnableSSH, SkipBMCConfig: options.SkipBMCConfig, SkipNetworking: options.SkipNetworking, SkipStorage: options.SkipStorage,
		CommissioningScripts: strings.Join(options.CommissioningScripts, ","), TestingScripts: strings.Join(options.TestingScripts, ","),
		ScriptParams: map[string]any{},
	}
	for name, value := range options.ScriptParameters {
		params.ScriptParams[name] = string(value)
	}
	return c.onMachine(ctx, id, func(l *gomaas.Client) (*entity.Machine, error) { return l.Machine.Commission(id, &params) })
}

// MarkBroken takes a machine out of use. MAAS allows that only to its owner.
func (c *Client) MarkBroken(ctx context.Context, id, comment string) (*model.Machine, error) {
	return c.onMachine(ctx, id, func(l *gomaas.Client) (*entity.Machine, error) { return l.Machine.MarkBroken(id, comment) })
}

// Abort stops commissioning, testing, deploying or erasing, and powers the server off.
func (c *Client) Abort(ctx context.Context, id string) (*model.Machine, error) {
	return c.onMachine(ctx, id, func(l *gomaas.Client) (*entity.Machine, error) { return l.Machine.Abort(id, "") })
}

// Deployment holds MAAS's deploy options. Those left unset get MAAS's defaults.
type Deployment struct {
	DistroSeries, HWEKernel, Comment, LicenseKey string
	// AgentName counts only for a machine that is Ready, which MAAS then allocates in the same call.
	AgentName string
	// UserData is the bytes that the machine is to get.
	UserData                                                                     []byte
	InstallKVM, InstallRackd, RegisterVMHost, Ephemeral, EnableHWSync, CrashDump bool
}

// Deploy starts a deployment. The addresses in the reply are stale.
func (c *Client) Deploy(ctx context.Context, id string, d Deployment) (*model.Machine, error) {
	form := url.Values{} // The library lacks license_key and enable_kernel_crash_dump.
	for name, text := range map[string]string{
		"agent_name": d.AgentName, "hwe_kernel": d.HWEKernel, "comment": d.Comment, "license_key": d.LicenseKey,
		"user_data": base64.StdEncoding.EncodeToString(d.UserData),
	} {
		setText(form, name, text)
	}
	for name, on := range map[string]bool{
		"install_kvm": d.InstallKVM, "install_rackd": d.InstallRackd, "register_vmhost": d.RegisterVMHost, "ephemeral_deploy": d.Ephemeral,
		"enable_hw_sync": d.EnableHWSync, "enable_kernel_crash_dump": d.CrashDump,
	} {
		setFlag(form, name, on)
	}
	if d.DistroSeries != "" {
		image, err := c.FindImage(ctx, d.DistroSeries)
		if err != nil {
			return nil, err
		}
		form.Set("distro_series", image.distroSeries(d.DistroSeries))
	}
	return c.callMachine(ctx, http.MethodPost, machinePath(id), "deploy", form)
}
