package config

import (
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/document"
)

// setting is one typed value, and where it was given.
type setting struct {
	value  any
	origin *document.Document
}

// layer holds the settings of one source, by dotted key.
type layer struct {
	settings map[string]setting
	// dir is what relative paths are relative to; "" is the working directory.
	dir, home string
}

func mistake(origin *document.Document, format string, args ...any) error {
	return origin.Locate(&api.Error{Message: fmt.Sprintf(format, args...)})
}

func (l *layer) readFile(path string) error {
	if path == "" {
		return nil
	}
	documents, err := document.ReadFile(path)
	if err != nil || len(documents) == 0 {
		return err
	}
	if len(documents) > 1 {
		return mistake(documents[1], "a config file must be one YAML document, and not a list")
	}
	l.dir = filepath.Dir(path)
	return l.readSection(root(), documents[0])
}

func (l *layer) readSection(section key, d *document.Document) error {
	if !d.Null() && d.Keys() == nil {
		return mistake(d, "must be an object of keys and values")
	}
	for _, name := range d.Keys() {
		if section.path == "" && name == policiesKey {
			continue
		}
		value := d.Field(name)
		k, err := section.child(name)
		switch {
		case err != nil:
			return mistake(value, "%v", err)
		case !k.isSection():
			err = l.put(k, value)
		case section.isNamed():
			// A caller with nothing but a name is still a caller.
			l.settings[k.path] = setting{value: map[string]any{}, origin: value}
			fallthrough
		default:
			err = l.readSection(k, value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *layer) readFlags(flags map[string]string) error {
	for _, dotted := range slices.Sorted(maps.Keys(flags)) {
		origin := "flag --" + strings.NewReplacer(".", "-", "_", "-").Replace(dotted)
		k, err := lookup(strings.Split(dotted, "."))
		if err != nil {
			return &document.Error{File: origin, Cause: err.Error()}
		}
		if err := l.putText(k, origin, flags[dotted]); err != nil {
			return err
		}
	}
	return nil
}

// putText takes the value of a variable or flag, where a list has commas between its items.
func (l *layer) putText(k key, origin, text string) error {
	if k.typ.Kind() != reflect.Slice {
		return l.put(k, document.Scalar(origin, text))
	}
	return l.put(k, document.List(origin, strings.FieldsFunc(text, func(r rune) bool { return r == ',' })))
}

func (l *layer) put(k key, d *document.Document) error {
	if d.Null() {
		return nil
	}
	target := reflect.New(k.typ)
	if err := d.Decode(target.Interface()); err != nil {
		return err
	}
	value := target.Elem().Interface()
	switch typed := value.(type) {
	case Secret:
		if k.inFile && typed == "" {
			return nil
		} else if k.inFile {
			value = secretFile(l.resolve(string(typed)))
		}
	case string:
		if value = strings.TrimSpace(typed); k.isPath() {
			value = l.resolve(typed)
		}
	case []string:
		for i := range typed {
			typed[i] = l.resolve(typed[i])
		}
	}
	if _, twice := l.settings[k.path]; twice {
		return mistake(d, "%s is given twice; give either the value or a file", k.path)
	}
	l.settings[k.path] = setting{value: value, origin: d}
	return nil
}

// resolve makes a path absolute.
func (l *layer) resolve(path string) string {
	path = strings.TrimSpace(path)
	if rest, found := strings.CutPrefix(path, "~/"); found && l.home != "" {
		return filepath.Join(l.home, rest)
	}
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	path = filepath.Join(l.dir, path)
	if absolute, err := filepath.Abs(path); err == nil {
		return absolute
	}
	return path
}
