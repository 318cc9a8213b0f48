package maas

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"

	gomaas "github.com/canonical/gomaasclient/client"
	"github.com/canonical/gomaasclient/entity"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

const opQueryPower = "query_power_state"

// Powers tells what controls each machine's power. Only a machine that does not exist has no entry.
func (c *Client) Powers(ctx context.Context, ids []string) (map[string]model.Power, error) {
	if len(ids) == 0 {
		return map[string]model.Power{}, nil
	}
	return c.powers(ctx, batches(ids, batchSize))
}

// AllPowers is Powers for the whole fleet, in one request.
func (c *Client) AllPowers(ctx context.Context) (map[string]model.Power, error) {
	return c.powers(ctx, [][]string{nil})
}

// powers does without the library, which reads them for one machine at a time.
func (c *Client) powers(ctx context.Context, batches [][]string) (map[string]model.Power, error) {
	powers := map[string]model.Power{}
	for _, ids := range batches {
		var reply map[string]json.RawMessage
		if err := c.call(ctx, http.MethodGet, "machines/", "power_parameters", url.Values{"id": ids}, &reply); err != nil {
			return nil, err
		}
		for id, raw := range reply {
			powers[id] = parsePower(raw)
		}
	}
	return powers, nil
}

func parsePower(raw json.RawMessage) model.Power {
	var values map[string]scalar
	if json.Unmarshal(raw, &values) != nil {
		return model.Power{}
	}
	parameters := make(map[string]string, len(values))
	for name, value := range values {
		parameters[name] = string(value)
	}
	return model.ParsePower("", parameters)
}

// QueryPower has MAAS ask the BMC now. It returns "on", "off" or "unknown".
func (c *Client) QueryPower(ctx context.Context, id string) (string, error) {
	var reply entity.MachinePowerState
	r, err := c.invokeOn(ctx, id, &reply, func(l *gomaas.Client) error { return errorOf(l.Machine.GetPowerState(id)) })
	if err != nil {
		return "", err
	}
	switch reply.State {
	case "on", "off":
		return reply.State, nil
	case "error":
		return "", c.powerError(ctx, r, id)
	}
	return "unknown", nil
}

// powerError looks for the cause of the state "error" in the event log, the only place where MAAS gives it.
func (c *Client) powerError(ctx context.Context, r request, id string) error {
	e := &Error{Op: r.label(), Status: http.StatusOK, Message: "the BMC gave no power state", fault: faultBMC, hint: bmcHint}
	events, _ := c.MachineEvents(ctx, id, 5) // the error stands without its cause
	for _, event := range slices.Backward(events) {
		if event.Type == "Failed to query node's BMC" {
			e.Message += ": " + event.Description
			break
		}
	}
	if bmcLogin.MatchString(e.Message) {
		e.fault, e.hint = faultBMCLogin, bmcLoginHint
	}
	return e
}

// PowerOn starts a machine that the agent's user owns. Over IPMI it restarts one
// that is running, and MAAS deploys one that is only Allocated.
func (c *Client) PowerOn(ctx context.Context, id string) (*model.Machine, error) {
	return c.power(ctx, id, func(l *gomaas.Client) error { return errorOf(l.Machine.PowerOn(id, &entity.MachinePowerOnParams{})) })
}

// PowerOff stops a machine.
func (c *Client) PowerOff(ctx context.Context, id string) (*model.Machine, error) {
	return c.power(ctx, id, func(l *gomaas.Client) error { return errorOf(l.Machine.PowerOff(id, &entity.MachinePowerOffParams{})) })
}

func (c *Client) power(ctx context.Context, id string, call func(*gomaas.Client) error) (*model.Machine, error) {
	var reply machineJSON
	if _, err := c.invokeOn(ctx, id, &reply, call); err != nil {
		return nil, err
	}
	if reply.SystemID == "" {
		// MAAS answers null when it had nothing to do, or cannot control the power.
		return c.Machine(ctx, id)
	}
	return reply.machine(), nil
}

// SetBMC changes how MAAS controls the machine's power. Within one type, MAAS keeps the parameters that are left out.
func (c *Client) SetBMC(ctx context.Context, id string, bmc api.BMC) (*model.Machine, error) {
	power, err := powerParams(bmc)
	if err != nil {
		return nil, err
	}
	return c.onMachine(ctx, id, func(l *gomaas.Client) (*entity.Machine, error) {
		return l.Machine.Update(id, &entity.MachineUpdateParams{PowerType: bmc.Type}, power)
	})
}

func powerParams(bmc api.BMC) (map[string]any, error) {
	parameters, err := model.BMCParameters(bmc)
	if err != nil {
		return nil, &api.Error{Code: api.CodeInvalid, Message: err.Error(), Field: "bmc"}
	}
	params := map[string]any{}
	for name, value := range parameters {
		values := []string{value}
		if name == "workaround_flags" {
			values = strings.Split(strings.ReplaceAll(value, " ", ""), ",")
		}
		// The library panics on a []string.
		params["power_parameters_"+name] = convert(values, func(value string) any { return value })
	}
	return params, nil
}
