package promises

import (
	"compress/gzip"
	"encoding/json"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
	"github.com/maas-agent/maas-agent/internal/sitetest"
)

// savedStory is a story as a release with format 1 left it, once all its intents had been sent.
type savedStory struct {
	savedSite
	// At names the kind, step and flags that no earlier one in the file has.
	Story, At, Version string
	// Deploying and Policies are what the story had configured.
	Deploying int
	Policies  string
	// Sent are the story's intents, of which the first Given only set the scene.
	Sent  []api.Request
	Given int
}

func readSavedStories(t *testing.T) (saved []savedStory) {
	t.Helper()
	file, err := os.Open("testdata/stories-1.json.gz")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	text, err := gzip.NewReader(file)
	if err == nil {
		err = json.NewDecoder(text).Decode(&saved)
	}
	if err != nil || len(saved) == 0 {
		t.Fatalf("%d stories: %v", len(saved), err)
	}
	return saved
}

// finish tells the rest of the story, with a crash at the nth write of the migration if it has that many.
func (saved savedStory) finish(t *testing.T, machines, nth int) (told telling) {
	t.Helper()
	told.breaches = run(t, simulator.Options{Version: saved.Version, Machines: machines}, func(r *rig) {
		if r.Config.Limits.Deploying = saved.Deploying; saved.Policies != "" {
			r.SetPolicies(saved.Policies)
		}
		saved.restore(r)
		r.check(json.Unmarshal([]byte(saved.rename(r, sitetest.Show(saved.Sent))), &r.sent))
		for _, request := range r.sent {
			r.ledger.requests[request.ID] = request
		}
		r.crashMigration(nth, fault{down: time.Second})
		for _, request := range r.sent {
			if saved.Records["r.intent."+request.ID] == nil {
				r.Send("", request) // It was still in the stream.
			}
		}
		r.settle()
		r.Eventually("the grace that a restart gives a lease is over", func() bool {
			return !slices.ContainsFunc(r.Site().Store.Allocations.All(), (*model.Allocation).RunOut)
		})
		r.settle()
		told.ends, told.errors = r.ends(saved.Given)
		told.after = r.picture()
		r.auditEnd()
		r.releaseAll()
		told.released = r.picture()
	})
	return told
}

func TestAnUpgradeAtAnyStepDoesNotChangeHowAStoryEnds(t *testing.T) {
	byStory := map[string][]savedStory{}
	for _, saved := range readSavedStories(t) {
		byStory[saved.Story] = append(byStory[saved.Story], saved)
	}
	for name, points := range byStory {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			at := slices.IndexFunc(stories, func(s story) bool { return s.name == name })
			if at < 0 {
				t.Fatal("there is no such story any more")
			}
			s := stories[at]
			clean := s.tell(t, points[0].Version, point{}, fate{})
			for i, saved := range points {
				t.Run(saved.At, func(t *testing.T) {
					for _, b := range s.against(clean, saved.finish(t, s.machines, 1+i%8), fate{}) {
						t.Error(b)
					}
				})
			}
		})
	}
}
