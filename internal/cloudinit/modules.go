package cloudinit

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	finalModules    = "cloud_final_modules"
	phoneHomeModule = "phone_home"
)

// setting is the value that one part gives a top-level key.
type setting struct {
	// value is nil where it cannot be known before the machine boots.
	value *yaml.Node
	// conditional says that cloud-init may not see it.
	conditional bool
}

// settings finds a top-level key in the part.
func (p part) settings(key string) []setting {
	// Parsing is slow for a long mapping, and most data never mentions the key.
	if !bytes.Contains(p.data, []byte(key)) {
		return nil
	}
	if p.mediaType == typePatch {
		if regexp.MustCompile(`"/` + key + `["/]|"` + key + `"\s*:`).Match(p.data) {
			return []setting{{conditional: true}}
		}
		return nil
	}
	isTemplate := p.mediaType == typeJinja
	conditional := isTemplate && (bytes.Contains(p.data, []byte("{%")) || bytes.Contains(p.data, []byte("{#")))
	var keys map[string]yaml.Node
	if !conditional && yaml.Unmarshal(p.data, &keys) == nil {
		value, found := keys[key]
		if !found {
			return nil
		} else if !isTemplate {
			return []setting{{value: &value}}
		}
	}
	// A template is not YAML yet, and cloud-init allows repeated keys, so each mention is read alone.
	block := regexp.MustCompile(`(?m)^(?:\{%.*?%\})*(["']?` + key + `["']?[ \t]*:.*(?:\n(?:[-\]#\s{].*)?$)*)`)
	var found []setting
	for _, match := range block.FindAllSubmatch(p.data, -1) {
		s := setting{conditional: conditional || !isTemplate}
		text := trailingTags.ReplaceAll(match[1], nil)
		if clear(keys); !templateTag.Match(text) && yaml.Unmarshal(text, &keys) == nil {
			s.value = new(keys[key])
		}
		found = append(found, s)
	}
	if _, parsed := keys[key]; parsed && found == nil {
		return []setting{{conditional: true}}
	}
	return found
}

var (
	templateTag  = regexp.MustCompile(`\{[{%#]`)
	trailingTags = regexp.MustCompile(`(\n\{%.*%\}\s*)+$`)
	mergeKey     = regexp.MustCompile(`merge_(how|type)`)
)

// module is an entry of a list of modules: a name, [name, frequency, arguments…] or {name: …}.
type module = any

// modules returns false if the value is unknown or no list. Null is an empty list.
func (s setting) modules() (list []module, ok bool) {
	ok = s.value != nil && s.value.Decode(&list) == nil
	return list, ok
}

func (s setting) callsHome() bool {
	list, _ := s.modules()
	return slices.ContainsFunc(list, func(m module) bool { return moduleName(m) == phoneHomeModule })
}

// moduleName gives the one spelling of the several that cloud-init takes.
func moduleName(m module) string {
	switch entry := m.(type) {
	case []any:
		if len(entry) > 0 {
			return moduleName(entry[0])
		}
	case map[string]any:
		return moduleName(entry["name"])
	case string:
		return strings.TrimPrefix(strings.TrimSuffix(strings.ReplaceAll(strings.TrimSpace(entry), "-", "_"), ".py"), "cc_")
	}
	return ""
}

// modulesForCall returns the cloud_final_modules with which the call is made
// after the user's data has run, or nil if the data needs no change.
func modulesForCall(parts []part) ([]module, error) {
	// lists are those that may have a share in the merged list.
	var lists []setting
	for _, p := range parts {
		if p.settings(phoneHomeModule) != nil {
			return nil, invalid("user_data has its own phone_home, and cloud-init makes only one such call",
				"make your call from runcmd, or use wait_for: deployed")
		}
		for _, key := range []string{"cloud_init_modules", "cloud_config_modules"} {
			if slices.ContainsFunc(p.settings(key), setting.callsHome) {
				return nil, invalid("user_data has phone_home in "+key+", so the call would come before cloud-init has finished",
					"move it to "+finalModules+", or use wait_for: deployed")
			}
		}
		for _, list := range p.settings(finalModules) {
			if !list.conditional && p.mergeType == "" && !mergeKey.Match(p.data) {
				lists = nil
			}
			lists = append(lists, list)
		}
	}
	if !slices.ContainsFunc(lists, func(s setting) bool { return !s.callsHome() }) {
		return nil, nil
	}
	list, ok := lists[0].modules()
	if !ok || len(lists) > 1 || lists[0].conditional {
		return nil, invalid("user_data sets "+finalModules+" in a way that may leave out phone_home, so cloud-init might never call",
			"give "+finalModules+" once, as a plain list, or use wait_for: deployed")
	}
	// As in cloud-init's own list, the call comes last but for the goodbye and the reboot.
	at := len(list)
	for at > 0 && slices.Contains([]string{"final_message", "power_state_change"}, moduleName(list[at-1])) {
		at--
	}
	return slices.Insert(list, at, module("phone-home")), nil
}
