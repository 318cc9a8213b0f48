package maas

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"

	gomaas "github.com/canonical/gomaasclient/client"
	"github.com/canonical/gomaasclient/entity"

	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	// batchSize keeps a query well within nginx's request line.
	batchSize = 100
	// ListSize machines take MAAS two or three seconds, which is the longest that urgent work should wait behind them.
	ListSize = 25
)

// MaxNotIDs fill about two thirds of nginx's request line. Unlike IDs, they cannot be sent in batches.
const MaxNotIDs = 400

// Filter picks the machines that fit every field that is set. Of IDs,
// Hostnames, MACs and Status any one value must fit; of Tags, all.
type Filter struct {
	IDs, Hostnames, MACs  []string
	NotIDs                []string
	Status, NotStatus     []model.Status
	AgentName, Zone, Pool string
	Tags, NotTags         []string
	// VMHost is the name of the host that a VM runs on.
	VMHost      string
	MinCPUCount int
	// MinMemory is in MiB.
	MinMemory int64
}

// Machine reads one machine.
func (c *Client) Machine(ctx context.Context, id string) (*model.Machine, error) {
	return c.onMachine(ctx, id, func(l *gomaas.Client) (*entity.Machine, error) { return l.Machine.Get(id) })
}

// Machines lists the machines that fit, by system id. It refuses an empty
// filter, which would keep MAAS busy for minutes. A zone, pool or tag
// that MAAS does not know fits no machine.
func (c *Client) Machines(ctx context.Context, filter Filter) ([]*model.Machine, error) {
	queries := filter.queries(listSizeOf(ctx))
	if len(queries) == 1 && reflect.ValueOf(queries[0]).IsZero() {
		return nil, errors.New("an empty filter would list the whole fleet")
	}
	var machines machineList
	for _, query := range queries {
		_, err := c.invoke(ctx, &machines, func(l *gomaas.Client) error { return errorOf(l.Machines.Get(&query)) })
		if namesUnknown(err) {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
	}
	slices.SortStableFunc(machines, func(a, b *model.Machine) int { return cmp.Compare(a.SystemID, b.SystemID) })
	return slices.CompactFunc(machines, func(a, b *model.Machine) bool { return a.SystemID == b.SystemID }), nil
}

// SomeReady lists up to ListSize Ready machines of a large fleet, and may miss them all. MAAS has no paging, but it
// numbers interfaces in sequence and filters by those numbers. The lowest are left out, since a small fleet is quickly read whole.
// A dry run of allocate would also name a machine, but can compose a VM.
func (c *Client) SomeReady(ctx context.Context) ([]*model.Machine, error) {
	var ids []string
	for id := 1000; len(ids) < ListSize; id += id / 5 {
		ids = append(ids, "id="+strconv.Itoa(id))
	}
	var machines machineList
	// The library sends this filter under the wrong name.
	query := url.Values{"status": {string(model.StatusReady)}, "interfaces": {"any:" + strings.Join(ids, ",")}}
	err := c.call(ctx, http.MethodGet, "machines/", "", query, &machines)
	return machines, err
}

func namesUnknown(err error) bool {
	e := errorIn(err)
	return e.Status == http.StatusBadRequest && !strings.Contains(e.Message, "No such constraint") &&
		slices.ContainsFunc(e.fields, func(field string) bool { return slices.Contains([]string{"zone", "pool", "tags"}, field) })
}

// queries returns the requests that cover the filter: none, if it can fit nothing.
func (f Filter) queries(size int) (queries []entity.MachinesParams) {
	list := func(values ...string) []string { return sorted(slices.Clone(values)) }
	text := func(status model.Status) string { return string(status) }
	query := entity.MachinesParams{
		NotID: list(f.NotIDs...), Status: convert(f.Status, text), NotStatus: convert(f.NotStatus, text), AgentName: list(strings.TrimSpace(f.AgentName)),
		Zone: list(f.Zone), Pool: list(f.Pool), Tags: list(f.Tags...), NotTags: list(f.NotTags...), Pod: list(f.VMHost),
	}
	if f.MinCPUCount > 0 {
		query.CPUCount = []int{f.MinCPUCount}
	}
	if f.MinMemory > 0 {
		query.Mem = []int64{f.MinMemory}
	}
	if len(f.NotStatus) > 0 {
		size = batchSize // It asks which of them have changed, and those are few.
	}
	// MAAS finds a MAC only in its own spelling, and fails the whole list for a malformed one.
	macs := convert(f.MACs, func(mac string) string { mac, _ = model.ParseMAC(mac); return mac })
	for _, query.ID = range batches(f.IDs, size) {
		for _, query.Hostname = range batches(f.Hostnames, batchSize) {
			for _, query.MACAddress = range batches(macs, batchSize) {
				queries = append(queries, query)
			}
		}
	}
	return queries
}

// batches splits a filter's values. No values are one batch that narrows nothing, and only blank ones are none.
func batches(values []string, size int) [][]string {
	if len(values) == 0 {
		return [][]string{nil}
	}
	return slices.Collect(slices.Chunk(sorted(slices.Clone(values)), size))
}

func setText(params url.Values, name, value string) {
	if value != "" {
		params.Set(name, value)
	}
}

func setFlag(params url.Values, name string, on bool) {
	if on {
		params.Set(name, "true")
	}
}
