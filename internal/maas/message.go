package maas

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"html"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	maxMessage = 500
	hidden     = "[hidden]"
	// shortestPart is the least length at which a part of a secret is hidden by itself. Shorter ones are common words.
	shortestPart = 8
	// shortestInWord is the least length at which a secret is hidden within a word. Most words have a shorter one by chance.
	shortestInWord = 4
)

var (
	markup = regexp.MustCompile(`(?is)<(head|script|style)\b.*?</(head|script|style)>|<[^>]*>`)
	// logins finds the passwords that MAAS's power drivers repeat from what MAAS has stored.
	logins  = regexp.MustCompile(`(://[^/:@\s]*:)\S+(@)|(\s-P\s+)\S+`)
	encoded = regexp.MustCompile(`[A-Za-z0-9+/]{64,}=*`)
)

// secrets lists what must not come back in an error about r.
func (c *Client) secrets(r request) []string {
	secrets := []string{c.options.APIKey}
	parts := strings.Split(c.options.APIKey, ":")
	for name, values := range r.params {
		// Only a script knows which of its parameters are passwords.
		if (r.op == "commission" || r.op == "test") && !strings.HasSuffix(name, "ing_scripts") && len(r.params.Get(name)) >= shortestPart {
			secrets = append(secrets, values...)
		}
		if name != "user_data" && !model.SecretParameter(name) {
			continue
		}
		for _, value := range values {
			if plain, err := base64.StdEncoding.DecodeString(value); err == nil && name == "user_data" {
				secrets = append(secrets, value)
				value = string(plain)
			}
			secrets = append(secrets, value)
			parts = append(parts, strings.Split(value, "\n")...)
		}
	}
	for _, part := range parts {
		if part = strings.TrimSpace(part); len(part) >= shortestPart {
			secrets = append(secrets, part)
		}
	}
	return secrets
}

// scrub hides each secret, as it is and as URLs, Python and HTML quote it.
func scrub(text string, secrets []string) string {
	var spellings []string
	for _, secret := range secrets {
		if secret = strings.TrimSpace(secret); secret == "" || len(secret) > len(text) {
			continue
		}
		quoted := strconv.Quote(secret)
		python := strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(secret)
		for _, spelling := range []string{secret, url.QueryEscape(secret), html.EscapeString(secret), quoted[1 : len(quoted)-1], python} {
			if strings.Contains(text, spelling) {
				spellings = append(spellings, spelling)
			}
		}
	}
	// The longest first, or one secret within another would leave the rest of that one to be seen.
	slices.SortFunc(spellings, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs, short []string
	for _, spelling := range spellings {
		if len(spelling) < shortestInWord {
			short = append(short, spelling)
		} else {
			pairs = append(pairs, spelling, hidden)
		}
	}
	text = strings.NewReplacer(pairs...).Replace(text)
	for _, spelling := range slices.Compact(short) {
		text = hideAlone(text, spelling)
	}
	return encoded.ReplaceAllString(text, hidden)
}

// hideAlone hides a secret wherever no letter or digit is next to it.
func hideAlone(text, secret string) string {
	var clean strings.Builder
	for at := 0; at < len(text); at++ {
		if rest, found := strings.CutPrefix(text[at:], secret); found {
			before, _ := utf8.DecodeLastRuneInString(text[:at])
			after, _ := utf8.DecodeRuneInString(rest)
			if !unicode.In(before, unicode.Letter, unicode.Digit) && !unicode.In(after, unicode.Letter, unicode.Digit) {
				clean.WriteString(hidden)
				at += len(secret) - 1
				continue
			}
		}
		clean.WriteByte(text[at])
	}
	return clean.String()
}

// readable turns an error's body into one short line with no secret, and lists the fields that it is about.
func readable(body string, secrets []string) (text string, fields []string) {
	var byField map[string]json.RawMessage
	switch {
	case strings.HasPrefix(body, "<"):
		// Scrubbed first as well, since a secret can look like markup.
		text = html.UnescapeString(markup.ReplaceAllString(scrub(body, secrets), " "))
	case json.Unmarshal([]byte(body), &byField) == nil:
		fields = slices.Sorted(maps.Keys(byField))
		var lines []string
		for _, field := range fields {
			lines = append(lines, strings.TrimPrefix(field+": ", "__all__: ")+sentences(byField[field]))
		}
		text = strings.Join(lines, "; ")
	default:
		text = sentences([]byte(body))
	}
	return oneLine(scrub(text, secrets)), fields
}

// sentences reads a JSON string or list of strings, and leaves anything else as it is.
func sentences(data []byte) string {
	list := []string{""}
	if json.Unmarshal(data, &list[0]) != nil && json.Unmarshal(data, &list) != nil {
		return string(data)
	}
	return strings.Join(list, " ")
}

// oneLine makes MAAS's free text fit for a log line or a terminal.
func oneLine(text string) string {
	if strings.Contains(text, "@") || strings.Contains(text, "-P") {
		text = logins.ReplaceAllString(text, "$1$3"+hidden+"$2")
	}
	words := strings.FieldsFunc(strings.ToValidUTF8(text, "?"), func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) })
	text = strings.Join(words, " ")
	if len(text) > maxMessage {
		return strings.ToValidUTF8(text[:maxMessage], "") + "…"
	}
	return text
}
