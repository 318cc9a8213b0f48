package simulator

import (
	"bytes"
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

var recordings = flag.String("recordings", "../../../shared/maas/recordings", "the `directory` of VERSION/*.jsonl to replay")

// line is one line of a recording: an exchange, or something that the hardware did.
type line struct {
	Note, As, Hardware string
	SystemID           string  `json:"system_id"`
	UserData           *string `json:"user_data_seen_by_machine"`
	Request            struct {
		Method, Path, OAuth string
		Query, Form         url.Values
	}
	Response struct {
		Status      int
		ContentType string `json:"content_type"`
		Headers     map[string]string
		Body        any
	}
}

// leftOut gives the reason for each exchange that is sent but not compared.
var leftOut = map[string]string{
	"24-more-settings: set-up: read the ids":                                  "VLAN 200 has a name in the earlier recordings, and none here",
	"24-more-settings-deploy: list the boot resources":                        "the simulator has arm64 images too",
	"24-more-settings-deploy: as a plain user":                                "the simulator has arm64 images too",
	"24-more-settings-deploy: type=uploaded":                                  "the agent never filters the images",
	"24-more-settings-deploy: type=bogus":                                     "the agent never filters the images",
	"24-more-settings-deploy: one of them":                                    "the files of an image are not simulated",
	"24-more-settings-deploy: is_importing":                                   "imports are not simulated",
	"24-more-settings: what the installer is given":                           "the installer's configuration is not simulated",
	"23-erase: erased, and still Releasing":                                   "MAAS hides the filesystems of a machine that is Releasing, and the simulator does not",
	"23-erase: results: nothing records the erasing":                          "only the results of release scripts are simulated",
	"24-more-settings-images: list them":                                      "the simulator has arm64 images too",
	"24-more-settings-images: last_deployed":                                  "the simulator has arm64 images too",
	"24-more-settings-images: only its own record says that it is incomplete": "uploads are not simulated",
}

// linesLeftOut is leftOut for exchanges whose notes are not unique.
var linesLeftOut = []struct {
	recording string
	lines     []int
	reason    string
}{
	{"21-testing-broken", []int{29, 31, 32}, "a server that fails commissioning keeps a DHCP lease, and in the simulator has none"},
	{"22-repair", []int{59}, "MAAS hides the filesystems of a machine that mark_fixed has made Deployed, and the simulator does not"},
	{"22-repair", []int{64, 66}, "the replay lets the release end before this call"},
}

func lineLeftOut(recording string, number int) string {
	for _, entry := range linesLeftOut {
		if entry.recording == recording && slices.Contains(entry.lines, number) {
			return entry.reason
		}
	}
	return ""
}

// notSimulated is leftOut for whole calls of the testing recordings, which the agent does not make.
func notSimulated(recording string, l line) string {
	path, kind := l.Request.Path, l.Request.Query.Get("type")
	switch {
	case !strings.HasPrefix(recording, "21-"):
	case strings.Contains(path, "/scripts/"):
		return "the agent neither lists nor uploads scripts"
	case l.Request.Query.Get("op") == "download":
		return "the agent reads output from the results"
	case l.Response.Status < http.StatusUnauthorized && strings.HasSuffix(path, "/results/") && kind != "testing" && kind != "2",
		l.Response.Status == http.StatusOK && (strings.HasSuffix(path, "-installation/") || strings.HasSuffix(path, "-commissioning/")):
		return "the results of commissioning and installation are not simulated"
	}
	return ""
}

// replayedNext are the recordings beside those, of calls that the agent is starting to use, that the simulator knows.
var replayedNext = []string{
	"21-testing", "21-testing-broken", "21-testing-deployed", "21-testing-results", "22-repair", "22-repair-dead-bmc", "22-repair-delete", "22-repair-rescue",
	"23-erase", "23-erase-forced", "24-more-settings-images",
}

// replayedSettings are those of labels, tags, bcache and deploy options.
var replayedSettings = []string{"24-more-settings", "24-more-settings-bcache", "24-more-settings-deploy"}

func TestReplay(t *testing.T) {
	files, _ := filepath.Glob(*recordings + "/*/*.jsonl")
	if len(files) == 0 {
		if os.Getenv("CI") == "true" {
			t.Fatalf("no recordings in %s, and CI must replay them", *recordings)
		}
		t.Skipf("no recordings of a real MAAS in %s", *recordings)
	}
	for _, name := range slices.Concat(replayedNext, replayedSettings) {
		files = append(files, *recordings+"-next/3.4.10/"+name+".jsonl")
	}
	var matched, total int
	var skipped []string
	for _, file := range files {
		version, name := filepath.Base(filepath.Dir(file)), strings.TrimSuffix(filepath.Base(file), ".jsonl")
		t.Run(version+"/"+name, func(t *testing.T) {
			lines := readRecording(t, file)
			synctest.Test(t, func(t *testing.T) {
				r := &replay{t: t, m: start(t, Options{Version: version[:3]}), lines: lines, ids: idMap{}}
				for i, l := range lines {
					if l.Hardware != "" {
						r.act(l)
						continue
					}
					if l.Request.Method == http.MethodPost && strings.HasSuffix(l.Request.Path, "/boot-resources/") {
						r.upload(l)
						continue
					}
					if strings.Contains(l.Request.Path, "/scripts/") && l.Request.Method == http.MethodPost && l.Response.Status == http.StatusOK {
						r.m.AddScript(l.Response.Body.(map[string]any)["name"].(string))
					}
					total++
					differences := r.exchange(i)
					if reason := cmp.Or(leftOut[name+": "+l.Note], lineLeftOut(name, i+1), notSimulated(name, l)); reason != "" {
						skipped = append(skipped, fmt.Sprintf("%s/%s:%d %s: %s", version, name, i+1, l.Note, reason))
					} else if len(differences) == 0 {
						matched++
					} else {
						t.Errorf("line %d, %s:\n%s", i+1, l.Note, strings.Join(differences[:min(len(differences), 4)], "\n"))
					}
				}
			})
		})
	}
	fmt.Printf("replay: %d of %d exchanges matched, %d left out\n", matched, total, len(skipped))
	for _, entry := range skipped {
		fmt.Println("  left out:", entry)
	}
}

func readRecording(t *testing.T, file string) (lines []line) {
	data, err := os.ReadFile(file)
	must(t, err)
	for text := range bytes.Lines(data) {
		var l line
		must(t, json.Unmarshal(text, &l))
		lines = append(lines, l)
	}
	return lines
}

type replay struct {
	t       *testing.T
	m       *MAAS
	lines   []line
	ids     idMap
	overlap chan *http.Response // the reply to a request that was sent before its line
}

// A power change takes two steps of time: after the first it has begun, and after the second it is over.
var steps = []time.Duration{powerTime / 5, powerTime}

// exchange plays line i. The recorder did not wait for power changes, so a read may show any moment of one.
func (r *replay) exchange(i int) []string {
	const overlapping = "the first release, sent before the three calls above"
	l, ahead := r.lines[i], r.lines[i:min(i+4, len(r.lines))]
	waits := steps
	next := slices.IndexFunc(ahead, func(l line) bool { return l.Hardware != "" })
	if next >= 0 && ahead[next].Hardware == "release finished" && !r.m.v37 && r.status(ahead[next].SystemID) == "releasing" {
		waits = steps[:1] // the recording says that the power went off later
	}
	for _, wait := range waits {
		if l.Request.Method == http.MethodGet && l.Request.OAuth == "" && r.matchesEarly(l) {
			return nil
		}
		time.Sleep(wait)
	}
	if len(ahead) > 3 && strings.HasPrefix(ahead[3].Note, overlapping) {
		r.overlap = make(chan *http.Response, 1)
		request := r.request(ahead[3])
		go func() { r.overlap <- r.send(request) }() //nolint:bodyclose // compare closes it
		synctest.Wait()
	}
	if strings.HasPrefix(l.Note, overlapping) {
		return r.compare(l, <-r.overlap)
	}
	return r.compare(l, r.send(r.request(l))) //nolint:bodyclose // compare closes it
}

// matchesEarly tries a read of machines, which changes nothing, before its time.
func (r *replay) matchesEarly(l line) bool {
	return strings.Contains(l.Request.Path, "/machines/") && !l.Request.Query.Has("op") &&
		len(r.compare(l, r.send(r.request(l)))) == 0 //nolint:bodyclose // compare closes it
}

func (r *replay) send(request *http.Request) *http.Response {
	recorder := httptest.NewRecorder()
	r.m.ServeHTTP(recorder, request)
	return recorder.Result()
}

// request sends forms as multipart, as the recorder's client did. The other tests send them urlencoded.
func (r *replay) request(l line) *http.Request {
	var body bytes.Buffer
	parts := multipart.NewWriter(&body)
	for key, values := range r.ids.values(l.Request.Form, false) {
		for _, value := range values {
			must(r.t, parts.WriteField(key, value))
		}
	}
	must(r.t, parts.Close())
	if strings.HasSuffix(l.Note, "no bytes") || strings.Contains(l.Note, "empty urlencoded") {
		body.Reset()
	}
	target := url.URL{Path: r.ids.path(l.Request.Path), RawQuery: r.ids.values(l.Request.Query, true).Encode()}
	request := httptest.NewRequest(l.Request.Method, target.String(), &body)
	request.Header.Set("Content-Type", parts.FormDataContentType())
	if l.As != "anonymous" {
		request.Header.Set("Authorization", oauthHeader(l.As, l.Request.OAuth))
	}
	return request
}

func (r *replay) compare(l line, response *http.Response) []string {
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(r.t, err)
	want := l.Response
	if response.StatusCode != want.Status {
		return []string{fmt.Sprintf("status %d, want %d: %.200s", response.StatusCode, want.Status, text)}
	}
	c := &comparison{ids: r.ids, refused: want.Status >= http.StatusBadRequest}
	c.equal("Retry-After", response.Header.Get("Retry-After"), want.Headers["Retry-After"])
	isJSON := strings.HasPrefix(response.Header.Get("Content-Type"), "application/json")
	c.equal("is JSON", isJSON, strings.HasPrefix(want.ContentType, "application/json"))
	if isJSON {
		var got any
		must(r.t, json.Unmarshal(text, &got))
		c.value("", "", got, want.Body)
	} else if wanted := fmt.Sprint(want.Body); want.Status != http.StatusUnauthorized && !strings.HasPrefix(wanted, "<!DOCTYPE") {
		c.message("body", string(text), wanted)
	}
	return c.differences
}

func (r *replay) status(recordedID string) string {
	snapshot, _ := r.m.Machine(r.ids.lookUp("machines", recordedID))
	return snapshot.Status
}

// waitWhile lets time pass, for at most limit, while the machine is in one of the statuses.
func (r *replay) waitWhile(recordedID string, limit time.Duration, statuses ...string) {
	for end := time.Now().Add(limit); slices.Contains(statuses, r.status(recordedID)) && time.Now().Before(end); {
		time.Sleep(5 * time.Second)
	}
}

func (r *replay) act(l line) {
	id := r.ids.lookUp("machines", l.SystemID)
	time.Sleep(powerTime)
	switch l.Hardware {
	case "bmc unreachable", "bmc reachable":
		r.m.SetBMCsReachable(l.Hardware == "bmc reachable")
	case "bmc slow":
		var seconds time.Duration
		_, err := fmt.Sscanf(l.Note, "power changes now take %d s", &seconds)
		must(r.t, err)
		r.m.SetBMCDelay(seconds * time.Second)
	case "bmc fast":
		r.m.SetBMCDelay(powerTime)
	case "power change finished":
		time.Sleep(4 * time.Second)
	case "power checked":
		time.Sleep(pollTime)
		r.m.locked(func() { r.m.askBMC(r.m.byID[id], func(string) {}) })
	case "images synced":
		r.m.locked(func() {
			for _, img := range r.m.images {
				img.unsynced = img.series == "half" // whose upload never ended
			}
		})
	case "rack down":
		r.m.SetRackConnected(false)
	case "release finished":
		r.waitWhile(l.SystemID, time.Minute, "releasing")
	case "enlistment posted", "enlistment finished":
		r.enlist(l)
	case "commissioning failed", "testing failed", "deployment failed", "disk erasing failed", "entering rescue mode failed":
		fault := strings.NewReplacer(" failed", "", "deployment", "deploy", "disk erasing", "erase", "entering rescue mode", "rescue").Replace(l.Hardware)
		must(r.t, r.m.Fault(id, fault))
		r.finish(l)
		r.m.ClearFault(id)
	case "testing started":
		time.Sleep(bootTime + powerTime)
	case "testing finished", "commissioning finished", "deployment finished", "disk erasing finished", "rescue mode entered":
		r.finish(l)
	default:
		r.t.Fatalf("unknown hardware line %q", l.Hardware)
	}
}

func (r *replay) finish(l line) {
	id, limit := r.ids.lookUp("machines", l.SystemID), 15*time.Hour
	r.m.locked(func() {
		mc := r.m.byID[id]
		if mc.deployment.vmHost { // the recordings stop before a VM host is registered
			limit = bootTime + installTime
		}
		if s := mc.server; s != nil {
			s.FixedCredentials = true // the recorded servers never ran the script that replaces them
			_, _ = fmt.Sscanf(l.Note, `the server reported {"cores": %d, "memory": %d}`, &s.CPUs, &s.MemoryMiB)
		} else { // a recorded placeholder had a server of sorts
			mc.server = r.m.newServer(Server{})
			r.m.newRun(mc, mc.server).commission()
		}
	})
	r.waitWhile(l.SystemID, limit, "commissioning", "testing", "deploying", "disk_erasing", "releasing", "entering_rescue_mode")
	if _, options, wiped := strings.Cut(l.Note, "`maas-wipe"); wiped {
		want := wipe{strings.Contains(options, "--secure-erase"), strings.Contains(options, "--quick-erase")}
		if snapshot, _ := r.m.Machine(id); snapshot.EraseMethod != want.String() {
			r.t.Errorf("the erase was %q, want %q", snapshot.EraseMethod, want)
		}
	}
	if _, options, given := strings.Cut(l.Note, "extra kernel options `"); given {
		if snapshot, _ := r.m.Machine(id); snapshot.KernelOptions+"`" != options {
			r.t.Errorf("the kernel options were %q, want %q", snapshot.KernelOptions, options)
		}
	}
	if snapshot, _ := r.m.Machine(id); l.Hardware == "deployment finished" && l.UserData != nil && string(snapshot.UserData) != *l.UserData {
		r.t.Errorf("the machine got the user data %q, want %q", snapshot.UserData, *l.UserData)
	}
}

// enlist racks the server that the note describes, unless it is there from an earlier line, and lets it enlist.
func (r *replay) enlist(l line) {
	known, exists := r.m.Machine(r.ids.lookUp("machines", l.SystemID))
	spec := Server{PowerAddress: cmp.Or(known.PowerAddress, "192.0.2.2"), EnlistAs: "ipmi", NICSpeeds: []int{10000, 10000}}
	if l.Hardware == "enlistment posted" { // that recording's server had one NIC
		spec.NICSpeeds = spec.NICSpeeds[:1]
	}
	if strings.Contains(l.Note, "as redfish") {
		spec.EnlistAs = "redfish"
	}
	r.m.locked(func() {
		if len(r.m.serversAt[spec.PowerAddress]) == 0 {
			s, err := r.m.rackServer(spec)
			must(r.t, err)
			s.maasPassword, s.on = "generated", true
			r.m.netboot(s)
			if !exists {
				r.ids.learn("machines", l.SystemID, r.m.recordOf(s).systemID)
			}
		}
		r.m.serversAt[spec.PowerAddress][0].EnlistAs = spec.EnlistAs
	})
	if l.Hardware == "enlistment finished" {
		time.Sleep(5 * time.Minute)
	}
}

// upload stands in for a call that the simulator does not have.
func (r *replay) upload(l line) {
	if l.Response.Status == http.StatusCreated {
		r.m.locked(func() { r.m.addImage(l.Request.Form.Get("name")).unsynced = true })
	}
}
