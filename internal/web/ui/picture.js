// The page's copy of the agent's records.
import { naturally } from "./format.js";

export class Picture {
  #derived = new Map();

  constructor({ machines, intents, allocations }) {
    this.machines = new Map(machines.map((machine) => [machine.system_id, machine]));
    this.intents = new Map(intents.map((intent) => [intent.id, intent]));
    this.allocations = new Map(allocations.map((allocation) => [allocation.name, allocation]));
  }

  // apply takes an event, which may be a repeat or older than the pages.
  apply({ type, subject, data }) {
    const [, record, what] = type.split(".");
    const records = { machine: this.machines, intent: this.intents, allocation: this.allocations }[record];
    if (!records) return;
    this.#derived.delete(records);
    if (what === "removed" || data?.state === "released") {
      records.delete(subject);
      return;
    }
    const known = records.get(subject);
    if (!data || known?.revision > data.revision) return;
    if (known && ["maas.intent.progress", "maas.intent.waiting"].includes(type)) {
      const machines = new Map([...(known.machines ?? []), ...(data.machines ?? [])].map((machine) => [machine.index, machine]));
      data.machines = [...machines.values()].sort((a, b) => a.index - b.index);
    }
    records.set(subject, data);
  }

  // sorted lists records, and sorts again only after one of them has changed.
  #sorted(records, compare) {
    if (!this.#derived.has(records)) this.#derived.set(records, [...records.values()].sort(compare));
    return this.#derived.get(records);
  }

  get machineList() {
    return this.#sorted(this.machines, (a, b) => naturally(a.hostname, b.hostname));
  }

  // Open intents come first, then the newest.
  get intentList() {
    const time = (intent) => Date.parse(intent.ended_at ?? intent.created_at);
    return this.#sorted(this.intents, (a, b) => isOpen(b) - isOpen(a) || time(b) - time(a) || naturally(a.id, b.id));
  }

  // Those that expire soonest come first. A member's own record is newer than its allocation's summary of it.
  get allocationList() {
    const expiry = (allocation) => Date.parse(allocation.expires_at) || Number.MAX_SAFE_INTEGER;
    const current = (member) => ({ ...member, status: this.machines.get(member.system_id)?.status ?? member.status });
    return this.#sorted(this.allocations, (a, b) => expiry(a) - expiry(b) || naturally(a.name, b.name))
      .map((allocation) => ({ ...allocation, machines: (allocation.machines ?? []).map(current) }));
  }

  // machineNamed finds a machine by any of its keys. A system id wins over a name that is spelt the same.
  machineNamed(name) {
    return this.machines.get(name) ?? this.machineList.find((machine) => keysOf(machine).includes(asKey(name)));
  }
}

export const isOpen = (intent) => intent.state === "queued" || intent.state === "running";

// useOf sorts machines for the tiles and for the lists that they lead to.
export function useOf({ held, status, owner, attention, tags }) {
  if (held) return "held";
  return status === "ready" && !owner && !attention?.length && !tags?.includes("maas-agent-retired") ? "free" : "other";
}

// asKey gives a name, or a MAC in any usual spelling, the form that keysOf has.
export function asKey(name) {
  const digits = name.replace(/[-:.]/g, "");
  return (/^[0-9a-f]{12}$/i.test(digits) ? digits.match(/../g).join(":") : name).toLowerCase();
}

export const keysOf = (m) => [m.system_id, m.hostname, m.fqdn, m.serial, m.pxe_mac, m.bmc_mac, m.macs, m.ip_addresses].flat().filter(Boolean).map(asKey);
