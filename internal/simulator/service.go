package simulator

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// The agent counts these in its own time, so the simulator's speed does not change them.
const (
	heartbeatTime = 10 * time.Second
	longestRetry  = 10 * time.Second
	unknownRetry  = time.Minute
)

// interruptedStatus is reported for a script that a reboot cut short.
const interruptedStatus = 255

// Claimed is what a stock's waiting service has done to the machine since it was last deployed.
type Claimed struct {
	Hostname string
	SSHKeys  []string
	Script   string
}

// service is the agent's waiting service as it stands on a machine's disk. The mutex guards it from claim on.
type service struct {
	url    string
	header http.Header
	client *http.Client

	claim            string
	asked, done      Claimed
	started, removed bool
	status           *int
}

var (
	serviceFile = regexp.MustCompile(`(?s)/maas-agent-stock/(url|header|ca\.pem)" <<'MAAS_AGENT_EOF'\n(.*?)\nMAAS_AGENT_EOF\n`)
	exitWord    = regexp.MustCompile(`\bexit (\d{1,3})\b`)
	sleepWord   = regexp.MustCompile(`\bsleep (\d{1,7})\b`)
)

// findService reads the files that the user data's script would write, and is nil if there are none.
func findService(userData []byte, client *http.Client) *service {
	files := map[string]string{}
	for _, match := range serviceFile.FindAllSubmatch(userData, -1) {
		files[string(match[1])] = string(match[2])
	}
	name, value, found := strings.Cut(files["header"], ": ")
	if !found {
		return nil
	}
	if transport, ok := client.Transport.(*http.Transport); ok && files["ca.pem"] != "" {
		transport = transport.Clone()
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(files["ca.pem"]))
		client = &http.Client{Transport: transport}
	}
	header := http.Header{name: {value}, "Content-Type": {"application/x-www-form-urlencoded"}}
	return &service{url: files["url"] + "/hooks/stock/", header: header, client: client}
}

// serviceRun is the service in one boot. Its methods run without the mutex, and report whether it may go on.
type serviceRun struct {
	r *run
	*service
}

// startService starts the service, if the machine has one, once cloud-init has finished.
func (r *run) startService() {
	if s := r.mc.deployment.service; s != nil && !s.removed {
		r.then(cloudInitTime, func() { r.spawn(serviceRun{r, s}.serve) })
	}
}

func (s serviceRun) serve() {
	var now service
	if !s.awaitClaim() || !s.step(func() { now = *s.service }) {
		return
	}
	form := url.Values{"claim": {now.claim}}
	if now.status == nil {
		switch s.deliver(form) {
		case http.StatusOK:
			now.status = s.handOver(form)
		case http.StatusNotFound:
			s.step(func() { s.removed = true })
		}
	}
	if now.status != nil {
		form.Set("status", strconv.Itoa(*now.status))
		s.deliver(form)
		s.step(func() { s.removed = true })
	}
}

// step runs f under the mutex, unless this boot is over. It first waits for a fault to be cleared.
func (s serviceRun) step(f func()) bool {
	for {
		var alive, silent bool
		s.r.locked(func() {
			if alive, silent = s.r.alive() && !s.r.closed, s.r.mc.faults[faultService]; alive && !silent {
				f()
			}
		})
		if !alive || !silent {
			return alive
		}
		s.pause(longestRetry)
	}
}

func (s serviceRun) pause(length time.Duration) {
	_, _ = receive(s.r.ctx, s.r.ctx, time.After(length))
}

// post gives the status 0 if no answer came. A call under way is not cut off with the power: the agent would not notice that.
func (s serviceRun) post(hook string, form url.Values) (status int, answer []byte) {
	status, answer, err := s.r.callWith(s.r.ctx, s.client, http.MethodPost, s.url+hook, form.Encode(), s.header)
	if err != nil {
		return 0, nil
	}
	return status, answer
}

func (s serviceRun) awaitClaim() bool {
	var delay time.Duration
	for claimed := false; s.step(func() { claimed = s.claim != "" }); {
		if claimed {
			return true
		}
		switch status, answer := s.post("claim", nil); status {
		case http.StatusOK:
			s.step(func() { s.claim, s.asked = parseClaim(answer) })
		case http.StatusNoContent:
			delay = 0
		case http.StatusNotFound:
			s.pause(unknownRetry)
		default:
			delay = min(2*delay+time.Second, longestRetry)
			s.pause(delay)
		}
	}
	return false
}

func parseClaim(answer []byte) (id string, claim Claimed) {
	fields := map[string]string{}
	for line := range strings.Lines(string(answer)) {
		name, value, _ := strings.Cut(line, " ")
		decoded, _ := base64.StdEncoding.DecodeString(value)
		fields[name] = string(decoded)
	}
	claim = Claimed{Hostname: fields["hostname"], Script: fields["script"]}
	if keys := fields["ssh_keys"]; keys != "" {
		claim.SSHKeys = strings.Split(strings.TrimSuffix(keys, "\n"), "\n")
	}
	return fields["id"], claim
}

// deliver reports until the answer is 200 or 404, and gives 0 if the boot is over first.
func (s serviceRun) deliver(form url.Values) int {
	for delay := time.Second; s.step(func() {}); delay = min(2*delay+time.Second, longestRetry) {
		if status, _ := s.post("report", form); status == http.StatusOK || status == http.StatusNotFound {
			return status
		}
		s.pause(delay)
	}
	return 0
}

// handOver gives the script's exit status, or nil if the boot is over first.
func (s serviceRun) handOver(heartbeat url.Values) *int {
	status, length := interruptedStatus, time.Duration(0)
	alive := s.step(func() {
		if s.started {
			return
		}
		if s.started, s.done = true, s.asked; s.done.Script != "" {
			s.r.mc.counts.ScriptRuns++
		}
		status, length = numberAfter(exitWord, s.done.Script)%256, time.Duration(numberAfter(sleepWord, s.done.Script))*time.Second
	})
	end := time.Now().Add(s.r.scaled(length))
	for alive && time.Until(end) > heartbeatTime {
		s.pause(heartbeatTime)
		if alive = s.step(func() {}); alive {
			s.post("report", heartbeat)
		}
	}
	if alive {
		s.pause(time.Until(end))
	}
	if !s.step(func() { s.status = &status }) {
		return nil
	}
	return &status
}

func numberAfter(word *regexp.Regexp, script string) (number int) {
	if match := word.FindStringSubmatch(script); match != nil {
		number, _ = strconv.Atoi(match[1])
	}
	return number
}
