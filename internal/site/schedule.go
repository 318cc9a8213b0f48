package site

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/store"
)

// schedule runs the cron jobs until ctx ends. A job that is still running skips its next turn.
func (s *Site) schedule(ctx context.Context) error {
	jobs := cron.New(
		cron.WithParser(cron.NewParser(cron.SecondOptional|cron.Minute|cron.Hour|cron.Dom|cron.Month|cron.Dow|cron.Descriptor)),
		cron.WithChain(cron.SkipIfStillRunning(cron.DiscardLogger)), cron.WithLogger(cron.DiscardLogger),
	)
	poll := s.options.Config.Poll
	for _, job := range []struct {
		spec string
		run  func(context.Context)
	}{
		{poll.Waiting, s.Fleet.CheckWaiting}, {poll.Census, s.Fleet.Census}, {poll.Census, s.Fleet.CheckDeleted}, {poll.Resync, s.Fleet.Resync},
		{"@every 1m", s.prune}, {"@every 1m", s.sweepHistory},
	} {
		if _, err := jobs.AddFunc(job.spec, func() { job.run(ctx) }); err != nil {
			return fmt.Errorf("schedule %q: %w", job.spec, err)
		}
	}
	jobs.Start()
	<-ctx.Done()
	<-jobs.Stop().Done()
	return nil
}

// prune keeps the history in memory within its retention. A write that fails here has stopped this leader.
func (s *Site) prune(ctx context.Context) {
	ended := slices.DeleteFunc(s.Store.Intents.All(), (*model.Intent).Open)
	old, kept := len(spare(s, ended, func(intent *model.Intent) time.Time { return intent.EndedAt })), 0
	for i, intent := range slices.Backward(ended) {
		// Large intents go early, if the newer ones have used up their bytes.
		excess := excessBytes(intent)
		if kept += excess; i >= old && (excess == 0 || kept <= largeBytes) {
			continue
		}
		if err := s.Store.Prune(ctx, intent); errors.As(err, new(*store.DamageError)) {
			s.options.Logger.Error("cannot replace an old intent with its tombstone", "intent", intent.ID(), "error", err)
		} else if err != nil {
			return
		}
	}
	released := slices.DeleteFunc(s.Store.Allocations.All(), func(a *model.Allocation) bool {
		return a.Active() || len(a.Secrets) > 0 || len(a.Adopted) > 0
	})
	for _, allocation := range spare(s, released, func(a *model.Allocation) time.Time { return a.ReleasedAt }) {
		if s.Store.Allocations.Forget(ctx, allocation.Name, func(latest *model.Allocation) bool { return latest == allocation }) != nil {
			return
		}
	}
}

func (s *Site) sweepHistory(ctx context.Context) {
	if err := errors.Join(s.Store.SweepHistory(ctx), s.Store.SweepUsage(ctx)); err != nil && ctx.Err() == nil {
		s.options.Logger.Warn("cannot tidy the history and usage", "error", err)
	}
}

// spare sorts the records by age, and returns those that are too old, or too many, to keep.
func spare[T any](s *Site, records []*T, endedAt func(*T) time.Time) []*T {
	retention := s.options.Config.Retention
	slices.SortFunc(records, func(a, b *T) int { return endedAt(a).Compare(endedAt(b)) })
	count := max(len(records)-retention.Intents, 0)
	for count < len(records) && time.Since(endedAt(records[count])) > time.Duration(retention.Events) {
		count++
	}
	return records[:count]
}
