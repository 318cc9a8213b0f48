package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/maas-agent/maas-agent/api"
)

// progress shows intents as they go. One goroutine calls it.
type progress interface {
	show(api.Intent)
	stop()
}

func (c *cli) newProgress(requests []api.Request) progress {
	// A display that redraws itself would overwrite what is printed at the gates.
	if file, ok := c.log.w.(*os.File); ok && !slices.Contains(c.environ, "TERM=dumb") && !slices.ContainsFunc(requests, hasGates) {
		if width, height, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
			return newLiveProgress(file, len(requests), width, height)
		}
	}
	return &plainProgress{log: c.log, shown: map[string][]string{}}
}

// activity says what an intent is doing: a line for each machine, or one if it has none or has ended.
func activity(intent api.Intent) []string {
	var lines []string
	for _, m := range intent.Machines {
		if m.Action != api.ActionKeep || m.Gate != "" || m.Error != nil {
			lines = append(lines, intent.ID+": "+machineActivity(m))
		}
	}
	if intent.State.Ended() || len(lines) == 0 {
		return []string{joined(": ", intent.ID, string(intent.State), cmp.Or(errorText(intent.Error), intent.Message))}
	}
	return lines
}

func machineActivity(m api.IntentMachine) string {
	return joined(": ", machineName(m.MachineSummary), joined(" ", m.Step, only(m.Status != "", "("+m.Status+only(m.Warm, ", warm")+")")), cmp.Or(errorText(m.Error), waitingFor(m)))
}

func waitingFor(m api.IntentMachine) string {
	return cmp.Or(only(m.Gate != "", "waiting at the "+string(m.Gate)+" gate"), m.Message)
}

// plainProgress prints a line for each change, for logs and pipes.
type plainProgress struct {
	log   *printer
	shown map[string][]string
}

func (p *plainProgress) show(intent api.Intent) {
	lines, shown := activity(intent), p.shown[intent.ID]
	stamp := time.Now().Format(time.TimeOnly)
	if shown == nil {
		stamp = cmp.Or(when(intent.EndedAt), stamp) // It may have ended long ago.
	}
	for i, line := range lines {
		if i >= len(shown) || shown[i] != line {
			p.log.line("%s %s", stamp, line)
		}
	}
	p.shown[intent.ID] = lines
}

func (*plainProgress) stop() {}

// liveProgress draws a bar of ended intents, and below it what the others are doing.
type liveProgress struct {
	screen        *mpb.Progress
	bar           *mpb.Bar
	width, height int

	mu    sync.Mutex
	order []string
	// open has no lines for an intent that has ended.
	open map[string][]string
}

func newLiveProgress(terminal io.Writer, total, width, height int) *liveProgress {
	p := &liveProgress{
		screen: mpb.New(mpb.WithOutput(terminal), mpb.WithWidth(30), mpb.WithAutoRefresh()),
		width:  width, height: min(max(height-4, 1), 20), open: map[string][]string{},
	}
	// With no total at the start the bar never completes by itself, so that stop can clear it.
	p.bar = p.screen.AddBar(0,
		mpb.PrependDecorators(decor.CountersNoUnit("%d of %d ended")),
		mpb.AppendDecorators(decor.Elapsed(decor.ET_STYLE_GO)),
		mpb.BarBtmExtender(mpb.BarFillerFunc(p.drawOpen)))
	p.bar.SetTotal(int64(total), false)
	return p
}

func (p *liveProgress) show(intent api.Intent) {
	lines := activity(intent)
	if intent.State.Ended() {
		lines = nil
		p.bar.Increment()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, known := p.open[intent.ID]; !known {
		p.order = append(p.order, intent.ID)
	}
	p.open[intent.ID] = lines
}

func (p *liveProgress) drawOpen(w io.Writer, _ decor.Statistics) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	count := 0
	for _, id := range p.order {
		for _, line := range p.open[id] {
			if count++; count <= p.height {
				// A line that wrapped would not be cleared.
				fmt.Fprintf(w, "  %.*s\n", max(p.width-3, 1), escapeControls(line))
			}
		}
	}
	if count > p.height {
		fmt.Fprintf(w, "  and %d more\n", count-p.height)
	}
	return nil
}

func (p *liveProgress) stop() {
	p.bar.Abort(true)
	p.screen.Wait()
}
