package web

import (
	"context"
	"errors"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"golang.org/x/text/encoding/unicode"

	"github.com/maas-agent/maas-agent/api"
)

func TestMachineHook(t *testing.T) {
	r := newRig(t)
	const ref = `{"serial":"SN-é"}`
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(ref)
	for _, body := range []string{ref, `{"machine": ` + ref + `}`, "\ufeff" + ref + "\r\n", utf16} {
		r.want(r.do("POST /hooks/machine", hookToken, body), 202)
		r.wantCalls("hint " + ref)
	}
	for _, body := range []string{
		"", "{}", "null", "[]", "mac=1", `{"mac": 1}`, `{"mak": "a"}`, ref + ref,
		`{"mac": "a", "machine": {"mac": "b"}}`, `{"mac": "` + strings.Repeat("a", 256) + `"}`,
	} {
		r.want(r.do("POST /hooks/machine", hookToken, body), 400)
	}
	r.want(r.do("POST /hooks/machine", hookToken, ref+strings.Repeat(" ", maxHookSize)), 413)
	r.wantCalls()
}

const signedBody = `{"hostname":"a"}`

func (r *rig) signed(line, id string, at time.Time, sentBody string) *httptest.ResponseRecorder {
	signer, _ := webhooks.NewWebhook(hookSecret)
	signature, _ := signer.Sign(id, at, []byte(signedBody))
	return r.do(line, "", sentBody, "Webhook-Id", id, "Webhook-Timestamp", strconv.FormatInt(at.Unix(), 10), "Webhook-Signature", signature)
}

func TestSignedWebhookIsTakenOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const hook = "POST /hooks/machine"
		r := newRig(t)
		r.want(r.signed(hook, "a", time.Now(), `{"hostname":"b"}`), 401, "signature")
		r.want(r.signed(hook, "a", time.Now().Add(-6*time.Minute), signedBody), 401, "clock")
		r.want(r.signed("POST /hooks/power/on", "a", time.Now(), signedBody), 401)
		r.wantCalls()

		// A clock five minutes ahead makes the signature that lasts longest.
		ahead := time.Now().Add(5 * time.Minute)
		r.want(r.signed(hook, "a", ahead, signedBody), 202)
		time.Sleep(10 * time.Minute)
		r.want(r.signed(hook, "a", ahead, signedBody), 202)
		time.Sleep(time.Second)
		r.want(r.signed(hook, "a", ahead, signedBody), 401)
		r.wantCalls("hint " + signedBody)

		r.agent.err = errors.New("busy")
		r.want(r.signed(hook, "b", time.Now(), signedBody), 503)
		r.agent.err = nil
		r.want(r.signed(hook, "b", time.Now(), signedBody), 202)
	})
}

func TestReplayMemoryIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		for i := range maxRemembered {
			_, _ = r.server.signatures.remember(messageID{byte(i), byte(i >> 8), byte(i >> 16)})
		}
		r.want(r.signed("POST /hooks/machine", "a", time.Now(), signedBody), 429)
		time.Sleep(replayWindow + time.Second)
		r.want(r.signed("POST /hooks/machine", "a", time.Now(), signedBody), 202)
		if kept := len(r.server.signatures.seen); kept != 1 {
			t.Errorf("%d ids are kept", kept)
		}
	})
}

func TestPhoneHome(t *testing.T) {
	r := newRig(t)
	const line = "POST /hooks/phone-home/s3cret"
	r.want(r.do(line, "", "instance_id=abc123&hostname=web-01"), 200)
	r.wantCalls("phone home s3cret")
	r.agent.err = &api.Error{Code: api.CodeNotFound, Message: "the token is not current"}
	r.want(r.do(line, "", ""), 404)
	r.agent.err = errors.New("read s3cret: no connection")
	r.want(r.do(line, "", ""), 503)
	r.want(r.do("GET /hooks/phone-home/s3cret", "", ""), 405)
	r.want(r.do(line+"/more", "", ""), 404)
}

func TestAlertmanagerHook(t *testing.T) {
	r := newRig(t)
	const line = "POST /hooks/alertmanager"
	long := strings.Repeat("a", 300)
	group := `{"version": "4", "status": "firing", "alerts": [
		{"status": "firing", "fingerprint": "1", "labels": {"alertname": "Down", "instance": "web-01:9100"}, "annotations": {}},
		{"status": "resolved", "labels": {"alertname": "` + long + `", "system_id": "abc123", "hostname": "` + long + `"}}]}`
	r.want(r.do(line, hookToken, group), 200)
	r.wantCalls(`alerts ["Down true //web-01:9100" "` + long[:100] + ` false abc123//"]`)
	for _, body := range []string{"", "{}", "null", "[]", `{"alerts": [{"labels": {}}]}`, `{"alerts": [{"status": "firing", "labels": {"a": 1}}]}`} {
		r.want(r.do(line, hookToken, body), 400)
	}
	r.want(r.do(line, hookToken, group+strings.Repeat(" ", maxAlertsSize)), 413)
	r.wantCalls()
	// Alertmanager sends again only after a 5xx.
	r.agent.err = &api.Error{Code: api.CodeUnavailable, Message: "no agent leads the site just now"}
	r.want(r.do(line, hookToken, group), 503)
}

func TestPowerAnswersAsMAASReadsThem(t *testing.T) {
	r := newRig(t)
	on, off := regexp.MustCompile(`status.*\:.*running`), regexp.MustCompile(`status.*\:.*stopped`)
	for _, line := range []string{"POST /hooks/power/on", "POST /hooks/power/off", "GET /hooks/power/query"} {
		for _, state := range []string{"on", "off"} {
			r.agent.power = state
			answer := r.do(line, hookToken, "", "System_Id", "running-stopped")
			r.want(answer, 200)
			if body := answer.Body.Bytes(); on.Match(body) != (state == "on") || off.Match(body) != (state == "off") {
				t.Errorf("MAAS would misread %s as the answer for %s", body, state)
			}
			r.wantCalls("power " + line[strings.LastIndex(line, "/")+1:] + " running-stopped")
		}
	}
	r.want(r.do("GET /hooks/power/query?system_id=abc123", hookToken, ""), 200)
	r.wantCalls("power query abc123")
}

func TestPowerFailuresAreNever404(t *testing.T) {
	r := newRig(t)
	for _, id := range []string{"", "*", ">", "a.on", "a b", "a\n", strings.Repeat("a", 65)} {
		r.want(r.do("POST /hooks/power/on", hookToken, "", "System_Id", id), 400)
	}
	for _, line := range []string{"POST /hooks/power/on/", "POST /hooks/power/cycle", "POST /v1/hooks/power/on"} {
		r.want(r.do(line, hookToken, "", "System_Id", "abc123"), 400)
	}
	r.wantCalls()
	r.agent.power = "unknown"
	for _, err := range []error{nil, errors.New("no responders"), context.DeadlineExceeded, &api.Error{Code: api.CodeNotFound, Message: "no controller"}} {
		r.agent.err = err
		r.want(r.do("POST /hooks/power/on", hookToken, "", "System_Id", "abc123"), 502)
	}
}
