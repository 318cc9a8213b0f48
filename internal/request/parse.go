package request

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/document"
)

// Parse reads and checks an intent from the wire. The kind is the subject's, or
// "" to take it from the body. With an error, the Request has only the id and
// kind, each if it is well formed. That id may be Reserved: report the
// rejection, but store nothing under it.
func (k Kinds) Parse(kind api.Kind, data []byte) (api.Request, *api.Error) {
	r, err := k.parse(kind, data)
	if err != nil {
		return salvage(kind, data), err
	}
	return r, nil
}

func (k Kinds) parse(kind api.Kind, data []byte) (api.Request, *api.Error) {
	if len(data) > api.MaxRequestSize {
		return api.Request{}, tooLarge(len(data))
	}
	d, err := document.ReadJSON("", data)
	if err != nil {
		return api.Request{}, fromDocument(err)
	}
	r, failure := k.decode(kind, d)
	switch {
	case failure != nil:
		return r, failure
	case r.ID == "":
		return r, hinted(invalid("id", "is required"), "choose an id of your own; sending it again does no new work")
	}
	return k.checkContent(r)
}

// salvage finds the id and kind of an intent that is refused.
func salvage(kind api.Kind, data []byte) api.Request {
	var fields map[string]json.RawMessage
	var id, bodyKind api.Scalar
	if json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &fields) == nil {
		// What cannot be read stays empty.
		_ = json.Unmarshal(fields["id"], &id)
		_ = json.Unmarshal(fields["kind"], &bodyKind)
	}
	var r api.Request
	if api.ValidName(string(id)) {
		r.ID = string(id)
	}
	if kind = cmp.Or(kind, api.Kind(bodyKind)); checkKind(kind) == nil {
		r.Kind = kind
	}
	return r
}

func fromDocument(err error) *api.Error {
	mistake, ok := errors.AsType[*document.Error](err)
	switch {
	case !ok:
		return invalid("", "%v", err)
	case mistake.Field == "":
		return invalid("", "the intent %s", mistake.Cause)
	}
	return invalid(mistake.Field, "%s", mistake.Cause)
}

// decode fills in a Request, and checks what only its spelling shows.
func (k Kinds) decode(kind api.Kind, d *document.Document) (api.Request, *api.Error) {
	var r api.Request
	if d.Keys() == nil {
		return r, invalid("", "an intent must be an object of keys and values")
	}
	if err := d.Field("kind").Decode(&r.Kind); err != nil {
		return r, fromDocument(err)
	}
	if kind != "" && r.Kind != "" && r.Kind != kind {
		return r, invalid("kind", "is %.40q, but the subject says %.40q", r.Kind, kind)
	}
	r.Kind = cmp.Or(kind, r.Kind)
	// Without a kind, Decode names an unknown field, which may be the kind misspelt.
	if checkKind(r.Kind) == nil {
		for _, key := range d.Keys() {
			if d.Field(key).Null() {
				continue
			}
			if err := k.checkBelongs(r.Kind, key); err != nil {
				return r, err
			}
		}
	}
	if err := d.Decode(&r); err != nil {
		return r, fromDocument(err)
	}
	r.Kind = cmp.Or(kind, r.Kind)
	return r, k.checkZeros(r, d)
}

// checkZeros refuses a zero that would read as absent, and so mean something
// else: count 0 would take one machine.
func (k Kinds) checkZeros(r api.Request, d *document.Document) *api.Error {
	switch {
	case r.Count == 0 && !d.Field("count").Null():
		return countOutOfRange()
	case r.Timeout == 0 && !d.Field("timeout").Null():
		return hinted(invalid("timeout", "must be more than zero"), "leave it out for the default")
	case r.TTL == 0 && !d.Field("ttl").Null():
		return invalid("ttl", "must be more than zero")
	case r.Repair != nil && r.Repair.Max == 0 && !d.Field("repair").Field("max").Null():
		return hinted(invalid("repair.max", "must be more than zero"), "leave out repair to have members only reported")
	case r.Repair != nil && r.Repair.After == 0 && !d.Field("repair").Field("after").Null():
		return hinted(invalid("repair.after", "must be more than zero"), "leave it out for the default")
	}
	return k.checkSelectors(r, d)
}

// ReadFile reads and checks the intents in a JSON or YAML file. Each needs its
// kind, and may lack an id. The error joins a *document.Error for each bad intent.
func (k Kinds) ReadFile(name string, data []byte) ([]api.Request, error) {
	const mostErrors = 20
	documents, err := document.Read(name, data)
	if err != nil {
		return nil, err
	}
	if len(documents) == 0 {
		return nil, &document.Error{File: name, Cause: "has no intents"}
	}
	var requests []api.Request
	var mistakes []error
	type firstUse struct{ index, line int }
	used := map[string]firstUse{}
	for _, d := range documents {
		if len(mistakes) == mostErrors {
			mistakes = append(mistakes, &document.Error{File: name, Line: d.Line(), Cause: "too many mistakes; the rest was not checked"})
			break
		}
		r, failure := k.decode("", d)
		if failure == nil {
			r, failure = k.Check(r)
		}
		first, repeated := used[r.ID]
		if failure == nil && repeated && Digest("", r) != Digest("", requests[first.index]) {
			failure = invalid("id", "is also that of another intent, on line %d", first.line)
		}
		if failure != nil {
			mistakes = append(mistakes, d.Locate(failure))
			continue
		}
		if r.ID != "" && !repeated {
			used[r.ID] = firstUse{len(requests), d.Line()}
		}
		requests = append(requests, r)
	}
	if mistakes != nil {
		return nil, errors.Join(mistakes...)
	}
	return requests, nil
}
