package changes

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// search is assign by trying every way in order.
func search(candidates [][]int, picks []int) []int {
	if len(picks) == len(candidates) {
		return picks
	}
	for _, candidate := range candidates[len(picks)] {
		if !slices.Contains(picks, candidate) {
			if found := search(candidates, append(picks, candidate)); found != nil {
				return found
			}
		}
	}
	return nil
}

func TestAssignFindsTheFirstWayThatWorks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		candidates := rapid.SliceOfN(rapid.SliceOfNDistinct(rapid.IntRange(0, 6), 0, 5, rapid.ID), 1, 6).Draw(t, "candidates")
		got, _ := assign(candidates)
		if want := search(candidates, nil); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}
