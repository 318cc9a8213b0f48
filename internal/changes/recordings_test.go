package changes_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/changes"
	"github.com/maas-agent/maas-agent/internal/maas"
)

// recordedReply answers every request with itself.
type recordedReply json.RawMessage

func (r recordedReply) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(bytes.NewReader(r))}, nil
}

// What real MAAS built for a layout must be recognised as that layout, and as no other.
func TestLayoutsOfRealMAASAreRecognised(t *testing.T) {
	files := must(filepath.Glob("../../../shared/maas/recordings/*/09-storage.jsonl"))
	if len(files) == 0 {
		if os.Getenv("CI") == "true" {
			t.Fatal("the recordings of a real MAAS are missing")
		}
		t.Skip("there are no recordings beside this checkout")
	}
	for _, file := range files {
		seen := 0
		for line := range bytes.Lines(must(os.ReadFile(file))) {
			var exchange struct {
				Note     string
				Request  struct{ Form url.Values }
				Response struct {
					Status int
					Body   json.RawMessage
				}
			}
			must(0, json.Unmarshal(line, &exchange))
			want := api.Storage{Layout: exchange.Request.Form.Get("storage_layout"), LayoutOptions: map[string]api.Scalar{}}
			if want.Layout == "" || exchange.Response.Status != http.StatusOK {
				continue
			}
			seen++
			client := must(maas.New(maas.Options{URL: "http://127.0.0.1/MAAS", APIKey: "a:b:c", Transport: recordedReply(exchange.Response.Body)}))
			m := must(client.Machine(t.Context(), "any"))
			for option := range exchange.Request.Form {
				if option != "storage_layout" {
					want.LayoutOptions[option] = api.Scalar(exchange.Request.Form.Get(option))
				}
			}
			for _, name := range []string{"blank", "flat", "lvm"} {
				other := api.Storage{Layout: name}
				if name == want.Layout {
					other = want
				}
				if list := must(changes.Plan(m, api.Set{Storage: &other}, nil)); (len(list) == 0) != (name == want.Layout) || len(list) > 1 {
					t.Errorf("%s, %s: to get %s: %q", file, exchange.Note, name, words(list))
				}
			}
		}
		if seen == 0 {
			t.Errorf("%s has no layouts", file)
		}
	}
}
