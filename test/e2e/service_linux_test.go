package e2e

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"mime"
	"mime/multipart"
	"net/http"
	"net/mail"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/cloudinit"
)

const (
	serviceDir = "var/lib/maas-agent-stock"
	// hostile would make a file called hacked, wherever a shell took it for code.
	hostile    = `$(touch $HOME/hacked) '; touch $HOME/hacked; " ` + "`touch $HOME/hacked`" + ` \n %s * žluť`
	hostileKey = publicKey + hostile
)

// host is a directory that stands for a machine's root. Its hostname and systemctl only write down how they were called.
type host struct{ shell }

// install runs the script that cloud-init would.
func install(t testing.TB, userData []byte) host {
	h := host{newShell(t)}
	for _, dir := range []string{"bin", "etc/cloud", "etc/systemd/system", "var/log", "home/ubuntu/.ssh"} {
		must(t, os.MkdirAll(filepath.Join(h.dir, dir), 0o700))
	}
	for _, program := range []string{"hostname", "systemctl"} {
		must(t, os.Chmod(h.write("bin/"+program, "#!/bin/sh\necho "+program+` "$@" >>"$HOME/calls"`), 0o700))
	}
	h.write("etc/passwd", fmt.Sprintf("other:x:1:1::/home/other:/bin/sh\nubuntu:x:%d:%d::/home/ubuntu:/bin/sh\n", os.Getuid(), os.Getgid()))
	h.write("etc/cloud/cloud.cfg", "users:\n  - name: other\nsystem_info:\n  default_user:\n    name: ubuntu\n")
	h.write("home/ubuntu/.ssh/authorized_keys", "from-maas")
	h.shell = h.with("MAAS_AGENT_ROOT="+h.dir, "PATH="+h.dir+"/bin:"+os.Getenv("PATH"))

	message, err := mail.ReadMessage(bytes.NewReader(userData))
	must(t, err)
	_, params, err := mime.ParseMediaType(message.Header.Get("Content-Type"))
	must(t, err)
	for parts := multipart.NewReader(message.Body, params["boundary"]); ; {
		part, err := parts.NextPart()
		must(t, err)
		if script, _ := io.ReadAll(part); part.FileName() == "maas-agent-stock.sh" {
			h.input(string(script)).start("sh").ends(0)
			return h
		}
	}
}

// boot starts the service as its unit does.
func (h host) boot() *process {
	command := regexp.MustCompile(`ExecStart=(\S+) (\S+)`).FindStringSubmatch(h.read("etc/systemd/system/maas-agent-stock.service"))
	return h.start(command[1], h.dir+command[2])
}

func (h host) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(h.dir, name))
	return string(data)
}

func (h host) wants(name, want string) {
	h.t.Helper()
	if got := h.read(name); got != want {
		h.t.Errorf("%s has %q, want %q", name, got, want)
	}
}

func (h host) isClean() {
	h.t.Helper()
	for _, name := range []string{serviceDir, "etc/systemd/system/maas-agent-stock.service", "hacked"} {
		if _, err := fs.Stat(os.DirFS(h.dir), name); err == nil {
			h.t.Errorf("%s is there", name)
		}
	}
}

// stockOfOne has a member whose service is the real script, in place of the simulator's.
func stockOfOne(s *site) (host, *process) {
	id := s.maas.Machines()[0].SystemID
	must(s.t, s.maas.Fault(id, "service"))
	s.submit(api.Request{ID: "stock", Kind: api.KindApply, Allocation: "stock", Match: &api.Match{}, Count: 1, Stock: &api.Stock{}})
	eventually(s.t, "a deployed member", func() bool { return s.inStatus("deployed") == 1 })
	h := install(s.t, s.maas.Machines()[0].UserData)
	service := h.boot()
	s.await("stock", api.StateSucceeded)
	return h, service
}

func claim(script string) api.Request {
	return api.Request{
		ID: "job", Kind: api.KindDeploy, From: "stock", Set: &api.Set{Hostname: "job-1"}, SSHKeys: []string{hostileKey},
		UserData: "#!/bin/sh\necho ran >>$HOME/runs\n" + script,
	}
}

