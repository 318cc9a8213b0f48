// Package bench measures the agent against its performance targets. docs/performance.md has the method.
package bench

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

var rowsFile = flag.String("rows", "", "measure on the fake clock, and write the rows to this `file`")

// row is one line of the table.
type row struct {
	Measure, Figure, Target string
	Met                     bool
}

// BenchmarkTargets prints the table. Each part measures once, whatever b.N is.
func BenchmarkTargets(b *testing.B) {
	var rows []row
	for _, part := range []struct {
		name    string
		measure func(*testing.B) []row
	}{{"fake-clock", fakeClockRows}, {"burst", burstRows}, {"size", sizeRows}, {"year", yearRows}, {"real-api", realRows}} {
		measured := false
		b.Run(part.name, func(b *testing.B) {
			if !measured {
				measured, rows = true, append(rows, part.measure(b)...)
			}
		})
	}
	fmt.Print("\n", table(rows), "\n")
}

// fakeClockRows runs TestOnFakeClock in a process of its own, since testing/synctest serves only tests.
func fakeClockRows(b *testing.B) (rows []row) {
	self, err := os.Executable()
	must(b, err)
	file := filepath.Join(b.TempDir(), "rows.json")
	if output, err := exec.CommandContext(b.Context(), self, "-test.run=^TestOnFakeClock$", "-rows", file).CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, output)
	}
	data, err := os.ReadFile(file)
	must(b, err)
	must(b, json.Unmarshal(data, &rows))
	return rows
}

func TestOnFakeClock(t *testing.T) {
	if *rowsFile == "" {
		t.Skip("part of BenchmarkTargets; give -rows FILE to run it alone")
	}
	parts := []struct {
		name    string
		measure func(*testing.T) []row
	}{{"job", jobRows}, {"notice", noticeRows}, {"idle", idleRows}, {"start", startRows}, {"apply", applyRows}, {"share", shareRows}, {"stock", stockRows}}
	rows := make([][]row, len(parts))
	t.Cleanup(func() {
		all := slices.Concat(rows...)
		t.Log("\n" + table(all))
		data, err := json.Marshal(all)
		must(t, err)
		must(t, os.WriteFile(*rowsFile, data, 0o600))
	})
	for i, part := range parts {
		t.Run(part.name, func(t *testing.T) {
			t.Parallel()
			rows[i] = part.measure(t)
		})
	}
}

// table is Markdown. docs/performance.md quotes its figures.
func table(rows []row) string {
	var text strings.Builder
	text.WriteString("| Measure | Figure | Target | Met |\n|---|---|---|---|\n")
	for _, r := range rows {
		met := "**no**"
		if r.Target == "" {
			met = ""
		} else if r.Met {
			met = "yes"
		}
		fmt.Fprintf(&text, "| %s | %s | %s | %s |\n", r.Measure, r.Figure, r.Target, met)
	}
	return text.String()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// percentile is the nearest-rank one.
func percentile(samples []time.Duration, p int) time.Duration {
	return slices.Sorted(slices.Values(samples))[(len(samples)*p+99)/100-1]
}

func megabytes[N int64 | float64](bytes N) float64 { return float64(bytes) / 1e6 }
