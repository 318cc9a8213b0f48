package maas

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// maxOutputs is how many of a run's failures keep their output, and outputTail how many bytes each.
	maxOutputs, outputTail = 5, 400
)

// Test starts tests, which power-cycles the server. With no scripts MAAS runs its default.
func (c *Client) Test(ctx context.Context, id string, scripts []string, parameters map[string]api.Scalar) (*model.Machine, error) {
	form := url.Values{}
	for name, value := range parameters {
		form.Set(name, string(value))
	}
	setText(form, "testing_scripts", strings.Join(scripts, ",")) // Of repeated fields only the last counts.
	return c.callMachine(ctx, http.MethodPost, machinePath(id), "test", form)
}

// OverrideFailedTesting makes a machine Deployed again, and off, if it has a system on it; and otherwise Ready and nobody's.
func (c *Client) OverrideFailedTesting(ctx context.Context, id, comment string) (*model.Machine, error) {
	return c.callMachine(ctx, http.MethodPost, machinePath(id), "override_failed_testing", url.Values{"comment": {comment}})
}

type testResultJSON struct {
	ID         int    `json:"id"`
	Name       string `json:"name"`
	StatusName string `json:"status_name"`
	Parameters map[string]struct {
		Type string `json:"type"`
		// Value is an object for a disk or NIC, once MAAS knows which.
		Value json.RawMessage `json:"value"`
	} `json:"parameters"`
	Output string `json:"output"`
}

func (j testResultJSON) device() string {
	for _, parameter := range j.Parameters {
		var device struct{ Name string }
		if (parameter.Type == "storage" || parameter.Type == "interface") && json.Unmarshal(parameter.Value, &device) == nil {
			return oneLine(device.Name)
		}
	}
	return ""
}

// TestResults reads one run of tests, with the end of the output of those that failed and none of the parameters in it.
// Output can be large, so only theirs is asked for.
func (c *Client) TestResults(ctx context.Context, id string, run int, parameters map[string]api.Scalar) ([]api.ScriptResult, error) {
	var all, printed struct{ Results []testResultJSON }
	path := fmt.Sprintf("nodes/%s/results/%d/", url.PathEscape(id), run)
	if err := c.call(ctx, http.MethodGet, path, "", nil, &all); err != nil {
		return nil, err
	}
	var results []api.ScriptResult
	var scripts []string
	failed := map[int]int{}
	for i, row := range all.Results {
		results = append(results, api.ScriptResult{Name: oneLine(row.Name), Status: strings.ReplaceAll(strings.ToLower(row.StatusName), " ", "_"), Device: row.device()})
		if results[i].Failed() && len(failed) < maxOutputs {
			failed[row.ID], scripts = i, model.With(scripts, row.Name)
		}
	}
	if len(failed) == 0 {
		return results, nil
	}
	if err := c.call(ctx, http.MethodGet, path, "", url.Values{"filters": {strings.Join(scripts, ",")}, "include_output": {"true"}}, &printed); err != nil {
		return nil, err
	}
	secrets := c.secrets(request{})
	for _, value := range parameters {
		secrets = slices.Concat(secrets, []string{string(value)}, strings.Split(string(value), "\n"))
	}
	for _, row := range printed.Results {
		if i, wanted := failed[row.ID]; wanted {
			output, _ := base64.StdEncoding.DecodeString(row.Output) // What comes before a fault is still worth showing.
			results[i].Output = tail(scrub(string(output), secrets))
		}
	}
	return results, nil
}

// tail is the last lines of a text, each fit for a terminal.
func tail(text string) string {
	text = strings.TrimSpace(logins.ReplaceAllString(text, "$1$3"+hidden+"$2"))
	if len(text) > outputTail {
		text = "…" + strings.ToValidUTF8(text[len(text)-outputTail:], "")
	}
	return strings.Join(model.Without(convert(strings.Split(text, "\n"), oneLine), ""), "\n")
}
