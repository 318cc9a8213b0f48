package maas

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	gomaas "github.com/canonical/gomaasclient/client"
	"github.com/canonical/gomaasclient/entity"

	"github.com/maas-agent/maas-agent/internal/model"
)

// gomaasclient takes no context, and sends a write again after a 409 or 503. So each call gets a library
// client of its own, whose transport has the context and shows the library nothing but a success.

// get makes a read with the library, which decodes the reply.
func get[T any](ctx context.Context, c *Client, call func(*gomaas.Client) (T, error)) (result T, err error) {
	var reply json.RawMessage
	var sent request
	library, err := c.library(func(r request) ([]byte, error) {
		sent, err = r, c.do(ctx, r, &reply)
		return reply, err
	})
	if err != nil {
		return result, err
	}
	result, libraryErr := call(library)
	if err == nil && libraryErr != nil {
		err = unreadable(sent, http.StatusOK, libraryErr)
	}
	return result, err
}

// invoke makes a request with the library, and decodes the reply into into, unless that is nil.
// The library's own decoding would fail a write that has worked, or a whole list, for one odd field.
func (c *Client) invoke(ctx context.Context, into any, call func(*gomaas.Client) error) (sent request, err error) {
	library, err := c.library(func(r request) ([]byte, error) {
		sent, err = r, c.do(ctx, r, into)
		return nil, errors.New("the reply is not for the library")
	})
	if err != nil {
		return sent, err
	}
	if libraryErr := call(library); sent.method == "" {
		return sent, libraryErr
	}
	return sent, err
}

// invokeOn is invoke for the thing with this id or name. The library would take an odd one for another path.
func (c *Client) invokeOn(ctx context.Context, id string, into any, call func(*gomaas.Client) error) (request, error) {
	if !idShape.MatchString(id) {
		return request{}, &Error{Op: "a request", Status: http.StatusNotFound, Message: fmt.Sprintf("nothing in MAAS is called %.80q", id)}
	}
	return c.invoke(ctx, into, call)
}

var idShape = regexp.MustCompile(`^[\pL\pN_-]+$`)

// onMachine is invokeOn for a request that MAAS answers with the machine.
func (c *Client) onMachine(ctx context.Context, id string, call func(*gomaas.Client) (*entity.Machine, error)) (*model.Machine, error) {
	var reply machineJSON
	sent, err := c.invokeOn(ctx, id, &reply, func(l *gomaas.Client) error { return errorOf(call(l)) })
	return reply.answerTo(sent, err)
}

func errorOf[T any](_ T, err error) error { return err }

func (c *Client) library(send libraryTransport) (*gomaas.Client, error) {
	return gomaas.GetClientWithTransport(c.options.URL, c.options.APIKey, apiVersion, send)
}

// libraryTransport is given each request that the library makes, and returns the body of its reply.
type libraryTransport func(request) ([]byte, error)

func (send libraryTransport) RoundTrip(made *http.Request) (*http.Response, error) {
	_, path, _ := strings.Cut(made.URL.Path, "/MAAS/api/"+apiVersion+"/")
	r := request{method: made.Method, path: path, op: made.URL.Query().Get("op"), params: made.URL.Query()}
	r.params.Del("op")
	if made.Body != nil && made.Method != http.MethodGet {
		form, err := io.ReadAll(made.Body)
		if err == nil {
			r.params, err = url.ParseQuery(string(form))
		}
		if err != nil {
			return nil, err
		}
	}
	reply, err := send(r)
	if err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(reply))}, nil
}
