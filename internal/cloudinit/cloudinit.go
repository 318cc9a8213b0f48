// Package cloudinit checks a deployment's user data, and adds a phone_home call to it.
package cloudinit

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
)

const (
	// tries are 3 s apart in cloud-init, so these outlast ten minutes without an agent.
	tries = 200
	// sniffLength is how far into user data cloud-init looks for a MIME-Version header.
	sniffLength = 4096
	// base64Line is MIME's longest line of base64.
	base64Line = 76
)

// headerLine is what Python's email parser, which cloud-init uses, takes for a header.
var headerLine = regexp.MustCompile(`^(From |[!-9;-~]+:)`)

// AddPhoneHome returns a MIME multipart of userData and a cloud-config that
// posts to url once cloud-init has run the rest. cloud-init reads the same
// bytes from it as from userData alone, and equal arguments give equal results.
//
// If userData replaces cloud_final_modules, the module that makes the call is
// added to its list. Data with which the call may come early or never is an
// *api.Error. No error quotes either argument.
func AddPhoneHome(userData []byte, url string) ([]byte, error) {
	ours, err := phoneHomePart(url)
	if err != nil {
		return nil, err
	}
	// cloud-init unpacks a whole payload before it looks for MIME, which it does not do for a part.
	userData, err = unpacked(userData)
	if err != nil {
		return nil, err
	}
	modules, err := modulesForCall(configParts(userData))
	if err != nil {
		return nil, err
	}
	if modules != nil {
		list, err := json.Marshal(modules)
		if err != nil {
			return nil, invalid("user_data has an entry in "+finalModules+" that is no module", "")
		}
		ours = fmt.Appendf(ours, "%s: %s\n", finalModules, list)
	}
	if len(userData) == 0 {
		return join(ours), nil
	}
	// The user's parts go first, since cloud-init names and runs scripts by position.
	return join(userPart(userData), ours), nil
}

func phoneHomePart(address string) ([]byte, error) {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https") {
		return nil, &api.Error{
			Code:    api.CodeInvalid,
			Field:   "wait_for",
			Message: "the agent has no http or https address for machines to call",
			Hint:    "set http.public_url in the agent's config",
		}
	}
	// cloud-init renders the URL as a template, in which $ starts a variable.
	address = strings.ReplaceAll(parsed.String(), "$", "%24")
	// This merge replaces the keys that the part has, and leaves every other alone.
	return fmt.Appendf(nil, "Content-Type: text/cloud-config\r\n"+
		"Content-Disposition: attachment; filename=\"maas-agent-phone-home.yaml\"\r\n"+
		"Merge-Type: dict(replace)+list()+str()\r\n\r\n"+
		"#cloud-config\nphone_home:\n  url: %+q\n  post: [instance_id, hostname, fqdn]\n  tries: %d\n",
		address, tries), nil
}

// userPart wraps the user's data, or nests it as it is if it has headers of its own.
func userPart(data []byte) []byte {
	if isMIME(data) {
		return data
	}
	// For text/plain, cloud-init picks the type from the first line, as it does for bare data.
	// Without base64 its parser would mangle everything outside ASCII.
	part := []byte("Content-Type: text/plain; charset=\"utf-8\"\r\nContent-Transfer-Encoding: base64\r\n")
	for line := range slices.Chunk(base64.StdEncoding.AppendEncode(nil, data), base64Line) {
		part = append(append(part, "\r\n"...), line...)
	}
	return part
}

func isMIME(data []byte) bool {
	start := data[:min(len(data), sniffLength)]
	return headerLine.Match(start) && bytes.Contains(bytes.ToLower(start), []byte("mime-version:"))
}

// join frames parts that carry their own headers, which mime/multipart would rewrite.
func join(parts ...[]byte) []byte {
	// No part can contain the hash of them all.
	sum := sha256.Sum256(bytes.Join(parts, nil))
	boundary := fmt.Sprintf("maas-agent-%x", sum[:20])
	out := fmt.Appendf(nil, "Content-Type: multipart/mixed; boundary=%q\r\nMIME-Version: 1.0\r\n", boundary)
	for _, part := range parts {
		out = fmt.Appendf(out, "\r\n--%s\r\n%s", boundary, part)
	}
	return fmt.Appendf(out, "\r\n--%s--\r\n", boundary)
}
