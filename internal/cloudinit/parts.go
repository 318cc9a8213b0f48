package cloudinit

import (
	"bytes"
	"cmp"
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

	"go.yaml.in/yaml/v4"

	"github.com/maas-agent/maas-agent/api"
)

const (
	// maxUnpacked bounds what gzip data may grow to, and all the parts that are looked into.
	maxUnpacked = 16 << 20
	// maxDepth bounds multiparts within multiparts.
	maxDepth = 16
)

// The types of part that can configure cloud-init's modules.
const (
	typeConfig  = "text/cloud-config"
	typeArchive = "text/cloud-config-archive"
	typePatch   = "text/cloud-config-jsonp"
	typeJinja   = "text/jinja2"
)

var (
	configLine   = regexp.MustCompile(`(?mi)^(\{%.*?%\}|\s)*#cloud-config`)
	jinjaScript  = regexp.MustCompile(`^\s*.*\n\s*#!`)
	otherHandler = regexp.MustCompile(`^\s*#(!|include|part-handler|cloud-boothook)`)
)

// part is a cloud-config, a template of one, or a patch to one.
type part struct {
	mediaType string
	data      []byte
	// mergeType is the header that says how the part combines with those before it.
	mergeType string
}

// unpacked returns what gzip data holds, and other data as it is.
func unpacked(data []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return data, nil //nolint:nilerr // It is not gzip.
	}
	plain, err := io.ReadAll(io.LimitReader(reader, maxUnpacked+1))
	if err != nil || len(plain) > maxUnpacked {
		return nil, invalid("user_data is gzip data that is damaged or holds more than 16 MiB", "")
	}
	return plain, nil
}

func invalid(message, hint string) *api.Error {
	return &api.Error{Code: api.CodeInvalid, Field: "user_data", Message: message, Hint: hint}
}

// configParts lists the parts in the order in which cloud-init merges them. What an #include fetches cannot be seen.
func configParts(data []byte) []part {
	w := walk{budget: maxUnpacked}
	if !isMIME(data) {
		w.add(part{mediaType: sniff(data), data: data})
		return w.parts
	}
	if bytes.HasPrefix(data, []byte("From ")) {
		_, data, _ = bytes.Cut(data, []byte("\n"))
	}
	message, err := mail.ReadMessage(bytes.NewReader(data))
	if err != nil {
		// Python's parser is more lenient, so search the whole as a template is searched.
		return []part{{mediaType: typeJinja, data: data}}
	}
	w.mime(textproto.MIMEHeader(message.Header), message.Body, 0)
	return w.parts
}

// walk gathers parts until it has unpacked its budget of bytes.
type walk struct {
	budget int
	parts  []part
}

func (w *walk) mime(header textproto.MIMEHeader, body io.Reader, depth int) {
	mediaType, params, _ := mime.ParseMediaType(header.Get("Content-Type"))
	if strings.HasPrefix(mediaType, "multipart/") {
		parts := multipart.NewReader(body, params["boundary"])
		for depth < maxDepth && w.budget > 0 {
			next, err := parts.NextRawPart()
			if err != nil {
				break
			}
			w.mime(next.Header, next, depth+1)
		}
		return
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
	w.add(part{mediaType, data, cmp.Or(header.Get("Merge-Type"), header.Get("X-Merge-Type"))})
}

func (w *walk) add(p part) {
	switch p.mediaType {
	case typeConfig, typePatch:
		w.parts = append(w.parts, p)
	case typeJinja:
		if configLine.Match(p.data) && !jinjaScript.Match(p.data) {
			w.parts = append(w.parts, p)
		}
	case typeArchive:
		w.archive(p.data)
	}
}

func (w *walk) archive(data []byte) {
	var entries []yaml.Node
	if yaml.Unmarshal(data, &entries) != nil {
		return
	}
	for _, node := range entries {
		var entry struct {
			Type, Content string
			MergeType     string `yaml:"Merge-Type"`
		}
		if w.budget <= 0 || node.Decode(&entry.Content) != nil && node.Decode(&entry) != nil {
			continue
		}
		content := []byte(entry.Content)
		w.budget -= len(content)
		entry.Type = cmp.Or(entry.Type, sniff(content))
		// An entry that says nothing of its type is cloud-config.
		if entry.Type == "" && !otherHandler.Match(content) {
			entry.Type = typeConfig
		}
		if entry.Type != typeArchive {
			w.add(part{entry.Type, content, entry.MergeType})
		}
	}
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
