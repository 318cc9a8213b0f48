package main

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/inventory"
	"github.com/maas-agent/maas-agent/internal/request"
)

// preview prints an inventory's intents, so that a person can see how each column was read.
func (c *cli) preview(servers []inventory.Server) {
	rows := [][]string{{
		"WHERE", "HOSTNAME", "POWER", "BMC", "PARAMETERS", "LOGIN", "MAC", "BMC MAC", "SERIAL",
		"ZONE", "POOL", "TAGS", "HARDWARE", "LABELS", "DESCRIPTION", "ID",
	}}
	for _, server := range servers {
		if shown := request.Redact(server.Request); c.json() {
			c.out.record(shown)
		} else {
			rows = append(rows, previewRow(server.Place, shown))
		}
	}
	if !c.json() {
		c.out.table("", withoutEmptyColumns(rows))
	}
	c.log.line("Read %s. Nothing was published; add --apply to do so.", counted(len(servers), "server"))
}

func previewRow(place inventory.Place, r api.Request) []string {
	set, bmc, machine := cmp.Or(r.Set, &api.Set{}), cmp.Or(r.BMC, &api.BMC{}), cmp.Or(r.Machine, &api.MachineRef{})
	expect := cmp.Or(r.Expect, &api.Match{})
	hardware := joined(", ", r.Architecture,
		only(expect.MinCPUCount > 0, counted(expect.MinCPUCount, "core")), only(expect.MinMemory > 0, fmt.Sprintf("%d MiB", expect.MinMemory)))
	return []string{
		place.String(), joined(".", set.Hostname, set.Domain), bmc.Type, bmc.Address, pairs(bmc.Parameters),
		joined(" ", bmc.Credentials, bmc.User, bmc.Password), machine.MAC, machine.BMCMAC, machine.Serial,
		set.Zone, set.Pool, listed(set.Tags), hardware, pairs(r.Labels), *cmp.Or(set.Description, new("")), r.ID,
	}
}

// withoutEmptyColumns drops the columns that have nothing below their header.
func withoutEmptyColumns(rows [][]string) [][]string {
	for column := len(rows[0]) - 1; column >= 0; column-- {
		if !slices.ContainsFunc(rows[1:], func(row []string) bool { return row[column] != "" }) {
			for i := range rows {
				rows[i] = slices.Delete(rows[i], column, column+1)
			}
		}
	}
	return rows
}
