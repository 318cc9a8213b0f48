// Package maas is the agent's one way to MAAS. It adds to gomaasclient what an
// unattended program needs: contexts, one request budget, typed errors, and no
// request that is sent twice.
package maas

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	gomaas "github.com/canonical/gomaasclient/client"

	"github.com/maas-agent/maas-agent/internal/model"
)

const (
	apiVersion         = "2.0"
	defaultTimeout     = 2 * time.Minute
	defaultConcurrency = 3
	patientTimeout     = 15 * time.Minute
)

// Options configures a Client. Only URL and APIKey are needed.
type Options struct {
	// URL may end in /MAAS or /api/2.0/, or in neither.
	URL    string
	APIKey string
	// CACert is the file of a private CA, or its PEM text.
	CACert string
	// Timeout bounds one request, not counting its wait for the budget.
	Timeout time.Duration
	// Concurrency is the most requests under way at once. From 3 up, one of them is kept for the event log.
	Concurrency int
	// Rate is the most requests in a second; 0 is no limit.
	Rate float64
	// Transport replaces the network.
	Transport http.RoundTripper
	// MayWrite is asked just before each write leaves. Its error stops the write.
	MayWrite func(context.Context, Write) error
	// OnRequest is told of each request that was tried. Status is 0 when no answer came.
	OnRequest func(op string, status int, took time.Duration)
	// OnOutage is told when MAAS stops answering. Requests then fail at once, but for one now and then that finds it back.
	OnOutage func(cause error)
}

// Write is a request whose turn in the budget has come, which on a slow MAAS can take minutes.
type Write struct {
	// SystemID is the machine that it names, or "".
	SystemID string
	// Queued is when it began to wait.
	Queued time.Time
}

// Client talks to one MAAS region. It is safe for concurrent use.
type Client struct {
	options Options
	api     *url.URL
	sign    func(*http.Request) error
	// network is the transport that New made, if it made one.
	network *http.Transport
	budget  *budget
	breaker *breaker
	// working counts the requests that Idle goes by, and worked is when the last one ended.
	working atomic.Int32
	worked  atomic.Pointer[time.Time]

	// changing holds the system ids that Changing reports.
	changing sync.Map

	images        Cache[[]Image]
	eraseSettings Cache[EraseSettings]
	versions      Cache[string]
}

// New checks the options and makes a client. It sends nothing.
func New(options Options) (*Client, error) {
	base, err := baseURL(options.URL)
	if err != nil {
		return nil, err
	}
	options.APIKey = strings.TrimSpace(options.APIKey)
	// Checked here because the library's own error prints the key.
	if !apiKeyShape.MatchString(options.APIKey) {
		return nil, fmt.Errorf("%w: it must be three parts joined by colons, as \"maas apikey --username ADMIN\" prints it", ErrBadKey)
	}
	library, err := gomaas.GetAPIClient(base, options.APIKey, apiVersion) //nolint:staticcheck // Only this client lets each request have its context.
	if err != nil {
		return nil, errors.New("the MAAS URL and API key cannot be used")
	}
	options.URL = base
	options.Timeout = cmp.Or(max(options.Timeout, 0), defaultTimeout)
	options.Concurrency = cmp.Or(max(options.Concurrency, 0), defaultConcurrency)
	c := &Client{
		options: options,
		api:     library.AuthClient.APIURL,
		sign:    library.AuthClient.Signer.OAuthSign,
		budget:  newBudget(options.Concurrency, options.Rate),
		breaker: newBreaker(),
	}
	if options.Transport == nil {
		if c.network, err = newTransport(options.CACert, options.Concurrency); err != nil {
			return nil, err
		}
		c.options.Transport = c.network
	}
	return c, nil
}

// Idle is how long MAAS has been asked for nothing but its event log and background work.
func (c *Client) Idle() time.Duration {
	if c.working.Load() > 0 {
		return 0
	}
	return time.Since(*cmp.Or(c.worked.Load(), &time.Time{}))
}

// Changing reports whether MAAS has yet to answer a request to change a machine's status. It logs the change before it answers.
func (c *Client) Changing(id string) bool {
	_, changing := c.changing.Load(id)
	return changing
}

// Close drops the kept connections. Requests under way end with their contexts.
func (c *Client) Close() {
	if c.network != nil {
		c.network.CloseIdleConnections()
	}
}

var (
	apiKeyShape = regexp.MustCompile(`^[^:\s]+:[^:\s]+:[^:\s]+$`)
	// maasPath is MAAS's own part of a URL, of the API or copied from a browser.
	maasPath = regexp.MustCompile(`(?i)(/MAAS(/r(/.*)?)?)?(/+api(/2\.0)?)?/*$`)
	// pathShape keeps an empty or odd id from turning a call on one thing into a call on another.
	pathShape = regexp.MustCompile(`^[\pL\pN_-]+(/[\pL\pN_-]+)*/?$`)
)

func baseURL(text string) (string, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return "", errors.New("the MAAS URL must look like http://maas.example.com:5240/MAAS")
	}
	if u.User != nil {
		return "", errors.New("the MAAS URL must not hold a user or password; MAAS takes only an API key")
	}
	base := url.URL{Scheme: u.Scheme, Host: u.Host, Path: maasPath.ReplaceAllString(u.Path, "") + "/MAAS/"}
	return base.String(), nil
}

