package query

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/store"
)

const (
	defaultSince = "30d"
	// chartedGroups have their own days, which is more than a chart can tell apart.
	chartedGroups = 20
	// maxUsageSize keeps the answer within one NATS message.
	maxUsageSize = 900 << 10
)

// amount is usage in milliseconds.
type amount struct{ held, waited int64 }

func (a amount) plus(b amount) amount { return amount{a.held + b.held, a.waited + b.waited} }

func (a amount) hours() api.UsageHours {
	hours := func(milliseconds int64) float64 { return math.Round(float64(milliseconds)/3.6) / 1e6 }
	return api.UsageHours{MachineHours: hours(a.held), WaitingHours: hours(a.waited)}
}

// Usage adds up how long machines were held and waited for.
func (v View) Usage(ctx context.Context, query api.UsageQuery) (api.Usage, error) {
	now := time.Now().UTC()
	since, err := cmp.Or(query.Since, defaultSince).Time(now)
	if err != nil {
		return api.Usage{}, err
	}
	if since.After(now) {
		since = now
	}
	totals, from, err := v.Store.Usage(ctx, since, now, query.Label)
	if err != nil {
		return api.Usage{}, store.ExplainDamage(err)
	}
	totals = slices.DeleteFunc(totals, func(total model.Total) bool { return !is(query.Caller, total.By) })

	groups, sum := map[string]amount{}, amount{}
	share(totals, query.Label, func(name string, _ model.Day, part amount) {
		groups[name], sum = groups[name].plus(part), sum.plus(part)
	})
	maps.DeleteFunc(groups, func(_ string, whole amount) bool { return whole == amount{} })
	names := slices.SortedFunc(maps.Keys(groups), func(a, b string) int {
		return cmp.Or(cmp.Compare(groups[b].held, groups[a].held), strings.Compare(a, b))
	})

	first := model.DayOf(from)
	all, charted := make([]amount, model.DayOf(now)-first+1), map[string][]amount{}
	for _, name := range names[:min(len(names), chartedGroups)] {
		charted[name] = make([]amount, len(all))
	}
	share(totals, query.Label, func(name string, day model.Day, part amount) {
		all[day-first] = all[day-first].plus(part)
		if days := charted[name]; days != nil {
			days[day-first] = days[day-first].plus(part)
		}
	})

	usage := api.Usage{Since: from.UTC(), Until: now, Label: query.Label, UsageHours: sum.hours(), Days: series(first, all), Items: []api.UsageGroup{}}
	var size counter
	measure := json.NewEncoder(&size)
	_ = measure.Encode(usage) // Nothing in it fails to encode.
	for _, name := range names {
		group := api.UsageGroup{Name: name, UsageHours: groups[name].hours()}
		if size < maxPageSize {
			group.Days = series(first, charted[name])
		}
		if _ = measure.Encode(group); size > maxUsageSize {
			break
		}
		usage.Items = append(usage.Items, group)
	}
	usage.Omitted = len(names) - len(usage.Items)
	return usage, nil
}

// share gives each total to its group. What lacks the label is what is left of the whole.
func share(totals []model.Total, label string, add func(name string, day model.Day, part amount)) {
	for _, total := range totals {
		switch part := (amount{total.Held, total.Waited}); {
		case label == "":
			add(total.By, total.Day, part)
		case total.Label == "":
			add("", total.Day, part)
		default:
			add(total.Value, total.Day, part)
			add("", total.Day, amount{-part.held, -part.waited})
		}
	}
}

func series(first model.Day, amounts []amount) (days []api.UsageDay) {
	for i, amount := range amounts {
		days = append(days, api.UsageDay{Date: (first + model.Day(i)).Start().Format(time.DateOnly), UsageHours: amount.hours()})
	}
	return days
}
