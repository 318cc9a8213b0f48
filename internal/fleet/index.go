package fleet

import (
	"slices"
	"strings"
	"sync"

	"github.com/maas-agent/maas-agent/internal/model"
)

// A token is one thing by which a machine can be found, such as "mac:52:54:00:12:00:01".
// Tokens index the fleet, and are the signals and locks of intents that look for a server.

func idToken(id string) string         { return "id:" + id }
func macToken(mac string) string       { return "mac:" + mac }
func bmcMACToken(mac string) string    { return "bmc-mac:" + mac }
func bmcToken(host string) string      { return "bmc:" + host }
func serialToken(serial string) string { return "serial:" + strings.ToLower(serial) }
func heldToken(name string) string     { return "held:" + name }

// underWayToken is in the index only, for the machines whose status MAAS will change by itself.
const underWayToken = "under-way"

// HostnameToken leaves out the domain, since MAAS wants hostnames unique over all domains.
func HostnameToken(name string) string { return "hostname:" + shortName(name) }

func shortName(name string) string {
	short, _, _ := strings.Cut(strings.ToLower(name), ".")
	return short
}

// Tokens lists the tokens of a machine, which may be nil.
func Tokens(record *model.MachineRecord) []string {
	if record == nil {
		return nil
	}
	tokens := []string{idToken(record.SystemID), HostnameToken(record.Hostname)}
	for _, mac := range record.Public().MACs {
		tokens = model.With(tokens, macToken(mac))
	}
	if record.Serial != "" {
		tokens = append(tokens, serialToken(record.Serial))
	}
	if record.Power != nil {
		tokens = append(tokens, powerTokens(*record.Power)...)
	}
	if record.Held() {
		tokens = append(tokens, heldToken(record.Hold.Allocation))
	}
	return tokens
}

func powerTokens(power model.Power) []string {
	var tokens []string
	for _, host := range power.Hosts() {
		tokens = append(tokens, bmcToken(host))
	}
	if power.BMCMAC != "" {
		tokens = append(tokens, bmcMACToken(power.BMCMAC))
	}
	return tokens
}

func indexTokens(record *model.MachineRecord) []string {
	if record != nil && underWay(record.Status) {
		return append(Tokens(record), underWayToken)
	}
	return Tokens(record)
}

type index struct {
	mu  sync.RWMutex
	ids map[string][]string
}

func (x *index) update(before, after *model.MachineRecord) {
	old, current := indexTokens(before), indexTokens(after)
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, token := range model.Without(old, current...) {
		if x.ids[token] = model.Without(x.ids[token], before.SystemID); x.ids[token] == nil {
			delete(x.ids, token)
		}
	}
	for _, token := range model.Without(current, old...) {
		x.ids[token] = model.With(x.ids[token], after.SystemID)
	}
}

// having returns the machines that have one of the tokens, by system id.
func (f *Fleet) having(tokens ...string) []*model.MachineRecord {
	var ids []string
	f.index.mu.RLock()
	for _, token := range tokens {
		ids = append(ids, f.index.ids[token]...)
	}
	f.index.mu.RUnlock()
	slices.Sort(ids)
	var records []*model.MachineRecord
	for _, id := range slices.Compact(ids) {
		if record := f.store.Machines.Get(id); record != nil {
			records = append(records, record)
		}
	}
	return records
}

// Members returns the machines that an allocation holds, in the order in which they joined.
func (f *Fleet) Members(allocation string) []*model.MachineRecord {
	members := slices.DeleteFunc(f.having(heldToken(allocation)), func(r *model.MachineRecord) bool { return r.Hold.Allocation != allocation })
	slices.SortStableFunc(members, func(a, b *model.MachineRecord) int { return a.Hold.Member.Index - b.Hold.Member.Index })
	return members
}

// NameHolders returns the machines that have a hostname.
func (f *Fleet) NameHolders(hostname string) []string {
	f.index.mu.RLock()
	defer f.index.mu.RUnlock()
	return f.index.ids[HostnameToken(hostname)]
}
