package simulator

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

const (
	apiRoot        = "/MAAS/api/2.0/"
	maxBody        = 8 << 20
	maxFields      = 1000 // Django's limit
	maxRequestLine = 8000 // nginx's
)

// Interceptor stands between a client and MAAS. Calling next lets MAAS act; not calling it loses the request.
// Returning an error breaks the connection. The interceptor may read r's body.
type Interceptor func(r *http.Request, next func() *http.Response) (*http.Response, error)

// Intercept sends every API request through f, in place of any earlier interceptor. Nil removes it.
func (m *MAAS) Intercept(f Interceptor) { m.locked(func() { m.interceptor = f }) }

// ServeHTTP serves /MAAS/api/2.0/ and /sim/.
func (m *MAAS) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	response, err := m.RoundTrip(r)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), response.Header)
	w.WriteHeader(response.StatusCode)
	defer response.Body.Close()
	_, _ = io.Copy(w, response.Body) // a client that has gone needs no answer
}

// RoundTrip answers r without a socket, whatever host it names.
func (m *MAAS) RoundTrip(r *http.Request) (*http.Response, error) {
	var body []byte
	var err error
	if r.Body != nil {
		body, err = io.ReadAll(io.LimitReader(r.Body, maxBody+1))
		_ = r.Body.Close()
	}
	if err := cmp.Or(err, r.Context().Err()); err != nil {
		return nil, err
	}
	if m.ctx.Err() != nil {
		return nil, net.ErrClosed
	}
	if strings.HasPrefix(r.URL.Path, "/sim/") {
		return encode(m.control(r, body)).response(r), nil
	}
	var intercept Interceptor
	m.locked(func() { intercept = m.interceptor })
	next := func() *http.Response { return m.serve(r, body).response(r) }
	if intercept == nil {
		intercept = func(*http.Request, func() *http.Response) (*http.Response, error) { return next(), nil }
	}
	readable := r.Clone(r.Context())
	readable.Body = io.NopCloser(bytes.NewReader(body))
	response, err := intercept(readable, next)
	if err := cmp.Or(err, r.Context().Err()); err != nil {
		return nil, err
	}
	if response == nil {
		return nil, errors.New("the interceptor gave neither a response nor an error")
	}
	if response.Body == nil {
		response.Body = http.NoBody
	}
	return response, nil
}

// Do acts as somebody else who uses MAAS, with one of the three keys. The path is relative to the API, such as
// "machines/?op=allocate". The call is not intercepted, logged, counted or queued.
func (m *MAAS) Do(key, method, path string, form url.Values) (status int, body []byte) {
	path, rawQuery, _ := strings.Cut(path, "?")
	query, _ := url.ParseQuery(rawQuery)
	c := m.newCall(method, apiRoot+path, query, form)
	if key == AdminKey || key == DeputyKey || key == UserKey || key == OtherKey {
		c.user = strings.Split(key, ":")[1]
	}
	var answer any
	var err error
	m.locked(func() { answer, err = c.dispatch() })
	if c.finish != nil {
		answer, err = c.finish(m.ctx)
	}
	reply := encode(answer, err)
	return reply.status, reply.body
}

func (m *MAAS) newCall(method, path string, query, form url.Values) *call {
	c := &call{MAAS: m, method: method, path: path, query: query, form: form, values: form}
	if method == http.MethodGet {
		c.values = query
	}
	c.op = cmp.Or(query.Get("op"), form.Get("op"))
	if i := strings.LastIndex(path, "/op-"); i >= 0 && !strings.Contains(path[i+1:], "/") {
		c.path, c.op = path[:i+1], path[i+len("/op-"):]
	}
	return c
}

func (m *MAAS) serve(r *http.Request, body []byte) reply {
	ctx := r.Context()
	form, err := parseForm(r, body)
	c := m.newCall(r.Method, r.URL.Path, r.URL.Query(), form)
	if m.options.Costs {
		if err := m.takeWorker(ctx); err != nil {
			return encode(nil, err)
		}
	}
	var answer any
	worked := make(chan struct{})
	m.locked(func() {
		if err == nil {
			c.user, err = m.authenticate(r.Header.Get("Authorization"))
		}
		if err == nil {
			answer, err = c.dispatch()
		}
		m.charge(c, answer, worked)
	})
	if m.options.Costs {
		if _, gone := receive(ctx, m.ctx, worked); gone != nil {
			answer, err = nil, gone
		}
	}
	if c.finish != nil {
		answer, err = c.finish(ctx)
	}
	reply := encode(answer, err)
	m.locked(func() { m.record(c, reply) })
	return reply
}

