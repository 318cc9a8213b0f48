package bench

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/internal/maas"
	"github.com/maas-agent/maas-agent/internal/model"
)

var realURL = flag.String("maas", "", "also run the job on the MAAS at this `URL`, with the key in MAAS_API_KEY. "+
	"It must be a throwaway with faked servers and a VLAN 100 on fabric-0: the job makes up 20 servers, and deletes them at its end.")

// settleTime is past MAAS 3.4's power check, which can undo a write.
const settleTime = 30 * time.Second

// realRows has the agent do the job, and then Terraform, in the same fleet.
func realRows(b *testing.B) []row {
	if *realURL == "" {
		return nil
	}
	key := os.Getenv("MAAS_API_KEY")
	site := newRealMAAS(b, key)
	if taken := site.jobMachines(); len(taken) > 0 {
		b.Fatalf("%s has a MAC of the job's: delete it first", taken[0].Hostname)
	}
	var r *rig
	first := site.count("The agent's first start", func() { r = startRigOn(b, site, key) })
	job := site.count("The agent's job", func() { runJob(r.do) })
	rows := []row{
		{Measure: "Real API: the agent's first start", Figure: showJob(first)},
		jobRow("Real API: the 20-server job", job), site.checkJob("Real API: right in MAAS 30 s later"),
	}
	r.stop()
	site.deleteJob()
	if *providers == "" {
		return rows
	}
	job = site.count("Terraform's job", startTerraform(b, site))
	defer site.deleteJob()
	return append(rows, row{Measure: "Real API: the same by Terraform", Figure: showJob(job)}, site.checkJob("Real API: right 30 s after Terraform"))
}

// realMAAS is a proxy that counts every request, and a client that is not counted.
type realMAAS struct {
	httputil.ReverseProxy
	b        *testing.B
	direct   *maas.Client
	counting atomic.Pointer[profile]
}

func newRealMAAS(b *testing.B, key string) *realMAAS {
	direct, err := maas.New(maas.Options{URL: *realURL, APIKey: key})
	must(b, err)
	b.Cleanup(direct.Close)
	target, err := url.Parse(*realURL)
	must(b, err)
	m := &realMAAS{b: b, direct: direct}
	m.Rewrite = func(r *httputil.ProxyRequest) {
		r.SetURL(&url.URL{Scheme: target.Scheme, Host: target.Host})
		r.Out.Header.Del("Accept-Encoding")
	}
	m.ModifyResponse = func(response *http.Response) error {
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		response.Body = io.NopCloser(bytes.NewReader(body))
		if counting := m.counting.Load(); counting != nil {
			counting.add(response.Request, len(body))
		}
		return err
	}
	return m
}

func (m *realMAAS) count(what string, work func()) *profile {
	counted, start := newProfile(), time.Now()
	m.counting.Store(counted)
	work()
	m.counting.Store(nil)
	fmt.Printf("%s took %s:%s\n", what, time.Since(start).Round(time.Second), counted)
	return counted
}

func (m *realMAAS) jobMachines() []*model.Machine {
	var filter maas.Filter
	for n := range jobSize {
		filter.MACs = append(filter.MACs, jobServer(n).MACs...)
	}
	machines, err := m.direct.Machines(m.b.Context(), filter)
	must(m.b, err)
	return machines
}

// checkJob asks MAAS itself what came of the job.
func (m *realMAAS) checkJob(measure string) row {
	time.Sleep(settleTime)
	machines, right := m.jobMachines(), 0
	for n := range jobSize {
		if slices.ContainsFunc(machines, func(machine *model.Machine) bool { return isDone(machine, n) }) {
			right++
		}
	}
	return row{measure, fmt.Sprintf("%d of %d", right, jobSize), "all", right == jobSize}
}

func isDone(m *model.Machine, n int) bool {
	return m.Status == model.StatusDeployed && m.Hostname == jobHostname(n) &&
		slices.ContainsFunc(m.Interfaces, func(i model.Interface) bool { return i.Name == "eth0.100" && i.MAC == jobServer(n).MACs[0] })
}

func (m *realMAAS) deleteJob() {
	for _, machine := range m.jobMachines() {
		must(m.b, m.direct.Delete(m.b.Context(), machine.SystemID))
	}
}
