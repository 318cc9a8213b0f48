package simulator

import (
	"cmp"
	"maps"
	"time"
)

// machineSummary is the part of a machine that an anonymous client gets.
type machineSummary struct {
	SystemID      string     `json:"system_id"`
	Hostname      string     `json:"hostname"`
	FQDN          string     `json:"fqdn"`
	Domain        domainJSON `json:"domain"`
	Zone          namedJSON  `json:"zone"`
	Architecture  *string    `json:"architecture"`
	NodeType      int        `json:"node_type"`
	Status        int        `json:"status"`
	StatusName    string     `json:"status_name"`
	StatusMessage *string    `json:"status_message"`
	StatusAction  *string    `json:"status_action"`
	PowerType     string     `json:"power_type"`
	PowerState    string     `json:"power_state"`
	ResourceURI   string     `json:"resource_uri"`
}

// machineJSON shares nothing that can change with its machine, so it is encoded without the mutex.
type machineJSON struct {
	machineSummary
	NodeTypeName    string            `json:"node_type_name"`
	Description     string            `json:"description"`
	Pool            namedJSON         `json:"pool"`
	Owner           *string           `json:"owner"`
	OwnerData       map[string]string `json:"owner_data"`
	Annotations     map[string]string `json:"workload_annotations"`
	Tags            []string          `json:"tag_names"`
	Locked          bool              `json:"locked"`
	OSystem         string            `json:"osystem"`
	DistroSeries    string            `json:"distro_series"`
	Kernel          *string           `json:"hwe_kernel"`
	MinKernel       string            `json:"min_hwe_kernel"`
	Netboot         bool              `json:"netboot"`
	Ephemeral       bool              `json:"ephemeral_deploy"`
	HardwareSync    bool              `json:"enable_hw_sync"`
	SyncInterval    *int              `json:"sync_interval"`
	LastSync        *string           `json:"last_sync"`
	NextSync        *string           `json:"next_sync"`
	CPUCount        int               `json:"cpu_count"`
	CPUSpeed        int               `json:"cpu_speed"`
	Memory          int               `json:"memory"`
	SwapSize        *int              `json:"swap_size"`
	BootMethod      *string           `json:"bios_boot_method"`
	HardwareUUID    *string           `json:"hardware_uuid"`
	HardwareInfo    map[string]string `json:"hardware_info"`
	NUMANodes       []numaJSON        `json:"numanode_set"`
	Pod             *podJSON          `json:"pod"`
	Parent          *string           `json:"parent"`
	VirtualMachine  *int              `json:"virtualmachine_id"`
	AddressTTL      *int              `json:"address_ttl"`
	DisableIPv4     bool              `json:"disable_ipv4"`
	IPAddresses     []string          `json:"ip_addresses"`
	DefaultGateways gatewaysJSON      `json:"default_gateways"`
	BootInterface   *nicJSON          `json:"boot_interface"`
	Interfaces      []nicJSON         `json:"interface_set"`
	storageJSON
	resultsJSON
	*addedIn37
	Constraints *constraintsJSON `json:"constraints_by_type,omitempty"`
}

type addedIn37 struct {
	ErrorDescription string `json:"error_description"`
	CrashDump        bool   `json:"enable_kernel_crash_dump"`
	IsDPU            bool   `json:"is_dpu"`
}

type resultsJSON struct {
	CommissioningID   *int   `json:"current_commissioning_result_id"`
	TestingID         *int   `json:"current_testing_result_id"`
	InstallationID    *int   `json:"current_installation_result_id"`
	Commissioning     result `json:"commissioning_status"`
	CommissioningName string `json:"commissioning_status_name"`
	Testing           result `json:"testing_status"`
	TestingName       string `json:"testing_status_name"`
	Storage           result `json:"storage_test_status"`
	StorageName       string `json:"storage_test_status_name"`
	CPU               result `json:"cpu_test_status"`
	CPUName           string `json:"cpu_test_status_name"`
	Memory            result `json:"memory_test_status"`
	MemoryName        string `json:"memory_test_status_name"`
	Network           result `json:"network_test_status"`
	NetworkName       string `json:"network_test_status_name"`
	Interface         result `json:"interface_test_status"`
	InterfaceName     string `json:"interface_test_status_name"`
	Other             result `json:"other_test_status"`
	OtherName         string `json:"other_test_status_name"`
}

type numaJSON struct {
	Index     int   `json:"index"`
	Memory    int   `json:"memory"`
	Cores     []int `json:"cores"`
	Hugepages []int `json:"hugepages_set"`
}

type podJSON struct {
	ID          int    `json:"id"`
	Name        string `json:"name"`
	ResourceURI string `json:"resource_uri"`
}

