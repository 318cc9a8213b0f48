package cloudinit

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"regexp"
	"strings"

	"github.com/maas-agent/maas-agent/api"
)

var (
	// knownStart matches the first line of each format that cloud-init or Cloudbase-Init runs.
	knownStart = regexp.MustCompile(`^\x{feff}?\s*(?i)(#!|#cloud-(config|boothook)|#include|#part-handler|## ?template: ?jinja|#ps1|<powershell>)`)
	// toRawBase64 joins wrapped lines, drops the padding, and reads the URL alphabet as the standard one.
	toRawBase64 = strings.NewReplacer("-", "+", "_", "/", "=", "", " ", "", "\t", "", "\r", "", "\n", "")
)

// Check refuses user data that is base64 of something cloud-init would have
// run. Other tools want that encoding; here the machine would get it undecoded.
func Check(userData string) *api.Error {
	if !isEncoded(userData) {
		return nil
	}
	return invalid("user_data is encoded as base64, which cloud-init would not recognise",
		"give the plain text, with neither base64 nor gzip: the agent encodes it for MAAS")
}

func isEncoded(text string) bool {
	data, err := base64.RawStdEncoding.DecodeString(toRawBase64.Replace(text))
	if err != nil || len(data) == 0 {
		return false
	}
	if reader, err := gzip.NewReader(bytes.NewReader(data)); err == nil {
		start, _ := io.ReadAll(io.LimitReader(reader, sniffLength)) // the start is enough, even of damaged data
		return knownStart.Match(start) || isMIME(start)
	}
	return knownStart.Match(data) || isMIME(data) || isEncoded(string(data))
}
