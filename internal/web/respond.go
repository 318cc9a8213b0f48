package web

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/maas-agent/maas-agent/api"
)

// Codes that only HTTP answers with.
const (
	codeConflict api.Code = "conflict"
	codeGap      api.Code = "gap"
)

// refusal is an error with the status that answers it.
type refusal struct {
	status int
	reason api.Error
}

func refuse(status int, code api.Code, message, hint string) *refusal {
	return &refusal{status, api.Error{Code: code, Message: message, Hint: hint}}
}

func invalid(field, message, hint string) *api.Error {
	return &api.Error{Code: api.CodeInvalid, Field: field, Message: message, Hint: hint}
}

func (f *refusal) Error() string { return f.reason.Error() }

// refusalFor says what the client is told of err. An unknown error's text stays in the log.
func refusalFor(err error) *refusal {
	if known, ok := errors.AsType[*refusal](err); ok {
		return known
	}
	switch {
	case errors.As(err, new(api.TakenError)):
		return refuse(http.StatusConflict, codeConflict, err.Error(), "ids are shared by the whole site; choose a new one")
	case errors.Is(err, api.ErrConflict):
		return refuse(http.StatusConflict, codeConflict, "the id is in use by an intent with other content", "send the same content, or choose a new id")
	case errors.Is(err, api.ErrGap):
		return refuse(http.StatusGone, codeGap, "the events after that sequence are no longer kept", "list the records again, then follow the events after the list's sequence")
	}
	if reason, ok := errors.AsType[*api.Error](err); ok {
		return &refusal{statusFor(reason.Code), *reason}
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return refuse(http.StatusGatewayTimeout, api.CodeTimeout, "no answer came in time", "try again")
	}
	return refuse(http.StatusServiceUnavailable, api.CodeUnavailable, "the agent cannot serve this request just now", "try again; its log says why")
}

func statusFor(code api.Code) int {
	switch code {
	case api.CodeInvalid:
		return http.StatusBadRequest
	case api.CodeForbidden:
		return http.StatusForbidden
	case api.CodeNotFound:
		return http.StatusNotFound
	case api.CodeQuota:
		return http.StatusTooManyRequests
	case api.CodeAmbiguous, api.CodeWrongState, api.CodeNoCapacity:
		return http.StatusConflict
	case api.CodeMAASRefused, api.CodeMAASFailed:
		return http.StatusBadGateway
	case api.CodeUnavailable:
		return http.StatusServiceUnavailable
	case api.CodeTimeout:
		return http.StatusGatewayTimeout
	}
	return http.StatusUnprocessableEntity
}

func (f *refusal) write(w http.ResponseWriter, r *http.Request) {
	switch f.status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", `Bearer realm="maas-agent"`)
	case http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "3")
	}
	if r.ContentLength != 0 && r.ProtoMajor == 1 {
		// Otherwise net/http waits for the rest of the body before it answers.
		w.Header().Set("Connection", "close")
	}
	_ = writeJSON(w, f.status, struct {
		Error api.Error `json:"error"`
	}{f.reason})
}

// writeJSON fails only before it has written anything.
func writeJSON(w http.ResponseWriter, status int, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("encode the answer: %w", err)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(body, '\n'))
	return nil
}

// readBody refuses a body that is announced as too large without reading it.
func readBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	tooLarge := refuse(http.StatusRequestEntityTooLarge, api.CodeInvalid, fmt.Sprintf("the body is larger than %d KiB", limit>>10), "")
	if r.ContentLength > limit {
		return nil, tooLarge
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, tooLarge
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, refuse(http.StatusRequestTimeout, api.CodeTimeout, fmt.Sprintf("the request did not arrive within %s", readTimeout), "")
	}
	if err != nil {
		return nil, invalid("", "the body was cut short or badly framed", "")
	}
	return body, nil
}
