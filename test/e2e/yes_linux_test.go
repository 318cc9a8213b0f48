package e2e

import (
	"testing"

	"github.com/maas-agent/maas-agent/api"
)

func TestAYesToAFileCoversOnlyWhatWasShown(t *testing.T) {
	t.Parallel()
	grow := api.Request{ID: "more", Kind: api.KindDeploy, Allocation: "web", Grow: true, Match: &api.Match{}}
	for name, test := range map[string]struct {
		file      string
		meanwhile api.Request
		says      string
		held      int
	}{
		"several kinds": {
			"[{kind: power, state: 'on', allocation: web}, {kind: release, allocation: web}]", grow, "changed since the plan", 3,
		},
		"a plan that failed": {
			"[{kind: release, allocation: web}, {kind: release, allocation: db}]", deploy("db", 1), "changed since the plan", 1,
		},
		"an apply that approves all": {
			"{kind: apply, allocation: web, count: 1, match: {}, approve: all}", grow, "needs_approval", 3,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, _ := startSite(t, 3)
			s.do(deploy("web", 2))
			terminal, enter := s.onTerminal()
			submit := terminal.start(agentBinary, "submit", s.write("file.yaml", test.file))
			submit.says("Go ahead?")
			s.do(test.meanwhile)
			enter("y")
			submit.ends(1).says(test.says)
			s.checkPromises(test.held, 3)
		})
	}
}

func TestAYesLetsTheIntentsOfAFileBuildOnEachOther(t *testing.T) {
	t.Parallel()
	s, _ := startSite(t, 3)
	s.do(api.Request{ID: "web", Kind: api.KindAllocate, Match: &api.Match{}})
	s.do(deploy("old", 1))
	s.typing("y").run(0, "submit", s.write("file.yaml", `
- {kind: deploy, allocation: web}
- {id: db, kind: allocate, match: {}}
- {kind: power, state: 'off', allocation: old}
- {kind: release, allocation: web}
- {kind: release, allocation: db}
- {kind: release, allocation: old}
`)).says("Go ahead?")
	s.checkPromises(0, 2)
}
