// The list of machines, and the page of one.
import { allocationOffer, buttons, getButton, machineOffer, rowButtons } from "./actions.js";
import { h } from "./dom.js";
import { count, diskSize, memory, speed, words } from "./format.js";
import { historyCard, historyOf } from "./history.js";
import { intentTable, involves } from "./intents.js";
import { ago, badge, card, empty, expiry, facts, filteredList, heading, holder, href, link, missing, mono, muted, notice, pairs, reasonBadge, seeAll, table, tags } from "./parts.js";
import { useOf } from "./picture.js";

const mostIntents = 10;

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
    Actions: (machine) => rowButtons(machineOffer(machine)),
  }, "Status");
}

export function machinesPage(picture, route) {
  return filteredList(route, {
    noun: "machine",
    items: picture.machineList,
    fields: { use: useOf, status: (machine) => machine.status, pool: (machine) => machine.pool, zone: (machine) => machine.zone },
    action: getButton(),
    draw: machineTable,
  });
}

// formerPage is for a name that no machine has now. The history knows whether it was renamed or deleted.
function formerPage(picture, route) {
  const history = historyOf(route.id);
  const last = history.value?.at(-1);
  if (!last) return history.error?.status === 404 ? missing("machine", route.id, "") : empty(history.error?.message ?? "Loading…");
  if (picture.machines.has(last.system_id)) return machinePage(picture, { ...route, id: last.system_id });
  return [heading(last.hostname || route.id, last.what === "deleted" && badge("deleted")), historyCard(history, route)];
}

export function machinePage(picture, route) {
  const machine = picture.machineNamed(route.id);
  if (!machine) return formerPage(picture, route);
  const { quarantine } = machine;
  const allocation = picture.allocations.get(machine.allocation);
  const lease = allocation && allocationOffer(allocation);
  const intents = picture.intentList.filter((intent) => involves(intent, machine.system_id));
  const among = (field) => machine[field] && h("a", { href: href("machines", { [field]: machine[field] }) }, machine[field]);
  return [
    heading(machine.hostname || machine.system_id, badge(machine.status), machine.locked && badge("locked"),
      machine.placeholder && badge("placeholder"), machine.status_message !== words(machine.status) && muted(machine.status_message), buttons(machineOffer(machine))),
    machine.attention?.map(({ reason, message }) => notice("bad", words(reason), h("span", message),
      reason === "quarantined" && quarantine && muted(`by ${quarantine.by} `, ago(quarantine.at)))),
    h(".columns",
      card("Machine", null, facts(
        ["System id", mono(machine.system_id)], ["Name", machine.fqdn], ["Description", machine.description],
        ["Pool", among("pool")], ["Zone", among("zone")], ["Tags", tags(machine.tags)])),
      card("Use", null, facts(
        ["Allocation", link("allocation", machine.allocation) || muted("None")], ["Holder", allocation && holder(allocation)],
        ["Expires", allocation && h("span.tags", expiry(allocation), rowButtons({ ...lease, names: lease.names.filter((name) => name === "renew") }))],
        ["MAAS user", machine.owner], ["System", machine.distro_series], ["Addresses", mono(machine.ip_addresses?.join(", "))],
        ["Power", words(machine.power_state)], ["Labels", tags(pairs(machine.labels))], ["Annotations", tags(pairs(machine.annotations))])),
      card("Hardware", null, facts(
        ["Model", [machine.vendor, machine.product].filter(Boolean).join(" ")], ["Serial", mono(machine.serial)],
        ["Processor", [machine.cpu_count && count(machine.cpu_count, "core"), machine.architecture].filter(Boolean).join(", ")],
        ["Memory", memory(machine.memory)], ["PXE MAC", mono(machine.pxe_mac)],
        ["BMC", mono([machine.power_type, machine.power_address, machine.bmc_mac].filter(Boolean).join(" "))]))),
    intents.length > 0 && card("Intents", intents.length > mostIntents && seeAll(href("search/intents", { q: machine.system_id }), intents.length),
      intentTable(intents.slice(0, mostIntents))),
    h(".columns", historyCard(historyOf(machine.system_id), route), h(".stack", interfacesCard(machine), disksCard(machine))),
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
  }, "MAC"));
}

function disksCard({ disks }) {
  return card("Disks", null, !disks?.length ? empty("None are known yet.") : table(disks, {
    Name: (disk) => disk.name,
    Size: (disk) => diskSize(disk.size),
    Model: (disk) => muted(disk.model),
    Tags: (disk) => tags(disk.tags),
  }, "Size"));
}
