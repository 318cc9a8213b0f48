// Package cloudinit checks a deployment's user data, and adds the agent's own parts to it.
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

// How a cloud-config combines with those before it. Each leaves alone the keys that the part lacks.
const (
	mergeReplace = "dict(replace)+list()+str()"
	mergeAppend  = "dict(no_replace,recurse_list)+list(append)+str()"
	mergeUnder   = "dict(no_replace,recurse_list)+list(prepend)+str()"
)

// headerLine is what Python's email parser, which cloud-init uses, takes for a header.
var headerLine = regexp.MustCompile(`^(From |[!-9;-~]+:)`)

// Additions are the agent's own parts of a deployment's user data.
type Additions struct {
	// PhoneHome is a URL to post to once cloud-init has run the rest.
	PhoneHome string
	// SSHKeys go to the default user, beside those from MAAS and the user data.
	SSHKeys []string
	// Service, if set, starts once cloud-init has finished.
	Service *Service
}

// Join returns a MIME multipart of the pieces of userData and the additions, or
// a lone piece as it is. cloud-init reads the same bytes from it as from each
// piece alone, and equal arguments give equal results.
//
// Scripts run in the order of the pieces. A plain cloud-config lies under the
// pieces after it: their values win, and their lists continue its own.
//
// If the data replaces cloud_final_modules, the module that phones home is
// added to its list. Data with which an addition may come early or never is an
// *api.Error. No error quotes an argument.
func Join(userData [][]byte, add Additions) ([]byte, error) {
	pieces := slices.DeleteFunc(slices.Clone(userData), func(piece []byte) bool { return len(piece) == 0 })
	if len(pieces) <= 1 && add.PhoneHome == "" && len(add.SSHKeys) == 0 && add.Service == nil {
		return slices.Concat(pieces...), nil
	}
	// The user's parts go first, since cloud-init names and runs scripts by position.
	parts, configs, err := userParts(pieces)
	if err != nil {
		return nil, err
	}
	if len(add.SSHKeys) > 0 {
		parts = append(parts, keysPart(add.SSHKeys))
	}
	if add.Service != nil {
		service, err := add.Service.part(configs)
		if err != nil {
			return nil, err
		}
		parts = append(parts, service)
	}
	if add.PhoneHome != "" {
		call, err := phoneHomePart(add.PhoneHome, configs)
		if err != nil {
			return nil, err
		}
		parts = append(parts, call)
	}
	return frame(parts), nil
}

// userParts gives a MIME part for each piece, and the cloud-configs in them.
func userParts(pieces [][]byte) (parts [][]byte, configs []part, err error) {
	for _, piece := range slices.Backward(pieces) {
		// cloud-init unpacks a whole payload before it looks for MIME, which it does not do for a part.
		if piece, err = unpacked(piece); err != nil {
			return nil, nil, err
		}
		own := configParts(piece)
		if len(configs) > 0 && !isMIME(piece) && len(own) == 1 && slices.Contains([]string{typeConfig, typeJinja}, sniff(piece)) {
			// No merge both replaces values and joins lists, so what lies under has to come after.
			own[0].mergeType = mergeUnder
			parts = append(parts, append([]byte("Merge-Type: "+mergeUnder+"\r\n"), userPart(piece)...))
			configs = append(configs, own...)
		} else if len(piece) > 0 {
			parts, configs = slices.Insert(parts, 0, userPart(piece)), append(own, configs...)
		}
	}
	return parts, configs, nil
}

func configHead(name, mergeType string) []byte {
	return fmt.Appendf(nil, "Content-Type: text/cloud-config\r\n"+
		"Content-Disposition: attachment; filename=\"maas-agent-%s.yaml\"\r\n"+
		"Merge-Type: %s\r\n\r\n#cloud-config\n", name, mergeType)
}

func keysPart(keys []string) []byte {
	part := append(configHead("ssh-keys", mergeAppend), "ssh_authorized_keys:\n"...)
	for _, key := range keys {
		part = fmt.Appendf(part, "- %+q\n", key)
	}
	return part
}

// agentURL checks the address that machines are to call for the sake of a request's field.
func agentURL(address, field string) (string, error) {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https") {
		return "", &api.Error{
			Code:    api.CodeInvalid,
			Field:   field,
			Message: "the agent has no http or https address for machines to call",
			Hint:    "set http.public_url in the agent's config",
		}
	}
	return parsed.String(), nil
}

func phoneHomePart(address string, configs []part) ([]byte, error) {
	address, err := agentURL(address, "wait_for")
	if err != nil {
		return nil, err
	}
	// cloud-init renders the URL as a template, in which $ starts a variable.
	part := fmt.Appendf(configHead("phone-home", mergeReplace), "phone_home:\n  url: %+q\n  post: [instance_id, hostname, fqdn]\n  tries: %d\n",
		strings.ReplaceAll(address, "$", "%24"), tries)
	modules, err := modulesForCall(configs)
	if err != nil || modules == nil {
		return part, err
	}
	list, err := json.Marshal(modules)
	if err != nil {
		return nil, invalid("user_data has an entry in "+finalModules+" that is no module", "")
	}
	return fmt.Appendf(part, "%s: %s\n", finalModules, list), nil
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

// frame joins parts that carry their own headers, which mime/multipart would rewrite.
func frame(parts [][]byte) []byte {
	// No part can contain the hash of them all.
	sum := sha256.Sum256(bytes.Join(parts, nil))
	boundary := fmt.Sprintf("maas-agent-%x", sum[:20])
	out := fmt.Appendf(nil, "Content-Type: multipart/mixed; boundary=%q\r\nMIME-Version: 1.0\r\n", boundary)
	for _, part := range parts {
		out = fmt.Appendf(out, "\r\n--%s\r\n%s", boundary, part)
	}
	return fmt.Appendf(out, "\r\n--%s--\r\n", boundary)
}
