// The list of machines, and the page of one.
import { h } from "./dom.js";
import { count, diskSize, memory, speed, words } from "./format.js";
import { intentTable } from "./intents.js";
import { badge, card, empty, facts, filteredList, heading, href, link, missing, mono, muted, paged, pairs, reasonBadge, table, tags } from "./parts.js";

export function machineTable(machines) {
  return table(machines, {
    Hostname: (machine) => [link("machine", machine.system_id, machine.hostname), machine.member && muted(` ${machine.member}`)],
    Status: (machine) => h("span.tags", badge(machine.status),
      machine.attention?.filter(({ reason }) => reason !== "failed").map(reasonBadge)),
    Power: (machine) => muted(words(machine.power_state)),
    Address: (machine) => mono(machine.ip_addresses?.[0]),
    Pool: (machine) => machine.pool,
    Zone: (machine) => machine.zone,
    Hardware: (machine) => machine.cpu_count > 0 && muted(`${count(machine.cpu_count, "core")}, ${memory(machine.memory)}`),
    Allocation: (machine) => link("allocation", machine.allocation),
    Tags: (machine) => tags(machine.tags),
  });
}

export function machinesPage(picture, route) {
  return filteredList(route, {
    noun: "machine",
    items: picture.machineList,
    fields: { status: (machine) => machine.status, pool: (machine) => machine.pool, zone: (machine) => machine.zone },
    draw: machineTable,
  });
}

export function machinePage(picture, route) {
  const machine = picture.machines.get(route.id);
  if (!machine) return missing("machine", route.id, "It may have been deleted from MAAS.");
  const intents = picture.intentList.filter((intent) => intent.machines?.some(({ system_id }) => system_id === route.id));
  const among = (field) => machine[field] && h("a", { href: href("machines", { [field]: machine[field] }) }, machine[field]);
  return [
    heading(machine.hostname || machine.system_id, badge(machine.status), machine.locked && badge("locked"),
      machine.placeholder && badge("placeholder"), muted(machine.status_message)),
    machine.attention?.map(({ reason, message }) => h(".notice.bad", h("strong", words(reason)), h("span", message))),
    h(".columns",
      card("Machine", null, facts(
        ["System id", mono(machine.system_id)], ["Name", machine.fqdn], ["Description", machine.description],
        ["Pool", among("pool")], ["Zone", among("zone")], ["Tags", tags(machine.tags)])),
      card("Use", null, facts(
        ["Allocation", link("allocation", machine.allocation) || muted(machine.held ? "Held" : "None")], ["Owner", machine.owner],
        ["System", machine.distro_series], ["Addresses", mono(machine.ip_addresses?.join(", "))],
        ["Power", words(machine.power_state)], ["Labels", tags(pairs(machine.labels))], ["Annotations", tags(pairs(machine.annotations))])),
      card("Hardware", null, facts(
        ["Model", [machine.vendor, machine.product].filter(Boolean).join(" ")], ["Serial", mono(machine.serial)],
        ["Processor", [machine.cpu_count && count(machine.cpu_count, "core"), machine.architecture].filter(Boolean).join(", ")],
        ["Memory", memory(machine.memory)], ["PXE MAC", mono(machine.pxe_mac)],
        ["BMC", mono([machine.power_type, machine.power_address, machine.bmc_mac].filter(Boolean).join(" "))]))),
    h(".columns.work", interfacesCard(machine), disksCard(machine)),
    card("Intents", null, paged(intents, route, "intent", intentTable)),
  ];
}

function interfacesCard({ interfaces }) {
  return card("Interfaces", null, !interfaces?.length ? empty("None are known yet.") : table(interfaces, {
    Name: (nic) => nic.name,
    Type: (nic) => muted(nic.type),
    MAC: (nic) => mono(nic.mac),
    Speed: (nic) => speed(nic.speed),
    VLAN: (nic) => nic.fabric && `${nic.fabric}, ${nic.vid || "untagged"}`,
    Subnets: (nic) => mono(nic.subnets?.join(", ")),
  }));
}

function disksCard({ disks }) {
  return card("Disks", null, !disks?.length ? empty("None are known yet.") : table(disks, {
    Name: (disk) => disk.name,
    Size: (disk) => diskSize(disk.size),
    Model: (disk) => muted(disk.model),
    Tags: (disk) => tags(disk.tags),
  }));
}
