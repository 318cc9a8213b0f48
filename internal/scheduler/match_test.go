package scheduler_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
	"github.com/maas-agent/maas-agent/internal/scheduler"
)

func server() scheduler.Candidate {
	return scheduler.Candidate{
		Public: &api.Machine{Vendor: "Acme"},
		Facts: &model.Machine{
			SystemID: "8xk3fq", Hostname: "Web-01", Domain: "example.test", Pool: "pool-a", Zone: "zone-a",
			Architecture: "amd64/generic", CPUCount: 8, MemoryMiB: 16384, Tags: []string{"gpu", "ssd"},
			Storage: model.Storage{Devices: []model.BlockDevice{
				{Name: "sda", Size: 250e9, Tags: []string{"ssd"}, Partitions: []model.Partition{
					{Size: 200e9, Filesystem: model.Filesystem{Type: "ext4", Mount: "/"}}, {Size: 49e9, Tags: []string{"spare"}},
				}},
				{Name: "sdb", Size: 500e9, Tags: []string{"rotary"}},
				{Name: "sdc", Size: 400e9, Tags: []string{"ssd", "fast"}},
				{Name: "sdd", Size: 900e9, Filesystem: model.Filesystem{Type: "xfs"}},
			}},
			Interfaces: []model.Interface{
				{
					ID: 7, Name: "eth0", Type: "physical", LinkSpeed: 1000, Tags: []string{"sriov", "pxe"},
					VLAN:  model.VLAN{ID: 5001, Fabric: "main"},
					Links: []model.Link{{SubnetID: 1, SubnetName: "pxe", CIDR: "198.51.100.0/24", Address: "198.51.100.7"}},
				},
				{ID: 8, Name: "eth1", Type: "physical", LinkSpeed: 25000, VLAN: model.VLAN{ID: 5003, Fabric: "second", FabricID: 1, VID: 100, Space: "data"}},
				{ID: 9, Name: "eth2", Type: "physical"},
			},
		},
	}
}

func TestConstraints(t *testing.T) {
	check := func(match api.Match, want bool) {
		t.Helper()
		differences, err := scheduler.Mismatch(match, server())
		result := choose(t, scheduler.Want{Slots: [][]api.Match{{match}}}, server())
		if err != nil || (differences == nil) != want || (result.Chosen != nil) != want {
			t.Errorf("%+v: want fit %v, got %q, %v, %v", match, want, differences, result.Shortfall, err)
		}
	}
	for _, match := range []api.Match{
		{}, {SystemID: "8xk3fq"}, {Hostname: "web-01"}, {Hostname: "WEB-01.Example.Test."}, {Arch: "amd64"}, {Arch: "amd64/generic"},
		{MinCPUCount: 8, MinMemory: 16384}, {Tags: []string{"gpu, ssd"}, NotTags: []string{"old"}}, {Zone: "zone-a", Pool: "pool-a"},
		{Where: `machine.vendor == "Acme"`},
	} {
		check(match, true)
	}
	for _, match := range []api.Match{
		{SystemID: "8xk3f"}, {Hostname: "web"}, {Hostname: "web-01.maas"}, {Arch: "amd"}, {Arch: "amd64/hwe"}, {MinCPUCount: 9}, {MinMemory: 16385},
		{Tags: []string{"gpu", "new"}}, {NotTags: []string{"old", "gpu"}}, {Zone: "zone-b"}, {Pool: "pool-b"},
		{Where: `machine.vendor == ""`}, {Where: `machine.disks[0].size > 0`},
	} {
		check(match, false)
	}
	for storage, want := range map[string]bool{
		"250": true, "root:200(ssd),data:400": true, "0.5,500(rotary),400(ssd,fast)": true, "200(partition),40(partition,spare)": true,
		"0,100,100(ssd)": true, "0,100,450": true,
		"251": false, "100(rotary)": false, "201(partition)": false, "0,600": false, "0,1,1,1": false, "0,1(ssd),1(ssd)": false, "0,50(partition)": false,
	} {
		check(api.Match{Storage: storage}, want)
	}
	for interfaces, want := range map[string]bool{
		"a:fabric=main": true, "a:fabric=fabric-0": true, "a:fabric=1,vid=0x64": true, "a:fabric=name:second,vlan=100": true,
		"a:name=eth0;b:name=eth0": true, "a:name=eth9,name=eth1,link_speed=10000": true, "a:tag=sriov&&pxe,id=7,type=physical": true,
		"a:subnet=pxe,ip=198.51.100.7": true, "a:subnet=198.51.100.0/24": true, "a:subnet_cidr=198.51.100.0/24": true,
		"a:subnet=ip:198.51.100.99": true, "a:subnet=1": true, "a:space=data,mode=unconfigured,vlan=id:5003": true,
		"a:vid=untagged,space=undefined": true, "a:not_fabric=main,not_fabric=second": true, "a:hostname=Web-01": true,
		"a:fabric=main,vid=100": false, "a:name=eth0;b:name=eth9": false, "a:link_speed=40000": false, "a:tag=sriov&&dpdk": false,
		"a:name=eth2,vid=0": false, "a:name=eth2,fabric=fabric-0": false, "a:name=eth0,mode=unconfigured": false, "a:subnet=data": false,
		"a:not_name=eth0,not_name=eth1,not_name=eth2": false, "a:type=bond": false,
	} {
		check(api.Match{Interfaces: interfaces}, want)
	}
}

