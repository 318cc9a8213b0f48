package simulator

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// testedDevice is the disk or NIC of a result.
type testedDevice struct {
	ID      int    `json:"id"`
	Name    string `json:"name"`
	Model   string `json:"model,omitempty"`
	Serial  string `json:"serial,omitempty"`
	IDPath  string `json:"id_path,omitempty"`
	Vendor  string `json:"vendor,omitempty"`
	Product string `json:"product,omitempty"`
	MAC     string `json:"mac_address,omitempty"`
}

type testRunJSON struct {
	ID         int           `json:"id"`
	SystemID   string        `json:"system_id"`
	Type       int           `json:"type"`
	TypeName   string        `json:"type_name"`
	Status     result        `json:"status"`
	StatusName string        `json:"status_name"`
	Results    []testRowJSON `json:"results"`
	URI        string        `json:"resource_uri"`
}

type testRowJSON struct {
	ID         int                          `json:"id"`
	Name       string                       `json:"name"`
	Status     result                       `json:"status"`
	StatusName string                       `json:"status_name"`
	ExitStatus *int                         `json:"exit_status"`
	Created    *string                      `json:"created"`
	Parameters map[string]testParameterJSON `json:"parameters"`
	Suppressed bool                         `json:"suppressed"`
	Output     *[]byte                      `json:"output,omitempty"`
}

type testParameterJSON struct {
	Type  string       `json:"type"`
	Value testedDevice `json:"value"`
}

// worst sums up results, as MAAS does for a set and for a machine.
func worst(rows []*testRow) result {
	for _, outcome := range []result{resultRunning, resultPending, resultAborted, resultFailed} {
		if slices.ContainsFunc(rows, func(row *testRow) bool { return row.result == outcome && !row.suppressed }) {
			return outcome
		}
	}
	if len(rows) == 0 {
		return resultUnknown
	}
	return resultPassed
}

// testStatus goes by the latest result of each script and device, in whichever run, unless that was aborted.
func (mc *machine) testStatus(hardware string) result {
	var latest []*testRow
	for _, run := range slices.Backward(mc.testRuns) {
		for _, row := range run.rows {
			same := func(other *testRow) bool { return other.script.name == row.script.name && other.on.Name == row.on.Name }
			if (hardware == "" || row.script.hardware == hardware) && !slices.ContainsFunc(latest, same) {
				latest = append(latest, row)
			}
		}
	}
	return worst(filter(latest, func(row *testRow) bool { return row.result != resultAborted }))
}

func (c *call) wantsRow(row *testRow) bool {
	named := func(word string) bool { return row.script.is(word) || word == strconv.Itoa(row.id) }
	return (!c.has("filters") || slices.ContainsFunc(words(c.get("filters")), named)) &&
		(!c.has("hardware_type") || c.get("hardware_type") == row.script.hardware)
}

// showTests includes the output if include_output has any value at all.
func (c *call) showTests(run *testRun) testRunJSON {
	status := worst(run.rows)
	return testRunJSON{
		ID: run.id, SystemID: c.mc.systemID, Type: 2, TypeName: "Testing", Status: status, StatusName: resultNames[status],
		URI: uri("nodes/%s/results/%d/", c.mc.systemID, run.id),
		Results: each(filter(run.rows, c.wantsRow), func(row *testRow) testRowJSON {
			shown := testRowJSON{
				ID: row.id, Name: row.script.name, Status: row.result, StatusName: resultNames[row.result], Suppressed: row.suppressed,
				Created: new(run.created.UTC().Format(time.RFC1123Z)), Parameters: map[string]testParameterJSON{},
			}
			if row.result == resultPassed {
				shown.ExitStatus = new(0)
			} else if row.output != "" {
				shown.ExitStatus = new(1)
			}
			if row.on.Name != "" {
				shown.Parameters[row.script.device] = testParameterJSON{row.script.device, row.on}
			}
			if c.has("include_output") {
				shown.Output = new(append([]byte{}, row.output...))
			}
			return shown
		}),
	}
}

func (c *call) namedTests() (*testRun, error) {
	id := c.args[1]
	if run := find(c.mc.testRuns, func(run *testRun) bool {
		return id == strconv.Itoa(run.id) || id == "current-testing" && run.id == c.mc.testing.id
	}); run != nil {
		return run, nil
	}
	if strings.Trim(id, "0123456789") == "" {
		return nil, notFound("ScriptSet")
	}
	return nil, refuse(http.StatusBadRequest, `Unknown id "%s" must be current-commissioning, current-testing, current-installation, or the id number of a specific result.`, id)
}

func (c *call) readTests() (any, error) {
	run, err := c.namedTests()
	if err != nil {
		return nil, err
	}
	return c.showTests(run), nil
}

func (c *call) suppressTests() (any, error) {
	run, err := c.namedTests()
	if err != nil {
		return nil, err
	}
	for _, row := range filter(run.rows, c.wantsRow) {
		row.suppressed = c.flag("suppressed")
	}
	return c.showTests(run), nil
}
