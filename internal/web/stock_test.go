package web

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	claimLine  = "POST /hooks/stock/claim"
	reportLine = "POST /hooks/stock/report"
)

func (a *fakeAgent) AwaitClaim(ctx context.Context, token string) (*model.Claim, error) {
	switch token {
	case "claimed-s3cret":
		return &model.Claim{ID: "c1", Hostname: "web", SSHKeys: []string{"a", "b"}, Script: "#!/bin/sh\nid x\n"}, nil
	case "broken-s3cret":
		return nil, errors.New("no luck with " + token)
	case "dead-s3cret":
		return nil, model.Errorf(api.CodeNotFound, "unknown")
	}
	select {
	case <-time.After(ClaimWait):
		return nil, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (a *fakeAgent) ReportClaim(_ context.Context, token string, report model.ClaimReport) error {
	if report.Status == nil {
		return a.called("%s runs %s", token, report.Claim)
	}
	return a.called("%s ended %s with %d", token, report.Claim, *report.Status)
}

func TestStockHooks(t *testing.T) {
	r := newRig(t)
	r.want(r.do(claimLine, "claimed-s3cret", ""), 200, "id YzE=\nhostname d2Vi\nssh_keys YQpiCg==\nscript IyEvYmluL3NoCmlkIHgK\n")
	r.want(r.do(claimLine, "dead-s3cret", ""), 404)
	r.want(r.do(claimLine, "broken-s3cret", ""), 503)
	for _, token := range []string{"", "a b", strings.Repeat("a", 1000)} {
		r.want(r.do(claimLine, token, ""), 404)
		r.want(r.do(reportLine, token, "claim=c1"), 404)
	}
	for _, body := range []string{"", "status=0", "claim=%zz", "claim=c1&status=", "claim=c1&status=256", "claim=c1&status=-1"} {
		r.want(r.do(reportLine, "s3cret", body), 400)
	}
	r.want(r.do(reportLine, "s3cret", "claim=a%2Fb"), 200)
	r.want(r.do(reportLine, "s3cret", "claim=c1&status=0"), 200)
	r.wantCalls("s3cret runs a/b", "s3cret ended c1 with 0")
}

func TestPollsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.server.polls.Store(OpenPolls - 100)
		var polls sync.WaitGroup
		for range 100 {
			polls.Go(func() { r.want(r.do(claimLine, "s3cret", ""), 204) })
		}
		synctest.Wait()
		r.want(r.do(claimLine, "s3cret", ""), 503)
		r.want(r.do(reportLine, "s3cret", "claim=c1"), 200)
		polls.Wait()
		r.want(r.do(claimLine, "s3cret", ""), 204)
	})
}

func TestPollOutlastsReadTimeoutButNotServing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newRig(t).servePipes()
		conn := server.send(rawRequest(claimLine))
		time.Sleep(ClaimWait - 5*time.Second)
		stopped := time.Now()
		go server.stop()
		if answer, _ := io.ReadAll(conn); !strings.HasPrefix(string(answer), "HTTP/1.1 503") || time.Since(stopped) > time.Second {
			t.Errorf("after %v: %s", time.Since(stopped), answer)
		}
	})
}
