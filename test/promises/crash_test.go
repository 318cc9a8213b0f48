package promises

import (
	"flag"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/api"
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

// telling is one run of a story.
type telling struct {
	points       []point
	ends, errors string
	// after is MAAS at the end of the story, and released once all that is held has been given back.
	after, released []string
	breaches        []breach
}

// tell runs a story with one fault at one point.
func (s story) tell(t *testing.T, version string, at point, f fate) (told telling) {
	t.Helper()
	told.breaches = run(t, simulator.Options{Version: version, Machines: s.machines}, func(r *rig) {
		if s.given != nil {
			s.given(r)
		}
		r.settle()
		first, counts, before := len(r.sent), map[string]int{}, r.settings()
		r.befall(func(c call) fault {
			if !c.write {
				return fault{}
			}
			counts[c.name]++
			here := point{c.name, counts[c.name], c.toMAAS}
			if told.points = append(told.points, here); here != at {
				return fault{}
			}
			if intent := ""; f.meanwhile != nil {
				if len(r.sent) > first {
					intent = r.sent[first].ID
				}
				r.after(0, func() { f.meanwhile(r, c, intent) })
			}
			return f.fault
		})
		s.when(r)
		r.settle()
		r.befall(nil)
		r.settle()
		told.ends, told.errors = r.ends(first)
		told.after = r.picture()
		r.auditEnd()
		// A late request is in a race with the clean-up, and nothing is put back on a machine that another has taken.
		if !f.fault.late && f.name != "taken while down" {
			r.auditUndone(first, before)
		}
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
		delete(m.Annotations, model.StampKey)
		lines = append(lines, fmt.Sprintf("%s %s owner=%s pool=%s zone=%s tags=%v annotations=%v on=%t erased=%t deployed=%d cycled=%d scripts=%d user_data=%q\n%s%s",
			m.Hostname, m.Status, m.Owner, m.Pool, m.Zone, m.Tags, m.Annotations, m.PoweredOn, m.Erases > 0, m.Deployments, m.PowerCycles, m.ScriptRuns, withoutService(m.UserData), m.Network, m.Storage))
	}
	slices.Sort(lines)
	return lines
}

// settings is whose each machine is and how it is set up. A quarantine is meant to last.
func (r *rig) settings() (lines []string) {
	for _, m := range r.MAAS.Machines() {
		delete(m.Annotations, model.StampKey)
		lines = append(lines, fmt.Sprintln(m.Hostname, m.Owner, m.Pool, model.Without(m.Tags, model.QuarantineTag), m.Annotations, m.Network, m.Storage))
	}
	return lines
}

// auditUndone checks that a lone allocate, deploy or configure that did not succeed has left MAAS as it was.
func (r *rig) auditUndone(first int, before []string) {
	sent := slices.DeleteFunc(slices.Clone(r.sent[first:]), func(request api.Request) bool { return request.Kind == api.KindCancel })
	if len(sent) != 1 || sent[0].From != "" || !slices.Contains([]api.Kind{api.KindAllocate, api.KindDeploy, api.KindConfigure}, sent[0].Kind) {
		return
	}
	state := r.Intent(sent[0].ID).State
	kept := state == api.StateSucceeded || state == api.StateFailed && sent[0].OnFailure == api.OnFailureKeep
	if now := r.settings(); !kept && !slices.Equal(before, now) {
		r.breach(undone, "%s is %s, and left\n%s for\n%s", sent[0].ID, state, model.Without(now, before...), model.Without(before, now...))
	}
}

func (r *rig) releaseAll() {
	for _, m := range r.MAAS.Machines() {
		r.MAAS.ClearFault(m.SystemID)
	}
	for _, allocation := range everything(r, r.View().Allocations) {
		if allocation.State == model.AllocationActive {
			r.submit(`{kind: release, allocation: %s, approve: [all]}`, allocation.Name)
		}
	}
	r.settle()
}

// against adds the ways in which a run has ended otherwise than the clean one.
// A late request can overtake later ones and so undo a setting, which MAAS gives no way to prevent.
func (s story) against(clean, told telling, f fate) []breach {
	want, got := clean.lines(), told.lines()
	if s.racy || f.meanwhile != nil || f.fault.late && clean.ends == told.ends || slices.Equal(want, got) {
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
	clean := s.tell(t, version, point{}, fate{})
	if len(clean.breaches) > 0 || clean.ends != s.ends {
		t.Fatalf("with no fault it ends %q, want %q, with breaches %v", clean.ends+" "+clean.errors, s.ends, clean.breaches)
	}
	for _, at := range clean.points {
		for _, f := range fates {
			if f.maasOnly && !at.toMAAS || !chosen(at, f) {
				continue
			}
			t.Run(fmt.Sprintf("%s %s %d", f.name, strings.ReplaceAll(at.name, "/", "."), at.nth), func(t *testing.T) {
				told := s.tell(t, version, at, f)
				if slices.Contains(told.points, at) {
					reached++
				}
				judge(t, s.against(clean, told, f))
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
		return hash.Sum32()%37 == 0
	}
	return hash.Sum32()%307 == 0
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
