package simulator

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/mail"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"
)

type phoneHome struct {
	URL   string    `yaml:"url"`
	Post  yaml.Node `yaml:"post"` // "all" or a list of fields
	Tries int       `yaml:"tries"`
}

// cloudConfig is what the simulator reads of a cloud-config.
type cloudConfig struct {
	PhoneHome    *phoneHome `yaml:"phone_home"`
	FinalModules yaml.Node  `yaml:"cloud_final_modules"`
}

// findPhoneHome reads user data as cloud-init does: a cloud-config, or a MIME archive in which the last part wins.
func findPhoneHome(data []byte) *phoneHome {
	var config cloudConfig
	if message, err := mail.ReadMessage(bytes.NewReader(data)); err == nil && message.Header.Get("Content-Type") != "" {
		config.mergePart(message.Header, message.Body)
	} else {
		config.mergePart(nil, bytes.NewReader(data))
	}
	// A list of modules replaces cloud-init's own, and only those listed run.
	if !config.FinalModules.IsZero() && !slices.ContainsFunc(config.FinalModules.Content, isPhoneHomeModule) {
		return nil
	}
	return config.PhoneHome
}

func isPhoneHomeModule(entry *yaml.Node) bool {
	if entry.Kind == yaml.SequenceNode && len(entry.Content) > 0 {
		entry = entry.Content[0] // [name, frequency]
	}
	return strings.TrimPrefix(strings.ReplaceAll(entry.Value, "-", "_"), "cc_") == "phone_home"
}

func (c *cloudConfig) mergePart(header mail.Header, body io.Reader) {
	mediaType, params, _ := mime.ParseMediaType(header.Get("Content-Type"))
	if strings.HasPrefix(mediaType, "multipart/") {
		parts := multipart.NewReader(body, params["boundary"])
		for part, err := parts.NextPart(); err == nil; part, err = parts.NextPart() {
			c.mergePart(mail.Header(part.Header), part)
		}
		return
	}
	if strings.EqualFold(header.Get("Content-Transfer-Encoding"), "base64") {
		body = base64.NewDecoder(base64.StdEncoding, body)
	}
	data, _ := io.ReadAll(body)
	var part cloudConfig
	if mediaType != "text/cloud-config" && !bytes.HasPrefix(bytes.TrimSpace(data), []byte("#cloud-config")) ||
		yaml.Unmarshal(data, &part) != nil {
		return
	}
	c.PhoneHome = cmp.Or(part.PhoneHome, c.PhoneHome)
	if !part.FinalModules.IsZero() {
		c.FinalModules = part.FinalModules
	}
}

// finishCloudInit makes the call that the user data asks for, if any.
func (r *run) finishCloudInit() {
	config := findPhoneHome(r.mc.deployment.userData)
	if config == nil {
		return
	}
	form := url.Values{
		"instance_id": {r.mc.systemID}, "hostname": {r.mc.hostname}, "fqdn": {r.mc.fqdn()},
		"pub_key_rsa": {"N/A"}, "pub_key_ecdsa": {"N/A"}, "pub_key_ed25519": {"N/A"},
	}
	if config.Post.Kind == yaml.SequenceNode {
		for key := range form {
			if !slices.ContainsFunc(config.Post.Content, func(n *yaml.Node) bool { return n.Value == key }) {
				delete(form, key)
			}
		}
	}
	target := strings.NewReplacer("$INSTANCE_ID", r.mc.systemID, "${INSTANCE_ID}", r.mc.systemID).Replace(config.URL)
	r.spawn(func() {
		for range cmp.Or(config.Tries, 10) {
			header := http.Header{"Content-Type": {"application/x-www-form-urlencoded"}, "User-Agent": {"Cloud-Init/24.1"}}
			status, _, err := r.callOut(r.ctx, http.MethodPost, target, form.Encode(), header)
			if err == nil && status < http.StatusBadRequest || r.sleep(r.ctx, 3*time.Second) != nil {
				return
			}
		}
	})
}
