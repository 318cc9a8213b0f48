package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"
)

// Errors that a Client gives, for errors.Is.
var (
	// ErrNoAgent says that the site has no stream, or that nothing answers its queries.
	ErrNoAgent = errors.New("no agent")
	// ErrFull says that the intent was not stored, because too many are waiting.
	ErrFull = errors.New("the intent stream is full")
	// ErrConflict says that the id belongs to an intent with other content, or of another caller's.
	ErrConflict = errors.New("the id is taken by an intent with other content")
	// ErrGap says that events which a watch had yet to read are gone.
	ErrGap = errors.New("events are no longer in the stream")
)

const (
	// natsTimeout bounds a request that NATS itself answers.
	natsTimeout = 5 * time.Second
	// queryTimeout bounds a query whose context has no deadline. A plan may have to read MAAS.
	queryTimeout = time.Minute
	// A query with no answer is sent again after this long; a plan, which costs MAAS more, later.
	askAgainAfter  = 2 * time.Second
	planAgainAfter = 15 * time.Second
	// unavailableFor is how long a query is asked again while agents or NATS cannot answer it.
	unavailableFor = 5 * time.Second
	// retryPause is the time between tries while NATS or the agent is away.
	retryPause = 250 * time.Millisecond

	// JetStream's code for a message that a stream's limits refuse.
	codeStoreFailed jetstream.ErrorCode = 10077
)

// ClientOptions say whom a Client talks to, and as whom.
type ClientOptions struct {
	// Site defaults to DefaultSite.
	Site Site
	// Caller is a caller's name or a named operator's, and empty for the operator.
	Caller string
	// Domain is the JetStream domain that keeps the site's streams. It is needed only across a leaf node.
	Domain string
}

// Client submits intents, follows events and asks queries. It is safe for
// concurrent use, and keeps nothing on the server.
type Client struct {
	nc     *nats.Conn
	js     jetstream.JetStream
	site   Site
	caller string
	// prefix starts the subjects of JetStream's API.
	prefix string
}

// NewClient does no I/O. The connection stays the caller's to close; make it with
// nats.MaxReconnects(-1) for waits that outlast a long outage.
func NewClient(nc *nats.Conn, options ClientOptions) (*Client, error) {
	if nc == nil {
		return nil, errors.New("a client needs a NATS connection")
	}
	site := cmp.Or(options.Site, DefaultSite)
	if err := checkName("site", string(site)); err != nil {
		return nil, err
	}
	if options.Caller != "" {
		if err := checkName("caller", options.Caller); err != nil {
			return nil, err
		}
	}
	prefix := jetstream.DefaultAPIPrefix
	if options.Domain != "" {
		prefix = "$JS." + options.Domain + ".API."
	}
	js, err := jetstream.NewWithAPIPrefix(nc, prefix)
	if err != nil {
		return nil, err
	}
	return &Client{nc: nc, js: js, site: site, caller: options.Caller, prefix: prefix}, nil
}

// errOldServer is an *Error, so that nothing tries again after it.
var errOldServer = &Error{Code: CodeUnsupported, Message: "the NATS server is too old: maas-agent needs 2.11 or later", Hint: "upgrade the server"}

// noAgent is ErrNoAgent, unless the reason is a server that no agent can use. It asks JetStream, since
// the connected server may be only a leaf node. API levels began with 2.11.
func (c *Client) noAgent(ctx context.Context, detail string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if account, err := c.js.AccountInfo(ctx); err == nil && account.API.Level == 0 {
		return errOldServer
	}
	return fmt.Errorf("%w %s", ErrNoAgent, detail)
}

// checkName keeps text that becomes part of a subject from changing its meaning.
func checkName(field, name string) error {
	if ValidName(name) {
		return nil
	}
	return &Error{
		Code: CodeInvalid, Field: field, Message: fmt.Sprintf("%.80q is not a valid %s", name, field),
		Hint: "use 1 to 64 letters, digits, - and _, starting with a letter or digit",
	}
}

// Submit returns once NATS has stored the intent; the agent may still reject it.
// A request that cannot be sent gives an *Error. After ErrNoAgent or ErrFull nothing
// was stored; after any other error it may have been, and sending it again is safe.
func (c *Client) Submit(ctx context.Context, request Request) error {
	_, err := c.submit(ctx, request)
	return err
}

// submit returns the message's sequence in the intent stream.
func (c *Client) submit(ctx context.Context, request Request) (uint64, error) {
	if err := cmp.Or(checkName("id", request.ID), checkName("kind", string(request.Kind))); err != nil {
		return 0, err
	}
	data, err := c.encode(request)
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, natsTimeout)
	defer cancel()
	ack, err := c.js.Publish(ctx, c.site.IntentSubject(request.Kind, c.caller), data)
	var refusal *jetstream.APIError
	switch {
	case err == nil:
		return ack.Sequence, nil
	case errors.Is(err, jetstream.ErrNoStreamResponse):
		return 0, c.noAgent(ctx, "takes intents on "+c.site.IntentSubject(request.Kind, c.caller)+": start one, or check the site and the caller's name")
	case errors.As(err, &refusal) && refusal.ErrorCode == codeStoreFailed:
		return 0, fmt.Errorf("%w (%s): check that an agent is running, then send %s again", ErrFull, refusal.Description, request.ID)
	}
	return 0, fmt.Errorf("store intent %s: %w", request.ID, explainOutage(err))
}

// explainOutage gives the cause of an error that nats.go words as a full buffer.
func explainOutage(err error) error {
	if errors.Is(err, nats.ErrReconnectBufExceeded) {
		return fmt.Errorf("the connection to NATS is down (%w)", err)
	}
	return err
}

