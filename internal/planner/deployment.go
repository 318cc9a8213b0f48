package planner

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/request"
)

// The names in a Deployment's Options.
const (
	OptionEphemeral      = "ephemeral"
	OptionInstallKVM     = "install_kvm"
	OptionInstallRackd   = "install_rackd"
	OptionRegisterVMHost = "register_vmhost"
	OptionEnableHWSync   = "enable_hw_sync"
	OptionCrashDump      = "enable_kernel_crash_dump"
	OptionStock          = "stock"
	OptionWaitForBoot    = "wait_for: cloud-init"
)

// DeploymentOf is what an intent asks MAAS to deploy, but for the digest of its user data.
func DeploymentOf(intent *model.Intent) model.Deployment {
	r := intent.Request
	deployment := model.Deployment{Source: intent.ID(), Template: r.UserDataTemplate, Series: r.DistroSeries, Kernel: r.HWEKernel, Revision: r.Revision}
	for name, given := range map[string]bool{
		OptionStock: r.Stock != nil, OptionEphemeral: r.Ephemeral, OptionInstallKVM: r.InstallKVM, OptionInstallRackd: r.InstallRackd,
		OptionRegisterVMHost: r.RegisterVMHost, OptionEnableHWSync: r.EnableHWSync, OptionWaitForBoot: r.WaitFor == api.WaitForCloudInit,
		OptionCrashDump: r.EnableKernelCrashDump,
	} {
		if given {
			deployment.Options = append(deployment.Options, name)
		}
	}
	slices.Sort(deployment.Options)
	return deployment
}

// Texts finds members' user data, and reads each intent's secrets once.
type Texts struct {
	drafter *Drafter
	intent  *model.Intent
	secrets map[string]request.Secrets
}

// Texts is for one turn of an intent.
func (p *Drafter) Texts(intent *model.Intent) *Texts {
	texts := &Texts{p, intent, map[string]request.Secrets{"": {}}}
	if !intent.HasSecrets {
		_, texts.secrets[intent.ID()] = request.Split(intent.Request) // A plan has them still.
	}
	return texts
}

// For returns a member's own user data, or else the deployment's, as it was written.
func (t *Texts) For(ctx context.Context, allocation string, member model.Member, deployment model.Deployment) (string, error) {
	kept := model.Deref(t.drafter.store.Allocations.Get(allocation)).Secrets
	for _, source := range []string{member.Source, deployment.Source, deployment.LicenseSource} {
		if _, read := t.secrets[source]; read || source != t.intent.ID() && !slices.Contains(kept, source) {
			continue
		}
		secrets, err := Secrets(ctx, t.drafter.store, source)
		if err != nil {
			return "", err
		}
		t.secrets[source] = secrets
	}
	return cmp.Or(t.secrets[member.Source].MemberUserData[member.Position], t.secrets[deployment.Source].UserData), nil
}

// Keys returns a deployment's SSH keys, once For has been asked about it.
func (t *Texts) Keys(deployment model.Deployment) []string {
	return t.secrets[deployment.Source].SSHKeys
}

// LicenseKey returns a deployment's, once For has been asked about it.
func (t *Texts) LicenseKey(deployment model.Deployment) string {
	return t.secrets[cmp.Or(deployment.LicenseSource, deployment.Source)].LicenseKey
}

// LicenseDigest stands for a deployment's license key in a hold.
func (t *Texts) LicenseDigest(hold model.Hold, deployment model.Deployment) string {
	if key := t.LicenseKey(deployment); key != "" {
		return digest(hold.Token + key)
	}
	return ""
}

// Digest stands for user data and keys in a hold, whose token salts it, since user data may be guessed.
func (t *Texts) Digest(hold model.Hold, deployment model.Deployment, text string) string {
	keys := t.Keys(deployment)
	if text == "" && len(keys) == 0 {
		return ""
	}
	if labels := t.intent.Request.Labels; deployment.Template && strings.Contains(text, "{{") {
		if deployment.Source != t.intent.ID() {
			labels = model.Deref(t.drafter.store.Allocations.Get(hold.Allocation)).Labels
		}
		text = "template\x00" + fingerprint(text, labels)
	}
	return digest(hold.Token + strings.Join(append([]string{text}, keys...), "\x00"))
}

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

// digestOf is for values that JSON can hold.
func digestOf(labels map[string]string, values ...any) string {
	data, _ := json.Marshal(values)
	return digest(fingerprint(string(data), labels))[:32]
}
