package request_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/handlers"
)

func TestRulesThatAreSlowToCompileAreRefused(t *testing.T) {
	member := func(where string) []api.Member { return []api.Member{{Match: &api.Match{Where: where}}} }
	for want, members := range map[string][]api.Member{
		"more than 16 deep":  member(`[1]` + strings.Repeat(`.map(x,{'a':x,'b':x})`, 60) + `.size() == 1`),
		"must be a constant": member(`[1].exists(x, machine.hostname.matches('\\pL{999}' + string(x)))`),
		"bytes in all":       slices.Repeat(member(strings.Repeat("1==1||", 600)+"true"), 30),
	} {
		_, err := handlers.Requests.Check(api.Request{Kind: api.KindAllocate, Members: members})
		if err == nil || err.Code != api.CodeInvalid || !strings.Contains(err.Message, want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
