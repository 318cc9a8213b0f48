package simulator

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
)

type tagJSON struct {
	Name          string `json:"name"`
	Definition    string `json:"definition"`
	Comment       string `json:"comment"`
	KernelOptions string `json:"kernel_opts"`
	ResourceURI   string `json:"resource_uri"`
}

var tagName = regexp.MustCompile(`^[\w-]{1,256}$`)

func (m *MAAS) findTag(name string) *tagJSON {
	return find(m.tags, func(t *tagJSON) bool { return t.Name == name })
}

func (m *MAAS) addTag(t tagJSON) tagJSON {
	t.ResourceURI = uri("tags/%s/", t.Name)
	m.tags = append(m.tags, &t)
	return t
}

func onTag(h func(*call, *tagJSON) (any, error)) handler {
	return func(c *call) (any, error) {
		if t := c.findTag(c.args[0]); t != nil {
			return h(c, t)
		}
		return nil, notFound("Tag")
	}
}

func (c *call) listTags() (any, error) {
	return each(c.tags, func(t *tagJSON) tagJSON { return *t }), nil
}

// createTag keeps a definition but never evaluates it, and checks only its brackets.
func (c *call) createTag() (any, error) {
	name, definition := c.get("name"), c.get("definition")
	if err := checkName(name, tagName, "Tag", c.findTag(name) != nil); err != nil {
		return nil, err
	}
	if strings.Count(definition, "[") != strings.Count(definition, "]") {
		return nil, invalid("definition", "Invalid xpath expression: Invalid expression")
	}
	return c.addTag(tagJSON{Name: name, Definition: definition, Comment: c.get("comment"), KernelOptions: c.get("kernel_opts")}), nil
}

func (c *call) updateTag(t *tagJSON) (any, error) {
	for field, value := range map[string]*string{"comment": &t.Comment, "kernel_opts": &t.KernelOptions} {
		if c.has(field) {
			*value = c.get(field)
		}
	}
	return *t, nil
}

// kernelOptions are the site's, then those of the machine's tags by name.
func (m *MAAS) kernelOptions(mc *machine) string {
	options := []string{m.siteKernelOptions}
	for _, name := range slices.Sorted(slices.Values(mc.tags)) {
		if t := m.findTag(name); t != nil {
			options = append(options, t.KernelOptions)
		}
	}
	return strings.Join(without(options, ""), " ")
}

func (c *call) deleteTag(t *tagJSON) (any, error) {
	c.tags = without(c.tags, t)
	for _, mc := range c.machines {
		mc.tags = without(mc.tags, t.Name)
	}
	return nil, nil
}

func (c *call) taggedMachines(t *tagJSON) (any, error) {
	return each(filter(c.machines, func(mc *machine) bool { return c.sees(mc) && slices.Contains(mc.tags, t.Name) }), c.show), nil
}

// updateTagged counts the machines that it found, whether or not they changed. Locks do not stop it.
func (c *call) updateTagged(t *tagJSON) (any, error) {
	if !c.isAdmin() && c.v37 {
		return nil, forbidden()
	} else if !c.isAdmin() {
		return nil, refuse(http.StatusForbidden, "Must be a superuser or supply a rack_controller")
	}
	var counts struct {
		Added   int `json:"added"`
		Removed int `json:"removed"`
	}
	for _, id := range c.values["add"] {
		if mc := c.byID[id]; mc != nil {
			if c.mc = mc; !slices.Contains(mc.tags, t.Name) {
				mc.tags = append(mc.tags, t.Name)
			}
			counts.Added++
		}
	}
	for _, id := range c.values["remove"] {
		if mc := c.byID[id]; mc != nil {
			c.mc, mc.tags = mc, without(mc.tags, t.Name)
			counts.Removed++
		}
	}
	return counts, nil
}
