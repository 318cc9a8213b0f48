package web

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/maas-agent/maas-agent/api"
)

const (
	// maxHookSize has room for the host keys that cloud-init may post.
	maxHookSize = 16 << 10
	// maxKeyLength fits the longest DNS name.
	maxKeyLength = 255
)

func (s *Server) machineHook(w http.ResponseWriter, r *http.Request, _ string) error {
	signed := s.signatures != nil && isSigned(r)
	if !signed {
		if _, err := s.keys.hook(r); err != nil {
			return err
		}
	}
	body, err := readBody(w, r, maxHookSize)
	if err != nil {
		return err
	}
	hint := func() error {
		machine, err := parseMachineRef(body)
		if err != nil {
			return err
		}
		return s.backend.Hint(r.Context(), machine)
	}
	if signed {
		err = s.signatures.once(r.Header, body, hint)
	} else {
		err = hint()
	}
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusAccepted, outcome{"accepted"})
}

// parseMachineRef reads a reference, bare or under "machine" as in an intent.
func parseMachineRef(body []byte) (api.MachineRef, error) {
	const example = `send one such as {"mac": "02:00:5e:aa:bb:01"}, with system_id, hostname, mac, serial, bmc_mac or power_address`
	var given struct {
		api.MachineRef
		Machine api.MachineRef `json:"machine"`
	}
	var none api.MachineRef
	decoder := json.NewDecoder(transform.NewReader(bytes.NewReader(body), unicode.BOMOverride(transform.Nop)))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&given)
	if wrongType, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return none, invalid("", "the body has a JSON "+wrongType.Value+" where it cannot have one", example)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return none, invalid("", fmt.Sprintf("the body is not a machine reference: %.100s", err), example)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return none, invalid("", "the body goes on after the machine reference", example)
	}
	if (given.MachineRef == none) == (given.Machine == none) {
		return none, invalid("", "the body must name one machine", example)
	}
	ref := cmp.Or(given.MachineRef, given.Machine)
	if max(len(ref.SystemID), len(ref.Hostname), len(ref.MAC), len(ref.Serial), len(ref.BMCMAC), len(ref.PowerAddress)) > maxKeyLength {
		return none, invalid("", fmt.Sprintf("a key of the machine is longer than %d bytes", maxKeyLength), "")
	}
	return ref, nil
}

func (s *Server) phoneHome(w http.ResponseWriter, r *http.Request, _ string) error {
	// The token says which deployment it is. What the machine says of itself is not trusted.
	if _, err := readBody(w, r, maxHookSize); err != nil {
		return err
	}
	if err := s.backend.PhoneHome(r.Context(), r.PathValue("token")); err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, outcome{"ok"})
}

// powerAnswer is read by MAAS's default regexes: status.*\:.*running and status.*\:.*stopped.
// It holds nothing from the request, which could match the wrong one.
type powerAnswer struct {
	State  string `json:"state"`
	Status string `json:"status"`
}

func (s *Server) power(action string) handler {
	return func(w http.ResponseWriter, r *http.Request, _ string) error {
		if _, err := readBody(w, r, maxHookSize); err != nil {
			return err
		}
		// Only before 3.5 does MAAS send the header.
		systemID := cmp.Or(r.Header.Get("System_Id"), r.URL.Query().Get("system_id"))
		if !api.ValidName(systemID) { // It becomes part of a NATS subject.
			return invalid("system_id", "system_id is missing, or is not a system id", "add ?system_id=ID to the machine's three power URIs in MAAS")
		}
		state, err := s.backend.Power(r.Context(), systemID, action)
		switch {
		case err != nil:
		case state == "on":
			return writeJSON(w, http.StatusOK, powerAnswer{state, "running"})
		case state == "off":
			return writeJSON(w, http.StatusOK, powerAnswer{state, "stopped"})
		default:
			err = &api.Error{Code: api.CodeInvalid, Message: "the power controller answered neither on nor off"}
		}
		// Always 502: MAAS would take a 404 for success.
		failure := &refusal{http.StatusBadGateway, refusalFor(err).reason}
		return fmt.Errorf("power %s of machine %s: %w: %w", action, systemID, failure, err)
	}
}
