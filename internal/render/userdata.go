package render

import (
	"regexp"

	"github.com/maas-agent/maas-agent/api"
)

// quoted is how an error repeats part of a template.
var quoted = regexp.MustCompile("\"(?:[^\"\\\\]|\\\\.)*\"?|`[^`]*`?|\\B'(?:[^'\\\\]|\\\\.)*'?")

// UserData renders user data that is a template.
func UserData(text string, vars Vars) (string, *api.Error) {
	return userData(&renderer{vars: vars, long: true}, text)
}

// CheckUserData refuses a template that could not be rendered for any machine.
func CheckUserData(text string) *api.Error {
	_, err := userData(&renderer{vars: Vars{Seq: 1}, long: true, checking: true}, text)
	return err
}

func userData(r *renderer, text string) (string, *api.Error) {
	rendered, err := r.render(text)
	if err == nil {
		return rendered, nil
	}
	failure := invalid("user_data", err)
	failure.Message = "user_data: " + quoted.ReplaceAllString(failure.Message, `"…"`) // It is a secret.
	return "", failure
}
