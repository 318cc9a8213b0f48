package notify

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/maas-agent/maas-agent/api"
)

const (
	// gatherTime is how long a message waits for further events. Past messagesAtOnce it waits longer, to keep to one each messageEvery.
	gatherTime     = 2 * time.Second
	messagesAtOnce = 5
	messageEvery   = 15 * time.Second
	// shownEvents get a line each, and after them only the first of each type. Slack takes 50 blocks.
	shownEvents = 10
	// longestLine, even if all of it is escaped, is within Slack's 3,000 characters for a block.
	longestLine = 500
)

// postMessage waits for an event, and posts it together with those that follow closely.
func (r *receiver) postMessage(ctx context.Context) error {
	gathering, stop := context.WithCancel(ctx)
	defer stop()
	var last api.Event
	message := summary{counts: map[string]int{}}
	err := r.options.Watch(gathering, api.WatchOptions{After: r.done.Load()}, func(event api.Event) error {
		if r.settings.Wants(event.Type) {
			if message.add(event); message.total == 1 {
				time.AfterFunc(max(gatherTime, time.Duration((1-r.messages.Tokens())*float64(messageEvery))), stop)
			}
		}
		if last = event; message.total == 0 {
			r.done.Store(event.Sequence)
		}
		return nil
	})
	if message.total == 0 || ctx.Err() != nil {
		return err
	}
	body, err := json.Marshal(plainMessage(message.lines(r.options.Site)))
	if err == nil {
		err = r.post(ctx, last.ID, "application/json", body)
	}
	if err == nil {
		r.messages.Reserve()
		r.done.Store(last.Sequence)
	}
	return err
}

// summary folds any number of events into a few lines.
type summary struct {
	total  int
	counts map[string]int
	shown  []string
}

func (s *summary) add(event api.Event) {
	eventType := strings.TrimPrefix(event.Type, "maas.")
	s.total++
	if s.counts[eventType]++; s.total <= shownEvents || s.counts[eventType] == 1 {
		s.shown = append(s.shown, describe(event))
	}
}

func (s *summary) lines(site api.Site) []string {
	if s.total == 1 {
		return []string{fmt.Sprintf("Site %s: %s", site, s.shown[0])}
	}
	var counts []string
	for _, eventType := range slices.Sorted(maps.Keys(s.counts)) {
		counts = append(counts, fmt.Sprint(s.counts[eventType], " ", eventType))
	}
	lines := append([]string{fmt.Sprintf("Site %s: %d events (%s)", site, s.total, strings.Join(counts, ", "))}, s.shown...)
	if more := s.total - len(s.shown); more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	return lines
}

type slackMessage struct {
	// Text is for notifications, and Blocks for the channel.
	Text        string       `json:"text"`
	Blocks      []slackBlock `json:"blocks"`
	Markdown    bool         `json:"mrkdwn"`
	Parse       string       `json:"parse"`
	UnfurlLinks bool         `json:"unfurl_links"`
	UnfurlMedia bool         `json:"unfurl_media"`
}

type slackBlock struct {
	Type string    `json:"type"`
	Text slackText `json:"text"`
}

type slackText struct {
	Type  string `json:"type"`
	Text  string `json:"text"`
	Emoji bool   `json:"emoji"`
}

var escapeSlack = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

// plainMessage lets no text in a line make a mention, a link, markup or another line.
func plainMessage(lines []string) slackMessage {
	message := slackMessage{Parse: "none"}
	breaks := func(r rune) bool {
		return unicode.IsSpace(r) || unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)
	}
	for i, line := range lines {
		line = strings.Join(strings.FieldsFunc(line, breaks), " ")
		if runes := []rune(line); len(runes) > longestLine {
			line = string(runes[:longestLine]) + "…"
		}
		lines[i] = escapeSlack.Replace(line)
		message.Blocks = append(message.Blocks, slackBlock{"section", slackText{Type: "plain_text", Text: lines[i]}})
	}
	message.Text = strings.Join(lines, "\n")
	return message
}
