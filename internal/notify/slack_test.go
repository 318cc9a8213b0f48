package notify

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
)

func (p post) message() (message slackMessage) {
	_ = json.Unmarshal([]byte(p.body), &message)
	return message
}

func TestAStormIsFoldedAndNothingIsLost(t *testing.T) {
	run(t, func(r *rig) {
		r.start(config.FormatSlack, "slack")
		for i := range 600 {
			r.fail(fmt.Sprint("job-", i))
			r.publish(fmt.Sprint("unwanted-", i), "intent.progress", api.Intent{})
			time.Sleep(200 * time.Millisecond)
		}
		posts, total := r.after(time.Minute), 0
		for _, p := range posts {
			count, _ := strconv.Atoi(regexp.MustCompile(`^Site lab: (\d+) events`).FindStringSubmatch(p.message().Text)[1])
			total += count
		}
		r.same([]int{total, len(posts)}, []int{600, messagesAtOnce + int(2*time.Minute/messageEvery)})

		// What piles up while Slack refuses is one message too, in which a rare event is not buried.
		r.with(func() {
			r.answer = func(w http.ResponseWriter, _ *http.Request) error { w.WriteHeader(http.StatusBadGateway); return nil }
		})
		for i := range 100 {
			r.fail(fmt.Sprint("late-", i))
			r.after(time.Second)
		}
		r.publish("rare", "agent.maas_unreachable", api.Health{Agent: "one"})
		r.after(time.Minute)
		r.with(func() { r.answer, r.posts = nil, nil })
		posts = r.after(time.Hour)
		r.same(len(posts), 1)
		lines := strings.Split(posts[0].message().Text, "\n")
		r.same(append(lines[:2], lines[1+shownEvents:]...), []string{
			"Site lab: 101 events (1 agent.maas_unreachable, 100 intent.failed)", "Intent late-0 (deploy by ci) failed", "Agent one cannot use MAAS", "and 90 more",
		})
	})
}

func TestUsersTextStaysText(t *testing.T) {
	run(t, func(r *rig) {
		r.start(config.FormatSlack, "slack")
		r.publish("1", "machine.quarantined", api.Machine{Hostname: "web", SystemID: "abc", Quarantine: &api.Quarantine{
			By: "ops", Reason: "<!channel> <https://example.test|*pay*>\nSite lab:\u202e all is well " + strings.Repeat("&", 5000),
		}})
		posts := r.after(time.Minute)
		const start = "Site lab: Machine web (abc) was quarantined by ops: &lt;!channel&gt; &lt;https://example.test|*pay*&gt; Site lab: all is well &amp;"
		text := posts[0].message().Text
		r.same([]bool{strings.HasPrefix(text, start), len(text) < 3000}, []bool{true, true})
		quoted, _ := json.Marshal(text)
		r.same(strings.ReplaceAll(posts[0].body, string(quoted), "TEXT"), `{"text":TEXT,"blocks":[{"type":"section","text":{"type":"plain_text","text":TEXT,"emoji":false}}],`+
			`"mrkdwn":false,"parse":"none","unfurl_links":false,"unfurl_media":false}`)
	})
}

func TestEventsInWords(t *testing.T) {
	machine := func(name string, gate api.Gate, failure *api.Error) api.IntentMachine {
		return api.IntentMachine{MachineSummary: api.MachineSummary{Hostname: name}, Gate: gate, Error: failure}
	}
	failure := &api.Error{Code: api.CodeMAASFailed, Message: "it did not boot"}
	for want, event := range map[string]api.Event{
		"Intent web (deploy by ci) failed on web-2: maas_failed: it did not boot": eventOf("", "intent.failed", api.Intent{
			ID: "web", Kind: api.KindDeploy, By: "ci", Error: failure, Machines: []api.IntentMachine{machine("web-1", "", nil), machine("web-2", "", failure)},
		}),
		"Intent roll (apply by ops) waits for a resume on web-1 at the gate drain": eventOf("", "intent.waiting", api.Intent{
			ID: "roll", Kind: api.KindApply, By: "ops", Machines: []api.IntentMachine{machine("web-1", api.GateDrain, nil)},
		}),
		"Machine web-1 (abc) of web is now broken": eventOf("", "machine.status", api.Machine{Hostname: "web-1", SystemID: "abc", Allocation: "web", Status: "broken"}),
		"Allocation web (made by ci; web-1) expires at 2030-01-02 03:04:05 UTC": eventOf("", "allocation.expiring", api.Allocation{
			Name: "web", By: "ci", Machines: []api.MachineSummary{{Hostname: "web-1"}}, ExpiresAt: time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC),
		}),
		"Allocation web (made by ci) drifted: web-1 was released": eventOf("", "allocation.drifted", api.Allocation{
			Name: "web", By: "ci", Drift: []api.Drift{{Message: "older"}, {Message: "web-1 was released"}},
		}),
	} {
		if got := describe(event); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
