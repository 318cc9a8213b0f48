package maas

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/maas-agent/maas-agent/api"
)

// ErrBadKey is in the chain of every error about the API key.
var ErrBadKey = errors.New("the MAAS API key cannot be used")

// ErrCertificate is in the chain of the error when MAAS's TLS certificate is not trusted.
var ErrCertificate = errors.New("MAAS's certificate is not trusted")

// Error is a request that did not succeed. It holds no secret.
type Error struct {
	// Op names the request without its ids, such as "POST machines/ID deploy".
	Op string
	// Status is 0 when no answer came.
	Status int
	// Message is MAAS's words, made readable.
	Message string

	fault     fault
	uncertain bool
	hint      string
	// fields are the parameters that MAAS found fault with.
	fields []string
	cause  error
}

// fault is what an error means, where its status does not say.
type fault int

const (
	faultByStatus fault = iota
	faultUnreachable
	faultPassing
	faultFinal
	faultLocked
	faultForbidden
	faultVMHost
	faultUnsupported
	faultBMC
	faultBMCLogin
	faultPowerBusy
)

func (e *Error) Error() string {
	switch {
	case e.fault == faultUnreachable:
		return fmt.Sprintf("MAAS is unreachable (%s): %s", e.Op, e.Message)
	case e.Status == 0:
		return e.Op + ": " + e.Message
	}
	return fmt.Sprintf("MAAS answered %d to %s: %s", e.Status, e.Op, e.Message)
}

func (e *Error) Unwrap() error { return e.cause }

// errorIn returns the *Error in err's chain, or an empty one.
func errorIn(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return &Error{}
}

// IsUnreachable reports an outage or a bad key: the request was not sent, or MAAS itself did not answer it.
func IsUnreachable(err error) bool { return errorIn(err).fault == faultUnreachable }

// IsPassing reports whether another try is worthwhile. A write that failed may
// still have happened, so look before trying it again.
func IsPassing(err error) bool {
	e := errorIn(err)
	return e.fault == faultUnreachable || e.fault == faultPassing || e.fault == faultBMC || e.fault == faultPowerBusy ||
		e.fault == faultByStatus && (e.Status >= 500 || e.Status == http.StatusTooManyRequests)
}

// IsUncertain reports a write that was sent and got no answer from MAAS. It may take effect even later.
func IsUncertain(err error) bool { return errorIn(err).uncertain }

// IsUnsent reports an error that is the agent's own and no request's, as when it has held a write back.
func IsUnsent(err error) bool { return err != nil && !errors.As(err, new(*Error)) }

// IsNotFound reports that MAAS itself says that the thing does not exist.
func IsNotFound(err error) bool { return hasStatus(err, http.StatusNotFound) }

// IsConflict reports a machine in the wrong state, or one that does not match.
func IsConflict(err error) bool { return hasStatus(err, http.StatusConflict) }

func hasStatus(err error, status int) bool {
	e := errorIn(err)
	return e.Status == status && e.fault == faultByStatus
}

// IsVMHost reports a release that MAAS refuses because the machine is a VM host.
func IsVMHost(err error) bool { return errorIn(err).fault == faultVMHost }

// IsBMCLogin reports that the BMC refused the credentials. Trying again may lock its account.
func IsBMCLogin(err error) bool { return errorIn(err).fault == faultBMCLogin }

// IsBMCFailure reports that MAAS could not use the BMC. MAAS mostly words a wrong
// password just as it does a dead BMC, so keep the tries few even where IsPassing.
func IsBMCFailure(err error) bool { return errorIn(err).fault == faultBMC || IsBMCLogin(err) }

// IsPowerBusy reports that the rack is still at work on another power change for the machine, which it gives up
// after five minutes. A release that meets this has lost its agent_name, and one that erases is Failed disk erasing.
func IsPowerBusy(err error) bool { return errorIn(err).fault == faultPowerBusy }

// AsAPIError words err for the sender of an intent.
func AsAPIError(err error) *api.Error {
	if err == nil {
		return nil
	}
	if worded, ok := errors.AsType[*api.Error](err); ok {
		return worded
	}
	e := errorIn(err)
	worded := &api.Error{Code: api.CodeMAASFailed, Message: err.Error(), Hint: e.hint}
	switch {
	case e.fault == faultLocked, e.fault == faultVMHost:
		worded.Code = api.CodeWrongState
	case e.fault == faultUnsupported:
		worded.Code = api.CodeUnsupported
	case e.Status/100 == 4 && e.fault != faultUnreachable:
		worded.Code = api.CodeMAASRefused
	}
	return worded
}

const notMAAS = "the answer is a web page and not MAAS's API; check the MAAS URL"

