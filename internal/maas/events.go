package maas

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"

	gomaas "github.com/canonical/gomaasclient/client"
	"github.com/canonical/gomaasclient/entity"

	"github.com/maas-agent/maas-agent/internal/model"
)

// EventPage is the most events that MAAS gives at once. After a full page there may be more.
const EventPage = 1000

// Event is a line of MAAS's event log.
type Event struct {
	ID                                 int
	SystemID, Type, Level, Description string
	// Created is the time as MAAS wrote it, with no zone.
	Created string
	// From and To are set for a change of status.
	From, To model.Status
}

// String is the event as a line for a person to read.
func (e Event) String() string {
	line := e.Type
	if e.Description != "" {
		line += ": " + e.Description
	}
	if e.Created != "" {
		line = e.Created + " " + line
	}
	return line
}

// EventsAfter returns the oldest page of the events whose ids are above after, oldest first.
func (c *Client) EventsAfter(ctx context.Context, after int) ([]Event, error) {
	return c.events(ctx, EventPage, entity.EventParams{After: strconv.Itoa(after)})
}

// Event looks for one event in the log.
func (c *Client) Event(ctx context.Context, id int) (event Event, found bool, err error) {
	events, err := c.events(ctx, 1, entity.EventParams{After: strconv.Itoa(id - 1)})
	if len(events) == 0 || events[0].ID != id {
		return Event{}, false, err
	}
	return events[0], true, nil
}

// LatestEvents returns the last events of all machines, oldest first.
func (c *Client) LatestEvents(ctx context.Context, limit int) ([]Event, error) {
	return c.events(ctx, limit, entity.EventParams{})
}

// MachineEvents returns the last events of one machine, oldest first.
func (c *Client) MachineEvents(ctx context.Context, id string, limit int) ([]Event, error) {
	if id == "" {
		return nil, errors.New("a machine's events need its system id")
	}
	return c.events(ctx, limit, entity.EventParams{ID: id})
}

func (c *Client) events(ctx context.Context, limit int, params entity.EventParams) ([]Event, error) {
	// MAAS logs changes of status at DEBUG, below its default level.
	params.Level, params.Limit = "DEBUG", strconv.Itoa(min(max(limit, 1), EventPage))
	reply, err := get(ctx, c, func(l *gomaas.Client) (*entity.EventsResp, error) { return l.Events.Get(&params) })
	if err != nil {
		return nil, err
	}
	slices.SortFunc(reply.Events, func(a, b entity.Event) int { return cmp.Compare(a.ID, b.ID) })
	return convert(reply.Events, eventOf), nil
}

var statusChange = regexp.MustCompile(`^From '([^']+)' to '([^']+)'`)

func eventOf(j entity.Event) Event {
	event := Event{
		ID: j.ID, SystemID: j.Node, Type: j.Type, Level: string(j.Level), Description: oneLine(j.Description), Created: j.Created,
	}
	if match := statusChange.FindStringSubmatch(j.Description); match != nil && j.Type == "Node changed status" {
		event.From, event.To = statusNamed(match[1]), statusNamed(match[2])
	}
	return event
}
