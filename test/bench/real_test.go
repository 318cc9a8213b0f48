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
	"It must be a throwaway with faked servers and a VLAN 100: the job makes up 20 servers, and leaves them deployed.")

// settleTime is past MAAS 3.4's power check, which can undo a write.
const settleTime = 30 * time.Second

// realRows runs the job through a proxy that counts every request, and then asks MAAS itself what came of it.
func realRows(b *testing.B) []row {
	if *realURL == "" {
		return nil
	}
	key := os.Getenv("MAAS_API_KEY")
	direct, err := maas.New(maas.Options{URL: *realURL, APIKey: key})
	must(b, err)
	defer direct.Close()
	target, err := url.Parse(*realURL)
	must(b, err)
	first, job := newProfile(), newProfile()
	var counting atomic.Pointer[profile]
	counting.Store(first)
	r := startRigOn(b, &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: target.Scheme, Host: target.Host})
			r.Out.Header.Del("Accept-Encoding")
		},
		ModifyResponse: func(response *http.Response) error {
			defer response.Body.Close()
			body, err := io.ReadAll(response.Body)
			response.Body = io.NopCloser(bytes.NewReader(body))
			counting.Load().add(response.Request, len(body))
			return err
		},
	}, key)

	counting.Store(job)
	start := time.Now()
	ids := runJob(r.do)
	took := time.Since(start)
	counting.Store(newProfile())
	fmt.Printf("The job took %s:%s\n", took.Round(time.Second), job)

	time.Sleep(settleTime)
	machines, err := direct.Machines(b.Context(), maas.Filter{IDs: ids})
	must(b, err)
	right := 0
	for _, m := range machines {
		hasVLAN := slices.ContainsFunc(m.Interfaces, func(i model.Interface) bool { return i.Name == "eth0.100" })
		if m.Status == model.StatusDeployed && m.Hostname == jobHostname(slices.Index(ids, m.SystemID)) && hasVLAN {
			right++
		}
	}
	return []row{
		{Measure: "Real API: the agent's first start", Figure: showJob(first)},
		jobRow("Real API: the 20-server job", job),
		{"Real API: right in MAAS 30 s later", fmt.Sprintf("%d of %d", right, jobSize), "all", right == jobSize},
	}
}
