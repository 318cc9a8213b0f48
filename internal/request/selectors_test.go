package request_test

import (
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/handlers"
)

func TestABlankSelectorIsRefusedWhereItWouldWiden(t *testing.T) {
	for fields, field := range map[string]string{
		`"kind":"release","allocation":"a","machine":null`:                  "machine",
		`"kind":"release","allocation":"a","machine":{}`:                    "machine",
		`"kind":"release","allocation":"a","machine":{"hostname":null}`:     "machine",
		`"kind":"release","allocation":"","machine":{"hostname":"h"}`:       "allocation",
		`"kind":"power","state":"off","allocation":"a","machine":null`:      "machine",
		`"kind":"configure","set":{},"allocation":"a","machine":null`:       "machine",
		`"kind":"deploy","allocation":"a","machine":null`:                   "machine",
		`"kind":"deploy","allocation":"a","match":null`:                     "match",
		`"kind":"deploy","allocation":"a","members":null`:                   "members",
		`"kind":"deploy","count":1,"machine":null`:                          "machine",
		`"kind":"release","allocation":"a","match":null`:                    "match",
		`"kind":"allocate","match":null`:                                    "match",
		`"kind":"allocate","match":{"system_id":null}`:                      "match.system_id",
		`"kind":"allocate","match":{"pool":" "}`:                            "match.pool",
		`"kind":"allocate","match":{"tags":[]}`:                             "match.tags",
		`"kind":"allocate","match":{"where":""}`:                            "match.where",
		`"kind":"allocate","match":{"min_memory":null}`:                     "match.min_memory",
		`"kind":"allocate","members":[{},{"match":null}]`:                   "members[1].match",
		`"kind":"allocate","members":[{"match":{"hostname":""}}]`:           "members[0].match.hostname",
		`"kind":"release","allocation":"a","plan_digest":""`:                "plan_digest",
		`"kind":"retire","machine":{"hostname":"h"},"plan_digest":null`:     "plan_digest",
		`"kind":"apply","allocation":"a","count":1,"approve":[]`:            "approve",
		`"kind":"apply","allocation":"a","count":1,"approve":null`:          "approve",
		`"kind":"release","allocation":"a","approve":[]`:                    "",
		`"kind":"allocate","match":{},"plan_digest":null`:                   "",
		`"kind":"allocate","match":{}`:                                      "",
		`"kind":"allocate","count":2,"members":null,"allocation":null`:      "",
		`"kind":"deploy","match":{"min_memory":0},"machine":null`:           "",
		`"kind":"deploy","machine":{"hostname":"h"},"match":null`:           "",
		`"kind":"power","state":"on","machine":{"hostname":"h"},"ttl":null`: "",
	} {
		body := []byte(`{"id":"i",` + fields + `}`)
		_, refusal := handlers.Requests.Parse("", body)
		if (refusal == nil) != (field == "") || refusal != nil && (refusal.Code != api.CodeInvalid || refusal.Field != field) {
			t.Errorf("%s: got %v, want the field %q refused", body, refusal, field)
		}
		if _, err := handlers.Requests.ReadFile("intent.json", body); (err == nil) != (field == "") {
			t.Errorf("%s in a file: got %v", body, err)
		}
	}
}