// request is one call to MAAS's API.
type request struct {
	method string
	// path is below /api/2.0/, such as nodes/abc123/interfaces/7/.
	path string
	// op is MAAS's operation, or "" for the method's plain meaning.
	op string
	// params is the query of a GET, or the form of a POST or PUT.
	params url.Values
}

// label names the request without its ids, such as "POST machines/ID deploy".
func (r request) label() string {
	parts := strings.Split(strings.TrimSuffix(r.path, "/"), "/")
	for i := 1; i < len(parts); i += 2 {
		parts[i] = "ID"
	}
	return strings.TrimSpace(r.method + " " + strings.Join(parts, "/") + " " + r.op)
}

func (r request) writes() bool { return r.method != http.MethodGet }

// machine is the system id in the request's path, or the one that it allocates, or "".
func (r request) machine() string {
	if parts := strings.Split(r.path, "/"); len(parts) >= 3 && (parts[0] == "machines" || parts[0] == "nodes") {
		return parts[1]
	}
	return r.params.Get("system_id")
}

// changesStatus reports whether the request is one of the everyday changes of status.
func (r request) changesStatus() bool {
	return r.op == "allocate" || r.op == "commission" || r.op == "deploy" || r.op == "release"
}

func machinePath(id string) string { return "machines/" + url.PathEscape(id) + "/" }

// call makes a request that the library cannot, and decodes the JSON reply into into, unless that is nil.
func (c *Client) call(ctx context.Context, method, path, op string, params url.Values, into any) error {
	return c.do(ctx, request{method: method, path: path, op: op, params: params}, into)
}

// callMachine is call for a request that MAAS answers with the machine.
func (c *Client) callMachine(ctx context.Context, method, path, op string, params url.Values) (*model.Machine, error) {
	var reply machineJSON
	r := request{method: method, path: path, op: op, params: params}
	return reply.answerTo(r, c.do(ctx, r, &reply))
}

// do makes one request, once.
func (c *Client) do(ctx context.Context, r request, into any) error {
	if !pathShape.MatchString(r.path) {
		return &Error{Op: r.label(), Status: http.StatusNotFound, Message: fmt.Sprintf("nothing in MAAS can be at %.80q", r.path)}
	}
	queued := time.Now()
	outage, err := c.reach(ctx, r)
	if err != nil {
		return err
	}
	flow := FlowOf(ctx)
	if flow.Priority != Background && r.path != "events/" {
		c.working.Add(1)
		defer func() { c.worked.Store(new(time.Now())); c.working.Add(-1) }()
	}
	if !c.budget.acquire(ctx, flow, outage) {
		return cmp.Or(ctx.Err(), error(c.breaker.refusal(r)))
	}
	if err := c.mayLeave(ctx, r, queued); err != nil {
		c.budget.release(flow.Priority, loadUnknown)
		return err
	}
	timeout := c.options.Timeout
	if isPatient(ctx) {
		timeout = max(timeout, patientTimeout)
	}
	if id := r.machine(); r.changesStatus() {
		c.changing.Store(id, nil)
		defer c.changing.Delete(id)
	}
	result := c.send(ctx, r, timeout, into)
	// The breaker comes first, so that the queue does not follow this request into an outage.
	began := c.breaker.record(result)
	c.budget.release(flow.Priority, result.load(ctx, r))
	if began && c.options.OnOutage != nil {
		c.options.OnOutage(result.unanswered)
	}
	return c.explainForbidden(ctx, r, result.err)
}

// explainForbidden asks whether a lock is behind an empty 403, which MAAS also gives when RBAC refuses.
func (c *Client) explainForbidden(ctx context.Context, r request, err error) error {
	e := errorIn(err)
	if e.fault != faultForbidden || !r.writes() || r.machine() == "" {
		return err
	}
	if machine, _ := c.Machine(ctx, r.machine()); machine != nil && machine.Locked {
		e.fault, e.Message, e.hint = faultLocked, "the machine is locked", "unlock it in MAAS; the agent never lifts a lock"
	}
	return err
}

func (c *Client) mayLeave(ctx context.Context, r request, queued time.Time) error {
	if err := ctx.Err(); err != nil || !r.writes() || c.options.MayWrite == nil {
		return err
	}
	if err := c.options.MayWrite(ctx, Write{r.machine(), queued}); err != nil {
		return fmt.Errorf("%s was not sent: %w", r.label(), err)
	}
	return nil
}

// reach fails at once during an outage, except for the one caller whose turn it
// is to probe. The probe is a cheap read, so that no write is sent into the dark.
// The channel is closed when the next outage begins.
func (c *Client) reach(ctx context.Context, r request) (<-chan struct{}, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if c.breaker.takeProbe() {
		c.breaker.endProbe(c.send(ctx, whoami(), min(c.options.Timeout, longestProbeGap), nil))
	}
	outage := c.breaker.outage()
	if isClosed(outage) {
		return nil, c.breaker.refusal(r)
	}
	return outage, nil
}
