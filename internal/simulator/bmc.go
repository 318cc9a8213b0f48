package simulator

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// bmc is a power type with its parameters. Machines that were given equal ones share it.
type bmc struct {
	powerType  string
	parameters map[string]string
}

func (b *bmc) address() string { return b.parameters["power_address"] }

// sameAs leaves out the password, which MAAS stores elsewhere. So a twin's own password is dropped in silence.
func (b *bmc) sameAs(other *bmc) bool {
	for key, value := range b.parameters {
		if key != "power_pass" && other.parameters[key] != value {
			return false
		}
	}
	return b.powerType == other.powerType
}

// driver lists a power type's parameters as "name", "name!" if required, or "name=default".
// Those in own tell apart the machines behind one address.
type driver struct{ shared, own string }

const login = "power_address! power_user power_pass"

var drivers = map[string]driver{
	"": {}, "manual": {},
	"ipmi": {login + " k_g power_driver=LAN_2_0 cipher_suite_id=3 power_boot_type=auto privilege_level=OPERATOR " +
		"workaround_flags=opensesspriv", "mac_address"},
	"webhook": {`power_on_uri! power_off_uri! power_query_uri! power_on_regex=status.*\:.*running ` +
		`power_off_regex=status.*\:.*stopped power_user power_pass power_token power_verify_ssl=n`, ""},
	"redfish": {login, "node_id"}, "mscm": {login, "node_id!"}, "recs_box": {login + " power_port", "node_id!"},
	"virsh":    {"power_address! power_pass", "power_id!"},
	"lxd":      {"power_address! project=default password certificate=(simulated) key=(simulated)", "instance_name!"},
	"proxmox":  {login + " power_token_name power_token_secret power_verify_ssl=n", "power_vm_name!"},
	"vmware":   {login + " power_port power_protocol", "power_vm_name power_uuid"},
	"moonshot": {login, "power_hwaddress!"}, "msftocs": {login + " power_port", "blade_id!"},
	"sm15k": {login + " power_control=ipmi", "system_id!"}, "ucsm": {login, "uuid!"},
	"hmc": {login, "server_name! lpar!"}, "hmcz": {login + " power_verify_ssl=y", "power_partition_name!"},
	"apc":   {"power_address! power_on_delay=5 pdu_type=RPDU", "node_outlet!"},
	"eaton": {"power_address! power_on_delay=5", "node_outlet!"}, "raritan": {"power_address! power_on_delay=5", "node_outlet!"},
	"dli": {login, "outlet_id!"}, "amt": {"power_address! power_pass", ""}, "openbmc": {login, ""}, "wedge": {login, ""},
}

type powerField struct {
	name, initial string
	required, own bool
}

func (m *MAAS) powerFields(powerType string) []powerField {
	d := drivers[powerType]
	if powerType == "ipmi" && m.v37 {
		d.shared += " power_off_mode=hard"
	}
	var fields []powerField
	for i, list := range []string{d.shared, d.own} {
		for spec := range strings.FieldsSeq(list) {
			name, initial, _ := strings.Cut(spec, "=")
			name, required := strings.CutSuffix(name, "!")
			fields = append(fields, powerField{name, initial, required, i == 1})
		}
	}
	return fields
}

type powerSettings struct {
	powerType  string
	parameters map[string]string
}

func (mc *machine) powerSettings() powerSettings {
	parameters := map[string]string{}
	maps.Copy(parameters, mc.bmc.parameters)
	maps.Copy(parameters, mc.powerKeys)
	return powerSettings{mc.bmc.powerType, parameters}
}

func (c *call) givenPowerParameters() (map[string]string, error) {
	given := map[string]string{}
	if text := c.get("power_parameters"); text != "" {
		var values map[string]any
		if json.Unmarshal([]byte(text), &values) != nil {
			return nil, refuse(http.StatusBadRequest, "Failed to parse JSON power_parameters")
		}
		for key, value := range values {
			if given[key] = fmt.Sprint(value); key == "workaround_flags" {
				given[key] = strings.Trim(given[key], "[]")
			}
		}
	}
	for field := range c.values {
		if key, ok := strings.CutPrefix(field, "power_parameters_"); ok && key != "skip_check" {
			given[key] = strings.TrimSpace(c.get(field))
		}
	}
	return given, nil
}

