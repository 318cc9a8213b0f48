package inventory

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

// server is one row's values, each in its one spelling, so that the same
// server gives the same request however the file was saved.
type server struct {
	place   Place
	machine api.MachineRef
	bmc     api.BMC
	port    string
	set     api.Set
	cores   int
	memory  int64
	arch    string
	labels  map[string]string
	secrets []string
	faults  []string
}

func parseServer(columns []column, cells []string, powerType string) *server {
	s := &server{}
	for i, cell := range cells {
		switch {
		case cell == "":
		case i >= len(columns) || columns[i].header == "":
			s.fault("has a value in column %s, which has no header; add one, or put quotes round a cell that holds the separator", columnName(i))
			return &server{faults: s.faults[len(s.faults)-1:]} // the other cells may have slipped too
		default:
			if err := s.take(columns[i], cell); err != nil {
				s.fault("%q: %v", columns[i].header, err)
			}
		}
	}
	// A column of notes may repeat the password.
	maps.DeleteFunc(s.labels, func(_, value string) bool { return s.showsSecret(value) })
	if s.set.Description != nil && s.showsSecret(*s.set.Description) {
		s.set.Description = nil
	}
	s.settleName()
	s.settleBMC(powerType)
	if len(s.faults) == 0 && len(s.keys()) == 0 {
		s.fault("has no BMC address, MAC, BMC MAC or serial number by which to find the server")
	}
	return s
}

func (s *server) showsSecret(text string) bool {
	return slices.ContainsFunc(append(strings.Fields(text), text), func(word string) bool { return slices.Contains(s.secrets, word) })
}

func (s *server) fault(format string, args ...any) {
	s.faults = append(s.faults, fmt.Sprintf(format, args...))
}

// take stores a cell. Free text and secrets may read like anything, such as N/A.
func (s *server) take(c column, cell string) error {
	name, isParameter := c.field.parameter()
	isSecret := c.field == fieldPassword || isParameter && model.SecretParameter(name)
	if !isSecret {
		cell = norm.NFC.String(cell) // macOS may save é as two characters
	}
	switch {
	case c.field == fieldIgnore:
	case c.field == fieldLabel:
		s.labels = with(s.labels, c.name, cell)
	case c.field == fieldDescription:
		s.set.Description = new(literal(cell))
	case c.field == fieldPassword:
		s.bmc.Password, s.secrets = cell, append(s.secrets, cell)
		return checkIntact(cell)
	case isSecret:
		s.bmc.Parameters, s.secrets = with(s.bmc.Parameters, name, api.Scalar(cell)), append(s.secrets, cell)
	case (c.field == fieldCores || c.field == fieldMemory) && strings.EqualFold(cell, "NaN"):
		// Where a number belongs this may be a sum gone wrong, and skipping it would skip the check of the hardware.
		return errors.New("is not a number; give one, or empty the cell")
	case absent.MatchString(cell):
	case c.field == fieldTags:
		var err error
		s.set.Tags, err = parseTags(cell)
		return err
	default:
		// An apostrophe in front is how people make a spreadsheet keep text.
		cell = strings.TrimPrefix(cell, "'")
		if err := checkIntact(cell); err != nil {
			return err
		}
		return s.takeValue(c, cell)
	}
	return nil
}

