package generate

import (
	"encoding/json"
	"strconv"
	"strings"

	"github.com/invopop/jsonschema"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/request"
	"github.com/maas-agent/maas-agent/policies"
)

// refine adds what the Go types do not say: choices, patterns and limits.
func refine(definitions jsonschema.Definitions) {
	kind := enum(request.Choices("kind")...)
	rules := map[string]*jsonschema.Schema{
		"Request.id":               name(),
		"Request.allocation":       name(),
		"Request.intent":           name(),
		"Request.count":            between(1, request.MaxCount),
		"Request.priority":         between(-request.MaxPriority, request.MaxPriority),
		"Request.max_replacements": between(0, request.MaxReplacements),
		"Request.members":          {MinItems: new(uint64(1)), MaxItems: new(uint64(request.MaxCount))},
		"Request.labels":           {MaxProperties: new(uint64(request.MaxLabels))},
		"Member.name":              name(),
		"BMC.type":                 suggest(model.PowerTypes()...),
		"BMC.credentials":          name(),

		"Interface.type":                  suggest("physical", "bond", "vlan", "bridge"),
		"Interface.bond_mode":             suggest("balance-rr", "active-backup", "balance-xor", "broadcast", "802.3ad", "balance-tlb", "balance-alb"),
		"Interface.bond_lacp_rate":        suggest("slow", "fast"),
		"Interface.bond_xmit_hash_policy": suggest("layer2", "layer2+3", "layer3+4", "encap2+3", "encap3+4"),
		"Interface.bridge_type":           suggest("standard", "ovs"),
		"Link.mode":                       suggest("auto", "dhcp", "static", "link_up"),
		"Storage.layout":                  suggest("blank", "flat", "lvm", "bcache", "vmfs6", "vmfs7", "custom"),
		"Bcache.cache_mode":               suggest("writethrough", "writeback", "writearound"),
		"DiskMatch.pick":                  suggest("smallest", "largest"),
		"RAID.level":                      suggest(0, 1, 5, 6, 10),

		"Policy.name":    name(),
		"Policy.trigger": enum(policies.Discovered, policies.Ready, policies.Allocate, policies.ExternalAllocate),

		"Config.site":  name(),
		"Log.level":    enum("debug", "info", "warn", "error"),
		"Log.format":   enum("text", "json"),
		"Caller.kinds": oneOrList(kind),

		"Receiver.format": enum(config.FormatCloudEvents, config.FormatSlack),
	}
	if r := definitions["Request"]; r != nil {
		for field := range r.Properties.KeysFromOldest() {
			if choices := request.Choices(field); choices != nil {
				rules["Request."+field] = enum(choices...)
			}
		}
	}
	if policy := definitions["Policy"]; policy != nil {
		policy.Required = []string{"name", "trigger"}
	}
	for place, rule := range rules {
		typeName, field, _ := strings.Cut(place, ".")
		if definition := definitions[typeName]; definition != nil {
			definition.Properties.Value(field).AllOf = []*jsonschema.Schema{rule}
		}
	}
}

func ref(definition string) *jsonschema.Schema {
	return &jsonschema.Schema{Ref: "#/$defs/" + definition}
}

func name() *jsonschema.Schema { return &jsonschema.Schema{Pattern: api.NamePattern} }

func between(least, most int) *jsonschema.Schema {
	return &jsonschema.Schema{Minimum: json.Number(strconv.Itoa(least)), Maximum: json.Number(strconv.Itoa(most))}
}

func enum[T any](values ...T) *jsonschema.Schema {
	s := new(jsonschema.Schema)
	for _, value := range values {
		s.Enum = append(s.Enum, value)
	}
	return s
}

// suggest has editors complete the values of a field that also takes a template or another spelling.
func suggest[T any](values ...T) *jsonschema.Schema {
	return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{enum(values...), {Type: "string"}}}
}
