package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/request"
)

func retriable(state api.State) bool { return state.Ended() && state != api.StateSucceeded }

// currentAttempt returns r as the attempt that has succeeded or is under way.
// If every attempt has failed it returns the last or, with retry, a new one.
func currentAttempt(ctx context.Context, conn *connection, r api.Request, retry bool) (api.Request, error) {
	var last *api.Intent
	for n := 1; ; n++ {
		page, err := conn.Intents(ctx, api.Query{ID: request.AttemptID(r.ID, n)})
		switch {
		case err != nil:
			return r, fmt.Errorf("look up the earlier attempts of %s: %w", r.ID, err)
		case len(page.Items) > 0:
			if last = &page.Items[0]; retriable(last.State) {
				continue
			}
		case last == nil:
			return r, nil
		case retry:
			holder, err := holderOf(ctx, conn, r)
			return attempt(r, request.AttemptID(r.ID, n), cmp.Or(holder, r.ID)), err
		}
		return attempt(r, last.ID, last.Allocation), nil
	}
}

// attempt is r under another id. An allocation that it makes keeps the name that the first id
// gave it. A deploy by machine makes none if the machine is in another allocation.
func attempt(r api.Request, id, allocation string) api.Request {
	allocates := r.Kind == api.KindAllocate || r.Kind == api.KindDeploy && (r.Machine == nil || allocation == r.ID)
	if id != r.ID && allocates && r.Allocation == "" {
		r.Allocation = r.ID
	}
	r.ID = id
	return r
}

// holderOf names the allocation that holds the machine of a deploy by machine, if one does.
func holderOf(ctx context.Context, conn *connection, r api.Request) (string, error) {
	m := r.Machine
	if r.Kind != api.KindDeploy || m == nil {
		return "", nil
	}
	page, err := conn.Machines(ctx, api.Query{Name: cmp.Or(m.SystemID, m.MAC, m.BMCMAC, m.Serial, m.Hostname, m.PowerAddress)})
	if err != nil || len(page.Items) != 1 {
		return "", err
	}
	return page.Items[0].Allocation, nil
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
