package maas

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/maas-agent/maas-agent/api"
)

// traits names the predicates that hold for err.
func traits(err error) string {
	is := func(f fault) func(error) bool { return func(err error) bool { return errorIn(err).fault == f } }
	all := map[string]func(error) bool{
		"unreachable": IsUnreachable, "passing": IsPassing, "uncertain": IsUncertain, "missing": IsNotFound,
		"conflict": IsConflict, "locked": is(faultLocked), "unsupported": is(faultUnsupported), "login": IsBMCLogin, "bmc": IsBMCFailure, "busy": IsPowerBusy,
	}
	maps.DeleteFunc(all, func(_ string, holds func(error) bool) bool { return !holds(err) })
	return strings.Join(slices.Sorted(maps.Keys(all)), " ")
}

func TestErrors(t *testing.T) {
	for _, test := range []struct {
		status                int
		body, traits, message string
		code                  api.Code
	}{
		{400, `{"b": ["Two.", "Three."], "__all__": ["One."]}`, "", "One.; b: Two. Three.", api.CodeMAASRefused},
		{400, `{"distro_series": ["'x' is not a valid distro_series."]}`, "", "'x'", api.CodeMAASRefused},
		{400, "Deployment operating system ubuntu x is unavailable.", "passing", "ubuntu x", api.CodeMAASRefused},
		{400, "Support for install_kvm has been removed.", "unsupported", "install_kvm", api.CodeUnsupported},
		{401, "Invalid access token: token-key-1", "passing unreachable", "API key", api.CodeMAASFailed},
		{401, "Expired timestamp", "passing unreachable", "clock", api.CodeMAASFailed},
		{401, "Nonce already used", "passing", "twice", api.CodeMAASRefused},
		{403, "", "", "may not", api.CodeMAASRefused},
		{403, "Admins only.", "", "Admins only.", api.CodeMAASRefused},
		{404, "No Machine matches.", "missing", "No Machine", api.CodeMAASRefused},
		{404, "IP address is already in use.", "", "in use", api.CodeMAASRefused},
		{404, "<html>Not Found</html>", "passing unreachable", "MAAS URL", api.CodeMAASFailed},
		{409, "Wrong\r\n\x1b[31mstate", "conflict", "Wrong [31mstate", api.CodeMAASRefused},
		{409, "Invalid transition: Disk erasing -> Deployed.", "busy passing", "Disk erasing", api.CodeMAASRefused},
		{429, "", "passing", "Too Many Requests", api.CodeMAASRefused},
		{500, strings.Repeat("é ", 9000), "passing", "…", api.CodeMAASFailed},
		{503, "No more IPs available in subnet", "", "No more IPs", api.CodeMAASFailed},
		{503, "No rack controllers can access the BMC of node a", "bmc passing", "node a", api.CodeMAASFailed},
		{500, "ExitError: exit status 1", "bmc passing", "exit status 1", api.CodeMAASFailed},
		{503, "Incorrect password.", "bmc login", "Incorrect", api.CodeMAASFailed},
		{503, "Unable to change power state to 'off' for node a: another action is already in progress for that node.", "busy passing", "node a", api.CodeMAASFailed},
		{503, "no healthy upstream", "passing unreachable", "upstream", api.CodeMAASFailed},
		{504, "<html><head><title>x</title></head><h1>Too &amp; slow</h1></html>", "passing uncertain unreachable", ": Too & slow", api.CodeMAASFailed},
	} {
		_, err := clientWith(t, Options{Transport: always(test.status, test.body)}).Deploy(t.Context(), "abc", Deployment{})
		err = fmt.Errorf("deploying: %w", err)
		worded := AsAPIError(err)
		if traits(err) != test.traits || worded.Code != test.code || !strings.Contains(worded.Message, test.message) ||
			len(worded.Message) > 2*maxMessage || !utf8.ValidString(worded.Message) {
			t.Errorf("%d %.40q is %q: %v", test.status, test.body, traits(err), worded)
		}
	}
	if got := traits(nil); got != "" || AsAPIError(nil) != nil {
		t.Errorf("no error is %q", got)
	}
}

func TestErrorsHoldNoSecret(t *testing.T) {
	const password = `hunter2<b>'é"\ &x`
	userData := []byte("#cloud-config\npassword: hunter2-in-user-data\n")
	encoded := base64.StdEncoding.EncodeToString(userData)
	for name, echo := range map[string]func(string) string{
		"plain":   func(s string) string { return "bad: " + s },
		"escaped": url.QueryEscape,
		"HTML":    func(s string) string { return "<p>" + html.EscapeString(s) + "</p>" },
		"JSON":    func(s string) string { data, _ := json.Marshal(map[string][]string{"f": {s}}); return string(data) },
		"at the cut": func(s string) string {
			return strings.Repeat("x ", maxMessage/2-4) + s
		},
	} {
		var said string
		c := clientWith(t, Options{Transport: transportFunc(func(*http.Request) (*http.Response, error) {
			return answer(400, echo(said)), nil
		})})
		check := func(_ any, err error) {
			t.Helper()
			text := fmt.Sprintf("%v %#v", AsAPIError(err), errorIn(err))
			if !strings.Contains(text, hidden[:4]) || strings.Contains(text, "hunter2") || strings.Contains(text, encoded[:8]) || strings.Contains(text, "token-") {
				t.Errorf("%s: %s", name, text)
			}
		}
		said = password
		check(c.SetBMC(t.Context(), "abc", api.BMC{Type: "ipmi", Password: password}))
		check(c.SetBMC(t.Context(), "abc", api.BMC{Type: "ipmi", Parameters: map[string]api.Scalar{"k_g": password}}))
		check(c.Commission(t.Context(), "abc", api.CommissionOptions{ScriptParameters: map[string]api.Scalar{"p": password}}))
		for _, said = range []string{string(userData), encoded, "password: hunter2-in-user-data", "token-secret"} {
			check(c.Deploy(t.Context(), "abc", Deployment{UserData: userData}))
		}
	}
	if got := oneLine("ipmitool -P hunter2 and https://u:hunter2@192.0.2.1/ failed"); strings.Contains(got, "hunter2") {
		t.Errorf("a password that MAAS had stored: %s", got)
	}
}

func TestAShortPasswordLeavesMAASsWordsWhole(t *testing.T) {
	const want = "Enter the address. Not valid: '[hidden]', power_pass=[hidden] [hidden]"
	for _, password := range []string{"e", "d", ".", "é", "val"} {
		said := fmt.Sprintf("Enter the address. Not valid: '%s', power_pass=%[1]s %[1]s", password)
		for _, body := range []string{said, "<p>" + said + "</p>"} {
			_, err := clientWith(t, Options{Transport: always(400, body)}).SetBMC(t.Context(), "abc", api.BMC{Type: "ipmi", Password: password})
			if got := errorIn(err).Message; got != want {
				t.Errorf("with %q: %s", password, got)
			}
		}
	}
}
