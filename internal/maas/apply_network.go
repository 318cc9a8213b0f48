package maas

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	gomaas "github.com/canonical/gomaasclient/client"
	"github.com/canonical/gomaasclient/entity"

	"github.com/maas-agent/maas-agent/internal/model"
)

func (a *applier) applyNetwork(ctx context.Context, change model.Change) error {
	switch change.Op {
	case model.OpCreateInterface:
		return a.createInterface(ctx, change)
	case model.OpClearGateways:
		return errorOf(a.invokeOn(ctx, a.id, nil, func(l *gomaas.Client) error { return errorOf(l.Machine.ClearDefaultGateways(a.id)) }))
	}
	iface, ok := a.interfaces[change.Name]
	if !ok {
		return outOfDate("interface", change.Name)
	}
	switch change.Op {
	case model.OpDeleteInterface:
		return errorOf(a.invokeOn(ctx, a.id, nil, func(l *gomaas.Client) error { return l.NetworkInterface.Delete(a.id, iface.ID) }))
	case model.OpUpdateInterface:
		return a.updateInterface(ctx, iface, change)
	case model.OpLink:
		if change.Link.Mode == "link_up" && iface.VLAN == (model.VLAN{}) {
			return nil // it was disconnected just above
		}
		return a.onInterface(ctx, func(l *gomaas.Client) error {
			return errorOf(l.NetworkInterface.LinkSubnet(a.id, iface.ID, linkParams(change)))
		})
	}
	i := change.Link.Index(iface.Links)
	if i < 0 {
		return outOfDate("such link on", change.Name)
	}
	return a.onInterface(ctx, func(l *gomaas.Client) error {
		if change.Op == model.OpUnlink {
			return errorOf(l.NetworkInterface.UnlinkSubnet(a.id, iface.ID, iface.Links[i].ID))
		}
		return errorOf(l.NetworkInterface.SetDefaultGateway(a.id, iface.ID, iface.Links[i].ID))
	})
}

// updateInterface and createInterface do without the library, which leaves out a value that is empty, 0 or false.
func (a *applier) updateInterface(ctx context.Context, iface model.Interface, change model.Change) error {
	path, form := a.nodePath("interfaces/%d/", iface.ID), formOf(change.Values)
	if len(iface.Tags) > 1 {
		form.Set("tags", strings.Join(iface.Tags, ",")) // or MAAS keeps only the last
	}
	err := a.callInterface(ctx, http.MethodPut, path, "", form)
	// MAAS deletes a fabric when its last NIC leaves it, and does not let one be made under the same name.
	if change.OrDisconnect && hasStatus(err, http.StatusBadRequest) && slices.Contains(errorIn(err).fields, "vlan") && form.Get("vlan") != "" {
		form.Set("vlan", "")
		err = a.callInterface(ctx, http.MethodPut, path, "", form)
	}
	return err
}

func (a *applier) createInterface(ctx context.Context, change model.Change) error {
	form, key := formOf(change.Values), "parents"
	if change.Type != "bond" && len(change.Parents) == 1 {
		key = "parent"
	}
	for _, name := range change.Parents {
		parent, ok := a.interfaces[name]
		if !ok {
			return outOfDate("interface", name)
		}
		form.Add(key, strconv.Itoa(parent.ID))
	}
	if change.Type != "vlan" {
		// It takes its parents' VLAN, which may be none by now.
		form.Del("vlan")
	}
	return a.callInterface(ctx, http.MethodPost, a.nodePath("interfaces/"), "create_"+change.Type, form)
}

func (a *applier) tagInterface(ctx context.Context, change model.Change) error {
	iface, ok := a.interfaces[change.Name]
	if !ok {
		return outOfDate("interface", change.Name)
	}
	op := "add_tag"
	if change.Op == model.OpUntagInterface {
		op = "remove_tag"
	}
	return a.callInterface(ctx, http.MethodPost, a.nodePath("interfaces/%d/", iface.ID), op, url.Values{"tag": {change.Tag}})
}

func linkParams(change model.Change) *entity.NetworkInterfaceLinkParams {
	link := change.Link
	// link_up goes with no other link, and MAAS counts an old DHCP lease as one.
	params := entity.NetworkInterfaceLinkParams{
		Mode: link.Mode, Subnet: link.SubnetID, DefaultGateway: link.DefaultGateway, Force: change.Replace || link.Mode == "link_up",
	}
	if link.Mode == "static" {
		params.IPAddress = link.Address
	}
	return &params
}

// onInterface makes a request with the library that MAAS answers with the interface.
func (a *applier) onInterface(ctx context.Context, call func(*gomaas.Client) error) error {
	var reply entity.NetworkInterface
	if _, err := a.invokeOn(ctx, a.id, &reply, call); err != nil {
		return err
	}
	a.interfaces[reply.Name] = interfaceOf(reply)
	return nil
}

// callInterface makes a request that MAAS answers with the interface.
func (a *applier) callInterface(ctx context.Context, method, path, op string, form url.Values) error {
	var reply entity.NetworkInterface
	if err := a.call(ctx, method, path, op, form, &reply); err != nil {
		return err
	}
	a.interfaces[reply.Name] = interfaceOf(reply)
	return nil
}
