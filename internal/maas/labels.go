package maas

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	gomaas "github.com/canonical/gomaasclient/client"
	"github.com/canonical/gomaasclient/entity"

	"github.com/maas-agent/maas-agent/internal/model"
)

// Annotate sets workload annotations on a machine that the agent's user owns. An empty value removes its key.
func (c *Client) Annotate(ctx context.Context, id string, annotations map[string]string) (*model.Machine, error) {
	return c.onMachine(ctx, id, func(l *gomaas.Client) (*entity.Machine, error) {
		return l.Machine.SetWorkloadAnnotations(id, annotations)
	})
}

// Tag adds a tag to a machine, and creates the tag if MAAS lacks it.
func (c *Client) Tag(ctx context.Context, id, tag string) error {
	var reply struct {
		Added int `json:"added"`
	}
	add := func(l *gomaas.Client) error { return l.Tag.AddMachines(tag, []string{id}) }
	sent, err := c.invokeOn(ctx, tag, &reply, add)
	if IsNotFound(err) {
		if err = c.ensureTag(ctx, tag); err == nil {
			sent, err = c.invokeOn(ctx, tag, &reply, add)
		}
	}
	if err == nil && reply.Added == 0 {
		return &Error{Op: sent.label(), Status: http.StatusNotFound, Message: fmt.Sprintf("MAAS has no machine %.40q", id)}
	}
	return err
}

func (c *Client) ensureTag(ctx context.Context, tag string) error {
	return c.ensure(ctx, func(l *gomaas.Client) error { return errorOf(l.Tags.Create(&entity.TagParams{Name: tag})) })
}

// setKernelOpts gives a machine a tag of the agent's own with kernel options, or with none takes the tag off.
func (c *Client) setKernelOpts(ctx context.Context, id, tag, options string) error {
	if options == "" {
		return c.Untag(ctx, id, tag)
	}
	have, err := get(ctx, c, func(l *gomaas.Client) (*entity.Tag, error) { return l.Tag.Get(tag) })
	if IsNotFound(err) {
		params := entity.TagParams{Name: tag, KernelOpts: options, Comment: "kernel options set by maas-agent"}
		err = c.ensure(ctx, func(l *gomaas.Client) error { return errorOf(l.Tags.Create(&params)) })
	} else if err == nil && have.KernelOpts != options {
		err = c.call(ctx, http.MethodPut, "tags/"+url.PathEscape(tag)+"/", "", url.Values{"kernel_opts": {options}}, nil)
	}
	if err != nil {
		return err
	}
	return c.Tag(ctx, id, tag)
}

// Untag makes sure that a machine does not have a tag.
func (c *Client) Untag(ctx context.Context, id, tag string) error {
	_, err := c.invokeOn(ctx, tag, nil, func(l *gomaas.Client) error { return l.Tag.RemoveMachines(tag, []string{id}) })
	if IsNotFound(err) {
		return nil
	}
	return err
}