// parsePower gives the power settings that the form asks for, over those of mc if there is one.
func (c *call) parsePower(mc *machine, problems fieldErrors) (powerSettings, error) {
	p := powerSettings{c.get("power_type"), map[string]string{}}
	if mc != nil && cmp.Or(p.powerType, mc.bmc.powerType) == mc.bmc.powerType {
		p = mc.powerSettings()
	}
	given, err := c.givenPowerParameters()
	if err != nil {
		return p, err
	}
	if _, ok := drivers[p.powerType]; !ok {
		problems.badChoice("power_type", p.powerType)
		return p, nil
	}
	for _, field := range c.powerFields(p.powerType) {
		if value, ok := given[field.name]; ok {
			p.parameters[field.name] = value
		}
		delete(given, field.name)
		if field.required && p.parameters[field.name] == "" {
			problems["power_parameters"] = []string{required}
		}
	}
	if len(given) > 0 && !c.flag("power_parameters_skip_check") {
		problems.add("power_parameters", "Unknown parameter(s): %s.", strings.Join(sortedKeys(given), ", "))
	}
	if name, choices := p.parameters["power_driver"], []string{"LAN", "LAN_2_0"}; name != "" && !slices.Contains(choices, name) {
		problems.add("power_parameters", "Power driver: %s", notOneOf("power_driver", name, choices))
	}
	if p.powerType == "redfish" && strings.Contains(p.parameters["power_address"], "/") {
		return p, refuse(http.StatusInternalServerError, "IPAddress() does not support netmasks or subnet prefixes! See documentation for details.")
	}
	return p, nil
}

// clashes says whether another IPMI record has this address and user, which MAAS's database does not allow.
func (m *MAAS) clashes(mc *machine, p powerSettings) bool {
	return p.powerType == "ipmi" && slices.ContainsFunc(m.byAddress[p.parameters["power_address"]], func(other *machine) bool {
		return (mc == nil || other.bmc != mc.bmc) && other.bmc.powerType == "ipmi" &&
			other.bmc.parameters["power_user"] == p.parameters["power_user"]
	})
}

// setPower stores power settings. An edit changes the BMC itself, and so every machine that shares it.
func (m *MAAS) setPower(mc *machine, p powerSettings) {
	next := &bmc{p.powerType, map[string]string{}}
	mc.powerKeys = map[string]string{}
	for _, field := range m.powerFields(p.powerType) {
		into := next.parameters
		if field.own {
			into = mc.powerKeys
		}
		into[field.name] = cmp.Or(p.parameters[field.name], field.initial)
	}
	if next.powerType == mc.bmc.powerType && maps.Equal(next.parameters, mc.bmc.parameters) {
		return
	}
	sharers := []*machine{mc}
	if next.powerType == mc.bmc.powerType && mc.bmc.address() != "" {
		sharers = filter(m.byAddress[mc.bmc.address()], func(other *machine) bool { return other.bmc == mc.bmc })
	}
	if twin := find(m.byAddress[next.address()], func(other *machine) bool {
		return other.bmc != mc.bmc && other.bmc.sameAs(next)
	}); twin != nil {
		next = twin.bmc
	}
	for _, sharer := range sharers {
		m.unindexAddress(sharer)
		if sharer.bmc = next; next.address() != "" {
			m.byAddress[next.address()] = append(m.byAddress[next.address()], sharer)
		}
	}
}

func (m *MAAS) unindexAddress(mc *machine) {
	address := mc.bmc.address()
	if m.byAddress[address] = without(m.byAddress[address], mc); len(m.byAddress[address]) == 0 {
		delete(m.byAddress, address)
	}
}

// powerJSON has keys that depend on the power type. All values are strings but for one list.
type powerJSON map[string]any

func (mc *machine) showPower() powerJSON {
	out := powerJSON{}
	for key, value := range mc.powerSettings().parameters {
		if out[key] = value; key == "workaround_flags" {
			out[key] = words(value)
		}
	}
	return out
}

func (c *call) readPowerParameters() (any, error) {
	if !c.isAdmin() {
		return nil, forbidden()
	}
	return c.mc.showPower(), nil
}

// listPowerParameters knows no filter but id, and ignores the others.
func (c *call) listPowerParameters() (any, error) {
	machines := c.machines
	if c.has("id") {
		machines = without(each(c.values["id"], func(id string) *machine { return c.byID[id] }), nil)
	}
	out := map[string]powerJSON{}
	for _, mc := range machines {
		out[mc.systemID] = mc.showPower()
	}
	return out, nil
}