func TestMismatchSaysEachDifference(t *testing.T) {
	got, err := scheduler.Mismatch(api.Match{
		Arch: "arm64", MinCPUCount: 32, MinMemory: 65536, Tags: []string{"nvme"}, NotTags: []string{"gpu"},
		Storage: "root:200,data:1000(ssd)", Interfaces: "fast:link_speed=100000", Where: `machine.vendor == "Other"`,
	}, server())
	want := []string{
		"has arch amd64/generic, want arm64",
		"has 8 cores, want at least 32",
		"has 16384 MiB of memory, want at least 65536",
		"lacks the tag nvme",
		"has the tag gpu, and should not",
		"has no unused device for data:1000(ssd); its disks are sda (250 GB, ssd), sdb (500 GB, rotary), sdc (400 GB, ssd, fast), sdd (900 GB)",
		"has no interface for fast:link_speed=100000; its interfaces are eth0 (main, VID 0, 1000 Mbit/s), eth1 (second, VID 100, 25000 Mbit/s), eth2 (disconnected)",
		`does not satisfy where machine.vendor == "Other"`,
	}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Error(diff, err)
	}
}

func TestCheckRefuses(t *testing.T) {
	check := func(match api.Match, code api.Code, field string) {
		t.Helper()
		if err := scheduler.Check(match); err == nil || err.Code != code || err.Field != field {
			t.Errorf("%+v: got %#v, want %s at %s", match, err, code, field)
		}
		if _, err := scheduler.Choose(scheduler.Want{Slots: [][]api.Match{{match}}}, nil); err == nil {
			t.Errorf("%+v: Choose gave no error", match)
		}
	}
	check(api.Match{Where: "machine.cpus > 1"}, api.CodeInvalid, "where")
	check(api.Match{MinCPUCount: -1}, api.CodeInvalid, "min_cpu_count")
	check(api.Match{MinMemory: -1}, api.CodeInvalid, "min_memory")
	check(api.Match{Tags: []string{strings.Repeat("a,", scheduler.MaxTags+1)}}, api.CodeInvalid, "tags")
	for _, storage := range []string{"200GB", "root:", "200,", "200, 300", "200()", "1.2.3", "(ssd)", "my-root:1", "1\n", strings.Repeat("1,", 600) + "1"} {
		check(api.Match{Storage: storage}, api.CodeInvalid, "storage")
	}
	for _, interfaces := range []string{
		"fabric=main", "a:fabric", "a:fabric=", "a:vid=1;", "a:vid=1;a:vid=2", "a:speed=1", "a:vid=4095", "a:not_type=bond",
		"a:mode=dhcp", "a:ip=here", "a:link_speed=10G", "a:subnet_cidr=pxe", "-a:vid=1",
	} {
		check(api.Match{Interfaces: interfaces}, api.CodeInvalid, "interfaces")
	}
	for _, interfaces := range []string{"a:fabric_class=10g", "a:not_fabric=class:10g", "a:vlan=storage", "a:space=3", "a:subnet=vlan:2"} {
		check(api.Match{Interfaces: interfaces}, api.CodeUnsupported, "interfaces")
	}
}

func FuzzConstraints(f *testing.F) {
	f.Add("root:200(ssd),1(partition)", "a:fabric=main,not_vid=3;b:subnet=cidr:192.0.2.0/24")
	f.Fuzz(func(t *testing.T, storage, interfaces string) {
		for _, match := range []api.Match{{Storage: storage}, {Interfaces: interfaces}} {
			if _, err := scheduler.Mismatch(match, server()); (err == nil) != (scheduler.Check(match) == nil) {
				t.Errorf("Check and Mismatch disagree: %v", err)
			}
		}
	})
}
