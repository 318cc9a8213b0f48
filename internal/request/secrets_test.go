package request_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/handlers"
	"github.com/maas-agent/maas-agent/internal/request"
)

func TestSecretsPartAndRejoin(t *testing.T) {
	for _, text := range []string{
		"{kind: commission, bmc: {type: ipmi, address: kept, user: a, password: hunter2}}",
		"{kind: commission, bmc: {type: ipmi, address: a, parameters: {k_g: hunter2, power_driver: kept}}}",
		"{kind: commission, bmc: {type: webhook, address: kept, parameters: {power_on_uri: 'http://a:hunter2@b', power_off_uri: 'http://b?key=hunter2'}}}",
		"{kind: commission, machine: {serial: kept}, options: {script_parameters: {url: hunter2}}}",
		"{kind: deploy, allocation: kept, user_data: hunter2}",
		"{kind: deploy, members: [{name: kept}, {user_data: hunter2}]}",
	} {
		r := read(t, text)
		public, secrets := request.Split(r)
		redacted := request.Redact(r)
		for _, shown := range []api.Request{public, redacted} {
			if data, _ := json.Marshal(shown); strings.Contains(string(data), "hunter2") || !strings.Contains(string(data), "kept") {
				t.Errorf("%s is shown as %s", text, data)
			}
		}
		if _, err := handlers.Requests.Check(redacted); err == nil {
			t.Errorf("%s is accepted with its secret hidden", text)
		}
		if secrets.Empty() || strings.Contains(fmt.Sprintf("%+v", secrets), "hunter2") {
			t.Errorf("%s: the secrets are empty, or print", text)
		}

		var stored request.Secrets
		data, _ := json.Marshal(secrets)
		if err := json.Unmarshal(data, &stored); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(read(t, text), request.Join(public, stored)) + cmp.Diff(read(t, text), r); diff != "" {
			t.Errorf("%s: %s", text, diff)
		}
		if _, left := request.Split(public); !left.Empty() {
			t.Errorf("%s: Join changed its argument", text)
		}
	}
}

func TestRedactHidesAnUncheckedAddress(t *testing.T) {
	r := api.Request{BMC: &api.BMC{Address: "https://a:hunter2@b"}, Machine: &api.MachineRef{PowerAddress: "a:hunter2@b"}}
	if data, _ := json.Marshal(request.Redact(r)); strings.Contains(string(data), "hunter2") {
		t.Errorf("got %s", data)
	}
}
