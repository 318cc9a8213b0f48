package maas

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"unique"

	"github.com/maas-agent/maas-agent/internal/model"
)

// machineJSON is the part of MAAS's machine that the agent uses.
type machineJSON struct {
	SystemID        string            `json:"system_id"`
	Hostname        string            `json:"hostname"`
	Domain          named             `json:"domain"`
	Status          scalar            `json:"status"`
	StatusName      string            `json:"status_name"`
	StatusMessage   string            `json:"status_message"`
	Owner           string            `json:"owner"`
	Locked          bool              `json:"locked"`
	Description     string            `json:"description"`
	DistroSeries    string            `json:"distro_series"`
	OSystem         string            `json:"osystem"`
	HWEKernel       string            `json:"hwe_kernel"`
	Ephemeral       bool              `json:"ephemeral_deploy"`
	DPU             bool              `json:"is_dpu"`
	CommissioningID number            `json:"current_commissioning_result_id"`
	PowerState      string            `json:"power_state"`
	PowerType       string            `json:"power_type"`
	Pool            named             `json:"pool"`
	Zone            named             `json:"zone"`
	Tags            []string          `json:"tag_names"`
	Annotations     map[string]scalar `json:"workload_annotations"`
	Architecture    string            `json:"architecture"`
	CPUCount        number            `json:"cpu_count"`
	Memory          number            `json:"memory"`
	BootMethod      string            `json:"bios_boot_method"`
	Hardware        struct {
		Serial  string `json:"system_serial"`
		Vendor  string `json:"system_vendor"`
		Product string `json:"system_product"`
	} `json:"hardware_info"`

	IPAddresses   []string        `json:"ip_addresses"`
	Interfaces    []interfaceJSON `json:"interface_set"`
	BootInterface struct {
		ID  number `json:"id"`
		MAC string `json:"mac_address"`
	} `json:"boot_interface"`
	Gateways map[string]struct {
		LinkID number `json:"link_id"`
	} `json:"default_gateways"`

	Devices      []deviceJSON `json:"blockdevice_set"`
	BootDisk     identified   `json:"boot_disk"`
	RAIDs        []identified `json:"raids"`
	VolumeGroups []identified `json:"volume_groups"`
	Bcaches      []identified `json:"bcaches"`
}

type identified struct {
	ID number `json:"id"`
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
		Ephemeral:       j.Ephemeral && j.DistroSeries != "", // later versions leave it set after a release
		DPU:             j.DPU,
		CommissioningID: int(j.CommissioningID),
		PowerState:      intern(j.PowerState),
		PowerType:       intern(j.PowerType),
		Pool:            intern(j.Pool.Name),
		Zone:            intern(j.Zone.Name),
		Tags:            names(j.Tags),
		Serial:          model.FirmwareText(j.Hardware.Serial),
		Vendor:          intern(model.FirmwareText(j.Hardware.Vendor)),
		Product:         intern(model.FirmwareText(j.Hardware.Product)),
		Architecture:    intern(j.Architecture),
		CPUCount:        int(j.CPUCount),
		MemoryMiB:       int64(j.Memory),
		BootMethod:      intern(j.BootMethod),
		PXEMAC:          strings.ToLower(j.BootInterface.MAC),
		IPAddresses:     sorted(j.IPAddresses),
		Interfaces:      j.interfaces(),
		Storage:         j.storage(),
	}
	for key, value := range j.Annotations {
		put(&m.Annotations, key, string(value))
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
