package request

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/maas-agent/maas-agent/api"
)

// Digest identifies who asks for what in a checked intent, apart from its id.
// Digests are stored for good, so the result for an intent must never change.
func Digest(caller string, r api.Request) string {
	r.PlanDigest = ""                                          // The same request is a duplicate, whichever plan was shown.
	r.ID, r.DistroSeries = "", strings.ToLower(r.DistroSeries) // as in the digests that are stored
	data, _ := json.Marshal(r)                                 // no value of a Request fails to marshal
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var content any
	_ = decoder.Decode(&content)
	sum := sha256.Sum256(appendCanonical(make([]byte, 0, 2*len(data)), []any{caller, content}))
	return hex.EncodeToString(sum[:])
}

// appendCanonical depends neither on the order of a struct's fields nor on how Go escapes JSON.
func appendCanonical(text []byte, value any) []byte {
	switch value := value.(type) {
	case map[string]any:
		text = appendSize(text, '{', len(value))
		for _, key := range slices.Sorted(maps.Keys(value)) {
			text = appendCanonical(appendCanonical(text, key), value[key])
		}
	case []any:
		text = appendSize(text, '[', len(value))
		for _, item := range value {
			text = appendCanonical(text, item)
		}
	case string:
		text = append(appendSize(text, 's', len(value)), value...)
	default:
		text = fmt.Appendf(text, "=%v;", value)
	}
	return text
}

func appendSize(text []byte, mark byte, size int) []byte {
	return append(strconv.AppendInt(append(text, mark), int64(size), 10), ':')
}