func (s *server) takeValue(c column, cell string) (err error) {
	switch c.field {
	case fieldHostname:
		s.set.Hostname, err = parseName(cell)
	case fieldDomain:
		s.set.Domain, err = parseName(cell)
	case fieldZone:
		s.set.Zone = literal(cell)
	case fieldPool:
		s.set.Pool = literal(cell)
	case fieldPowerType:
		s.bmc.Type = parsePowerType(cell)
	case fieldAddress:
		s.bmc.Address, err = parseAddress(cell)
	case fieldPort:
		s.port = wholeNumber.ReplaceAllString(cell, "$1")
	case parameterPrefix + "power_driver":
		// To MAAS this is IPMI's version, but people also write the power type here.
		if powerType := parsePowerType(cell); slices.Contains(model.PowerTypes(), powerType) {
			s.bmc.Type = cmp.Or(s.bmc.Type, powerType)
		} else {
			s.bmc.Parameters = with(s.bmc.Parameters, "power_driver", api.Scalar(cell))
		}
	case fieldUser:
		s.bmc.User = cell
	case fieldCredentials:
		if s.bmc.Credentials = cell; !plainName.MatchString(cell) {
			err = errors.New("must be the name of a login under credentials in the agent's config")
		}
	case fieldMAC:
		s.machine.MAC, err = parseMACs(cell)
	case fieldBMCMAC:
		s.machine.BMCMAC, err = parseMAC(cell)
	case fieldSerial:
		s.machine.Serial, err = parseSerial(cell)
	case fieldArchitecture:
		s.arch = parseArchitecture(cell)
	case fieldCores:
		s.cores, err = parseCores(cell)
	case fieldMemory:
		s.memory, err = parseMemory(cell, c.name)
	default:
		name, _ := c.field.parameter()
		cell = wholeNumber.ReplaceAllString(cell, "$1") // node 2, saved as 2.0
		s.bmc.Parameters = with(s.bmc.Parameters, name, api.Scalar(cell))
	}
	return err
}

func with[V any](m map[string]V, key string, value V) map[string]V {
	if m == nil {
		m = map[string]V{}
	}
	m[key] = value
	return m
}

// settleName moves the domain out of a fully qualified hostname.
func (s *server) settleName() {
	host, domain, _ := strings.Cut(s.set.Hostname, ".")
	if domain != "" && s.set.Domain != "" && domain != s.set.Domain {
		s.fault("the hostname ends in another domain than the one in the domain column")
	}
	s.set.Hostname, s.set.Domain = host, cmp.Or(domain, s.set.Domain)
}

// settleBMC gives the power type its default, and spells the address as MAAS takes it.
func (s *server) settleBMC(powerType string) {
	if s.bmc.Type != "" && !slices.Contains(model.PowerTypes(), s.bmc.Type) {
		s.fault("the power type is not one of MAAS's: %s", strings.Join(model.PowerTypes(), ", "))
		s.bmc.Address = ""
	}
	if s.bmc.Credentials != "" && (s.bmc.User != "" || s.bmc.Password != "") {
		s.fault("has both named credentials and a user or password; keep one or the other")
	}
	if s.bmc.Address == "" {
		return
	}
	if scheme, _, _ := strings.Cut(strings.ToLower(s.bmc.Address), "://"); scheme == "redfish" || scheme == "ipmi" {
		powerType = scheme
	} else if strings.Contains(s.bmc.Address, "/redfish") {
		powerType = "redfish"
	}
	s.bmc.Type = cmp.Or(s.bmc.Type, powerType, "ipmi")
	s.addPort()
	parameters, err := model.BMCParameters(s.bmc)
	if err != nil {
		s.fault("the BMC address must be an IP address, a host name or a URL, with no password in it and no other system than the node id")
		s.bmc.Address = ""
		return
	}
	s.bmc.Address = cmp.Or(parameters["power_address"], parameters["power_query_uri"])
	s.bmc.User = cmp.Or(s.bmc.User, parameters["power_user"])
	if id := parameters["node_id"]; id != "" {
		s.bmc.Parameters = with(s.bmc.Parameters, "node_id", api.Scalar(id))
	}
}

var hostAndPort = regexp.MustCompile(`^((?:[\w+]+://)?(?:[^/]*@)?(?:\[.*]|[^:/]+))(?::(\d+))?(/.*)?$`)

