package request_test

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/handlers"
	"github.com/maas-agent/maas-agent/internal/request"
)

// Stored digests outlive a release. If this fails, old intents that are sent again become conflicts.
func TestDigestIsPinned(t *testing.T) {
	const canonical = "[2:s2:ci{6:s5:count=2;s4:kinds6:deploys5:match{1:s4:tags[1:s3:ssds3:ttls2:7ds9:user_datas5:<é>\ns4:waits5:1m30s"
	want := fmt.Sprintf("%x", sha256.Sum256([]byte(canonical)))
	for _, body := range []string{
		`{"id":"a","kind":"deploy","count":2,"match":{"tags":["ssd"]},"ttl":"7d","wait":"90s","user_data":"<é>\n"}`,
		`{ "user_data": "\u003c\u00e9>\n", "wait": "1m30s", "ttl": "168h", "grow": false, "labels": {}, "match": {"tags": "ssd"}, "count": 2.0, "id": "a" }`,
	} {
		r, err := handlers.Requests.Parse(api.KindDeploy, []byte(body))
		if got := request.Digest("ci", r); err != nil || got != want {
			t.Errorf("%s: got %s, %v; want %s", body, got, err, want)
		}
	}
}

func TestDigestTellsContentApart(t *testing.T) {
	seen := map[string]string{}
	for _, text := range []string{
		"{kind: allocate}", "{kind: allocate, mark: false}", "{kind: allocate, labels: {a: bc}}", "{kind: allocate, labels: {ab: c}}",
		"{kind: deploy, allocation: a}", "{kind: deploy, allocation: a, match: {}}", "{kind: deploy, allocation: a, user_data: b}",
		"{kind: allocate, set: {interfaces: [{name: eth0}]}}", "{kind: allocate, set: {interfaces: [{name: eth0, links: []}]}}",
	} {
		for _, caller := range []string{"", "ci"} {
			digest := request.Digest(caller, read(t, text))
			if other, same := seen[digest]; same {
				t.Errorf("%s %s has the digest of %s", caller, text, other)
			}
			seen[digest] = caller + " " + text
		}
	}
}