func (c *Client) encode(value any) ([]byte, error) {
	body, err := marshal(value)
	if err != nil {
		return nil, err
	}
	limit := MaxRequestSize
	if payload := int(c.nc.MaxPayload()); payload > 0 {
		limit = min(limit, payload)
	}
	if len(body) > limit {
		return nil, &Error{
			Code: CodeInvalid, Message: fmt.Sprintf("the request is too large: %d bytes, and the limit is %d", len(body), limit),
			Hint: "shorten user_data, or split the request",
		}
	}
	return body, nil
}

// Intents lists the intents that fit the query. An unknown id gives no items.
func (c *Client) Intents(ctx context.Context, query Query) (Page[Intent], error) {
	return ask[Page[Intent]](ctx, c, "intents", query)
}

// Machines lists the machines that fit the query.
func (c *Client) Machines(ctx context.Context, query Query) (Page[Machine], error) {
	return ask[Page[Machine]](ctx, c, "machines", query)
}

// Allocations lists the allocations that fit the query.
func (c *Client) Allocations(ctx context.Context, query Query) (Page[Allocation], error) {
	return ask[Page[Allocation]](ctx, c, "allocations", query)
}

// ListAll reads every page of a list, such as a Client's Machines. It also reports whether all of them were Complete.
func ListAll[T any](ctx context.Context, list func(context.Context, Query) (Page[T], error), query Query) (items []T, complete bool, err error) {
	query.Limit, complete = 1000, true
	for {
		page, err := list(ctx, query)
		if err != nil {
			return nil, false, err
		}
		items, complete = append(items, page.Items...), complete && page.Complete
		if query.Next = page.Next; query.Next == "" {
			return items, complete, nil
		}
	}
}

// Plan says what the request would do now, and changes nothing.
func (c *Client) Plan(ctx context.Context, request Request) (Plan, error) {
	return ask[Plan](ctx, c, "plan", request)
}

// Health returns the state of one of the site's agents.
func (c *Client) Health(ctx context.Context) (Health, error) {
	return ask[Health](ctx, c, "health", struct{}{})
}

// ask gives the agent's refusal as an *Error. For a time it asks again after
// CodeUnavailable, which another agent may not give, and while NATS is away.
func ask[T any](ctx context.Context, c *Client, name string, question any) (T, error) {
	for until := time.Now().Add(unavailableFor); ; {
		answer, err := askOnce[T](ctx, c, name, question)
		refusal, refused := errors.AsType[*Error](err)
		passing := refused && refusal.Code == CodeUnavailable || errors.Is(err, nats.ErrReconnectBufExceeded)
		if !passing || time.Now().After(until) || pause(ctx) != nil {
			return answer, err
		}
	}
}

func askOnce[T any](ctx context.Context, c *Client, name string, question any) (T, error) {
	var answer T
	data, err := c.encode(question)
	if err != nil {
		return answer, err
	}
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, queryTimeout)
		defer cancel()
	}
	message := &nats.Msg{Subject: c.site.QuerySubject(name), Data: data}
	if c.caller != "" {
		message.Header = nats.Header{CallerHeader: {c.caller}}
	}
	timeout := askAgainAfter
	if name == "plan" {
		timeout = planAgainAfter
	}
	reply, err := c.request(ctx, message, timeout)
	if errors.Is(err, nats.ErrNoResponders) {
		return answer, c.noAgent(ctx, "answers on "+c.site.QuerySubject(name)+": start one, or check the site")
	}
	if err != nil {
		return answer, fmt.Errorf("query %s: %w", name, explainOutage(err))
	}
	if code, text := reply.Header.Get(micro.ErrorCodeHeader), reply.Header.Get(micro.ErrorHeader); code != "" || text != "" {
		var body struct{ Error *Error }
		if json.Unmarshal(reply.Data, &body) != nil || body.Error == nil {
			return answer, &Error{Code: CodeUnavailable, Message: code + " " + text}
		}
		return answer, body.Error
	}
	if err := json.Unmarshal(reply.Data, &answer); err != nil {
		return answer, fmt.Errorf("read the answer to query %s: %w", name, err)
	}
	return answer, nil
}

// request sends the question again while nothing answers, and takes the first answer to any
// copy. NATS gives each to one of the site's agents, and does not know when that one is frozen.
func (c *Client) request(ctx context.Context, question *nats.Msg, timeout time.Duration) (*nats.Msg, error) {
	replies, err := c.nc.SubscribeSync(c.nc.NewInbox())
	if err != nil {
		return nil, err
	}
	defer func() { _ = replies.Unsubscribe() }()
	for question.Reply = replies.Subject; ; {
		if err := c.nc.PublishMsg(question); err != nil {
			return nil, err
		}
		wait, cancel := context.WithTimeout(ctx, timeout)
		reply, err := replies.NextMsgWithContext(wait)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return reply, err
		}
	}
}

// permanent reports whether trying again cannot help.
func (c *Client) permanent(ctx context.Context, err error) bool {
	var refusal *Error
	return ctx.Err() != nil || c.nc.IsClosed() || errors.Is(err, ErrGap) || errors.Is(err, ErrFull) ||
		errors.As(err, &refusal) && refusal.Code != CodeUnavailable
}

// persist calls try until it works, or until it cannot. The end of ctx gives ctx.Err(),
// whichever call it cut short, with the last failure added if there was one.
func (c *Client) persist(ctx context.Context, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		if !c.permanent(ctx, err) && pause(ctx) == nil {
			continue
		}
		switch ended := ctx.Err(); {
		case ended == nil:
			return err
		case errors.Is(err, ended):
			return ended
		default:
			return fmt.Errorf("%w, after: %w", ended, err)
		}
	}
}

func pause(ctx context.Context) error {
	select {
	case <-time.After(retryPause):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
