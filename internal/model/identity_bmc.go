package model

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/maas-agent/maas-agent/api"
)

// powerType is what sets one of MAAS's power drivers apart. The zero value is
// the usual driver: a bare host in power_address, with power_user and power_pass.
type powerType struct {
	// address and password name those parameters, where they are unusual.
	address, password  string
	noUser, noPassword bool
	// impliedUser is not sent: it is the default, and older versions of MAAS take no user at all.
	impliedUser string
	// port is the usual port, where it is not a common one.
	port string
	// url says that the driver takes a URL as typed.
	url bool
	// web says that the driver builds a URL from the address, so that IPv6 needs brackets.
	web bool
	// needs are the parameters, besides address and login, without which MAAS makes no record.
	needs string
}

func (t powerType) addressName() string { return cmp.Or(t.address, "power_address") }

var powerTypes = map[string]powerType{
	"amt":      {impliedUser: "admin"},
	"apc":      {noUser: true, noPassword: true, needs: "node_outlet"},
	"dli":      {web: true, needs: "outlet_id"},
	"eaton":    {noUser: true, noPassword: true, needs: "node_outlet"},
	"hmc":      {needs: "server_name lpar"},
	"hmcz":     {port: "6794", needs: "power_partition_name"},
	"ipmi":     {},
	"lxd":      {url: true, port: "8443", noUser: true, password: "password", needs: "instance_name"},
	"manual":   {noUser: true, noPassword: true},
	"moonshot": {needs: "power_hwaddress"},
	"mscm":     {needs: "node_id"},
	"msftocs":  {web: true, needs: "blade_id"},
	"openbmc":  {web: true},
	"proxmox":  {url: true, port: "8006", needs: "power_vm_name"},
	"raritan":  {noUser: true, noPassword: true, needs: "node_outlet"},
	"recs_box": {web: true, needs: "node_id"},
	"redfish":  {web: true},
	"sm15k":    {needs: "system_id"},
	"ucsm":     {url: true, needs: "uuid"},
	"virsh":    {url: true, noUser: true, needs: "power_id"},
	"vmware":   {},
	"webhook":  {url: true, address: "power_query_uri", needs: "power_on_uri power_off_uri"},
	"wedge":    {},
}

// PowerTypes lists MAAS's power types, sorted.
func PowerTypes() []string { return slices.Sorted(maps.Keys(powerTypes)) }

// MissingParameters lists what MAAS wants for a new record with this BMC. It would not name them itself.
func MissingParameters(bmc api.BMC) []string {
	return slices.DeleteFunc(strings.Fields(powerTypes[bmc.Type].needs), func(name string) bool { return bmc.Parameters[name] != "" })
}

// PlainHTTP reports whether a BMC's address asks for http, where MAAS will use https. The port is "" if it is a usual one.
func PlainHTTP(bmc api.BMC) (plain bool, port string) {
	address := parseAddress(cmp.Or(bmc.Address, string(bmc.Parameters["power_address"])))
	if !commonPort(address.port) {
		port = address.port
	}
	return address.scheme == "http" && (bmc.Type == "redfish" || bmc.Type == "openbmc"), port
}

// BMCParameters returns the power parameters to send to MAAS, without their
// power_parameters_ prefix. The address is spelt as an enlisting server reports
// it, since MAAS recognises a server only by the identical text.
func BMCParameters(bmc api.BMC) (map[string]string, error) {
	kind, known := powerTypes[bmc.Type]
	if !known {
		return nil, fmt.Errorf("%.40q is not a power type; MAAS has %s", bmc.Type, strings.Join(PowerTypes(), ", "))
	}
	parameters := map[string]string{}
	for name, value := range bmc.Parameters {
		parameters[strings.TrimPrefix(name, "power_parameters_")] = string(value)
	}
	if bmc.Type == "manual" {
		return parameters, nil
	}
	user := bmc.User
	if typed := trimSpace(cmp.Or(bmc.Address, parameters[kind.addressName()])); typed != "" {
		address := parseAddress(typed)
		if err := address.check(bmc.Type); err != nil {
			return nil, err
		}
		user = cmp.Or(user, address.user)
		parameters[kind.addressName()] = address.forMAAS(bmc.Type, typed, user)
		if id := redfishSystem(address.path); id != "" && bmc.Type == "redfish" {
			if given := canonicalKey("node_id", parameters["node_id"]); given != "" && given != id {
				return nil, fmt.Errorf("the address names the system %.40q, but node_id is %.40q", id, given)
			}
			parameters["node_id"] = id
		}
	}
	if user != "" && user != kind.impliedUser && !kind.noUser {
		parameters["power_user"] = user
	}
	if bmc.Password != "" && !kind.noPassword {
		parameters[cmp.Or(kind.password, "power_pass")] = bmc.Password
	}
	if mac := parameters["mac_address"]; mac != "" {
		var err error
		if parameters["mac_address"], err = ParseMAC(mac); err != nil {
			return nil, fmt.Errorf("mac_address: %w", err)
		}
	}
	return parameters, nil
}

func (a address) check(powerType string) error {
	if a.password != "" {
		return errors.New("the BMC address holds a password; give that as the BMC's password or in named credentials")
	}
	if powerType == "virsh" && a.scheme != "" && a.name == "" && a.path != "" {
		return nil // qemu:///system is the rack controller itself
	}
	if _, err := strconv.Atoi(strings.TrimPrefix(a.path, "/")); err == nil && a.scheme == "" {
		return fmt.Errorf("%.60q is not a BMC address: leave out the length of the subnet", a.public)
	}
	if ip, ok := parseIP(a.name); ok {
		if ip.IsUnspecified() || ip.IsMulticast() {
			return fmt.Errorf("%.60q cannot be the address of a BMC", a.public)
		}
	} else if !isDNSName(a.name) {
		// What follows a colon may be a password, so it is not repeated.
		start, _, cut := strings.Cut(a.name, ":")
		if cut {
			start += ":…"
		}
		return fmt.Errorf("%.60q is not a BMC address: want an IP address, a host name or a URL", cmp.Or(start, a.public))
	}
	if port, err := strconv.ParseUint(a.port, 10, 16); a.port != "" && (err != nil || port == 0) {
		return fmt.Errorf("the port of the BMC address %.60q is not a number from 1 to 65535", a.name)
	}
	return nil
}

func (a address) forMAAS(powerType, typed, user string) string {
	kind := powerTypes[powerType]
	if kind.url && a.scheme != "" && a.scheme != powerType {
		if powerType == "virsh" && a.user == "" && user != "" && a.name != "" {
			return strings.Replace(typed, "://", "://"+user+"@", 1)
		}
		return typed
	}
	host := a.name
	if !commonPort(a.port) && (kind.url || a.port != kind.port) {
		host = joinHost(host, a.port)
	} else if strings.Contains(host, ":") && (kind.web || kind.url) {
		host = "[" + host + "]"
	}
	switch powerType {
	case "virsh":
		if user != "" {
			host = user + "@" + host
		}
		return "qemu+ssh://" + host + cmp.Or(a.path, "/system")
	case "ucsm", "webhook":
		return "https://" + host + a.path + a.query
	}
	return host
}
