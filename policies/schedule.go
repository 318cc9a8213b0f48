package policies

import (
	"cmp"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/config"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/rule"
)

const defaultAtOnce, maxAtOnce = 2, 100

// Test is what a scheduled policy runs.
type Test struct {
	// Scripts are the names or tags of the tests to run. Without them MAAS runs its default.
	Scripts []string `json:"scripts,omitempty"`
	// ScriptParameters are passed to the scripts, under MAAS's names for them.
	ScriptParameters map[string]api.Scalar `json:"script_parameters,omitempty"`
	// AtOnce is how many machines it tests at a time: 2 by default.
	AtOnce int `json:"at_once,omitempty"`
}

// Round is a scheduled policy's turn, in which each machine that fits is tested once.
type Round struct {
	Policy string
	Test   Test
	// Start is when the schedule last fired, and End when it next does.
	Start, End time.Time
	// Fits is the policy's when.
	Fits func(rule.Facts) (bool, error)
}

// Rounds lists the round that each scheduled policy is in.
func (l *List) Rounds(now time.Time) (rounds []Round) {
	for _, p := range l.all() {
		if p.schedule == nil {
			continue
		}
		round := Round{Policy: p.Name, Test: *p.Test, Fits: p.matches}
		round.Start, round.End = around(p.schedule, now)
		round.Test.AtOnce = cmp.Or(round.Test.AtOnce, defaultAtOnce)
		rounds = append(rounds, round)
	}
	return rounds
}

// around gives the same times to every agent, whenever it started. The library looks only ahead.
func around(schedule cron.Schedule, now time.Time) (last, next time.Time) {
	if every, ok := schedule.(cron.ConstantDelaySchedule); ok {
		last = now.Truncate(every.Delay)
		return last, last.Add(every.Delay)
	}
	for back := time.Second; last.IsZero() && back < 10*365*24*time.Hour; back *= 2 {
		for at := schedule.Next(now.Add(-back)); !at.IsZero() && !at.After(now); at = schedule.Next(at) {
			last = at
		}
	}
	return last, schedule.Next(now)
}

func checkSchedule(p Policy) (cron.Schedule, *api.Error) {
	switch {
	case p.Trigger != Schedule && p.Cron != "":
		return nil, invalid("cron", "needs the trigger schedule, not %s", p.Trigger)
	case p.Trigger != Schedule && p.Test != nil:
		return nil, invalid("test", "needs the trigger schedule, not %s", p.Trigger)
	case p.Trigger != Schedule:
		return nil, nil
	case p.Cron == "":
		return nil, invalid("cron", `is required, such as "0 2 * * SAT"`)
	case p.Test == nil:
		return nil, invalid("test", "is required; test: {} runs MAAS's default")
	case p.Set != nil:
		return nil, invalid("set", "cannot go with the trigger schedule")
	case p.Test.AtOnce < 0 || p.Test.AtOnce > maxAtOnce:
		return nil, invalid("test.at_once", "must be from 1 to %d", maxAtOnce)
	}
	if err := model.CheckTests(p.Test.Scripts, p.Test.ScriptParameters); err != nil {
		return nil, invalid("test."+err.Field, "%s", err.Message[len(err.Field+": "):])
	}
	schedule, err := config.ParseSchedule(p.Cron)
	if err != nil {
		return nil, invalid("cron", `is not a cron schedule such as "0 2 * * SAT": %v`, err)
	}
	return schedule, nil
}
