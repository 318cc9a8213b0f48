package changes_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v4"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/changes"
	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/simulator"
)

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
	Cleanup(func())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func parse(text string) api.Set {
	var tree any
	if err := yaml.Unmarshal([]byte(text), &tree); err != nil {
		panic(err)
	}
	decoder := json.NewDecoder(bytes.NewReader(must(json.Marshal(tree))))
	decoder.DisallowUnknownFields()
	var set api.Set
	must(0, decoder.Decode(&set))
	return set
}

func equal[T any](t tester, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func lines(text string) []string {
	var all []string
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" {
			all = append(all, line)
		}
	}
	return all
}

func words(list []model.Change) []string {
	var all []string
	for _, change := range list {
		all = append(all, strings.Join(strings.Fields(change.What+": "+change.Old+" => "+change.New), " "))
	}
	return all
}

// site is one machine in a simulated MAAS, and the loops that the agent runs on it.
type site struct {
	t        tester
	sim      *simulator.MAAS
	client   *maas.Client
	id       string
	baseline *model.Baseline
	// cuts holds, for each coming round, after how many writes the agent dies.
	cuts []int
}

func newSite(t tester, version string, server simulator.Server) *site {
	s := &site{t: t, sim: must(simulator.New(simulator.Options{Version: version}))}
	t.Cleanup(s.sim.Close)
	server.Hostname = "first"
	s.id = s.sim.AddReady(server)
	s.client = s.connect(nil)
	return s
}

func onBothVersions(t *testing.T, server simulator.Server, test func(*testing.T, *site)) {
	for _, version := range []string{"3.4", "3.7"} {
		t.Run(version, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, newSite(t, version, server)) })
		})
	}
}

func (s *site) connect(mayWrite func(context.Context, maas.Write) error) *maas.Client {
	return must(maas.New(maas.Options{URL: "http://127.0.0.1/MAAS", APIKey: simulator.AdminKey, Transport: s.sim, MayWrite: mayWrite}))
}

func (s *site) machine() *model.Machine { return must(s.client.Machine(context.Background(), s.id)) }

// catalog holds only the lists that want refers to.
func (s *site) catalog(want api.Set) *model.Catalog {
	ctx, catalog := context.Background(), &model.Catalog{}
	if want.Zone != "" {
		catalog.Zones = must(s.client.Zones(ctx))
	}
	if want.Pool != "" {
		catalog.Pools = must(s.client.Pools(ctx))
	}
	if want.Domain != "" {
		catalog.Domains = must(s.client.Domains(ctx))
	}
	if len(want.Tags) > 0 {
		catalog.Tags = must(s.client.Tags(ctx))
	}
	if len(want.Interfaces) > 0 {
		catalog.VLANs, catalog.Subnets = must(s.client.VLANs(ctx)), must(s.client.Subnets(ctx))
	}
	return catalog
}

// state is the configuration in the simulator's own words.
func (s *site) state() []string {
	m, _ := s.sim.Machine(s.id)
	return lines(fmt.Sprintln(m.Hostname, m.Domain, m.Pool, m.Zone, m.Tags, m.Annotations, m.Description) + m.Network + m.Storage)
}

var errDied = errors.New("the agent died")

// round records and applies a list. It reports false if it was cut off.
func (s *site) round(m *model.Machine, list []model.Change, remember bool) bool {
	s.t.Helper()
	if err := changes.Allowed(m, list); err != nil {
		s.t.Fatalf("not allowed: %v", err)
	}
	if remember {
		before := string(must(json.Marshal(s.baseline)))
		next := changes.Remember(s.baseline, m, list)
		equal(s.t, "the earlier baseline", string(must(json.Marshal(s.baseline))), before)
		s.baseline = nil
		must(0, json.Unmarshal(must(json.Marshal(next)), &s.baseline))
	}
	writes := -1
	if len(s.cuts) > 0 {
		writes, s.cuts = s.cuts[0], s.cuts[1:]
	}
	s.t.Logf("from\n%s\napply, with a cut at %d:\n%s", strings.Join(s.state(), "\n"), writes, strings.Join(words(list), "\n"))
	_, err := s.connect(func(context.Context, maas.Write) error {
		if writes--; writes == -1 {
			return errDied
		}
		return nil
	}).Apply(context.Background(), m, list, nil)
	if err != nil && !errors.Is(err, errDied) {
		s.t.Fatalf("%v\nin:\n%s\nleaving:\n%s", err, strings.Join(words(list), "\n"), strings.Join(s.state(), "\n"))
	}
	return err == nil
}

// try makes the machine as wanted, and fails the test if a whole round does not do it.
func (s *site) try(want api.Set) ([]model.Change, error) {
	s.t.Helper()
	var firstList []model.Change
	for round, done := 0, false; ; round++ {
		m := s.machine()
		untouched := string(must(json.Marshal(m)))
		list, err := changes.Plan(m, want, s.catalog(want))
		if err != nil && round > 0 {
			s.t.Fatalf("the plan fails half-way: %v", err)
		}
		if done {
			equal(s.t, "the second plan", words(slices.DeleteFunc(list, func(change model.Change) bool { return change.Once })), nil)
			return firstList, nil
		}
		if err != nil {
			return nil, err
		}
		if round == 0 {
			firstList = list
		}
		done = s.round(m, list, true)
		equal(s.t, "the machine that was planned for", string(must(json.Marshal(m))), untouched)
	}
}

func (s *site) set(text string) []model.Change {
	s.t.Helper()
	list, err := s.try(parse(text))
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	return list
}

// abandon runs one round, as for an intent that is cancelled.
func (s *site) abandon(want api.Set) {
	s.t.Helper()
	m := s.machine()
	if list, err := changes.Plan(m, want, s.catalog(want)); err == nil {
		s.round(m, list, true)
	}
}

// given is set by someone else.
func (s *site) given(text string) {
	s.t.Helper()
	ours := s.baseline
	s.set(text)
	s.baseline = ours
}

// restore returns what was kept.
func (s *site) restore(remember bool) []string {
	s.t.Helper()
	for done := false; ; {
		m := s.machine()
		list, kept := changes.Restore(m, s.baseline)
		if done {
			equal(s.t, "the second restore", words(list), nil)
			return kept
		}
		done = s.round(m, list, remember)
	}
}

// post acts as an operator in MAAS itself.
func (s *site) post(path string, form url.Values) {
	s.t.Helper()
	if status, body := s.sim.Do(simulator.AdminKey, http.MethodPost, strings.ReplaceAll(path, "ID", s.id), form); status != http.StatusOK {
		s.t.Fatalf("%s: %d %s", path, status, body)
	}
}

func (s *site) allocate() { s.post("machines/?op=allocate", url.Values{"system_id": {s.id}}) }
