package api

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
)

// errDone ends a watch that has seen what it came for.
var errDone = errors.New("done")

// Wait returns the intent's record once it has ended, also if that was long ago. An
// intent that failed is no error: look at its State. Wait outlasts restarts of the
// agent and of NATS, and waits for an id that the agent has not seen yet, so give ctx
// a deadline. Progress may be nil; it gets the whole record after each change.
func (c *Client) Wait(ctx context.Context, id string, progress func(Intent)) (Intent, error) {
	if err := checkName("id", id); err != nil {
		return Intent{}, err
	}
	var record Intent
	show := func(changed bool) error {
		if changed && progress != nil {
			progress(record)
		}
		if record.State.Ended() {
			return errDone
		}
		return nil
	}
	for {
		page, err := c.findIntent(ctx, id)
		if err == nil && len(page.Items) > 0 {
			err = show(record.update(page.Items[0], false))
		}
		if err == nil {
			err = c.watch(ctx, c.site.EventSubject("intent", id, "*"), page.Sequence, func(event Event) error {
				news, what, ok := event.intent()
				return show(ok && record.update(news, what == "progress" || what == "waiting"))
			})
		}
		if errors.Is(err, errDone) {
			return record, nil
		}
		if !errors.Is(err, ErrGap) {
			return record, err
		}
		if err := pause(ctx); err != nil {
			return record, err
		}
	}
}

// findIntent waits out an outage. A question that was lost in a restart is asked again soon.
func (c *Client) findIntent(ctx context.Context, id string) (page Page[Intent], err error) {
	err = c.persist(ctx, func() (err error) {
		ctx, cancel := context.WithTimeout(ctx, natsTimeout)
		defer cancel()
		page, err = c.Intents(ctx, Query{ID: id})
		return err
	})
	return page, err
}

func (e Event) intent() (record Intent, what string, ok bool) {
	_, what = e.Split()
	return record, what, json.Unmarshal(e.Data, &record) == nil && record.ID != ""
}

// update takes in news unless it is old. Partial news lists only the machines that changed.
func (i *Intent) update(news Intent, partial bool) (changed bool) {
	if i.State.Ended() || i.ID != "" && news.Revision <= i.Revision && !news.State.Ended() {
		return false
	}
	if partial {
		// A copy, since the last record may have been kept by whoever was shown it.
		machines := append([]IntentMachine{}, i.Machines...)
		for _, machine := range news.Machines {
			at, found := slices.BinarySearchFunc(machines, machine.Index, func(m IntentMachine, index int) int { return m.Index - index })
			if found {
				machines[at] = machine
			} else {
				machines = slices.Insert(machines, at, machine)
			}
		}
		news.Machines = machines
	}
	slices.SortStableFunc(news.Machines, func(a, b IntentMachine) int { return a.Index - b.Index })
	*i = news
	return true
}