var hardwareKeys = []string{
	"system_vendor", "system_product", "system_family", "system_version", "system_sku", "system_serial", "cpu_model",
	"mainboard_vendor", "mainboard_product", "mainboard_serial", "mainboard_version", "mainboard_firmware_vendor",
	"mainboard_firmware_date", "mainboard_firmware_version", "chassis_vendor", "chassis_type", "chassis_serial",
	"chassis_version",
}

func (mc *machine) summary() machineSummary {
	return machineSummary{
		SystemID: mc.systemID, Hostname: mc.hostname, FQDN: mc.fqdn(), Domain: showDomain(mc.domain),
		Zone: showZone(mc.zone), Architecture: new(mc.architecture), Status: int(mc.status), StatusName: mc.status.String(),
		StatusMessage: orNull(mc.statusMessage), StatusAction: mc.shownAction(), PowerType: mc.bmc.powerType,
		PowerState: mc.powerState, ResourceURI: uri("machines/%s/", mc.systemID),
	}
}

// shownAction is null until the machine has an event.
func (mc *machine) shownAction() *string {
	if mc.statusMessage == "" {
		return nil
	}
	return cmp.Or(mc.statusAction, new(""))
}

func (m *MAAS) show(mc *machine) machineJSON {
	annotations := map[string]string{}
	maps.Copy(annotations, mc.annotations)
	d := mc.deployment
	out := machineJSON{
		machineSummary: mc.summary(), NodeTypeName: "Machine", Description: mc.description, Pool: showPool(mc.pool),
		Owner: orNull(mc.owner), OwnerData: annotations, Annotations: annotations, Tags: copyOf(mc.tags), Locked: mc.locked,
		OSystem: d.osystem, DistroSeries: d.series, Kernel: orNull(d.kernel), MinKernel: mc.minKernel, Netboot: true, Ephemeral: d.ephemeral,
		HardwareSync: d.hardwareSync, CPUCount: mc.cpus, Memory: mc.memory, HardwareInfo: map[string]string{},
		NUMANodes:   []numaJSON{{Memory: mc.memory, Cores: make([]int, mc.cpus), Hugepages: []int{}}},
		IPAddresses: mc.addresses(), DefaultGateways: mc.showGateways(), Interfaces: each(mc.nics, mc.showNIC),
		storageJSON: mc.showStorage(), resultsJSON: mc.showResults(),
	}
	for core := range mc.cpus {
		out.NUMANodes[0].Cores[core] = core
	}
	for _, key := range hardwareKeys {
		out.HardwareInfo[key] = "Unknown"
	}
	if len(out.Interfaces) > 0 {
		out.BootInterface = &out.Interfaces[0]
	}
	if mc.uefi {
		out.BootMethod = new("uefi")
	}
	if mc.scanned {
		out.HardwareInfo["system_serial"] = cmp.Or(mc.server.Serial, "Unknown")
	}
	if mc.server != nil && mc.server.virtual {
		out.Pod, out.VirtualMachine = &podJSON{1, "vm-host", uri("pods/1/")}, new(mc.rowID)
	}
	if h := mc.vmHost; h != nil {
		out.Pod = &podJSON{h.id, h.name, uri("pods/%d/", h.id)}
	}
	if d.hardwareSync {
		const interval, layout = 15 * time.Minute, "2006-01-02T15:04:05.000"
		out.SyncInterval = new(int(interval.Seconds()))
		if synced := mc.statusSince.UTC(); mc.status == statusDeployed {
			out.LastSync, out.NextSync = new(synced.Format(layout)), new(synced.Add(interval).Format(layout))
		}
	}
	if m.v37 {
		out.addedIn37 = &addedIn37{ErrorDescription: mc.errorDescription, CrashDump: d.crashDump, IsDPU: mc.isDPU()}
	}
	return out
}

func (mc *machine) showResults() resultsJSON {
	tested, storage, cpu := mc.testStatus(""), mc.testStatus("storage"), mc.testStatus("cpu")
	memory, network, other := mc.testStatus("memory"), mc.testStatus("network"), mc.testStatus("node")
	return resultsJSON{
		CommissioningID: orNull(mc.commissioning.id), TestingID: orNull(mc.testing.id),
		InstallationID: orNull(mc.deployment.resultID),
		Commissioning:  mc.commissioning.result, CommissioningName: resultNames[mc.commissioning.result],
		Testing: tested, TestingName: resultNames[tested], Storage: storage, StorageName: resultNames[storage],
		CPU: cpu, CPUName: resultNames[cpu], Memory: memory, MemoryName: resultNames[memory], Network: network, NetworkName: resultNames[network],
		Interface: network, InterfaceName: resultNames[network], Other: other, OtherName: resultNames[other],
	}
}
