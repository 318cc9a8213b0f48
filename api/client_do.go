package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// startGrace is how long Do waits for a site's first agent to make its streams.
const startGrace = 2 * time.Second

// Outcome is how one request of DoAll ended.
type Outcome struct {
	// Intent is the ended record, or the last one seen if Err cut the wait short.
	Intent Intent
	// Err says that there is no outcome to give, as with ErrConflict. An intent that
	// failed or was rejected has no Err: look at its State.
	Err error
	// Duplicate says that the same request had been sent before, and Intent is its record.
	Duplicate bool
	// Old says that the duplicate had already ended, so Intent tells how things stood at its EndedAt.
	Old bool
}

// Do submits the request and waits as Wait does; the agent may be down meanwhile. A
// request that was sent before gives the first one's outcome. If its id is taken by
// other content, the error is ErrConflict. Ending ctx does not cancel the intent.
func (c *Client) Do(ctx context.Context, request Request, progress func(Intent)) (Intent, error) {
	outcomes, _ := c.DoAll(ctx, []Request{request}, progress)
	return outcomes[0].Intent, outcomes[0].Err
}

// DoAll is Do for many requests. It stores them in order, follows them all with one
// watch, and always returns an Outcome for each, in the same order. Its error is what
// cut the work short, and is also the Err of each request that was left. Once a
// request cannot be stored for ErrFull, the rest are not sent and get that Err.
func (c *Client) DoAll(ctx context.Context, requests []Request, progress func(Intent)) ([]Outcome, error) {
	jobs := make([]*job, len(requests))
	for i, request := range requests {
		jobs[i] = &job{request: request}
	}
	err := c.run(ctx, jobs, progress)
	for errors.Is(err, ErrGap) {
		// Sending again does no new work, and brings the current record.
		if err = pause(ctx); err == nil {
			err = c.run(ctx, jobs, progress)
		}
	}
	outcomes := make([]Outcome, len(jobs))
	for i, job := range jobs {
		if !job.done {
			job.Err = err
		}
		outcomes[i] = job.Outcome
	}
	return outcomes, err
}

// job is one request on its way to an Outcome.
type job struct {
	Outcome
	request Request
	// sequence is the request's place in the intent stream.
	sequence uint64
	// answered says that the agent has read the request. Until then, events
	// under its id may be about another sender's intent.
	answered bool
	done     bool
}

// followed is what is known of one id.
type followed struct {
	record Intent
	jobs   []*job
}

func (c *Client) run(ctx context.Context, jobs []*job, progress func(Intent)) error {
	jobs = slices.DeleteFunc(slices.Clone(jobs), func(j *job) bool { return j.done })
	if len(jobs) == 0 {
		return nil
	}
	after, err := c.lastSequence(ctx)
	if err != nil {
		return err
	}
	byID, err := c.send(ctx, jobs)
	if err != nil || len(byID) == 0 {
		return err
	}
	name := "*"
	if len(jobs) == 1 {
		name = jobs[0].request.ID
	}
	err = c.watch(ctx, c.site.EventSubject("intent", name, "*"), after, func(event Event) error {
		news, what, ok := event.intent()
		intent := byID[news.ID]
		if !ok || intent == nil {
			return nil
		}
		if news.Abridged {
			page, err := c.findIntent(ctx, news.ID)
			if err != nil {
				return err
			}
			if len(page.Items) > 0 {
				news = page.Items[0]
			}
		}
		changed := intent.record.update(news, what == "progress" || what == "waiting")
		answered := intent.answer(news, what, event.Cause, c.caller)
		if intent.share() && (changed || answered) && progress != nil {
			progress(intent.record)
		}
		if intent.jobs = slices.DeleteFunc(intent.jobs, func(j *job) bool { return j.done }); len(intent.jobs) == 0 {
			delete(byID, news.ID)
		}
		if len(byID) == 0 {
			return errDone
		}
		return nil
	})
	if errors.Is(err, errDone) {
		return nil
	}
	return err
}

// send stores each job's request, and ends the jobs whose request is refused.
func (c *Client) send(ctx context.Context, jobs []*job) (map[string]*followed, error) {
	byID := map[string]*followed{}
	var full error
	for _, job := range jobs {
		err := full
		if err == nil {
			job.answered = false
			job.sequence, err = c.store(ctx, job.request)
		}
		var refusal *Error
		switch {
		case errors.As(err, &refusal):
			job.Err, job.done = err, true
		case errors.Is(err, ErrFull):
			job.Err, job.done, full = err, true, err
		case err != nil:
			return nil, err
		default:
			id := job.request.ID
			byID[id] = cmp.Or(byID[id], &followed{})
			byID[id].jobs = append(byID[id].jobs, job)
		}
	}
	return byID, nil
}

// store is submit that waits out an outage, but not a wrong site or caller.
func (c *Client) store(ctx context.Context, request Request) (sequence uint64, err error) {
	var missing error
	var missingSince time.Time
	err = c.persist(ctx, func() error {
		if sequence, err = c.submit(ctx, request); !errors.Is(err, ErrNoAgent) {
			return err
		}
		// Nor does anything answer while a cluster elects a leader, which takes up to 9 s.
		timeout := 6 * startGrace
		if _, _, absent := c.bounds(ctx); errors.Is(absent, ErrNoAgent) || c.nc.ConnectedClusterName() == "" {
			timeout = startGrace
		}
		if missingSince = cmp.Or(missingSince, time.Now()); time.Since(missingSince) < timeout {
			return err
		}
		missing = err
		return nil
	})
	return sequence, cmp.Or(err, missing)
}

// answer gives the agent's first word on a message to the job that sent it.
func (f *followed) answer(news Intent, what string, cause uint64, sender string) (answered bool) {
	if !slices.Contains([]string{"accepted", "rejected", "duplicate", "conflict"}, what) {
		return false
	}
	at := slices.IndexFunc(f.jobs, func(j *job) bool { return !j.answered && j.sequence == cause })
	if at < 0 {
		return false
	}
	job := f.jobs[at]
	// The first answer stands: a request that is sent again after a gap is a duplicate only of itself.
	if job.answered = true; job.Intent.ID == "" {
		job.Duplicate = what == "duplicate"
		job.Old = job.Duplicate && news.State.Ended()
	}
	if what == "conflict" {
		conflict := ErrConflict
		if sender != news.Caller && sender != news.By {
			conflict = TakenError{cmp.Or(news.By, news.Caller, ByOperator)}
		}
		job.Err, job.done = fmt.Errorf("intent %s: %w; choose another id", news.ID, conflict), true
		return false
	}
	return true
}

// share gives the record to the jobs that it is about, and reports whether there are any.
func (f *followed) share() (shared bool) {
	for _, job := range f.jobs {
		if job.answered && !job.done {
			job.Intent, job.done, shared = f.record, f.record.State.Ended(), true
		}
	}
	return shared
}
