package agent

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

func unavailable(format string, args ...any) *api.Error {
	return model.Hinted(api.CodeUnavailable, "try again in a few seconds", format, args...)
}

// refusalBody is the body of a reply that has the error headers of a NATS service.
type refusalBody struct {
	Error *api.Error `json:"error"`
}

// refuse gives the parts of such a reply. An error with no code of its own is a passing one.
// The message may hold users' text, so it stays out of the headers.
func refuse(err error) (status, description string, body []byte) {
	refusal, known := errors.AsType[*api.Error](err)
	if errors.Is(err, nats.ErrMaxPayload) {
		refusal = model.Hinted(api.CodeUnsupported, "ask about fewer machines, or raise NATS's max_payload", "the answer is too large for one NATS message")
	} else if !known {
		refusal = unavailable("%v", err)
	}
	if status = "400"; refusal.Code == api.CodeUnavailable {
		status = "503"
	}
	body, _ = json.Marshal(refusalBody{refusal})
	return status, string(refusal.Code), body
}

func refusalIn(reply *nats.Msg) *api.Error {
	var body refusalBody
	if reply.Header.Get(micro.ErrorCodeHeader) != "" && json.Unmarshal(reply.Data, &body) != nil {
		return unavailable("the leader's refusal cannot be read")
	}
	return body.Error
}

// workers answer requests that may be slow, each in a goroutine, and only so many at once.
type workers struct {
	ctx     context.Context
	nats    *nats.Conn
	timeout time.Duration
	busy    chan struct{}
}

func newWorkers(ctx context.Context, nc *nats.Conn, timeout time.Duration, most int) workers {
	return workers{ctx, nc, timeout, make(chan struct{}, most)}
}

func (w workers) answer(subject string, work func(context.Context) (any, error)) {
	select {
	case w.busy <- struct{}{}:
	default:
		w.reply(subject, nil, unavailable("the agent is answering too many such requests"))
		return
	}
	go func() {
		defer func() { <-w.busy }()
		ctx, cancel := context.WithTimeout(w.ctx, w.timeout)
		defer cancel()
		value, err := work(ctx)
		w.reply(subject, value, err)
	}()
}

// reply drops what cannot be sent: the asker's own time-out covers that.
func (w workers) reply(subject string, value any, err error) {
	var body []byte
	if err == nil {
		body, err = json.Marshal(value)
	}
	if err == nil {
		err = w.nats.Publish(subject, body)
	}
	if err != nil {
		status, description, body := refuse(err)
		header := nats.Header{micro.ErrorCodeHeader: {status}, micro.ErrorHeader: {description}}
		_ = w.nats.PublishMsg(&nats.Msg{Subject: subject, Header: header, Data: body})
	}
}

// close waits for the answers under way. Later requests are refused.
func (w workers) close() {
	for range cap(w.busy) {
		w.busy <- struct{}{}
	}
}
