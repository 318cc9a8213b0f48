package policies

import (
	"fmt"

	"github.com/maas-agent/maas-agent/internal/document"
)

// Load reads the policies key of the config file, which may be "", and then
// the files that globs name, each glob's in order of name. A file holds a
// policies key or a bare list. A glob may match nothing, but a plain path must
// exist. An error names the file, the line and the cause.
func Load(configFile string, globs []string) (*List, error) {
	files, err := readFiles(configFile, globs)
	if err != nil {
		return nil, err
	}
	return parse(files)
}

func parse(files []file) (*List, error) {
	list := &List{}
	places := map[string]string{}
	for _, f := range files {
		items, err := f.items()
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			policy, err := decode(item)
			if err != nil {
				return nil, err
			}
			if err := list.add(policy, item); err != nil {
				if first, found := places[policy.Name]; found {
					err.Message += ", at " + first
				}
				return nil, item.Locate(err)
			}
			places[policy.Name] = fmt.Sprintf("%s:%d", f.path, item.Line())
		}
	}
	return list, nil
}

func decode(item *document.Document) (policy Policy, err error) {
	if err := item.Decode(&policy); err != nil {
		return policy, err
	}
	// A condition that was lost in an edit must not turn into one that matches every machine.
	if item.Field("when") != nil && policy.When == "" {
		return policy, item.Locate(invalid("when", "is empty; leave it out to match every machine"))
	}
	return policy, nil
}

// items returns each policy in the file, unread.
func (f file) items() ([]*document.Document, error) {
	documents, err := document.Read(f.path, []byte(f.content))
	if err != nil {
		return nil, err
	}
	var items []*document.Document
	for _, doc := range documents {
		switch {
		case f.isConfig:
			items = append(items, doc.Field("policies").Items()...)
		case doc.Field("policies") != nil:
			var onlyPolicies struct {
				Policies any `json:"policies"`
			}
			if err := doc.Decode(&onlyPolicies); err != nil {
				return nil, err
			}
			items = append(items, doc.Field("policies").Items()...)
		default:
			items = append(items, doc)
		}
	}
	return items, nil
}
