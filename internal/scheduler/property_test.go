package scheduler_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/maas-agent/maas-agent/internal/scheduler"
)

var tagNames = []string{"p", "q", "r"}

func drawProblem(t *rapid.T) (want scheduler.Want, fleet []scheduler.Candidate) {
	tags := func(most int) []string {
		return rapid.SliceOfNDistinct(rapid.SampledFrom(tagNames), 0, most, rapid.ID).Draw(t, "tags")
	}
	for i := range 8 - rapid.IntRange(0, 8).Draw(t, "absent") {
		c := machine(fmt.Sprint(rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "zone"), i), rapid.IntRange(1, 4).Draw(t, "cores"), tags(3)...)
		switch rapid.IntRange(0, 11).Draw(t, "state") {
		case 5, 6:
			c = busy(c, true)
		case 7:
			c = busy(c, false)
		case 8:
			c.Facts.Description = "denied"
		}
		fleet = append(fleet, c)
	}
	for range rapid.IntRange(1, 5).Draw(t, "slots") {
		want.Slots = append(want.Slots, slots(1, tagged(tags(1)...))...)
	}
	want.Spread = rapid.SampledFrom([]string{"", "zone"}).Draw(t, "spread")
	want.InZone = map[string]int{"a": rapid.IntRange(0, 2).Draw(t, "in a")}
	want.Deny = func(c scheduler.Candidate) string { return c.Facts.Description }
	if len(fleet) > 0 && rapid.Bool().Draw(t, "prefer") {
		want.Prefer = rapid.SliceOfN(rapid.SampledFrom(ids(fleet)), 0, 3).Draw(t, "preferred")
	}
	return want, fleet
}

// everyChoice lists every way to fill the slots.
func everyChoice(want scheduler.Want, fleet []scheduler.Candidate, later bool) [][]scheduler.Candidate {
	choices := [][]scheduler.Candidate{nil}
	for _, slot := range want.Slots {
		var longer [][]scheduler.Candidate
		for _, c := range fleet {
			lacks := slices.ContainsFunc(slot[0].Tags, func(tag string) bool { return !slices.Contains(c.Facts.Tags, tag) })
			if usable := c.Unavailable == "" || later && c.Later; !usable || lacks || want.Deny(c) != "" {
				continue
			}
			for _, choice := range choices {
				if !slices.Contains(choice, c) {
					longer = append(longer, append(slices.Clone(choice), c))
				}
			}
		}
		choices = longer
	}
	return choices
}

func freeIn(choice []scheduler.Candidate) []string {
	return slices.Sorted(slices.Values(ids(slices.DeleteFunc(slices.Clone(choice), func(c scheduler.Candidate) bool { return c.Unavailable != "" }))))
}

// kept lists the preferred machines that a choice has.
func kept(want scheduler.Want, choice []scheduler.Candidate) []string {
	return slices.DeleteFunc(freeIn(choice), func(id string) bool { return !slices.Contains(want.Prefer, id) })
}

// score is lower for a choice that is more even or, without a spread, smaller.
func score(want scheduler.Want, choice []scheduler.Candidate) int {
	inZone, cores, squares := maps.Clone(want.InZone), 0, 0
	for _, c := range choice {
		inZone[c.Facts.Zone]++
		cores += c.Facts.CPUCount
	}
	for _, count := range inZone {
		squares += count * count
	}
	if want.Spread != "" {
		return squares
	}
	return cores
}

func TestChooseAgainstBruteForce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want, fleet := drawProblem(t)
		got := choose(t, want, fleet...)
		if diff := cmp.Diff(got, choose(t, want, rapid.Permutation(fleet).Draw(t, "order")...)); diff != "" {
			t.Fatalf("the order of the fleet matters: %s", diff)
		}
		choices := everyChoice(want, fleet, false)
		if (got.Shortfall == nil) != (len(choices) > 0) {
			t.Fatalf("there are %d ways, and the shortfall is %v", len(choices), got.Shortfall)
		}
		if got.Shortfall != nil {
			checkReserved(t, got, everyChoice(want, fleet, true))
			return
		}
		if !slices.ContainsFunc(choices, func(choice []scheduler.Candidate) bool { return slices.Equal(choice, got.Chosen) }) {
			t.Fatalf("%v is not a way to fill the slots", ids(got.Chosen))
		}
		for _, choice := range choices {
			could, did := kept(want, choice), kept(want, got.Chosen)
			if len(could) > len(did) || slices.Equal(could, did) && score(want, choice) < score(want, got.Chosen) {
				t.Fatalf("chose %v, but %v is better", ids(got.Chosen), ids(choice))
			}
		}
	})
}

func checkReserved(t *rapid.T, got scheduler.Result, laterChoices [][]scheduler.Candidate) {
	if got.Chosen != nil || len(laterChoices) == 0 && got.Reserved != nil {
		t.Fatalf("chose %v and reserved %v", ids(got.Chosen), got.Reserved)
	}
	used := len(laterChoices) == 0
	for _, choice := range laterChoices {
		free := freeIn(choice)
		if used = used || slices.Equal(free, got.Reserved); len(free) > len(got.Reserved) {
			t.Fatalf("reserved %v, but could use %v", got.Reserved, free)
		}
	}
	if !used {
		t.Fatalf("reserved %v, which no choice uses", got.Reserved)
	}
}
