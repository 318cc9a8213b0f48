package render_test

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/document"
	"github.com/maas-agent/maas-agent/internal/render"
)

func readSet(t *testing.T, yaml string) (set api.Set) {
	t.Helper()
	documents, err := document.Read("set", []byte(yaml))
	if err == nil {
		err = documents[0].Decode(&set)
	}
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func TestMerge(t *testing.T) {
	for name, sets := range map[string][]string{
		"later values win":       {`{pool: a, zone: z, description: d}`, `{pool: b, description: ""}`, `{pool: b, zone: z, description: ""}`},
		"tags add up":            {`{tags: [a, b]}`, `{tags: [b, c]}`, `{tags: [a, b, c]}`},
		"later removal wins":     {`{tags: [a, b]}`, `{remove_tags: [a]}`, `{tags: [b], remove_tags: [a]}`},
		"later tag wins":         {`{tags: [a]}`, `{remove_tags: [a, b]}`, `{tags: [a]}`, `{tags: [a], remove_tags: [b]}`},
		"annotations by key":     {`{annotations: {a: x, b: y}}`, `{annotations: {b: "", c: z}}`, `{annotations: {a: x, b: "", c: z}}`},
		"storage replaces":       {`{storage: {layout: lvm, disks: [{name: sda}]}}`, `{storage: {layout: flat}}`, `{}`, `{storage: {layout: flat}}`},
		"later domain wins":      {`{hostname: 'w{{.Seq}}.a.test'}`, `{domain: b.test}`, `{hostname: 'w{{.Seq}}', domain: b.test}`},
		"later dotted name wins": {`{domain: b.test}`, `{hostname: w.a.test}`, `{hostname: w.a.test}`},
		"a field is no domain":   {`{domain: b.test}`, `{hostname: 'w{{.Seq}}'}`, `{hostname: 'w{{.Seq}}', domain: b.test}`},
		"interfaces by name": {
			`{interfaces: [{name: bond0, type: bond, parents: [a, b], mtu: 1500, links: [{subnet: s}]}, {name: a, links: [{subnet: s}]}]}`,
			`{interfaces: [{name: c}, {name: a, links: []}, {name: bond0, mtu: 9000}]}`,
			`{interfaces: [{name: bond0, type: bond, parents: [a, b], mtu: 9000, links: [{subnet: s}]}, {name: a, links: []}, {name: c}]}`,
		},
		"an unnamed VLAN is PARENT.VID": {
			`{interfaces: [{type: vlan, parents: [a], vid: 100}]}`,
			`{interfaces: [{name: a.100, mtu: 9000}, {type: vlan, parents: [a], vid: 200}]}`,
			`{interfaces: [{name: a.100, type: vlan, parents: [a], vid: 100, mtu: 9000}, {type: vlan, parents: [a], vid: 200}]}`,
		},
		"another type replaces": {
			`{interfaces: [{name: up, type: bond, bond_mode: 802.3ad}]}`, `{interfaces: [{name: up, type: bridge}]}`, `{interfaces: [{name: up, type: bridge}]}`,
		},
		"nameless NICs stay apart": {
			`{interfaces: [{match: {tag: a}}]}`, `{interfaces: [{match: {tag: b}}]}`, `{interfaces: [{match: {tag: a}}, {match: {tag: b}}]}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			var layers []api.Set
			for _, text := range sets[:len(sets)-1] {
				layers = append(layers, readSet(t, text))
			}
			before, _ := json.Marshal(layers)
			if diff := cmp.Diff(readSet(t, sets[len(sets)-1]), render.Merge(layers...)); diff != "" {
				t.Error(diff)
			}
			if after, _ := json.Marshal(layers); string(after) != string(before) {
				t.Errorf("the arguments became %s", after)
			}
		})
	}
}

// fill gives every field a value, with text for each string.
func fill(v reflect.Value, text string) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(text)
	case reflect.Int:
		v.SetInt(1)
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), text)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), text)
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.ValueOf(text), reflect.ValueOf(text).Convert(v.Type().Elem()))
	case reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i), text)
		}
	}
}

func fullSet(text string) (set api.Set) {
	fill(reflect.ValueOf(&set).Elem(), text)
	set.RemoveTags[0] += "-old"
	return set
}

func TestMergeKnowsEveryField(t *testing.T) {
	bare := api.Set{Interfaces: []api.Interface{{Name: "a"}}}
	for _, merged := range []api.Set{render.Merge(bare, fullSet("a")), render.Merge(fullSet("a"), bare)} {
		if diff := cmp.Diff(fullSet("a"), merged); diff != "" {
			t.Error(diff)
		}
	}
}
