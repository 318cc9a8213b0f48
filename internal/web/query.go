package web

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/maas-agent/maas-agent/api"
)

// maxLimit is the longest page that api.Query allows.
const maxLimit = 1000

func parameters(raw string) (url.Values, error) {
	values, err := url.ParseQuery(raw)
	if err != nil {
		return nil, invalid("", "the query string is malformed", "percent-encode its values, and join them with &")
	}
	return values, nil
}

// readParameters fills in those that take one value, and returns the values of all. A parameter that is
// unknown or empty is refused, since ignoring a filter would give far more than was meant.
func readParameters(raw string, single map[string]*string, repeated ...string) (url.Values, error) {
	values, err := parameters(raw)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		given := values[name]
		target, known := single[name]
		switch {
		case !known && !slices.Contains(repeated, name):
			names := slices.AppendSeq(slices.Clone(repeated), maps.Keys(single))
			slices.Sort(names)
			return nil, invalid("", fmt.Sprintf("unknown parameter %.40q", name), "the parameters are "+strings.Join(names, ", "))
		case name != "next" && name != "after" && slices.Contains(given, ""):
			return nil, invalid(name, name+" has no value", "give it one, or leave it out")
		case known && len(given) > 1:
			return nil, invalid(name, name+" is given more than once", "")
		case known && name == "since":
			*target = strings.ReplaceAll(given[0], " ", "+") // The + of a time's offset is seldom encoded.
		case known:
			*target = given[0]
		}
	}
	return values, nil
}

// parseQuery reads api.Query's fields under their JSON names.
func parseQuery(raw string) (api.Query, error) {
	var query api.Query
	var attention, limit string
	values, err := readParameters(raw, map[string]*string{
		"id": &query.ID, "kind": (*string)(&query.Kind), "state": &query.State, "caller": &query.Caller, "by": &query.By,
		"allocation": &query.Allocation, "system_id": &query.SystemID, "name": &query.Name, "since": (*string)(&query.Since),
		"hostname": &query.Hostname, "status": &query.Status, "pool": &query.Pool, "zone": &query.Zone,
		"mac": &query.MAC, "serial": &query.Serial, "bmc_mac": &query.BMCMAC, "power_address": &query.PowerAddress,
		"attention": &attention, "limit": &limit, "next": &query.Next,
	}, "labels", "tags")
	if err != nil {
		return query, err
	}
	for _, tags := range values["tags"] {
		query.Tags = append(query.Tags, strings.Split(tags, ",")...)
	}
	if query.Labels, err = parseLabels(values["labels"]); err != nil {
		return query, err
	}
	if attention != "" {
		if query.Attention, err = strconv.ParseBool(attention); err != nil {
			return query, invalid("attention", "attention must be true or false", "")
		}
	}
	if limit != "" {
		if query.Limit, err = strconv.Atoi(limit); err != nil || query.Limit < 1 || query.Limit > maxLimit {
			return query, invalid("limit", fmt.Sprintf("limit must be a number from 1 to %d", maxLimit), "")
		}
	}
	return query, nil
}

func parseLabels(pairs []string) (map[string]string, error) {
	if len(pairs) == 0 {
		return nil, nil
	}
	labels := map[string]string{}
	for _, pair := range pairs {
		name, value, found := strings.Cut(pair, "=")
		if _, repeated := labels[name]; !found || name == "" || repeated {
			return nil, invalid("labels", "each label must be given once, as NAME=VALUE", "write labels=role=web&labels=team=shop")
		}
		labels[name] = value
	}
	return labels, nil
}
