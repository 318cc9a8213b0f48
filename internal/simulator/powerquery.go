package simulator

import (
	"context"
	"errors"
	"net/http"
	"time"
)

const (
	// queryLimit is how long query_power_state waits for the rack.
	queryLimit = time.Minute
	// silentQueryTime is how long a driver keeps trying a BMC that does not answer. IPMI's pauses alone add up to a minute.
	silentQueryTime = 2 * time.Minute
)

type powerStateJSON struct {
	State string `json:"state"`
}

// askBMC reads the row, asks the BMC, and then saves its answer. A failure is the state "error", which 3.7 does not save.
func (m *MAAS) askBMC(mc *machine, answered func(state string)) {
	row, delay := *mc, m.queryDelay
	s, err := m.logIn(mc)
	answer := func() {
		state := onOff(s.on)
		if err != nil {
			state = "error"
		}
		if err != nil && !m.v37 && !mc.deleted {
			m.log(mc, levelWarning, "Failed to query node's BMC", err.Error())
		}
		if err == nil || !m.v37 {
			m.savePowerState(mc, &row, state)
		}
		answered(state)
	}
	switch {
	case delay == 0:
		answer()
	case errors.Is(err, errNoAnswer):
		m.after(silentQueryTime, answer)
	default:
		m.after(delay, answer)
	}
}

func (c *call) queryPowerState() (any, error) {
	mc := c.mc
	if !mc.automatic() {
		return powerStateJSON{"unknown"}, nil
	}
	if err := c.findRack(mc); err != nil {
		return nil, err
	}
	if mc.bmc.powerType == "webhook" && c.answers(mc, c.controlled(mc)) {
		return c.queryWebhook(mc)
	}
	answers := make(chan string, 2) // the first counts
	c.askBMC(mc, func(state string) { answers <- state })
	if len(answers) == 0 {
		c.after(queryLimit, func() { answers <- "" })
	}
	c.finish = func(ctx context.Context) (any, error) {
		switch state, err := receive(ctx, c.ctx, answers); {
		case err != nil:
			return nil, err
		case state == "":
			return nil, refuse(http.StatusGatewayTimeout,
				"Unexpected exception: TimeoutError. See /var/log/maas/regiond.log on the region server for more information.")
		case state == "error" && c.v37:
			return nil, errPowerCommand
		default:
			return powerStateJSON{state}, nil
		}
	}
	return nil, nil
}

func (c *call) queryWebhook(mc *machine) (any, error) {
	hook := c.webhookFor(mc)
	c.finish = func(ctx context.Context) (any, error) {
		state, err := hook.query(ctx)
		c.locked(func() { mc.powerState = state })
		if err != nil {
			return nil, refuse(http.StatusServiceUnavailable, "%v", err)
		}
		return powerStateJSON{state}, nil
	}
	return nil, nil
}
