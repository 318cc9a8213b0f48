package maas

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/maas-agent/maas-agent/internal/model"
)

func (a *applier) applyNetwork(ctx context.Context, change model.Change) error {
	switch change.Op {
	case model.OpCreateInterface:
		return a.createInterface(ctx, change)
	case model.OpClearGateways:
		return a.call(ctx, http.MethodPost, machinePath(a.id), "clear_default_gateways", nil, nil)
	}
	iface, ok := a.interfaces[change.Name]
	if !ok {
		return outOfDate("interface", change.Name)
	}
	path := a.nodePath("interfaces/%d/", iface.ID)
	switch change.Op {
	case model.OpDeleteInterface:
		return a.call(ctx, http.MethodDelete, path, "", nil, nil)
	case model.OpUpdateInterface:
		return a.updateInterface(ctx, path, change)
	case model.OpLink:
		if change.Link.Mode == "link_up" && iface.VLAN == (model.VLAN{}) {
			return nil // it was disconnected just above
		}
		return a.callInterface(ctx, http.MethodPost, path, "link_subnet", linkForm(change))
	}
	i := change.Link.Index(iface.Links)
	if i < 0 {
		return outOfDate("such link on", change.Name)
	}
	id := strconv.Itoa(iface.Links[i].ID)
	if change.Op == model.OpUnlink {
		return a.callInterface(ctx, http.MethodPost, path, "unlink_subnet", url.Values{"id": {id}})
	}
	return a.callInterface(ctx, http.MethodPost, path, "set_default_gateway", url.Values{"link_id": {id}})
}

func (a *applier) updateInterface(ctx context.Context, path string, change model.Change) error {
	form := formOf(change.Values)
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

func linkForm(change model.Change) url.Values {
	link := change.Link
	form := url.Values{"mode": {link.Mode}}
	if link.SubnetID != 0 {
		form.Set("subnet", strconv.Itoa(link.SubnetID))
	}
	if link.Mode == "static" {
		setText(form, "ip_address", link.Address)
	}
	setFlag(form, "default_gateway", link.DefaultGateway)
	// link_up goes with no other link, and MAAS counts an old DHCP lease as one.
	setFlag(form, "force", change.Replace || link.Mode == "link_up")
	return form
}

// callInterface makes a request that MAAS answers with the interface.
func (a *applier) callInterface(ctx context.Context, method, path, op string, form url.Values) error {
	var reply interfaceJSON
	if err := a.call(ctx, method, path, op, form, &reply); err != nil {
		return err
	}
	a.interfaces[reply.Name] = reply.iface()
	return nil
}
