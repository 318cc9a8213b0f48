package maas

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	gomaas "github.com/canonical/gomaasclient/client"
	"github.com/canonical/gomaasclient/entity"

	"github.com/maas-agent/maas-agent/internal/model"
)

// Apply makes the changes in order, and stops at the first error, which is a
// *model.ChangeError. The list must have been planned for m. No write is sent
// twice: after an error, read the machine and plan again. It returns the
// machine if MAAS's last answer was that, which saves reading it again.
// Unless it is nil, mayGoOn is asked before each change.
func (c *Client) Apply(ctx context.Context, m *model.Machine, list []model.Change, mayGoOn func() error) (*model.Machine, error) {
	a := &applier{Client: c, id: m.SystemID, interfaces: map[string]model.Interface{}}
	for _, iface := range m.Interfaces {
		a.interfaces[iface.Name] = iface
	}
	a.learnStorage(m.Storage)
	for _, change := range list {
		if mayGoOn != nil {
			if err := mayGoOn(); err != nil {
				return nil, &model.ChangeError{Change: change, Err: err}
			}
		}
		a.shown = nil
		if err := a.apply(ctx, change); err != nil {
			return nil, &model.ChangeError{Change: change, Err: err}
		}
	}
	return a.shown, nil
}

// applier follows one machine's ids through a list, from the replies.
type applier struct {
	*Client
	id         string
	interfaces map[string]model.Interface
	devices    map[string]deviceRef
	// shown is the machine, if the latest write was answered with it.
	shown *model.Machine
}

func (a *applier) apply(ctx context.Context, change model.Change) (err error) {
	switch change.Op {
	case model.OpCreatePool:
		return a.ensure(ctx, func(l *gomaas.Client) error {
			return errorOf(l.ResourcePools.Create(&entity.ResourcePoolParams{Name: change.Name}))
		})
	case model.OpCreateTag:
		return a.ensureTag(ctx, change.Name)
	case model.OpUpdate:
		// The library cannot clear a description.
		a.shown, err = a.callMachine(ctx, http.MethodPut, machinePath(a.id), "", formOf(change.Values))
		return err
	case model.OpTag:
		return a.Tag(ctx, a.id, change.Name)
	case model.OpUntag:
		return a.Untag(ctx, a.id, change.Name)
	case model.OpKernelOpts:
		return a.setKernelOpts(ctx, a.id, change.Name, change.New)
	case model.OpTagInterface, model.OpUntagInterface:
		return a.tagInterface(ctx, change)
	case model.OpAnnotate:
		a.shown, err = a.Annotate(ctx, a.id, change.Values)
		return err
	}
	if change.Network() {
		return a.applyNetwork(ctx, change)
	}
	return a.applyStorage(ctx, change)
}

// ensure creates a pool or tag, which another intent may just have done.
func (c *Client) ensure(ctx context.Context, create func(*gomaas.Client) error) error {
	_, err := c.invoke(ctx, nil, create)
	if hasStatus(err, http.StatusBadRequest) && strings.Contains(errorIn(err).Message, "already exists") {
		return nil
	}
	return err
}

func (a *applier) nodePath(format string, args ...any) string {
	return "nodes/" + url.PathEscape(a.id) + "/" + fmt.Sprintf(format, args...)
}

// outOfDate is the error for a list that no longer fits the machine. A new plan will.
func outOfDate(kind, name string) error {
	return &Error{Op: "apply", Message: fmt.Sprintf("the machine has no %s %s any more", kind, name), fault: faultPassing}
}

func formOf(values map[string]string) url.Values {
	form := url.Values{}
	for name, value := range values {
		form.Set(name, value)
	}
	return form
}
