package maas

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/maas-agent/maas-agent/internal/model"
)

// cacheSetJSON has what the library's type lacks: a cache device that may be a partition.
type cacheSetJSON struct {
	ID     int `json:"id"`
	Device struct {
		ID   int    `json:"id"`
		Type string `json:"type"`
	} `json:"cache_device"`
}

func (s cacheSetJSON) isOn(ref deviceRef) bool {
	if s.Device.Type == "partition" {
		return s.Device.ID == ref.partition
	}
	return ref.partition == 0 && s.Device.ID == ref.block
}

func (a *applier) learnCacheSets(sets ...cacheSetJSON) {
	for _, set := range sets {
		for name, ref := range a.devices {
			if set.isOn(ref) {
				ref.cacheSet = set.ID
				a.devices[name] = ref
			}
		}
	}
}

// cacheSetOn returns the id of the cache set on a device.
func (a *applier) cacheSetOn(ctx context.Context, name string) (int, error) {
	if a.devices[name].cacheSet == 0 {
		var sets []cacheSetJSON
		if err := a.call(ctx, http.MethodGet, a.nodePath("bcache-cache-sets/"), "", nil, &sets); err != nil {
			return 0, err
		}
		a.learnCacheSets(sets...)
	}
	if a.devices[name].cacheSet == 0 {
		return 0, outOfDate("cache set on", name)
	}
	return a.devices[name].cacheSet, nil
}

func (a *applier) createCacheSet(ctx context.Context, name string) error {
	form := url.Values{}
	if err := a.addMembers(form, []string{name}, "cache_device", "cache_partition"); err != nil {
		return err
	}
	var set cacheSetJSON
	if err := a.call(ctx, http.MethodPost, a.nodePath("bcache-cache-sets/"), "", form, &set); err != nil {
		return err
	}
	a.learnCacheSets(set)
	return nil
}

func (a *applier) deleteCacheSet(ctx context.Context, name string) error {
	id, err := a.cacheSetOn(ctx, name)
	if err != nil {
		return err
	}
	return a.do(ctx, request{method: http.MethodDelete, path: a.nodePath("bcache-cache-set/%d/", id)}, nil)
}

func (a *applier) cacheForm(ctx context.Context, bcache model.Bcache) (url.Values, error) {
	id, err := a.cacheSetOn(ctx, bcache.Cache)
	return url.Values{"cache_set": {strconv.Itoa(id)}, "cache_mode": {bcache.Mode}}, err
}

func (a *applier) setCache(ctx context.Context, device model.Device) error {
	form, err := a.cacheForm(ctx, device.Bcache)
	if err != nil {
		return err
	}
	path, err := a.groupPath(ctx, device.Kind, device.Name)
	if err != nil {
		return err
	}
	return a.call(ctx, http.MethodPut, path, "", form, nil)
}
