package changes

import "slices"

// assign gives each rule one of its candidates, and no two rules the same.
// Earlier rules get their best candidate that still leaves one for every later
// rule, so the answer stays the same when some rules are pinned to it. If there
// is no way, it returns nil and the first rule that goes without.
func assign(candidates [][]int) (picks []int, short int) {
	holder := map[int]int{}
	picks = make([]int, len(candidates))
	// take finds rule a candidate, moving other rules aside but for those in stay.
	var take func(rule int, from []int, stay []bool) bool
	take = func(rule int, from []int, stay []bool) bool {
		stay[rule] = true
		for _, candidate := range from {
			other, held := holder[candidate]
			if !held || !stay[other] && take(other, candidates[other], stay) {
				holder[candidate], picks[rule] = rule, candidate
				return true
			}
		}
		return false
	}
	for rule := range candidates {
		if !take(rule, candidates[rule], make([]bool, len(candidates))) {
			return nil, rule
		}
	}
	settled := make([]bool, len(candidates))
	for rule := range candidates {
		// This cannot fail, since the candidate that the rule gives up is free.
		delete(holder, picks[rule])
		take(rule, candidates[rule], slices.Clone(settled))
		settled[rule] = true
	}
	return picks, 0
}
