package changes

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// maxEntries bounds each list in a set, and with it the cost of matching rules to hardware.
const maxEntries = 256

// nameForm is the shape of one kind of name, with its rule in words.
type nameForm struct {
	pattern *regexp.Regexp
	rule    string
}

func form(pattern, rule string) nameForm {
	return nameForm{regexp.MustCompile("^(?:" + pattern + ")$"), rule}
}

var (
	hostnameForm   = form(`[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?`, "up to 63 letters, digits and inner hyphens; the domain goes in domain")
	poolForm       = form(`[\pL\pN_]([\pL\pN_ -]{0,254}[\pL\pN_-])?`, "letters, digits, spaces, - and _")
	tagForm        = form(`[\w-]{1,256}`, "letters, digits, - and _")
	deviceTagForm  = form(`[\w.:-]{1,255}`, "letters, digits, dots, colons, - and _")
	annotationForm = form(`[\w.-]{1,255}`, "letters, digits, dots, - and _")
	interfaceForm  = form(`[\w.:-]{1,15}`, "up to 15 letters, digits, dots, colons, - and _")
	deviceForm     = form(`\w[\w.+-]{0,63}`, "up to 64 letters, digits, dots, +, - and _")
)

// Check finds the first thing that is wrong with a set whatever the machine.
// The set may be one of several that are merged later, so its entries need not
// be whole, and a string that holds a template passes.
func Check(set api.Set) *api.Error {
	c := checker{}
	c.set(set)
	return c.err
}

// checker keeps the first fault that it finds.
type checker struct {
	// final says that the set is merged and rendered.
	final bool
	err   *api.Error
}

func invalid(field, format string, args ...any) *api.Error {
	return at(field, model.Errorf(api.CodeInvalid, format, args...))
}

func at(field string, err *api.Error) *api.Error {
	err.Field = field
	return err
}

func item(field string, index int) string { return fmt.Sprintf("%s[%d]", field, index) }

func (c *checker) failIf(wrong bool, field, format string, args ...any) {
	if wrong && c.err == nil {
		c.err = invalid(field, format, args...)
	}
}

func (c *checker) template(text string) bool { return !c.final && strings.Contains(text, "{{") }

// given says that text has a value that can be judged now.
func (c *checker) given(text string) bool { return text != "" && !c.template(text) }

func (c *checker) name(field, text string, form nameForm) {
	c.failIf(c.given(text) && !form.pattern.MatchString(text), field, "%.80q is not a valid name: use %s", text, form.rule)
}

func (c *checker) needed(field, text string, form nameForm) {
	c.failIf(text == "", field, "a name is needed")
	c.name(field, text, form)
}

func (c *checker) oneOf(field, text string, choices ...string) {
	c.failIf(c.given(text) && !slices.Contains(choices, text), field, "%.80q is not one of %s", text, strings.Join(choices, ", "))
}

func (c *checker) between(field string, value *int, low, high int) {
	if value != nil {
		c.failIf(*value < low || *value > high, field, "%d is not between %d and %d", *value, low, high)
	}
}

// once refuses a value that seen already holds, and adds it.
func (c *checker) once(seen map[string]bool, field, text, format string) {
	if c.given(text) {
		c.failIf(seen[text], field, format, text)
		seen[text] = true
	}
}

func (c *checker) short(field string, length int) {
	c.failIf(length > maxEntries, field, "%d entries are more than the limit of %d", length, maxEntries)
}

// deviceTags checks those of an interface or a disk.
func (c *checker) deviceTags(field string, tags []string) {
	c.short(field, len(tags))
	for i, tag := range tags {
		c.needed(item(field, i), tag, deviceTagForm)
	}
}

func (c *checker) set(set api.Set) {
	c.name("hostname", set.Hostname, hostnameForm)
	c.name("pool", set.Pool, poolForm)
	c.failIf(set.Description != nil && strings.ContainsRune(*set.Description, 0), "description", "MAAS cannot store a NUL character")
	c.kernelOpts(model.Deref(set.KernelOpts))
	c.short("tags", len(set.Tags))
	c.short("remove_tags", len(set.RemoveTags))
	c.short("annotations", len(set.Annotations))
	c.short("interfaces", len(set.Interfaces))
	if c.err != nil {
		return
	}
	for i, tag := range set.Tags {
		c.needed(item("tags", i), tag, tagForm)
	}
	for i, tag := range set.RemoveTags {
		c.needed(item("remove_tags", i), tag, tagForm)
		c.failIf(!c.final && slices.Contains(set.Tags, tag), item("remove_tags", i), "%.80q is in tags too", tag)
	}
	for _, key := range slices.Sorted(maps.Keys(set.Annotations)) {
		field := fmt.Sprintf("annotations.%.80s", key)
		c.needed(field, key, annotationForm)
		c.failIf(key == "op", field, "MAAS's API cannot store the key op")
		c.failIf(strings.ContainsRune(set.Annotations[key], 0), field, "MAAS cannot store a NUL character")
	}
	c.interfaces(set.Interfaces)
	if set.Storage != nil {
		c.storage(*set.Storage)
	}
}
