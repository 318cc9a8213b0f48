package cloudinit

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"mime"
	"mime/multipart"
	"mime/quotedprintable"
	"net/mail"
	"net/textproto"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/maas-agent/maas-agent/api"
)

const (
	// maxUnpacked bounds what gzip data may grow to, and all the parts that are looked into.
	maxUnpacked = 16 << 20
	// maxDepth bounds multiparts within multiparts.
	maxDepth = 16
)

// The types of part that can configure phone_home.
const (
	typeConfig  = "text/cloud-config"
	typeArchive = "text/cloud-config-archive"
	typePatch   = "text/cloud-config-jsonp"
	typeJinja   = "text/jinja2"
)

var (
	topLevelKey = regexp.MustCompile(`(?m)^(\{%.*?%\})*["']?phone_home["']?[ \t]*:`)
	patchPath   = regexp.MustCompile(`"path"\s*:\s*"/phone_home["/]`)
	configLine  = regexp.MustCompile(`(?mi)^(\{%.*?%\}|\s)*#cloud-config`)
)

// unpacked returns what gzip data holds, and other data as it is.
func unpacked(data []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return data, nil //nolint:nilerr // It is not gzip.
	}
	plain, err := io.ReadAll(io.LimitReader(reader, maxUnpacked+1))
	if err != nil || len(plain) > maxUnpacked {
		return nil, &api.Error{
			Code:    api.CodeInvalid,
			Field:   "user_data",
			Message: "user_data is gzip data that is damaged or holds more than 16 MiB",
		}
	}
	return plain, nil
}

// phonesHome reports whether data configures phone_home. What an #include fetches cannot be seen.
func phonesHome(data []byte) bool {
	if !isMIME(data) {
		return partPhonesHome(sniff(data), data)
	}
	if bytes.HasPrefix(data, []byte("From ")) {
		_, data, _ = bytes.Cut(data, []byte("\n"))
	}
	message, err := mail.ReadMessage(bytes.NewReader(data))
	if err != nil {
		return topLevelKey.Match(data)
	}
	walk := mimeWalk{budget: maxUnpacked}
	return walk.phonesHome(textproto.MIMEHeader(message.Header), message.Body, 0)
}

// mimeWalk looks through a MIME message until it has unpacked its budget of bytes.
type mimeWalk struct{ budget int }

func (w *mimeWalk) phonesHome(header textproto.MIMEHeader, body io.Reader, depth int) bool {
	mediaType, params, _ := mime.ParseMediaType(header.Get("Content-Type"))
	if strings.HasPrefix(mediaType, "multipart/") {
		parts := multipart.NewReader(body, params["boundary"])
		for depth < maxDepth && w.budget > 0 {
			part, err := parts.NextRawPart()
			if err != nil {
				break
			}
			if w.phonesHome(part.Header, part, depth+1) {
				return true
			}
		}
		return false
	}

	switch strings.ToLower(header.Get("Content-Transfer-Encoding")) {
	case "base64":
		body = base64.NewDecoder(base64.StdEncoding, body)
	case "quoted-printable":
		body = quotedprintable.NewReader(body)
	}
	// cloud-init also makes do with what it can read of a damaged part.
	data, _ := io.ReadAll(body)
	switch {
	case strings.Contains(mediaType, "zip"), strings.Contains(mediaType, "compress"):
		var err error
		if data, err = unpacked(data); err != nil {
			w.budget = 0
		}
		mediaType = sniff(data)
	case mediaType == "", mediaType == "text/plain", mediaType == "text/x-not-multipart", mediaType == "text/x-shellscript":
		mediaType = sniff(data)
	}
	w.budget -= len(data)
	return partPhonesHome(mediaType, data)
}

// sniff gives the type that cloud-init reads from the start of data, if it is one that matters here.
func sniff(data []byte) string {
	data = bytes.TrimSpace(data)
	start := strings.ToLower(string(data[:min(len(data), 32)]))
	switch {
	case strings.HasPrefix(start, "#cloud-config-archive"):
		return typeArchive
	case strings.HasPrefix(start, "#cloud-config-jsonp"):
		return typePatch
	case strings.HasPrefix(start, "#cloud-config"):
		return typeConfig
	case strings.HasPrefix(start, "## template: jinja"):
		return typeJinja
	}
	return ""
}

func partPhonesHome(mediaType string, data []byte) bool {
	switch mediaType {
	case typeConfig:
		return configPhonesHome(data)
	case typeJinja:
		return configLine.Match(data) && !bytes.HasPrefix(secondLine(data), []byte("#!")) && configPhonesHome(data)
	case typePatch:
		return patchPath.Match(data)
	case typeArchive:
		return archivePhonesHome(data)
	}
	return false
}

func secondLine(data []byte) []byte {
	_, rest, _ := bytes.Cut(bytes.TrimSpace(data), []byte("\n"))
	return bytes.TrimSpace(rest)
}

func configPhonesHome(data []byte) bool {
	// Decoding is slow for a long mapping, and most data never mentions the key.
	if !bytes.Contains(data, []byte("phone_home")) {
		return false
	}
	var keys map[string]yaml.Node
	if yaml.Unmarshal(data, &keys) != nil {
		// A template is not YAML yet, and cloud-init allows repeated keys.
		return topLevelKey.Match(data)
	}
	_, found := keys["phone_home"]
	return found
}

func archivePhonesHome(data []byte) bool {
	var entries []yaml.Node
	if yaml.Unmarshal(data, &entries) != nil {
		return false
	}
	for _, node := range entries {
		var entry struct{ Type, Content string }
		if node.Decode(&entry.Content) != nil && node.Decode(&entry) != nil {
			continue
		}
		content := []byte(entry.Content)
		if entry.Type == "" {
			entry.Type = sniff(content)
		}
		// An entry that says nothing of its type is cloud-config.
		if entry.Type == "" && !strings.HasPrefix(strings.TrimSpace(entry.Content), "#!") {
			entry.Type = typeConfig
		}
		if entry.Type != typeArchive && partPhonesHome(entry.Type, content) {
			return true
		}
	}
	return false
}
