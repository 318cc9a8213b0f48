package policies

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"
)

// pollInterval is also how long the files must stay the same before they are believed.
const pollInterval = time.Second

// Watch follows the sources that Load reads, until ctx ends. It calls changed
// with the policies that it first finds, so that an edit since Load is not
// missed, and then after each edit that changes or repairs them. It calls
// refused once for each bad edit; the caller keeps the list that it has.
func Watch(ctx context.Context, configFile string, globs []string, changed func(*List), refused func(error)) {
	// Comparing content, and not file events, also follows renames and symlink swaps.
	read := func() reading {
		files, err := readFiles(configFile, globs)
		return reading{files, err}
	}
	previous := read()
	w := watcher{good: previous.files, changed: changed, refused: refused}
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		current := read()
		if current.equal(previous) {
			w.settle(current)
		}
		previous = current
	}
}

// reading is one look at all the sources.
type reading struct {
	files []file
	err   error
}

func (r reading) equal(other reading) bool {
	return slices.Equal(r.files, other.files) && fmt.Sprint(r.err) == fmt.Sprint(other.err)
}

type watcher struct {
	changed func(*List)
	refused func(error)
	// settled is the last reading that was judged.
	settled *reading
	// good are the files behind the list in use.
	good []file
	// told is what the caller heard last, and nil after a refusal.
	told *List
}

func (w *watcher) settle(current reading) {
	if current.err == nil {
		current.err = findLoss(w.good, current.files)
	}
	if w.settled != nil && current.equal(*w.settled) {
		return
	}
	w.settled = &current
	var list *List
	err := current.err
	if err == nil {
		list, err = parse(current.files)
	}
	if err != nil {
		w.told = nil
		w.refused(err)
		return
	}
	same := func(a, b checked) bool { return reflect.DeepEqual(a.Policy, b.Policy) }
	if w.good = current.files; w.told == nil || !slices.EqualFunc(w.told.policies, list.policies, same) {
		w.told = list
		w.changed(list)
	}
}

// findLoss refuses the ways of losing policies that are more often an accident
// than an edit: a file that is cut short, and a directory that has gone.
func findLoss(before, now []file) error {
	for _, old := range before {
		var loss error
		if i := slices.IndexFunc(now, func(f file) bool { return f.path == old.path }); i >= 0 {
			loss = findCut(old, now[i])
		} else if _, err := os.Stat(filepath.Dir(old.path)); err != nil {
			loss = fmt.Errorf("the directory of %s has gone: %w", old.path, err)
		}
		if loss == nil {
			continue
		}
		if items, _ := old.items(); len(items) > 0 {
			return loss
		}
	}
	return nil
}

// findCut tells a file that is only the start of what it was. A cut between
// lines that leaves policies, or a config, cannot be told from an edit.
func findCut(old, now file) error {
	rest, isStart := strings.CutPrefix(old.content, now.content)
	switch {
	case strings.Trim(now.content, " \t\r\n\x00\ufeff") == "":
		return fmt.Errorf("%s is empty; to remove its policies, write policies: []", now.path)
	case !isStart || strings.TrimSpace(rest) == "":
		return nil
	case !strings.HasSuffix(now.content, "\n") && rest[0] != '\n' && rest[0] != '\r':
		return fmt.Errorf("%s is cut short within a line; if that is meant, end the line", now.path)
	}
	if items, err := now.items(); err == nil && len(items) == 0 && !now.isConfig {
		return fmt.Errorf("%s is cut short before its first policy; to remove its policies, write policies: []", now.path)
	}
	return nil
}
