package main

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/maas-agent/maas-agent/api"
)

const longestID = 64

func retriable(state api.State) bool { return state.Ended() && state != api.StateSucceeded }

// attemptID is the id of an intent's nth attempt. Where the first id has to be
// cut, a digest of it keeps apart the retries of ids that start alike.
func attemptID(first string, n int) string {
	if n == 1 {
		return first
	}
	suffix := fmt.Sprintf("-r%d", n)
	if len(first)+len(suffix) <= longestID {
		return first + suffix
	}
	suffix = fmt.Sprintf("-%.4x%s", sha256.Sum256([]byte(first)), suffix)
	return first[:longestID-len(suffix)] + suffix
}

// attempt is r as its nth attempt. The allocation keeps the name that the first id gave it.
func attempt(r api.Request, n int) api.Request {
	allocates := r.Kind == api.KindAllocate || r.Kind == api.KindDeploy && r.Machine == nil
	if n > 1 && allocates && r.Allocation == "" {
		r.Allocation = r.ID
	}
	r.ID = attemptID(r.ID, n)
	return r
}

// currentAttempt returns r as the attempt that has succeeded or is under way.
// If every attempt has failed it returns the last or, with retry, a new one.
func currentAttempt(ctx context.Context, conn *connection, r api.Request, retry bool) (api.Request, error) {
	for n := 1; ; n++ {
		page, err := conn.Intents(ctx, api.Query{ID: attemptID(r.ID, n)})
		switch {
		case err != nil:
			return r, fmt.Errorf("look up the earlier attempts of %s: %w", r.ID, err)
		case len(page.Items) == 0 && !retry:
			return attempt(r, max(n-1, 1)), nil
		case len(page.Items) == 0, !retriable(page.Items[0].State):
			return attempt(r, n), nil
		}
	}
}

// useCurrentAttempts replaces each request by its currentAttempt.
func (c *cli) useCurrentAttempts(ctx context.Context, conn *connection, requests []api.Request, retry bool) error {
	for i, r := range requests {
		current, err := currentAttempt(ctx, conn, r, retry)
		if err != nil {
			return err
		}
		if requests[i] = current; current.ID != r.ID {
			c.log.line("%s did not succeed; its latest attempt is %s.", r.ID, current.ID)
		}
	}
	return nil
}
