package inventory

import (
	"regexp"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// field is what a column means. Those that start with parameterPrefix go to MAAS's power driver.
type field string

const (
	fieldHostname     field = "hostname"
	fieldDomain       field = "domain"
	fieldPowerType    field = "power_type"
	fieldAddress      field = "power_address"
	fieldPort         field = "bmc_port"
	fieldUser         field = "power_user"
	fieldPassword     field = "power_password"
	fieldCredentials  field = "credentials"
	fieldMAC          field = "mac"
	fieldBMCMAC       field = "bmc_mac"
	fieldSerial       field = "serial"
	fieldZone         field = "zone"
	fieldPool         field = "pool"
	fieldTags         field = "tags"
	fieldArchitecture field = "architecture"
	fieldDescription  field = "description"
	fieldCores        field = "cores"
	fieldMemory       field = "memory"
	fieldLabel        field = "label"
	fieldIgnore       field = "ignore"

	parameterPrefix = "power_parameters_"
)

// isKey says whether the field can tell which server a row is about.
func (f field) isKey() bool {
	return f == fieldAddress || f == fieldMAC || f == fieldBMCMAC || f == fieldSerial
}

func (f field) parameter() (name string, ok bool) {
	return strings.CutPrefix(string(f), parameterPrefix)
}

// certainty settles which of two columns gets a field: "Name" yields to "Hostname".
type certainty int

const (
	possible certainty = iota + 1
	likely
	certain
	told
)

// The patterns match a header's words run together.
const (
	controllerWord = `(bmc|ipmi|redfish|i?drac\d*|ilo\d*|ilom|xcc|cimc|irmc|oob|outofband)`
	bmcWord        = `(` + controllerWord + `|imm|pm|power|powerparameters)`
	// mgmtWord is often the BMC's network, and sometimes the operating system's.
	mgmtWord     = `(mgmt|mgt|management)`
	addressWord  = `(ip|ipv[46])?(addr|address|adresse)?`
	macWord      = `mac(addr|address|adresse)?`
	userWord     = `(user|username|login|benutzer|benutzername)`
	passwordWord = `(default|factory|initial|unique)?(password|passwd|pass|pwd|pw|passwort|kennwort)`
)

type spelling struct {
	field     field
	certainty certainty
	pattern   *regexp.Regexp
}

func spelt(f field, c certainty, pattern string) spelling {
	return spelling{f, c, regexp.MustCompile(`^(` + pattern + `)$`)}
}

// A bare "IP" or "Address" is absent on purpose: it may be the operating
// system's, and the agent sends logins and power commands to a BMC's.
var spellings = []spelling{
	spelt(fieldHostname, certain, `hostname`),
	spelt(fieldHostname, likely, `fqdn|host|name|(server|node|machine|device|system|computer)name`),
	spelt(fieldDomain, certain, `(dns)?domain(name)?`),
	spelt(fieldPowerType, certain, `(power|bmc)(type|protocol)`),
	spelt(fieldAddress, certain, bmcWord+`(ip|ipv[46]|(ip|ipv[46])?(addr|address|adresse)|url)|powerparameterspoweraddress`),
	spelt(fieldAddress, likely, `bmc|ipmi|idrac|ilo|`+bmcWord+`host(name)?|`+mgmtWord+`(ip`+addressWord+`|address)`),
	spelt(fieldPort, certain, `(bmc|ipmi|redfish|pm)port`),
	spelt(fieldUser, certain, bmcWord+`(power)?`+userWord),
	spelt(fieldUser, likely, mgmtWord+`?`+userWord),
	spelt(fieldPassword, certain, `(default|factory)?`+bmcWord+`(power)?`+passwordWord),
	spelt(fieldPassword, likely, mgmtWord+`?`+passwordWord),
	spelt(fieldCredentials, certain, bmcWord+`?credentials?(name)?`),
	spelt(fieldBMCMAC, certain, bmcWord+macWord),
	spelt(fieldBMCMAC, likely, mgmtWord+macWord),
	spelt(fieldMAC, certain, `(pxe|boot)`+macWord),
	spelt(fieldMAC, likely, `(nic1?|lan1?|lom1|eth0|eno1|host|primary)?`+macWord+`1?`),
	spelt(fieldMAC, possible, `(admin|provision(ing)?)`+macWord+`|macs|macaddresses`),
	spelt(fieldSerial, certain, `(system|server)?serial(number|num|no|nr)?|servicetag|svctag|seriennummer`),
	spelt(fieldSerial, likely, `(system|server)?sn`),
	spelt(fieldZone, certain, `(availability)?zone`),
	spelt(fieldPool, certain, `(resource)?pool`),
	spelt(fieldTags, certain, `tags`),
	spelt(fieldTags, likely, `tag`),
	spelt(fieldArchitecture, certain, `(cpu)?arch(itecture)?`),
	spelt(fieldDescription, certain, `description|beschreibung`),
	spelt(fieldCores, certain, `(expected|total|min)?(cpu)?(cores|corecount)|(min)?cpucount`),
	spelt(fieldMemory, certain, `(expected|total|min)?(memory|mem|ram)(size)?(in)?([mgt]i?b)?`),
}

// driverParameters are those of MAAS's power drivers. Those whose names mean
// something else in a vendor's sheet (project, server_name, system_id, uuid,
// power_port) need parameterPrefix.
var driverParameters = []string{
	"node_id", "power_id", "instance_name", "power_vm_name", "power_uuid", "power_hwaddress",
	"blade_id", "lpar", "power_partition_name", "node_outlet", "outlet_id",
	"power_driver", "power_boot_type", "cipher_suite_id", "privilege_level", "workaround_flags", "power_off_mode", "k_g",
	"power_verify_ssl", "power_token_name", "power_token_secret", "power_on_uri", "power_off_uri", "power_query_uri",
}

var (
	bmcPrefix = regexp.MustCompile(`^` + controllerWord)
	// ipmiSynonyms are other tools' names for IPMI's parameters, after any "BMC".
	ipmiSynonyms = map[string]string{
		"ciphersuite": "cipher_suite_id", "ciphersuiteid": "cipher_suite_id", "cipher": "cipher_suite_id",
		"privilegelevel": "privilege_level", "privlevel": "privilege_level", "privilege": "privilege_level",
	}
)

// recognise returns the field that a header's words stand for, or "".
func recognise(words []string) (field, certainty) {
	joined := strings.Join(words, "")
	for _, s := range spellings {
		if s.pattern.MatchString(joined) {
			return s.field, s.certainty
		}
	}
	synonym := ipmiSynonyms[bmcPrefix.ReplaceAllString(joined, "")]
	for _, key := range driverParameters {
		if joined == strings.ReplaceAll(key, "_", "") || key == synonym {
			return field(parameterPrefix + key), certain
		}
	}
	if name := strings.Join(words, "_"); strings.HasPrefix(name, parameterPrefix) {
		return field(name), certain
	}
	return "", 0
}

// wordsOf splits a header into lower-case words without accents.
func wordsOf(header string) []string {
	plain := strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Mn, unicode.Cf) {
			return -1
		}
		return unicode.ToLower(r)
	}, norm.NFKD.String(header))
	plain = strings.ReplaceAll(plain, "ß", "ss")
	return strings.FieldsFunc(plain, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}
