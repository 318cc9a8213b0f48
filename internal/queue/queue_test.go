package queue

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// turns runs a queue until the test ends, and returns the keys worked on so far.
func turns(t *testing.T, q *Queue, workers int, work func(key string) time.Time) func() []string {
	var mu sync.Mutex
	var keys []string
	go q.Run(t.Context(), workers, func(_ context.Context, key string) time.Time {
		mu.Lock()
		keys = append(keys, key)
		mu.Unlock()
		return work(key)
	})
	return func() []string {
		synctest.Wait()
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(keys)
	}
}

func want(t *testing.T, got []string, keys ...string) {
	t.Helper()
	if !slices.Equal(got, keys) {
		t.Fatalf("turns are %v, want %v", got, keys)
	}
}

func never(string) time.Time { return time.Time{} }

func TestLowestRankGoesFirstAndTiesInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New()
		q.Add("c", 2)
		q.Add("z", 1)
		q.Add("a", 1)
		q.Add("z", 1)
		want(t, turns(t, q, 1, never)(), "z", "a", "c")
		if len(q.items) != 0 {
			t.Errorf("%d finished keys are kept", len(q.items))
		}
	})
}

func TestAddingDuringATurnMakesOneMoreAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, finish := New(), make(chan struct{})
		got := turns(t, q, 4, func(string) time.Time { <-finish; return time.Time{} })
		q.Add("a", 0)
		want(t, got(), "a")
		q.Add("a", 0)
		q.Add("a", 0)
		q.Add("b", 0)
		want(t, got(), "a", "b")
		close(finish)
		want(t, got(), "a", "b", "a")
	})
}

func TestAKeyComesBackWhenDueUnlessAnEarlierTurnSaysOtherwise(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, left := New(), 2
		got := turns(t, q, 1, func(string) time.Time {
			if left--; left < 0 {
				return time.Time{}
			}
			return time.Now().Add(time.Minute)
		})
		q.Add("a", 0)
		time.Sleep(59 * time.Second)
		want(t, got(), "a")
		time.Sleep(time.Second)
		want(t, got(), "a", "a")
		q.Add("a", 0)
		time.Sleep(time.Hour)
		want(t, got(), "a", "a", "a")
	})
}

func TestABurstReachesEveryWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New()
		got := turns(t, q, 3, func(string) time.Time { <-t.Context().Done(); return time.Time{} })
		synctest.Wait()
		for _, key := range []string{"a", "b", "c", "d"} {
			q.Add(key, 0)
		}
		want(t, slices.Sorted(slices.Values(got())), "a", "b", "c")
	})
}
