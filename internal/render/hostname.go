package render

import (
	"errors"
	"fmt"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	maxLabel = 63
	maxName  = 253
	// maxRepeats ends the search when a template, such as one that cuts .Seq short, has no new names to give.
	maxRepeats = 1000
	// maxSearch is the most bytes that a hostname's template may make over one search.
	maxSearch = 32 * MaxOutput
)

// name is a rendered hostname. seq is 0 if the name does not depend on it.
type name struct {
	host, domain string
	seq          int
}

// checkHostname checks a hostname that is spelt out.
func checkHostname(text string) error {
	if text == "" || isTemplate(text) {
		return nil
	}
	_, err := splitName(text)
	return err
}

// chooseName finds the first free name that text gives.
func chooseName(text string, vars Vars, taken func(string) bool) (name, *api.Error) {
	if text == "" {
		return name{}, nil
	}
	nameFor, err := namer(text, vars)
	if err != nil {
		return name{}, invalid("hostname", err)
	}
	tried, repeats := map[string]bool{}, 0
	// Step 0 tries the number that the caller asked for.
	for step := 0; step <= MaxSeq && repeats < maxRepeats; step++ {
		seq := step
		if step == 0 {
			seq = max(vars.Seq, 1)
		}
		candidate, err := nameFor(seq)
		switch {
		case err != nil:
			return name{}, invalid("hostname", err)
		case tried[candidate.host]:
			repeats++
		case taken == nil || !taken(candidate.host):
			return candidate, nil
		case candidate.seq == 0:
			return name{}, noFreeName("choose another name, or number it with {{.Seq}}", "another machine is named "+candidate.host)
		}
		tried[candidate.host] = true
	}
	return name{}, noFreeName("use a template that gives more names", fmt.Sprintf("all %d names that the template gives are taken", len(tried)))
}

func noFreeName(hint, message string) *api.Error {
	err := model.Hinted(api.CodeWrongState, hint, "%s", message)
	err.Field = "hostname"
	return err
}

// namer parses text once, and returns what gives its name for each .Seq.
func namer(text string, vars Vars) (func(seq int) (name, error), error) {
	if !isTemplate(text) {
		return func(int) (name, error) { return splitName(text) }, nil
	}
	r, searched := renderer{vars: vars, naming: true}, 0
	template, err := r.parse(text)
	if err != nil {
		return nil, err
	}
	return func(seq int) (name, error) {
		if searched += len(text) + r.spent; searched > maxSearch {
			return name{}, errors.New("the template is too costly to search for a free name")
		}
		r.vars.Seq, r.spent, r.usedSeq = seq, 0, false
		rendered, err := r.execute(template)
		if err != nil {
			return name{}, err
		}
		result, err := splitName(hyphenate(rendered))
		if r.usedSeq {
			result.seq = seq
		}
		return result, err
	}, nil
}

// namePart prepares one printed value, which came from source, for a hostname.
func namePart(text, source string) (string, error) {
	if source != "" && !strings.ContainsFunc(text, isAlphanumeric) {
		return "", fmt.Errorf("%s is %.40q, which has no letter or digit for a hostname", source, text)
	}
	// A dot in a serial or an address does not start a domain.
	field, ofMachine := strings.CutPrefix(source, ".Machine.")
	if ofMachine && field != "FQDN" && field != "Domain" && !strings.HasPrefix(field, "Annotations.") {
		return strings.ReplaceAll(text, ".", " "), nil
	}
	return text, nil
}

func isAlphanumeric(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}

func isForeign(r rune) bool { return !isAlphanumeric(r) && r != '-' }

// hyphenate turns each run of characters that a hostname cannot have, with any
// hyphens next to it, into one hyphen.
func hyphenate(text string) string {
	labels := strings.Split(text, ".")
	for i, label := range labels {
		var words []string
		for word := range strings.FieldsFuncSeq(label, isForeign) {
			if word = strings.Trim(word, "-"); word != "" {
				words = append(words, word)
			}
		}
		labels[i] = strings.Join(words, "-")
	}
	return strings.Join(labels, ".")
}

func splitName(text string) (name, error) {
	text = strings.TrimSuffix(strings.TrimSpace(text), ".")
	if len(text) > maxName {
		return name{}, fmt.Errorf("%.40q… has %d characters, and a name with its domain may have %d", text, len(text), maxName)
	}
	for label := range strings.SplitSeq(text, ".") {
		switch {
		case text == "":
			return name{}, errors.New("the hostname comes out empty")
		case len(label) > maxLabel:
			return name{}, fmt.Errorf("%q has %d characters, and a hostname may have %d", label, len(label), maxLabel)
		case label == "", strings.ContainsFunc(label, isForeign), strings.Trim(label, "-") != label:
			return name{}, fmt.Errorf("%q is not a hostname, which has letters and digits, and hyphens between them", text)
		}
	}
	host, domain, _ := strings.Cut(strings.ToLower(text), ".")
	return name{host: host, domain: domain}, nil
}
