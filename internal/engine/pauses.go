package engine

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// pauses keep a step that has just met a fault from being run again at once by a signal.
type pauses struct {
	mu   sync.Mutex
	byID map[string]paused
}

type paused struct {
	faults int
	until  time.Time
}

func (p *pauses) get(id string) paused {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byID[id]
}

func (p *pauses) fault(id string) paused {
	p.mu.Lock()
	defer p.mu.Unlock()
	faults := p.byID[id].faults + 1
	p.byID[id] = paused{faults, time.Now().Add(pause(faults))}
	return p.byID[id]
}

func (p *pauses) clear(id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.byID, id)
}

// Resume ends every pause, for when MAAS is back.
func (e *Engine) Resume() {
	e.pauses.mu.Lock()
	ids := slices.Collect(maps.Keys(e.pauses.byID))
	for _, id := range ids {
		e.pauses.byID[id] = paused{faults: e.pauses.byID[id].faults}
	}
	e.pauses.mu.Unlock()
	e.Wake(ids...)
}
