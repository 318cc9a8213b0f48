package promises

import (
	"flag"
	"fmt"
	"hash/fnv"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

var every = flag.Bool("every", false, "try every crash point, and not a sample of them")

// A story is one way through an intent. Each write that the agent makes during when is a crash point.
type story struct {
	name     string
	machines int
	given    func(*rig)
	when     func(*rig)
	// ends are the outcomes of the intents that when sends, each with its error code.
	ends string
	// racy says that the moment of a fault may rightly change how the story ends.
	racy bool
}

// point is the nth write of a name. Counting by name keeps it the same write when goroutines take other turns.
type point struct {
	name   string
	nth    int
	toMAAS bool
}

type fate struct {
	name     string
	maasOnly bool
	fault    fault
}

// longDown lets MAAS finish whatever it had begun.
const longDown = 150 * time.Second

var fates = []fate{
	{"crash before", false, fault{dropped: true, down: time.Second}},
	{"crash after", false, fault{down: time.Second}},
	{"reply lost", false, fault{unanswered: true}},
	{"long crash after", true, fault{down: longDown}},
	{"504 after", true, fault{status: http.StatusGatewayTimeout}},
	{"crash and late arrival", true, fault{late: true, down: time.Second}},
}

// telling is one run of a story.
type telling struct {
	points       []point
	ends, errors string
	// after is MAAS at the end of the story, and released once all that is held has been given back.
	after, released []string
	breaches        []breach
}

// tell runs a story with one fault at one point.
func (s story) tell(t *testing.T, version string, at point, f fault) (told telling) {
	t.Helper()
	told.breaches = run(t, simulator.Options{Version: version, Machines: s.machines}, func(r *rig) {
		if s.given != nil {
			s.given(r)
		}
		r.settle()
		first, counts := len(r.sent), map[string]int{}
		r.befall(func(c call) fault {
			if !c.write {
				return fault{}
			}
			counts[c.name]++
			here := point{c.name, counts[c.name], c.toMAAS}
			if told.points = append(told.points, here); here != at {
				return fault{}
			}
			return f
		})
		s.when(r)
		r.settle()
		r.befall(nil)
		r.settle()
		told.ends, told.errors = r.ends(first)
		told.after = r.picture()
		r.auditEnd()
		r.releaseAll()
		told.released = r.picture()
	})
	return told
}

func (r *rig) ends(first int) (codes, messages string) {
	var ends, errors []string
	r.locked(func() {
		for _, request := range r.sent[first:] {
			outcome := r.ledger.outcomes[request.ID]
			if ends = append(ends, string(outcome.State)); outcome.Error != nil {
				ends[len(ends)-1] = string(outcome.Error.Code)
				errors = append(errors, outcome.Error.Message)
			}
		}
	})
	return strings.Join(ends, " "), strings.Join(errors, "; ")
}

// picture is what a user of MAAS would see of each machine, and what was done to its server.
func (r *rig) picture() (lines []string) {
	for _, m := range r.MAAS.Machines() {
		delete(m.Annotations, model.MarkKey)
		lines = append(lines, fmt.Sprintf("%s %s owner=%s pool=%s zone=%s tags=%v annotations=%v on=%t erased=%t deployed=%d cycled=%d user_data=%q\n%s%s",
			m.Hostname, m.Status, m.Owner, m.Pool, m.Zone, m.Tags, m.Annotations, m.PoweredOn, m.Erases > 0, m.Deployments, m.PowerCycles, m.UserData, m.Network, m.Storage))
	}
	slices.Sort(lines)
	return lines
}

func (r *rig) releaseAll() {
	for _, m := range r.MAAS.Machines() {
		r.MAAS.ClearFault(m.SystemID)
	}
	for _, allocation := range everything(r, r.View().Allocations) {
		if allocation.State == model.AllocationActive {
			r.submit(`{kind: release, allocation: %s}`, allocation.Name)
		}
	}
	r.settle()
}

// against adds the ways in which a run has ended otherwise than the clean one.
// A late request can overtake later ones and so undo a setting, which MAAS gives no way to prevent.
func (s story) against(clean, told telling, f fault) []breach {
	want, got := clean.lines(), told.lines()
	if s.racy || f.late && clean.ends == told.ends || slices.Equal(want, got) {
		return told.breaches
	}
	return append(told.breaches, breach{sameEnd, fmt.Sprintf("\nclean: %s\nnow:   %s\n%s",
		strings.Join(model.Without(want, got...), "\n       "), strings.Join(model.Without(got, want...), "\n       "), told.errors)})
}

func (t telling) lines() []string {
	lines := []string{t.ends}
	for stage, machines := range [][]string{t.after, t.released} {
		for _, machine := range machines {
			for line := range strings.Lines(machine) {
				lines = append(lines, []string{"at the end: ", "after a release: "}[stage]+strings.TrimSpace(line))
			}
		}
	}
	return lines
}

// explore tells a story once for each chosen point and fate, and counts the runs that reached their point.
func (s story) explore(t *testing.T, version string, chosen func(point, fate) bool, judge func(*testing.T, []breach)) (points, reached int) {
	t.Helper()
	clean := s.tell(t, version, point{}, fault{})
	if len(clean.breaches) > 0 || clean.ends != s.ends {
		t.Fatalf("with no fault it ends %q, want %q, with breaches %v", clean.ends+" "+clean.errors, s.ends, clean.breaches)
	}
	for _, at := range clean.points {
		for _, f := range fates {
			if f.maasOnly && !at.toMAAS || !chosen(at, f) {
				continue
			}
			t.Run(fmt.Sprintf("%s %s %d", f.name, strings.ReplaceAll(at.name, "/", "."), at.nth), func(t *testing.T) {
				told := s.tell(t, version, at, f.fault)
				if slices.Contains(told.points, at) {
					reached++
				}
				judge(t, s.against(clean, told, f.fault))
			})
		}
	}
	return len(clean.points), reached
}

// sampled picks the same few runs each time, and more of those at writes to MAAS.
func sampled(story string, at point, f fate) bool {
	hash := fnv.New32a()
	_, _ = fmt.Fprint(hash, story, at, f.name)
	if at.toMAAS {
		return hash.Sum32()%17 == 0
	}
	return hash.Sum32()%151 == 0
}

func TestCrashPoints(t *testing.T) {
	for i, s := range stories {
		for v, version := range sitetest.Versions {
			if !*every && i%2 != v {
				continue
			}
			t.Run(s.name+" on "+version, func(t *testing.T) {
				t.Parallel()
				points, reached := s.explore(t, version,
					func(at point, f fate) bool { return *every || sampled(s.name, at, f) },
					func(t *testing.T, breaches []breach) {
						for _, b := range breaches {
							t.Error(b)
						}
					})
				t.Logf("%d writes, %d runs with a fault", points, reached)
			})
		}
	}
}