func parseForm(r *http.Request, body []byte) (url.Values, error) {
	switch {
	case strings.Count(r.URL.RawQuery, "=") >= maxFields:
		return nil, refuse(http.StatusInternalServerError, "Too many GET or POST parameters.")
	case len(r.URL.RawQuery) > maxRequestLine:
		return nil, refuse(http.StatusRequestURITooLong, "Request-URI Too Large")
	case len(body) > maxBody:
		return nil, refuse(http.StatusRequestEntityTooLarge, "Request Entity Too Large")
	case len(body) == 0:
		return nil, nil
	}
	mediaType, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if mediaType != "multipart/form-data" {
		form, _ := url.ParseQuery(string(body)) // Django, too, keeps the pairs that it can read
		return form, nil
	}
	form := url.Values{}
	parts := multipart.NewReader(bytes.NewReader(body), params["boundary"])
	for {
		part, err := parts.NextPart()
		if errors.Is(err, io.EOF) {
			return form, nil
		}
		var value []byte
		if err == nil {
			value, err = io.ReadAll(part)
		}
		if err != nil {
			return nil, refuse(http.StatusBadRequest, "Unreadable multipart form: %v", err)
		}
		form.Add(part.FormName(), string(value))
	}
}

type reply struct {
	status                  int
	contentType, retryAfter string
	body                    []byte
}

func encode(answer any, err error) reply {
	status := http.StatusOK
	var refused *refusal
	var fields fieldErrors
	switch {
	case errors.As(err, &refused):
		contentType := "text/plain; charset=utf-8"
		if strings.HasPrefix(refused.text, "<!DOCTYPE") {
			contentType = "text/html; charset=utf-8"
		}
		return reply{refused.status, contentType, refused.retryAfter, []byte(refused.text)}
	case errors.As(err, &fields):
		status, answer = http.StatusBadRequest, fields
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded), errors.Is(err, net.ErrClosed):
		return encode(nil, refuse(http.StatusGatewayTimeout, "Gateway Time-out"))
	case err != nil:
		return encode(nil, refuse(http.StatusInternalServerError, "%v", err))
	case answer == nil:
		return reply{status: http.StatusNoContent, contentType: "text/plain"}
	}
	if text, ok := answer.(plainText); ok {
		return reply{status: status, contentType: "text/plain", body: []byte(text)}
	}
	body, err := marshal(answer)
	if err != nil {
		return encode(nil, err)
	}
	return reply{status: status, contentType: "application/json; charset=utf-8", body: body}
}

// marshal indents by four as MAAS does, which is two fifths of the bytes. A machine has the same size in a list
// as alone, as was measured.
func marshal(answer any) ([]byte, error) {
	machines, ok := answer.([]machineJSON)
	if !ok {
		return json.MarshalIndent(answer, "", "    ")
	}
	list := []byte("[")
	for i := range machines {
		item, err := marshal(&machines[i])
		if err != nil {
			return nil, err
		}
		if i == 0 {
			list = slices.Grow(list, (len(item)+256)*len(machines))
		} else {
			list = append(list, ",\n"...)
		}
		list = append(list, item...)
	}
	return append(list, ']'), nil
}

func (r reply) response(request *http.Request) *http.Response {
	header := http.Header{"Content-Type": {r.contentType}, "Content-Length": {strconv.Itoa(len(r.body))}}
	if r.retryAfter != "" {
		header.Set("Retry-After", r.retryAfter)
	}
	return &http.Response{
		Status: fmt.Sprintf("%d %s", r.status, http.StatusText(r.status)), StatusCode: r.status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Header: header, Request: request,
		Body: io.NopCloser(bytes.NewReader(r.body)), ContentLength: int64(len(r.body)),
	}
}
