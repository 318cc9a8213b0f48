package maas

import (
	"context"

	gomaas "github.com/canonical/gomaasclient/client"
	"github.com/canonical/gomaasclient/entity"

	"github.com/maas-agent/maas-agent/internal/model"
)

// Rescue reboots a machine into rescue mode, and makes our user its owner.
func (c *Client) Rescue(ctx context.Context, id string) (*model.Machine, error) {
	return c.onMachine(ctx, id, func(l *gomaas.Client) (*entity.Machine, error) { return l.Machine.RescueMode(id) })
}

// ExitRescue reboots a machine that was Deployed, and switches off one that was Ready or Broken.
func (c *Client) ExitRescue(ctx context.Context, id string) (*model.Machine, error) {
	return c.onMachine(ctx, id, func(l *gomaas.Client) (*entity.Machine, error) { return l.Machine.ExitRescueMode(id) })
}

// MarkFixed makes a Broken machine Ready, or Deployed if that is what it was.
func (c *Client) MarkFixed(ctx context.Context, id, comment string) (*model.Machine, error) {
	return c.onMachine(ctx, id, func(l *gomaas.Client) (*entity.Machine, error) { return l.Machine.MarkFixed(id, comment) })
}
