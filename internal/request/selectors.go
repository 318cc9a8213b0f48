package request

import (
	"fmt"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/document"
)

// checkSelectors refuses a selector that is null or empty, as a script with an unset variable sends it,
// wherever the intent would reach more machines without it.
func (k Kinds) checkSelectors(r api.Request, d *document.Document) *api.Error {
	if selectors := k[r.Kind].Selectors; selectors != nil {
		for _, key := range selectors(r) {
			if blank(d.Field(key)) {
				return blankSelector(key)
			}
		}
	}
	if blank(d.Field("plan_digest")) && slices.Contains(k[r.Kind].Fields, "plan_digest") {
		return blankSelector("plan_digest")
	}
	if approve := d.Field("approve"); r.Kind == api.KindApply && approve != nil && len(approve.Items()) == 0 {
		return blankSelector("approve") // It would read as none, which holds no unprotected machine back.
	}
	if err := checkMatchValues(d.Field("match")); err != nil {
		return under("match", err)
	}
	for i, member := range d.Field("members").Items() {
		at := fmt.Sprintf("members[%d]", i)
		switch match := member.Field("match"); {
		case blank(member):
			return blankSelector(at)
		case r.Kind == api.KindApply && blank(member.Field("user_data")):
			return blankSelector(at + ".user_data")
		case r.Kind == api.KindApply && blank(member.Field("name")):
			return blankSelector(at + ".name")
		case blank(match):
			return blankSelector(at + ".match")
		default:
			if err := checkMatchValues(match); err != nil {
				return under(at+".match", err)
			}
		}
	}
	return nil
}

func checkMatchValues(match *document.Document) *api.Error {
	for _, key := range match.Keys() {
		field := match.Field(key)
		if items := field.Items(); len(items) == 0 || slices.ContainsFunc(items, blank) {
			return blankSelector(key)
		}
	}
	return nil
}

// blank reports whether a value is there, and is null or empty text.
func blank(value *document.Document) bool {
	var text string
	return value != nil && (value.Null() || value.Decode(&text) == nil && strings.TrimSpace(text) == "")
}

func blankSelector(field string) *api.Error {
	return hinted(invalid(field, "is empty"), "give it a value, or leave it out if that is what you mean")
}
