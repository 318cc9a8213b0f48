package maas

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

const (
	// maxReply is eight times the power parameters of 10,000 machines.
	maxReply = 32 << 20
	// maxList bounds a list of machines, which is read one machine at a time. It is twice that of 10,000.
	maxList = 512 << 20
	// maxErrorReply has room for an error that repeats the largest user data.
	maxErrorReply = 2 << 20
)

var errTooLarge = errors.New("it is too large")

// replyReader bounds a body, and keeps a broken connection apart from a body that makes no sense.
type replyReader struct {
	reader      io.Reader
	size, limit int64
	err         error
}

func (r *replyReader) Read(p []byte) (int, error) {
	if r.size > r.limit {
		return 0, fmt.Errorf("%w: over %d MiB", errTooLarge, r.limit>>20)
	}
	n, err := r.reader.Read(p)
	r.size += int64(n)
	if err != nil && !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}

func (c *Client) readReply(r request, response *http.Response, body *replyReader, into any) error {
	if response.StatusCode/100 != 2 {
		body.limit = maxErrorReply
		text, _ := io.ReadAll(body) // body keeps the error that matters
		return refusal(r, response, string(text), c.secrets(r))
	}
	list, isList := into.(*machineList)
	if body.limit = maxReply; isList {
		body.limit = maxList
	}
	buffered := bufio.NewReader(body)
	if start, _ := buffered.Peek(64); bytes.HasPrefix(bytes.TrimSpace(start), []byte("<")) {
		return &Error{Op: r.label(), Status: response.StatusCode, Message: notMAAS, fault: faultUnreachable, uncertain: r.writes()}
	}
	var err error
	switch decoder := json.NewDecoder(buffered); {
	case isList:
		err = list.decode(decoder)
	case into != nil:
		err = lenient(decoder.Decode(into))
	}
	if err == nil {
		// Only a connection that is read to the end is kept.
		_, err = io.Copy(io.Discard, buffered)
	}
	if err != nil {
		return unreadable(r, response.StatusCode, err)
	}
	return nil
}

// lenient forgives a field of an unexpected type, which encoding/json leaves empty before it goes on.
func lenient(err error) error {
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field != "" {
		return nil
	}
	return err
}

// scalar is text that MAAS may also write as a number or boolean. Anything else reads "".
type scalar string

func (s *scalar) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '"':
		return json.Unmarshal(data, (*string)(s))
	case '{', '[', 'n':
	default:
		*s = scalar(data)
	}
	return nil
}
