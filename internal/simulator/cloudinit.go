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

	"go.yaml.in/yaml/v3"
)

type phoneHome struct {
	URL   string    `yaml:"url"`
	Post  yaml.Node `yaml:"post"` // "all" or a list of fields
	Tries int       `yaml:"tries"`
}

// findPhoneHome reads user data as cloud-init does: a cloud-config, or a MIME archive in which the last part wins.
func findPhoneHome(data []byte) *phoneHome {
	if message, err := mail.ReadMessage(bytes.NewReader(data)); err == nil && message.Header.Get("Content-Type") != "" {
		return phoneHomeInPart(message.Header, message.Body)
	}
	return phoneHomeInPart(nil, bytes.NewReader(data))
}

func phoneHomeInPart(header mail.Header, body io.Reader) (found *phoneHome) {
	mediaType, params, _ := mime.ParseMediaType(header.Get("Content-Type"))
	if strings.HasPrefix(mediaType, "multipart/") {
		parts := multipart.NewReader(body, params["boundary"])
		for part, err := parts.NextPart(); err == nil; part, err = parts.NextPart() {
			found = cmp.Or(phoneHomeInPart(mail.Header(part.Header), part), found)
		}
		return found
	}
	if strings.EqualFold(header.Get("Content-Transfer-Encoding"), "base64") {
		body = base64.NewDecoder(base64.StdEncoding, body)
	}
	data, _ := io.ReadAll(body)
	var config struct {
		PhoneHome *phoneHome `yaml:"phone_home"`
	}
	if mediaType != "text/cloud-config" && !bytes.HasPrefix(bytes.TrimSpace(data), []byte("#cloud-config")) ||
		yaml.Unmarshal(data, &config) != nil {
		return nil
	}
	return config.PhoneHome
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