// addPort puts the port column's value in the address, where MAAS wants it.
func (s *server) addPort() {
	if s.port == "" {
		return
	}
	parts := hostAndPort.FindStringSubmatch(s.bmc.Address)
	number, err := strconv.ParseUint(s.port, 10, 16)
	switch {
	case err != nil || number == 0:
		s.fault("the BMC port is not a number from 1 to 65535; for a switch's port, use --column label=HEADER")
	case parts == nil: // IPv6 without brackets
		s.bmc.Address = net.JoinHostPort(s.bmc.Address, s.port)
	case parts[2] != "" && parts[2] != s.port:
		s.fault("the BMC address has another port than the port column")
	default:
		s.bmc.Address = parts[1] + ":" + s.port + parts[3]
	}
}

// identity is a value that no two rows may share.
type identity struct{ what, value string }

// keys are the identities by which the agent can find the server.
func (s *server) keys() []identity {
	var bmc string
	if s.bmc.Address != "" {
		parameters := map[string]string{"power_address": s.bmc.Address}
		for name, value := range s.bmc.Parameters {
			parameters[name] = string(value)
		}
		power := model.ParsePower(s.bmc.Type, parameters)
		bmc = power.Host + " " + power.NodeKey()
	}
	keys := []identity{{"BMC", bmc}, {"MAC", s.machine.MAC}, {"MAC", s.machine.BMCMAC}, {"serial number", strings.ToLower(s.machine.Serial)}}
	return slices.DeleteFunc(keys, func(id identity) bool { return id.value == "" })
}

func (s *server) identities() []identity {
	if s.set.Hostname == "" {
		return s.keys()
	}
	return append(s.keys(), identity{"hostname", s.set.Hostname})
}

func (s *server) request(options Options) api.Request {
	r := api.Request{Kind: api.KindCommission, Labels: s.labels, Architecture: s.arch}
	if s.machine != (api.MachineRef{}) {
		r.Machine = new(s.machine)
	}
	if b := s.bmc; b.Type+b.Address+b.Credentials+b.User+b.Password != "" || b.Parameters != nil {
		r.BMC = &b
	}
	if set := s.set; set.Hostname+set.Domain+set.Zone+set.Pool != "" || set.Description != nil || set.Tags != nil {
		r.Set = &set
	}
	if s.cores > 0 || s.memory > 0 {
		r.Expect = &api.Match{MinCPUCount: s.cores, MinMemory: s.memory}
	}
	// The id comes before the options, so that another time-out or login does not make another intent.
	r.ID = idFor(r, cmp.Or(s.set.Hostname, s.machine.Serial, s.bmc.Address, s.machine.MAC, s.machine.BMCMAC))
	r.Boot, r.Timeout, r.Recommission = options.Boot, options.Timeout, options.Recommission
	if len(options.BurnIn) > 0 {
		r.Options = &api.CommissionOptions{TestingScripts: options.BurnIn}
	}
	if options.Credentials != "" && s.bmc.Address+s.bmc.User != "" && s.bmc.Password+s.bmc.Credentials == "" {
		r.BMC.Credentials, r.BMC.User = options.Credentials, ""
	}
	if s.bmc.Password != "" {
		r.BMC.User = cmp.Or(s.bmc.User, options.User)
	}
	return r
}

// idFor digests all of r but its secrets: ids are public, and a password can be guessed from a digest.
func idFor(r api.Request, name string) string {
	if r.BMC != nil {
		public := *r.BMC
		public.Password, public.Parameters = "", maps.Clone(public.Parameters)
		maps.DeleteFunc(public.Parameters, func(name string, _ api.Scalar) bool { return model.SecretParameter(name) })
		r.BMC = &public
	}
	content, _ := json.Marshal(r) // a Request holds nothing that can fail
	digest := sha256.Sum256(content)
	name = strings.Join(strings.FieldsFunc(strings.ToLower(name), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9')
	}), "-")
	// This leaves room within an id's 64 characters for the suffix of a retry.
	return fmt.Sprintf("import-%.36s-%x", name, digest[:6])
}

func (s *server) withoutSecrets(refusal *api.Error) string {
	message := refusal.Message
	if refusal.Hint != "" {
		message += " (" + refusal.Hint + ")"
	}
	for _, secret := range s.secrets {
		message = strings.ReplaceAll(message, secret, "(hidden)")
	}
	return message
}
