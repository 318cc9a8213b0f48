package maas

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"github.com/maas-agent/maas-agent/internal/model"
)

// Annotate sets workload annotations on a machine that the agent's user owns. An empty value removes its key.
func (c *Client) Annotate(ctx context.Context, id string, annotations map[string]string) (*model.Machine, error) {
	return c.callMachine(ctx, http.MethodPost, machinePath(id), "set_workload_annotations", formOf(annotations))
}

// Tag adds a tag to a machine, and creates the tag if MAAS lacks it.
func (c *Client) Tag(ctx context.Context, id, tag string) error {
	r := retag(tag, "add", id)
	var reply struct {
		Added number `json:"added"`
	}
	err := c.do(ctx, r, &reply)
	if IsNotFound(err) {
		if err = c.ensure(ctx, "tags/", tag); err == nil {
			err = c.do(ctx, r, &reply)
		}
	}
	if err == nil && reply.Added == 0 {
		return &Error{Op: r.label(), Status: http.StatusNotFound, Message: fmt.Sprintf("MAAS has no machine %.40q", id)}
	}
	return err
}

// Untag makes sure that a machine does not have a tag.
func (c *Client) Untag(ctx context.Context, id, tag string) error {
	if err := c.do(ctx, retag(tag, "remove", id), nil); !IsNotFound(err) {
		return err
	}
	return nil
}

func retag(tag, action, id string) request {
	return request{method: http.MethodPost, path: "tags/" + url.PathEscape(tag) + "/", op: "update_nodes", params: url.Values{action: {id}}}
}
