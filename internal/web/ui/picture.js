// The page's copy of the agent's records.
import { naturally } from "./format.js";

// How long a failed intent stays under "Needs a person".
const recentFailure = 24 * 3600 * 1000;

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

  // concerns are the records that need a person, each with its reasons.
  get concerns() {
    const since = Date.now() - recentFailure;
    return [
      ...this.machineList.filter((machine) => machine.attention?.length).map((machine) => (
        { kind: "machine", id: machine.system_id, name: machine.hostname || machine.system_id, reasons: machine.attention })),
      ...[...this.allocations.values()].filter((allocation) => allocation.drift?.length).map(({ name, drift }) => (
        { kind: "allocation", id: name, name, reasons: [{ reason: "drifted", message: drift.at(-1).message }] })),
      ...this.intentList.filter((intent) => intent.state === "failed" && Date.parse(intent.ended_at) > since).map(({ id, error }) => (
        { kind: "intent", id, name: id, reasons: [{ reason: "failed", message: error?.message }] })),
    ];
  }
}

export const isOpen = (intent) => intent.state === "queued" || intent.state === "running";

export function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item) ?? "";
    if (groups.has(name)) groups.get(name).push(item);
    else groups.set(name, [item]);
  }
  return groups;
}
