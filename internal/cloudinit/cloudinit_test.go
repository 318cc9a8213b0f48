package cloudinit_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"
	"pgregory.net/rapid"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/cloudinit"
)

const hookURL = "http://agent.example.test:8480/hooks/phone-home/tok3n"

func multipartOf(header, body string) string {
	return "Content-Type: multipart/mixed; boundary=b\nMIME-Version: 1.0\n\n--b\n" + header + "\n\n" + body + "\n--b--\n"
}

func gzipped(text string) string {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = io.WriteString(writer, text)
	_ = writer.Close()
	return packed.String()
}

// parts returns the body of each part, with base64 undone.
func parts(t rapid.TB, data []byte) (bodies []string) {
	message, err := mail.ReadMessage(bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	_, params, _ := mime.ParseMediaType(message.Header.Get("Content-Type"))
	reader := multipart.NewReader(message.Body, params["boundary"])
	for {
		part, err := reader.NextRawPart()
		if errors.Is(err, io.EOF) {
			return bodies
		} else if err != nil {
			t.Fatal(err)
		}
		var source io.Reader = part
		if part.Header.Get("Content-Transfer-Encoding") == "base64" {
			source = base64.NewDecoder(base64.StdEncoding, part)
		}
		body, err := io.ReadAll(source)
		if err != nil {
			t.Fatal(err)
		}
		bodies = append(bodies, string(body))
	}
}

func add(t rapid.TB, userData, url string) []byte {
	out, err := addPhoneHome([]byte(userData), url)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

func TestUserBytesStayIntact(t *testing.T) {
	starts := []string{"#cloud-config\n", "#cloud-config\r\n", "#!/bin/sh\n", "## template: jinja\n", "#include\n", "\ufeff", "--", "#!/bin/sh\n# MIME-Version: 1.0\n"}
	rapid.Check(t, func(t *rapid.T) {
		userData := rapid.SampledFrom(starts).Draw(t, "start") + string(rapid.SliceOf(rapid.Byte()).Draw(t, "rest"))
		out := add(t, userData, hookURL)
		if got := parts(t, out); len(got) != 2 || got[0] != userData {
			t.Fatalf("parts = %q", got)
		}
		if !bytes.Equal(out, add(t, userData, hookURL)) {
			t.Fatal("a second call gave other bytes")
		}
	})
}

func TestMultipartIsNestedAsItIs(t *testing.T) {
	userData := multipartOf("Content-Type: text/x-shellscript", "#!/bin/sh\r\necho žluťoučký")
	for _, given := range []string{userData, gzipped(userData)} {
		out := add(t, given, hookURL)
		if got := parts(t, out); len(got) != 2 || !bytes.Contains(out, []byte(userData)) {
			t.Errorf("parts = %q", got)
		}
	}
}

func TestPhoneHomePartSetsOneKey(t *testing.T) {
	got := parts(t, add(t, "", "https://[2001:db8::1]:8480/$x/hooks/phone-home/t"))
	var config map[string]struct {
		URL   string
		Tries int
	}
	if err := yaml.Unmarshal([]byte(got[0]), &config); err != nil || len(got) != 1 || len(config) != 1 {
		t.Fatalf("parts = %q, %v", got, err)
	}
	if call := config["phone_home"]; call.URL != "https://[2001:db8::1]:8480/%24x/hooks/phone-home/t" || call.Tries*3 < 600 {
		t.Errorf("phone_home = %+v", call)
	}
}

func TestOwnPhoneHome(t *testing.T) {
	const own = "#cloud-config\nphone_home:\n  url: http://s3cret.example.test\n"
	for name, test := range map[string]struct {
		userData string
		refused  bool
	}{
		"cloud-config":  {own, true},
		"CRLF":          {"\r\n" + strings.ReplaceAll(own, "\n", "\r\n"), true},
		"flow style":    {"#cloud-config\n{\"phone_home\": {url: s3cret}}", true},
		"repeated keys": {own + "a: 1\na: 2\n", true},
		"jinja":         {"## template: jinja\n#cloud-config\n{% if x %}\nphone_home: {url: s3cret}\n{% endif %}\n", true},
		"gzip":          {gzipped(own), true},
		"archive":       {"#cloud-config-archive\n- content: 'phone_home: {url: s3cret}'\n", true},
		"patch":         {"#cloud-config-jsonp\n" + `[{"op": "add", "path": "/phone_home", "value": "s3cret"}]`, true},
		"part":          {"From nobody\n" + multipartOf("Content-Type: text/cloud-config", "phone_home: {url: s3cret}"), true},
		"base64 part":   {multipartOf("Content-Transfer-Encoding: base64", encode(own)), true},
		"gzip part":     {multipartOf("Content-Type: application/x-gzip\nContent-Transfer-Encoding: base64", encode(gzipped(own))), true},
		"ours already":  {string(add(t, "#!/bin/sh\n", hookURL)), true},

		"comment":        {"#cloud-config\n# phone_home: no\n", false},
		"file's content": {"#cloud-config\nwrite_files:\n- content: |\n    phone_home: x\n", false},
		"script":         {"#!/bin/sh\ncat <<E\n" + own + "E\n", false},
		"jinja script":   {"## template: jinja\n#!/bin/sh\ncat <<E\n" + own + "E\n", false},
		"script part":    {multipartOf("Content-Type: text/x-shellscript", "#!/bin/sh\nphone_home: x"), false},
	} {
		_, err := addPhoneHome([]byte(test.userData), hookURL)
		reason, refused := errors.AsType[*api.Error](err)
		if refused != test.refused || refused && (reason.Code != api.CodeInvalid || strings.Contains(err.Error(), "s3cret")) {
			t.Errorf("%s: error = %v", name, err)
		}
	}
}

func TestBadArgumentsAreRefusedUnquoted(t *testing.T) {
	for _, test := range [][2]string{
		{"", "/hooks/phone-home/tok3n"},
		{"", "file:///tok3n"},
		{"", hookURL + "\nruncmd: []"},
		{gzipped(strings.Repeat(" ", 17<<20)), hookURL},
	} {
		if _, err := addPhoneHome([]byte(test[0]), test[1]); err == nil || strings.Contains(err.Error(), "tok3n") {
			t.Errorf("%q: error = %v", test[1], err)
		}
	}
}

func TestOwnFinalModules(t *testing.T) {
	const (
		config, jinja      = "#cloud-config\n", "## template: jinja\n#cloud-config\n"
		without, with      = "cloud_final_modules:\n- scripts-user\n", "cloud_final_modules:\n  - scripts-user\n  - phone-home\n"
		mended             = `["scripts-user","phone-home"]`
		unchanged, refused = "", "refused"
		nextPart           = "\n--b\nContent-Type: text/cloud-config\n"
	)
	configPart := func(body string) string { return multipartOf("Content-Type: text/cloud-config", body) }
	for name, test := range map[string]struct{ userData, want string }{
		"plain":             {config + without + "runcmd: [ls]\n", mended},
		"CRLF":              {strings.ReplaceAll(config+without, "\n", "\r\n"), mended},
		"frequency":         {config + "cloud_final_modules: [[scripts-user, always]]", `[["scripts-user","always"],"phone-home"]`},
		"before the reboot": {config + "cloud_final_modules: [a, final-message, power_state_change]", `["a","phone-home","final-message","power_state_change"]`},
		"empty":             {config + "cloud_final_modules: []", `["phone-home"]`},
		"null":              {config + "cloud_final_modules:", `["phone-home"]`},
		"alias":             {config + "x: &m [scripts-user]\ncloud_final_modules: *m", mended},
		"in a comment":      {config + without + "# - phone-home\n", mended},
		"gzip":              {gzipped(config + without), mended},
		"part":              {configPart(without), mended},
		"base64 part":       {multipartOf("Content-Transfer-Encoding: base64", encode(config+without)), mended},
		"archive":           {"#cloud-config-archive\n- content: 'cloud_final_modules: [scripts-user]'\n", mended},
		"last part lacks":   {configPart(with + nextPart + "\n" + without), mended},
		"template":          {jinja + without + "fqdn: {{ v1.local_hostname }}.example.test\n", mended},

		"has it":             {config + with, unchanged},
		"has it as a list":   {config + "cloud_final_modules: [[cc_phone_home, always]]", unchanged},
		"has it by name":     {config + "cloud_final_modules: [{name: phone_home}]", unchanged},
		"last part has it":   {configPart(without + nextPart + "\n" + with), unchanged},
		"template has it":    {jinja + "{% if x %}\n" + with + "{% endif %}\n", unchanged},
		"a file's content":   {config + "write_files:\n- content: |\n    cloud_final_modules: []\n", unchanged},
		"a script's content": {"#!/bin/sh\ncat <<E\n" + without + "E\n", unchanged},

		"conditional list":  {jinja + "{% if x %}\n" + without + "{% endif %}\n", refused},
		"conditional entry": {jinja + without + "{% if x %}\n- phone-home\n{% endif %}\n", refused},
		"computed list":     {jinja + "cloud_final_modules: {{ s3cret }}\n", refused},
		"flow template":     {jinja + "{cloud_final_modules: [a]}\n", refused},
		"merged by header":  {configPart(without + nextPart + "Merge-Type: dict(no_replace)\n\n" + with), refused},
		"merged by key":     {configPart(without + nextPart + "\nmerge_how: dict(no_replace)\n" + with), refused},
		"repeated key":      {config + with + without, refused},
		"patch":             {"#cloud-config-jsonp\n" + `[{"op": "add", "path": "/cloud_final_modules", "value": []}]`, refused},
		"no list":           {config + "cloud_final_modules: s3cret", refused},
		"too early":         {config + "cloud_config_modules: [phone-home, runcmd]", refused},
	} {
		out, err := addPhoneHome([]byte(test.userData), hookURL)
		got := refused
		if err == nil {
			_, got, _ = strings.Cut(strings.TrimSpace(parts(t, out)[1]), "\ncloud_final_modules: ")
		} else if !strings.Contains(err.Error(), "cloud_final_modules") || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: error = %v", name, err)
		}
		if got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func TestBase64OfWhatCloudInitRunsIsRefused(t *testing.T) {
	const script = "#!/bin/sh\necho s3cret ???>>>\n"
	for userData, refused := range map[string]bool{
		encode("#cloud-config\n{}"):                               true,
		encode("\ufeff\n#cloud-config\n{}") + "\n":                true,
		encode("## template: jinja\n" + script):                   true,
		encode("#include\nhttp://example.test"):                   true,
		encode(script)[:16] + "\r\n " + encode(script)[16:]:       true,
		base64.RawURLEncoding.EncodeToString([]byte(script)):      true,
		encode(encode(script)):                                    true,
		encode(gzipped(script)):                                   true,
		encode(gzipped(multipartOf("Content-Type: a/b", script))): true,
		encode(multipartOf("Content-Type: a/b", script)):          true,

		"": false, script: false, "abcd": false, encode("hello"): false, encode(gzipped("hello")): false,
		"#!/bin/sh\necho " + encode(script): false,
	} {
		if err := cloudinit.Check(userData); (err != nil) != refused || refused && (err.Code != api.CodeInvalid || err.Hint == "") {
			t.Errorf("%q: error = %v", userData, err)
		}
	}
}

func addPhoneHome(userData []byte, url string) ([]byte, error) {
	return cloudinit.Join([][]byte{userData}, cloudinit.Additions{PhoneHome: url})
}