// wordings tell apart the errors that share a status. The first that fits counts.
var wordings = []struct {
	// class is the status's first digit.
	class   int
	pattern *regexp.Regexp
	fault   fault
	hint    string
}{
	{4, regexp.MustCompile(`operating system .* is unavailable`), faultPassing,
		"check that a rack controller is connected and has synced the image"},
	{4, regexp.MustCompile(`rackd has been disabled|not supported anymore|Support for .* has been removed`), faultUnsupported,
		"this version of MAAS does not have the option; leave it out"},
	{4, regexp.MustCompile(`is not a valid distro_series`), faultByStatus,
		"choose a series that MAAS has, or import the image"},
	{4, regexp.MustCompile(`VM hosts must be removed first`), faultVMHost, "delete the VM host in MAAS, and release the machine again"},
	{4, regexp.MustCompile(`^Unknown API endpoint`), faultFinal, "check the MAAS URL and version"},
	{4, regexp.MustCompile(`(?i)^IP address .*already in use|^The IP address .* in use`), faultFinal, "choose a free address"},
	// Whatever kept an erase from booting, MAAS reports only its own failure to go back.
	{4, regexp.MustCompile(`^Invalid transition: Disk erasing -> `), faultPowerBusy, "MAAS could not boot the machine to erase it; see its events"},
	{5, regexp.MustCompile(`No more IPs`), faultFinal, "free some addresses in the subnet, or link to another"},
	{5, regexp.MustCompile(`Unconfigured power type`), faultFinal, "give the machine's BMC"},
	{5, regexp.MustCompile(`Invalid character in key name`), faultFinal, "use only letters, digits, dots, dashes and underscores in keys"},
	{5, regexp.MustCompile(`another action is already in progress`), faultPowerBusy, powerBusyHint},
	{5, bmcLogin, faultBMCLogin, bmcLoginHint},
	{5, regexp.MustCompile(`Unable to connect to any rack controller`), faultByStatus, "check that a rack controller is connected"},
	{5, regexp.MustCompile(`No rack controllers can access the BMC|(?i)could not contact .*BMC`), faultBMC, bmcHint},
	// From 3.5 the rack runs the power driver as a program, and MAAS passes on only how that ended.
	{5, regexp.MustCompile(`^(ExitError: )?exit status \d+$|^(TimeoutError: )?activity StartToClose timeout$`), faultBMC, bmcHint},
}

const (
	powerBusyHint = "wait until the power change that is under way has ended"
	bmcHint       = "check the BMC's address, user and password, and that a rack controller can reach it"
	bmcLoginHint  = "check the BMC's user and password; more tries may lock its account"
)

var (
	bmcLogin = regexp.MustCompile(`(?i)Could not authenticate|Incorrect (password|username|K_g)|(password|username|k_g) invalid|` +
		`Authentication (timeout|failed)|Access denied while|refused the (user|password)|status code:? 40[13]|401 Unauthorized`)
	// proxyWords are how proxies say, in plain text, that they have no MAAS behind them.
	proxyWords = regexp.MustCompile(`(?i)^$|^<|upstream|backend|no (available )?server|service (temporarily )?unavailable`)
)

// refusal makes the error for a reply that is not a success.
func refusal(r request, response *http.Response, body string, secrets []string) *Error {
	body = strings.TrimSpace(body)
	status := response.StatusCode
	text, fields := readable(body, secrets)
	e := &Error{Op: r.label(), Status: status, Message: cmp.Or(text, http.StatusText(status)), fields: fields}
	switch {
	case status/100 == 3:
		e.fault, e.Message = faultUnreachable, "the request is redirected; check the MAAS URL"
		if to, err := response.Location(); err == nil && to.Host != "" {
			e.Message = scrub(fmt.Sprintf("the request is redirected to %s://%.100s; check the MAAS URL", to.Scheme, to.Host), secrets)
		}
	case status == http.StatusUnauthorized:
		e.unauthorized(body)
	case status == http.StatusGatewayTimeout && r.op == opQueryPower && strings.Contains(body, "TimeoutError"):
		// MAAS itself stops waiting after a minute, which is sooner than its IPMI driver gives up.
		e.fault, e.Message, e.hint = faultBMC, "the BMC did not answer within a minute", bmcHint
	case status == http.StatusBadGateway, status == http.StatusGatewayTimeout:
		e.fault, e.uncertain = faultUnreachable, r.writes()
	case status == http.StatusServiceUnavailable && proxyWords.MatchString(body):
		e.fault = faultUnreachable
	case status == http.StatusNotFound && (body == "" || body[0] == '<' || strings.HasPrefix(body, "404 ")):
		// Believing a proxy here would have every machine count as deleted.
		e.fault, e.Message = faultUnreachable, "404 from something that is not MAAS's API; check the MAAS URL"
	case status == http.StatusConflict && response.Header.Get("Retry-After") != "":
		e.fault = faultPassing
	case status == http.StatusForbidden && body == "":
		e.fault, e.Message = faultForbidden, "the agent's user may not do this"
		e.hint = "check the user's rights in MAAS; with RBAC it needs to administer the machine's pool"
	default:
		for _, wording := range wordings {
			if wording.class == status/100 && wording.pattern.MatchString(body) {
				e.fault, e.hint = wording.fault, wording.hint
				break
			}
		}
	}
	return e
}

// unauthorized never repeats MAAS's words, which can hold parts of the key.
func (e *Error) unauthorized(body string) {
	e.fault = faultUnreachable
	switch {
	case strings.Contains(body, "Nonce already used"):
		e.fault, e.Message = faultPassing, "MAAS got the request twice"
	case strings.Contains(body, "Expired timestamp"):
		e.Message = "MAAS refuses the request as too old: this host's clock is over five minutes behind MAAS's"
	default:
		e.cause = ErrBadKey
		e.Message = `MAAS does not accept the API key; "maas apikey --username ADMIN" prints the right one`
	}
}

// unreadable is the error for a success whose body makes no sense.
func unreadable(r request, status int, err error) *Error {
	e := &Error{Op: r.label(), Status: status, Message: "the reply cannot be read: " + err.Error(), fault: faultPassing, uncertain: r.writes()}
	if errors.Is(err, errTooLarge) {
		e.fault = faultFinal
	}
	return e
}
