package api_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

func TestDurationReadsAndWrites(t *testing.T) {
	for _, c := range []struct {
		text    string
		want    time.Duration
		written string
	}{
		{"0", 0, "0s"},
		{"250ms", 250 * time.Millisecond, "250ms"},
		{"90s", 90 * time.Second, "1m30s"},
		{" 25m ", 25 * time.Minute, "25m"},
		{"120m", 2 * time.Hour, "2h"},
		{"1h10m", 70 * time.Minute, "1h10m"},
		{"7d", 7 * 24 * time.Hour, "7d"},
		{"1d12h", 36 * time.Hour, "36h"},
		{"0.5d", 12 * time.Hour, "12h"},
	} {
		var got api.Duration
		if err := got.UnmarshalText([]byte(c.text)); err != nil || time.Duration(got) != c.want || got.String() != c.written {
			t.Errorf("%q: got %v, %v; want %s", c.text, got, err, c.written)
		}
	}
}

func TestDurationRefuses(t *testing.T) {
	for _, text := range []string{"", "30", "d", "-1s", "-1d", "1d-1h", "1h2d", "1d2d", "2w", "5 min", "1e3d", "106752d", "106751d24h"} {
		var got api.Duration
		if err := got.UnmarshalText([]byte(text)); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}

func FuzzDuration(f *testing.F) {
	for _, seed := range []string{"90s", "7d", "1.5d2h", "106751d23h", "1µs"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var first, second api.Duration
		if first.UnmarshalText([]byte(text)) != nil {
			return
		}
		written, _ := first.MarshalText()
		if err := second.UnmarshalText(written); err != nil || first < 0 || first != second {
			t.Errorf("%q is %d, written %q, read back as %d (%v)", text, first, written, second, err)
		}
	})
}

func TestScalarKeepsItsSpelling(t *testing.T) {
	for text, want := range map[string]api.Scalar{`"400GB"`: "400GB", `24.10`: "24.10", `true`: "true", `null`: "", `"\u00e9"`: "é"} {
		var got api.Scalar
		if err := json.Unmarshal([]byte(text), &got); err != nil || got != want {
			t.Errorf("%s: got %q, %v; want %q", text, got, err, want)
		}
	}
	for _, text := range []string{`[]`, `{}`} {
		if err := json.Unmarshal([]byte(text), new(api.Scalar)); err == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}
