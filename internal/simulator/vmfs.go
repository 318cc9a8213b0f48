package simulator

// esxiPartition is one of those in ESXi's image. The datastore's has no size.
type esxiPartition struct {
	number int
	size   int64
}

var vmfsLayouts = map[string]struct {
	smallestDisk int64
	partitions   []esxiPartition
}{
	"vmfs6": {10 << 30, []esxiPartition{{1, 3 << 20}, {2, 4 << 30}, {3, 0}, {5, 249 << 20}, {6, 249 << 20}, {7, 109 << 20}, {8, 285 << 20}, {9, 2560 << 20}}},
	"vmfs7": {32 << 30, []esxiPartition{{1, 100 << 20}, {5, 4095 << 20}, {6, 4095 << 20}, {7, 25662832128}, {8, 0}}},
}

func (m *MAAS) buildVMFS(mc *machine, l layout) {
	var extent *device
	for _, want := range vmfsLayouts[l.name].partitions {
		p := m.addPartition(l.root, 0, want.number == 1)
		if p.number, p.size = want.number, want.size; want.size == 0 {
			extent = p
		}
	}
	if extent.size = align(l.rootSize); extent.size == 0 {
		extent.size = l.root.available()
	}
	store := mc.madeBy(m.addGroup(mc, &group{kind: datastores, name: "datastore1", members: []*device{extent}}))[0]
	store.fs = &filesystem{fstype: "vmfs6", uuid: m.newUUID(), mountPoint: "/vmfs/volumes/datastore1"}
}