func TestTheRealServiceOverTLSAndAnAgentsRestart(t *testing.T) {
	t.Parallel()
	s, _ := secureSite(t)
	address := freeAddress(t)
	s.shell = s.with("MAAS_API_CACERT=cert.pem", "MAAS_AGENT_LOG__LEVEL=debug", "MAAS_AGENT_NATS__LISTEN="+freeAddress(t),
		"MAAS_AGENT_HTTP__LISTEN="+address, "MAAS_AGENT_HTTP__PUBLIC_URL=https://"+address,
		"MAAS_AGENT_HTTP__TLS_CERT=cert.pem", "MAAS_AGENT_HTTP__TLS_KEY=key.pem")
	first := s.start(agentBinary, "run")
	first.says("the fleet is known")
	s.connect()
	h, service := stockOfOne(s)
	token := strings.Fields(h.read(serviceDir + "/header"))[2]
	first.stop()
	second := s.start(agentBinary, "run")

	intent := s.do(claim("cat >$HOME/data <<'E'\n" + hostile + "\nE\n# s3cret\n" + `(trap '' TERM; exec sleep 60) &
		echo $! >$HOME/child
		until grep -q sleep /proc/$!/comm; do :; done
		trap '' TERM; kill 0`))
	service.ends(0)
	child, err := strconv.Atoi(strings.TrimSpace(h.read("child")))
	must(t, err)
	if state, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", child)); !bytes.Contains(state, []byte("sleeping")) || !intent.Machines[0].Warm {
		t.Errorf("the machine is %+v, and the script's child %s", intent.Machines[0], state)
	}
	must(t, syscall.Kill(child, syscall.SIGKILL))
	h.wants("runs", "ran\n")
	h.wants("data", hostile+"\n")
	h.wants("etc/hostname", "job-1\n")
	h.wants("home/ubuntu/.ssh/authorized_keys", "from-maas\n"+hostileKey+"\n")
	h.wants("calls", "systemctl enable maas-agent-stock.service\nsystemctl start --no-block maas-agent-stock.service\nhostname -F "+h.dir+"/etc/hostname\n")
	h.isClean()
	for _, p := range []*process{first, second, service} {
		p.neverSaid(token, "s3cret", "AAAAC3")
	}
}

func TestTheRealServiceReportsAFailureThroughAStandby(t *testing.T) {
	t.Parallel()
	address, standby := freeAddress(t), freeAddress(t)
	s := newSite(t, 1, "NATS_URL=nats://"+address, "MAAS_AGENT_HTTP__PUBLIC_URL=http://"+standby)
	s.start(serverBinary, "-c", s.write("nats.conf", fmt.Sprintf("listen: %q\njetstream {store_dir: nats}", address))).says("Server is ready")
	s.startAgent().awaitReady()
	a := s.startAgent("MAAS_AGENT_HTTP__LISTEN=" + standby)
	s.connect()
	h, service := stockOfOne(s)
	token := strings.Fields(h.read(serviceDir + "/header"))[2]
	s.submit(claim("echo oops >&2; exit 7"))
	if failure := s.await("job", api.StateFailed).Error; !strings.Contains(failure.Message, "exit status 7") {
		t.Error(failure)
	}
	service.ends(0)
	h.wants("var/log/maas-agent-claim.log", "oops\n")
	h.isClean()
	a.post("/hooks/stock/claim", token, "").is(404)
}

func TestTheRealServiceRunsAScriptOnce(t *testing.T) {
	t.Parallel()
	s, _ := startSite(t, 1)
	h, service := stockOfOne(s)
	s.submit(claim("while [ -d $HOME/" + serviceDir + " ]; do sleep 0.1; done"))
	eventually(t, "the script to start", func() bool { return h.read("runs") != "" })
	service.kill()
	h.boot().ends(0)
	if failure := s.await("job", api.StateFailed).Error; !strings.Contains(failure.Message, "exit status 255") {
		t.Error(failure)
	}
	h.wants("runs", "ran\n")
	h.isClean()
}

// The real agent sends none of these.
func TestTheRealServiceWithOddAnswers(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		hostname, script string
		// answers are the statuses for the reports, each of which says what follows the claim's id.
		answers []int
		reports []string
		runs    string
	}{
		"hostile hostname": {hostile, "", []int{200, 200}, []string{"", "125"}, ""},
		"option as a name": {"--help", "", []int{200, 200}, []string{"", "125"}, ""},
		"given up":         {"web", "", []int{503, 404}, []string{"", ""}, ""},
		"heartbeat":        {"web", "until [ -e $HOME/heard2 ]; do sleep 0.1; done", []int{200, 503, 502, 404}, []string{"", "", "0", "0"}, "ran\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			notes, reports := t.TempDir(), make(chan string, 10)
			url := serve(t, func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/hooks/stock/report" {
					reports <- r.FormValue("claim") + r.FormValue("status")
					_ = os.WriteFile(filepath.Join(notes, fmt.Sprint("heard", len(reports))), nil, 0o600)
					w.WriteHeader(test.answers[min(len(reports), len(test.answers))-1])
					return
				}
				script := claim(strings.ReplaceAll(test.script, "$HOME", notes)).UserData
				for name, value := range map[string]string{"id": "&" + hostile, "hostname": test.hostname, "script": script} {
					fmt.Fprintln(w, name, base64.StdEncoding.EncodeToString([]byte(value)))
				}
			})
			userData, err := cloudinit.Join(nil, cloudinit.Additions{Service: &cloudinit.Service{URL: url, Token: "t"}})
			must(t, err)
			h := install(t, userData)
			h.boot().ends(0)
			if len(reports) != len(test.reports) {
				t.Fatalf("%d reports, want %d", len(reports), len(test.reports))
			}
			for _, want := range test.reports {
				if got := <-reports; got != "&"+hostile+want {
					t.Errorf("reported %q, want the status %q", got, want)
				}
			}
			h.wants("runs", test.runs)
			h.isClean()
		})
	}
}
