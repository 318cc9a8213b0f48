package render_test

import (
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/internal/render"
)

func TestAMistakeInUserDataRepeatsNoneOfItsText(t *testing.T) {
	for _, text := range []string{
		`{{.Member | default 'hunter2'}}`, `{{"hunter2" 1}}`, "{{`hunter2` 1}}", `{{hunter2}}`, `{{$hunter2}}`, `{{add "hunter2" 1}}`,
		`{{1hunter2}}`, `{{end hunter2}}`, `{{.Member"hunter2"}}`, `{{define "hunter2"}}`, `{{print 'a\' "hunter2" hunter2'}}`,
	} {
		failure := render.CheckUserData("#!/bin/sh\n" + text)
		if failure == nil || strings.Contains(failure.Error(), "hunter2") {
			t.Errorf("%s gave %v", text, failure)
		}
	}
}
