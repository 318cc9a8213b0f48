package maas

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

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
	IDs, Hostnames, MACs        []string
	NotIDs                      []string
	Status, NotStatus           []model.Status
	AgentName, Zone, Pool, Arch string
	Tags, NotTags               []string
	// VMHost is the name of the host that a VM runs on.
	VMHost      string
	MinCPUCount int
	// MinMemory is in MiB.
	MinMemory int64
}

// Machine reads one machine.
func (c *Client) Machine(ctx context.Context, id string) (*model.Machine, error) {
	return c.callMachine(ctx, http.MethodGet, machinePath(id), "", nil)
}

// Machines lists the machines that fit, by system id. It refuses an empty
// filter, which would keep MAAS busy for minutes. A zone, pool, tag or
// architecture that MAAS does not know fits no machine.
func (c *Client) Machines(ctx context.Context, filter Filter) ([]*model.Machine, error) {
	queries := filter.queries()
	if len(queries) == 1 && len(queries[0]) == 0 {
		return nil, errors.New("an empty filter would list the whole fleet")
	}
	var machines machineList
	for _, query := range queries {
		err := c.call(ctx, http.MethodGet, "machines/", "", query, &machines)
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

func namesUnknown(err error) bool {
	e := errorIn(err)
	return e.Status == http.StatusBadRequest && !strings.Contains(e.Message, "No such constraint") &&
		slices.ContainsFunc(e.fields, func(field string) bool { return slices.Contains([]string{"zone", "pool", "tags", "arch"}, field) })
}

// queries returns the requests that cover the filter: none, if it can fit nothing.
func (f Filter) queries() []url.Values {
	shared := f.hardware()
	setText(shared, "agent_name", strings.TrimSpace(f.AgentName))
	setList(shared, "not_id", f.NotIDs)
	setText(shared, "pod", f.VMHost)
	text := func(status model.Status) string { return string(status) }
	setList(shared, "status", convert(f.Status, text))
	setList(shared, "not_status", convert(f.NotStatus, text))

	// MAAS finds a MAC only in its own spelling, and fails the whole list for a malformed one.
	macs := convert(f.MACs, func(mac string) string { mac, _ = model.ParseMAC(mac); return mac })
	size := ListSize
	if len(f.NotStatus) > 0 {
		size = batchSize // It asks which of them have changed, and those are few.
	}
	queries := inBatches([]url.Values{shared}, "id", f.IDs, size)
	queries = inBatches(queries, "hostname", f.Hostnames, batchSize)
	return inBatches(queries, "mac_address", macs, batchSize)
}

// hardware holds the constraints that a list and an allocation share.
func (f Filter) hardware() url.Values {
	params := url.Values{}
	setText(params, "zone", f.Zone)
	setText(params, "pool", f.Pool)
	setText(params, "arch", f.Arch)
	setList(params, "tags", f.Tags)
	setList(params, "not_tags", f.NotTags)
	if f.MinCPUCount > 0 {
		params.Set("cpu_count", strconv.Itoa(f.MinCPUCount))
	}
	if f.MinMemory > 0 {
		params.Set("mem", strconv.FormatInt(f.MinMemory, 10))
	}
	return params
}

// inBatches narrows each query to values, a batch at a time.
func inBatches(queries []url.Values, name string, values []string, size int) []url.Values {
	if len(values) == 0 {
		return queries
	}
	var narrowed []url.Values
	for batch := range slices.Chunk(sorted(slices.Clone(values)), size) {
		for _, query := range queries {
			query = maps.Clone(query)
			query[name] = batch
			narrowed = append(narrowed, query)
		}
	}
	return narrowed
}

func setText(params url.Values, name, value string) {
	if value != "" {
		params.Set(name, value)
	}
}

func setList(params url.Values, name string, values []string) {
	if values = sorted(slices.Clone(values)); values != nil {
		params[name] = values
	}
}

func setFlag(params url.Values, name string, on bool) {
	if on {
		params.Set(name, "true")
	}
}
