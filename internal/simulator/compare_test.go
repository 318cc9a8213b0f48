package simulator

import (
	"cmp"
	"fmt"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// idMap maps a kind of thing, then its id in a recording, to its id in the simulator.
type idMap map[string]map[string]string

func (m idMap) lookUp(kind, recorded string) string { return cmp.Or(m[kind][recorded], recorded) }

func (m idMap) learn(kind, recorded, simulated string) {
	if m[kind] == nil {
		m[kind] = map[string]string{}
	}
	m[kind][recorded] = simulated
}

func (m idMap) path(path string) string {
	segments := strings.Split(path, "/")
	for i := 1; i < len(segments); i++ {
		if kind := strings.Replace(segments[i-1], "nodes", "machines", 1); kind != "vlans" || i == 5 { // else it is a VID
			segments[i] = m.lookUp(kind, segments[i])
		}
	}
	return strings.Join(segments, "/")
}

var fieldKinds = map[string]string{
	"parent": "interfaces", "parents": "interfaces", "vlan": "vlans", "subnet": "subnets", "id": "links", "link_id": "links",
	"block_devices": "blockdevices", "root_device": "blockdevices", "after": "events", "before": "events",
	"cache_device": "blockdevices", "backing_device": "blockdevices", "cache_partition": "partition", "backing_partition": "partition",
	"cache_set": "bcache-cache-set",
}

func (m idMap) values(recorded url.Values, isQuery bool) url.Values {
	out := url.Values{}
	for key, values := range recorded {
		out[key] = each(values, func(value string) string {
			if key == "id" && isQuery || fieldKinds[key] == "" {
				return m.lookUp("machines", value)
			}
			return m.lookUp(fieldKinds[key], value)
		})
	}
	return out
}

// comparison holds a simulated reply to a recorded one. Every key and every type must agree, and so must every
// value that is not random or a fact of the recorded hardware.
type comparison struct {
	ids         idMap
	refused     bool // the strings are error messages
	differences []string
}

// Only some of the recorded servers turned netboot off, as a real one does when it has installed.
var typeOnly = strings.Fields("netboot id uuid resource_uri created link_id device_id fabric_id primary_rack last_sync next_sync " +
	"current_commissioning_result_id current_testing_result_id current_installation_result_id " +
	"serial id_path model vendor product firmware_version certificate key constraints_by_type")

// notInResults are the fields of test results that the agent does not read, and the simulator leaves out.
var notInResults = strings.Fields("updated started ended last_ping runtime starttime endtime estimated_runtime script_id script_revision_id " +
	"stdout stderr result argument_format url level secret")

var (
	generatedName = regexp.MustCompile(`\b(` + strings.Join(adjectives, "|") + `)-[a-z]+\b`)
	wordPair      = regexp.MustCompile(`^[a-z]+-[a-z]+$`)
	word          = regexp.MustCompile(`[\w-]+`)
	number        = regexp.MustCompile(`\d+`)
	// Which script fails, the number of a NIC's own fabric, a generated MAC and a DHCP lease are all chance.
	chance = regexp.MustCompile(`[\w-]+ failed$|^fabric-[1-9]\d*$|^52:54:[1-9a-f].:.*|^52:54:0[1-9a-f].*|^52:54:00:(aa|cc).*|^198\.51\.100\.2([0-4]\d|50)$`)
)

func (c *comparison) differ(path string, got, want any) {
	c.differences = append(c.differences, fmt.Sprintf("%s: got %.200s, want %.200s", path, fmt.Sprint(got), fmt.Sprint(want)))
}

func (c *comparison) equal(path string, got, want any) {
	if got != want {
		c.differ(path, got, want)
	}
}

func (c *comparison) value(path, key string, got, want any) {
	if reflect.TypeOf(got) != reflect.TypeOf(want) {
		c.differ(path, got, want)
		return
	}
	if slices.Contains(typeOnly, key) {
		if object, ok := want.(map[string]any); ok {
			c.equal(path, fmt.Sprint(sortedKeys(got.(map[string]any))), fmt.Sprint(sortedKeys(object)))
		}
		return
	}
	switch want := want.(type) {
	case map[string]any:
		c.object(path, key, got.(map[string]any), want)
	case []any:
		c.list(path, key, got.([]any), want)
	case string:
		c.text(path, key, got.(string), want)
	default:
		c.equal(path, got, want)
	}
}

func (c *comparison) object(path, key string, got, want map[string]any) {
	c.learn(key, got, want)
	if key == "results" || key == "parameters" || want["type_name"] == "Testing" || want["argument_format"] != nil {
		for _, name := range notInResults {
			delete(want, name)
		}
	}
	seen := map[string]bool{}
	for name, wanted := range want {
		name = c.ids.lookUp("machines", name)
		value, ok := got[name]
		if seen[name] = true; !ok {
			c.differ(path+"."+name, "nothing", wanted)
			continue
		}
		c.value(path+"."+name, name, value, wanted)
	}
	for name, value := range got {
		if !seen[name] {
			c.differ(path+"."+name, value, "nothing")
		}
	}
}

func (c *comparison) learn(key string, got, want map[string]any) {
	kind := key
	if uri, ok := want["resource_uri"].(string); ok {
		segments := strings.Split(strings.Trim(uri, "/"), "/")
		kind = segments[len(segments)-2]
	}
	if want["cache_mode"] != nil { // a new bcache has no resource_uri
		kind = "bcache"
	}
	if want["id"] != nil {
		c.ids.learn(kind, fmt.Sprint(want["id"]), fmt.Sprint(got["id"]))
	}
	if id := fmt.Sprint(want["system_id"]); kind == "machines" && c.ids[kind][id] == "" {
		c.ids.learn(kind, id, fmt.Sprint(got["system_id"]))
	}
	if name := fmt.Sprint(got["hostname"]); generatedName.MatchString(name) && wordPair.MatchString(fmt.Sprint(want["hostname"])) {
		c.ids.learn("names", fmt.Sprint(want["hostname"]), name)
	}
}

func (c *comparison) list(path, key string, got, want []any) {
	if len(got) != len(want) {
		c.differ(path+" length", len(got), len(want))
		return
	}
	if key != "events" && key != "links" { // in most lists of small things the order is chance
		order := func(a, b any) int { return cmp.Compare(sortKey(a), sortKey(b)) }
		slices.SortStableFunc(got, order)
		slices.SortStableFunc(want, order)
	}
	for i := range want {
		c.value(fmt.Sprintf("%s[%d]", path, i), key, got[i], want[i])
	}
}

func sortKey(item any) string {
	object, _ := item.(map[string]any)
	switch {
	case object["vid"] != nil:
		return fmt.Sprint(object["fabric"], object["vid"])
	case object["cidr"] != nil:
		return fmt.Sprint(object["cidr"])
	case object["mount_point"] != nil:
		return fmt.Sprint(object["mount_point"])
	case object == nil:
		return fmt.Sprint(item)
	}
	return ""
}

func (c *comparison) text(path, key, got, want string) {
	switch {
	case key == "description" && strings.HasPrefix(want, "Backward compat"):
	case strings.HasSuffix(key, "_uri") && strings.Contains(want, "/events/"):
		sorted := func(uri string) string {
			parts := strings.Split(uri, "&")
			slices.Sort(parts)
			return strings.Join(parts, "&")
		}
		c.message(path, sorted(got), sorted(want))
	case c.refused:
		c.message(path, got, want)
	default:
		c.equal(path, chance.ReplaceAllString(simulated(got), "?"), chance.ReplaceAllString(simulated(c.translate(want)), "?"))
	}
}

// simulated cuts off what a BMC is supposed to have said.
func simulated(text string) string {
	if head, _, _ := strings.Cut(text, " - "); strings.HasSuffix(strings.TrimSuffix(text, "."), "(simulated)") {
		return strings.TrimPrefix(head, text)
	}
	return text
}

func (c *comparison) translate(recorded string) string {
	return word.ReplaceAllStringFunc(recorded, func(w string) string { return c.ids.lookUp("names", c.ids.lookUp("machines", w)) })
}

// message compares an error's wording, up to any list of choices or constraints, and apart from its numbers.
func (c *comparison) message(path, got, want string) {
	plain := func(text string) string {
		for _, list := range []string{"should be one of", "matches constraints", "any rack controller", "valid settings are"} {
			text, _, _ = strings.Cut(text, list)
		}
		return number.ReplaceAllString(simulated(text), "N")
	}
	if want == "" || simulated(want) != "" {
		c.equal(path, plain(got), plain(c.translate(want)))
	}
}
