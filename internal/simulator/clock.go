package simulator

import (
	"container/heap"
	"context"
	"net"
	"time"
)

// How long things take at speed 1. With the power-on and the boot, commissioning is 5 minutes and deployment 10.
const (
	powerTime       = time.Second
	bootTime        = time.Minute - powerTime
	gatherTime      = time.Minute
	scriptsTime     = 150 * time.Second
	testingTime     = 30 * time.Second
	burnInTime      = 12 * time.Hour
	installTime     = 9 * time.Minute
	vmHostTime      = 3 * time.Minute
	cloudInitTime   = 30 * time.Second
	quickEraseTime  = time.Minute
	secureEraseTime = 10 * time.Minute
	fullEraseTime   = 4 * time.Hour
	silenceLimit    = 30 * time.Minute // MAAS gives up on a server that it has not heard from
	conflictTime    = 25 * time.Second // MAAS retries a database conflict before it answers
)

// clock holds everything that is yet to happen, behind a single timer.
type clock struct {
	now     time.Time // the wall time, or the due time of the task that is running
	tasks   taskHeap
	order   int
	timer   *time.Timer
	armedAt time.Time
}

type task struct {
	due   time.Time
	order int
	run   func()
}

type taskHeap []task

func (h taskHeap) Len() int      { return len(h) }
func (h taskHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *taskHeap) Push(t any)   { *h = append(*h, t.(task)) }

func (h taskHeap) Less(i, j int) bool {
	if c := h[i].due.Compare(h[j].due); c != 0 {
		return c < 0
	}
	return h[i].order < h[j].order
}

func (h *taskHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last] = task{}
	*h = (*h)[:last]
	return t
}

func (m *MAAS) scaled(d time.Duration) time.Duration {
	return time.Duration(float64(d) / m.options.Speed)
}

// after runs f under the mutex once d of simulated time has passed.
func (m *MAAS) after(d time.Duration, f func()) {
	m.order++
	heap.Push(&m.tasks, task{m.now.Add(max(m.scaled(d), 1)), m.order, f})
}

func (m *MAAS) advance() {
	now := time.Now()
	for !m.closed && len(m.tasks) > 0 && !m.tasks[0].due.After(now) {
		t := heap.Pop(&m.tasks).(task)
		m.now = t.due
		t.run()
		m.commit()
	}
	m.now = now
}

func (m *MAAS) arm() {
	if m.closed || len(m.tasks) == 0 || m.tasks[0].due.Equal(m.armedAt) {
		return
	}
	m.armedAt = m.tasks[0].due
	if m.timer == nil {
		m.timer = time.AfterFunc(time.Until(m.armedAt), m.tick)
		return
	}
	m.timer.Reset(time.Until(m.armedAt))
}

func (m *MAAS) tick() {
	m.lock()
	m.armedAt = time.Time{}
	if !m.closed {
		m.running.Add(1)
		defer m.running.Done()
	}
	m.unlock()
}

// sleep waits for d of simulated time, without the mutex.
func (m *MAAS) sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(m.scaled(d))
	defer timer.Stop()
	_, err := receive(ctx, m.ctx, timer.C)
	return err
}

// receive waits for ch, unless the caller gives up or the simulator closes first.
func receive[T any](caller, simulator context.Context, ch <-chan T) (value T, err error) {
	select {
	case value = <-ch:
	case <-caller.Done():
		err = caller.Err()
	case <-simulator.Done():
		err = net.ErrClosed
	}
	return value, err
}
