package request

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
)

// Digest identifies who asks for what in a checked intent, apart from its id.
// Digests are stored for good, so the result for an intent must never change.
func Digest(caller string, r api.Request) string {
	r.ID, r.DistroSeries = "", strings.ToLower(r.DistroSeries) // as in the digests that are stored
	data, _ := json.Marshal(r)                                 // no value of a Request fails to marshal
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var content any
	_ = decoder.Decode(&content)
	hash := sha256.New()
	writeCanonical(hash, []any{caller, content})
	return hex.EncodeToString(hash.Sum(nil))
}

// writeCanonical depends neither on the order of a struct's fields nor on how Go escapes JSON.
func writeCanonical(w io.Writer, value any) {
	switch value := value.(type) {
	case map[string]any:
		fmt.Fprintf(w, "{%d:", len(value))
		for _, key := range slices.Sorted(maps.Keys(value)) {
			writeCanonical(w, key)
			writeCanonical(w, value[key])
		}
	case []any:
		fmt.Fprintf(w, "[%d:", len(value))
		for _, item := range value {
			writeCanonical(w, item)
		}
	case string:
		fmt.Fprintf(w, "s%d:%s", len(value), value)
	default:
		fmt.Fprintf(w, "=%v;", value)
	}
}
