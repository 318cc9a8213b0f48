package policies_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/maas-agent/maas-agent/policies"
)

// watch starts Watch in a synctest bubble. expect lets time pass, and checks all that was reported meanwhile.
func watch(t *testing.T, config string, globs ...string) (expect func(...string)) {
	reports := make(chan string, 100)
	go policies.Watch(t.Context(), config, globs,
		func(list *policies.List) { reports <- "[" + names(list) + "]" },
		func(err error) { reports <- "refused: " + err.Error() })
	// Edits then fall between polls.
	time.Sleep(time.Second / 2)
	return func(want ...string) {
		t.Helper()
		time.Sleep(5 * time.Second)
		var got []string
		for len(reports) > 0 {
			got = append(got, <-reports)
		}
		if len(got) != len(want) {
			t.Fatalf("got %q, want %q", got, want)
		}
		for i := range got {
			if !strings.Contains(got[i], want[i]) {
				t.Fatalf("got %q, want %q", got, want)
			}
		}
	}
}

func TestWatchFollowsEdits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		config := write(t, dir, "config.yaml", "policies:\n"+named("a"))
		expect := watch(t, config, filepath.Join(dir, "d", "*.yaml"))
		expect("[a]")

		added := write(t, dir, "d/1.yaml", named("b"))
		expect("[a b]")
		must(t, os.Rename(write(t, dir, "d/.1.tmp", named("c")), added))
		expect("[a c]")
		write(t, dir, "config.yaml", "site: other\npolicies:\n"+named("a"))
		write(t, dir, "d/2.yaml", "")
		expect()
		write(t, dir, "d/1.yaml", "- name: c\n  trigger: never")
		expect("1.yaml:2: trigger")
		write(t, dir, "d/1.yaml", named("c"))
		expect("[a c]")
		must(t, os.Remove(added))
		expect("[a]")
		write(t, dir, "config.yaml", "policies: []")
		expect("[]")
	})
}

func TestWatchKeepsPoliciesThroughAccidents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		both := named("a") + named("b")
		path := write(t, dir, "d/p.yaml", both)
		expect := watch(t, "", filepath.Join(dir, "d", "*.yaml"))
		expect("[a b]")

		for _, passing := range []string{"", named("a"), both[:20]} {
			write(t, dir, "d/p.yaml", passing)
			time.Sleep(time.Second)
		}
		must(t, os.Remove(path))
		time.Sleep(time.Second)
		write(t, dir, "d/p.yaml", both)
		expect()

		write(t, dir, "d/p.yaml", "\n")
		expect("p.yaml is empty")
		must(t, os.RemoveAll(filepath.Dir(path)))
		expect("has gone")
		write(t, dir, "d/p.yaml", both)
		expect("[a b]")
	})
}

func TestWatchRefusesAFileThatIsCutShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		const head, first = "# Rules\npolicies:\n", "- name: a\n  trigger: ready\n  set: {pool: a}\n"
		const whole = head + first + "- name: b\n  trigger: ready\n  set:\n    pool: pool-b\n"
		expect := watch(t, "", write(t, dir, "p.yaml", whole))
		expect("[a b]")
		for _, edit := range [][2]string{
			{"# Rules\n", "before its first policy"},
			{head, "before its first policy"},
			{strings.TrimSuffix(whole, "-b\n"), "within a line"},
			{head + first, "[a]"},
			{head + "# - name: a\n", "[]"},
		} {
			write(t, dir, "p.yaml", edit[0])
			expect(edit[1])
			write(t, dir, "p.yaml", whole)
			expect("[a b]")
		}
		write(t, dir, "p.yaml", strings.TrimSpace(whole))
		expect()
	})
}

func TestWatchFollowsAConfigMap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		publish := func(name string) {
			write(t, dir, ".."+name+"/p.yaml", named(name))
			must(t, os.Symlink(".."+name, filepath.Join(dir, "..next")))
			must(t, os.Rename(filepath.Join(dir, "..next"), filepath.Join(dir, "..data")))
		}
		publish("one")
		must(t, os.Symlink("..data/p.yaml", filepath.Join(dir, "p.yaml")))
		expect := watch(t, "", filepath.Join(dir, "*"))
		expect("[one]")
		publish("two")
		must(t, os.RemoveAll(filepath.Join(dir, "..one")))
		expect("[two]")
	})
}
