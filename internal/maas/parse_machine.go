package maas

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unique"

	"github.com/canonical/gomaasclient/entity"

	"github.com/maas-agent/maas-agent/internal/model"
)

// machineJSON is the library's machine, read field by field so that an odd one is left empty.
type machineJSON struct {
	machineFields
	// Status is not to read as New when it is missing.
	Status scalar `json:"status"`
	// The library lacks DPU, and fails on a time that is not in UTC.
	DPU      bool   `json:"is_dpu"`
	LastSync scalar `json:"last_sync"`
	NextSync scalar `json:"next_sync"`

	BlockDeviceSet []deviceJSON `json:"blockdevice_set"`
}

// machineFields drops the library's UnmarshalJSON.
type machineFields entity.Machine

// answerTo returns the machine that was the reply to a request, or the request's error.
func (j *machineJSON) answerTo(r request, err error) (*model.Machine, error) {
	if err != nil {
		return nil, err
	}
	if j.SystemID == "" {
		return nil, unreadable(r, http.StatusOK, errors.New("it is not a machine"))
	}
	return j.machine(), nil
}

func (j *machineJSON) machine() *model.Machine {
	m := &model.Machine{
		SystemID:        j.SystemID,
		Hostname:        j.Hostname,
		Domain:          intern(j.Domain.Name),
		Status:          j.status(),
		StatusMessage:   intern(oneLine(j.StatusMessage)),
		Owner:           intern(j.Owner),
		Locked:          j.Locked,
		Description:     j.Description,
		DistroSeries:    intern(j.DistroSeries),
		OSystem:         intern(j.OSystem),
		HWEKernel:       intern(j.HWEKernel),
		Ephemeral:       j.EphemeralDeploy && j.DistroSeries != "", // later versions leave it set after a release
		DPU:             j.DPU,
		CommissioningID: j.CurrentCommissioningResultID, TestingID: j.CurrentTestingResultID,
		PowerState:   intern(j.PowerState),
		PowerType:    intern(j.PowerType),
		Pool:         intern(j.Pool.Name),
		Zone:         intern(j.Zone.Name),
		Tags:         names(j.TagNames),
		Serial:       model.FirmwareText(j.HardwareInfo["system_serial"]),
		Vendor:       intern(model.FirmwareText(j.HardwareInfo["system_vendor"])),
		Product:      intern(model.FirmwareText(j.HardwareInfo["system_product"])),
		Architecture: intern(j.Architecture),
		CPUCount:     j.CPUCount,
		MemoryMiB:    j.Memory,
		BootMethod:   intern(j.BiosBootMethod),
		PXEMAC:       strings.ToLower(j.BootInterface.MACAddress),
		IPAddresses:  sorted(convert(j.IPAddresses, ipText)),
		Interfaces:   j.interfaces(),
		Storage:      j.storage(),
	}
	for key, value := range j.WorkloadAnnotations {
		put(&m.Annotations, key, value)
	}
	return m
}

func (j *machineJSON) status() model.Status {
	if n, err := strconv.Atoi(string(j.Status)); err == nil && n >= 0 && n < len(model.Statuses) {
		return model.Statuses[n]
	}
	return statusNamed(j.StatusName)
}

// machineList is a reply that is read one machine at a time, since its JSON is many times the size of its machines.
type machineList []*model.Machine

func (l *machineList) decode(decoder *json.Decoder) error {
	if start, err := decoder.Token(); err != nil || start != json.Delim('[') {
		return cmp.Or(err, errors.New("it is not a list"))
	}
	for decoder.More() {
		var j machineJSON
		err := decoder.Decode(&j)
		if _, odd := errors.AsType[*json.UnmarshalTypeError](err); err != nil && !odd {
			return err
		}
		if j.SystemID != "" {
			*l = append(*l, j.machine())
		}
	}
	// A list that was cut short must not pass for a shorter one.
	_, err := decoder.Token()
	return err
}

// intern shares the text that thousands of machines have in common.
func intern(text string) string {
	if text == "" {
		return ""
	}
	return unique.Make(text).Value()
}

// sorted returns list in order with no blank or repeat, or nil if nothing is left.
func sorted(list []string) []string {
	list = slices.DeleteFunc(list, func(text string) bool { return text == "" })
	if len(list) == 0 {
		return nil
	}
	slices.Sort(list)
	return slices.Clone(slices.Compact(list))
}

// names is sorted for text that many machines share.
func names(list []string) []string {
	for i, name := range list {
		list[i] = intern(name)
	}
	return sorted(list)
}

// convert maps a list, and keeps an empty one nil.
func convert[From, To any](list []From, f func(From) To) []To {
	if len(list) == 0 {
		return nil
	}
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = f(item)
	}
	return converted
}

// put makes the map with its first entry, so that an empty one stays nil.
func put(m *map[string]string, key, value string) {
	if *m == nil {
		*m = map[string]string{}
	}
	(*m)[intern(key)] = value
}
