package scheduler

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/model"
)

const gigabyte = 1e9

var storageTerm = regexp.MustCompile(`^((?:[a-zA-Z0-9]+:)?([0-9.]+)(?:\(([^)]+)\))?)(,|$)`)

// volume is one term of a storage constraint.
type volume struct {
	text string
	size float64
	tags []string
	// partition is set by the tag of that name, and asks for one in place of a disk.
	partition bool
	// root marks the first term, which is about the device that holds /.
	root bool
}

// storageConstraint judges disks as MAAS will when the machine is allocated:
// the first term by the device that holds /, and each other, those with most
// tags first, by the smallest unused device that is left.
func storageConstraint(text string) (constraint, error) {
	volumes, err := parseVolumes(text)
	if err != nil {
		return constraint{}, err
	}
	return constraint{
		fits: func(m *model.Machine) bool { return unmet(volumes, m.Storage.Devices) == nil },
		differs: func(m *model.Machine) string {
			v := unmet(volumes, m.Storage.Devices)
			problem := "has no unused device for"
			if v.root {
				problem = "has / on no device that fits"
			}
			return fmt.Sprintf("%s %s; its disks are %s", problem, v.text, describeDisks(m.Storage.Devices))
		},
	}, nil
}

func parseVolumes(text string) ([]volume, error) {
	var volumes []volume
	for rest, more := text, true; more; {
		term := storageTerm.FindStringSubmatch(rest)
		if term == nil {
			return nil, badStorage(rest)
		}
		size, err := strconv.ParseFloat(term[2], 64)
		if err != nil {
			return nil, badStorage(rest)
		}
		v := volume{text: term[1], size: size * gigabyte, root: len(volumes) == 0}
		if term[3] != "" {
			v.tags = strings.Split(term[3], ",")
		}
		volumes = append(volumes, v)
		rest, more = rest[len(term[0]):], term[4] != ""
	}
	slices.SortStableFunc(volumes[1:], func(a, b volume) int { return len(b.tags) - len(a.tags) })
	for i := range volumes {
		if at := slices.Index(volumes[i].tags, "partition"); at >= 0 {
			volumes[i].partition, volumes[i].tags = true, slices.Delete(volumes[i].tags, at, at+1)
		}
	}
	return volumes, nil
}

func badStorage(rest string) error {
	return model.Hinted(api.CodeInvalid, "write sizes in GB with no unit or spaces, such as root:200(ssd),data:400",
		"want LABEL:SIZE(TAGS) at %.40q", rest)
}

// unmet returns the first volume that no device is left for, or nil.
func unmet(volumes []volume, disks []model.BlockDevice) *volume {
	// A device is a disk's place in the list, and a partition's place on it or -1.
	type device struct{ disk, partition int }
	var used []device
	for i := range volumes {
		v := &volumes[i]
		best, bestSize := device{}, int64(-1)
		consider := func(d device, suits bool, size int64, tags []string) {
			if suits && float64(size) >= v.size && (bestSize < 0 || size < bestSize) && hasAll(tags, v.tags) && !slices.Contains(used, d) {
				best, bestSize = d, size
			}
		}
		for d := range disks {
			disk := &disks[d]
			if !v.partition {
				consider(device{d, -1}, v.suitsDisk(disk), disk.Size, disk.Tags)
				continue
			}
			for p, partition := range disk.Partitions {
				consider(device{d, p}, v.suits(partition.Filesystem), partition.Size, partition.Tags)
			}
		}
		if bestSize < 0 {
			return v
		}
		used = append(used, best)
	}
	return nil
}

func (v *volume) suits(fs model.Filesystem) bool {
	if v.root {
		return fs.Mount == "/"
	}
	return fs == model.Filesystem{}
}

func (v *volume) suitsDisk(disk *model.BlockDevice) bool {
	if len(disk.Partitions) == 0 {
		return v.suits(disk.Filesystem)
	}
	return v.root && slices.ContainsFunc(disk.Partitions, func(p model.Partition) bool { return v.suits(p.Filesystem) })
}

func describeDisks(disks []model.BlockDevice) string {
	var described []string
	for _, disk := range disks {
		facts := append([]string{fmt.Sprintf("%d GB", disk.Size/gigabyte)}, disk.Tags...)
		described = append(described, fmt.Sprintf("%s (%s)", disk.Name, strings.Join(facts, ", ")))
	}
	return cmp.Or(strings.Join(described, ", "), "none")
}
