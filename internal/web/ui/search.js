// Search over machines, intents and allocations.
import { allocationTable } from "./allocations.js";
import { words } from "./format.js";
import { intentTable } from "./intents.js";
import { machineTable } from "./machines.js";
import { card, empty, heading, holder, href, muted, paged, pairs, seeAll } from "./parts.js";
import { asKey, keysOf } from "./picture.js";

const mostShown = 20;

const names = (machines) => (machines ?? []).flatMap((machine) => [machine.hostname, machine.system_id]);

const kinds = {
  machine: {
    draw: machineTable,
    keys: keysOf,
    text: (m) => [m.system_id, m.hostname, m.fqdn, m.status, m.pool, m.zone, m.tags, m.ip_addresses, m.power_address, m.serial, m.vendor,
      m.product, m.owner, m.allocation, m.description, m.distro_series, pairs(m.annotations), pairs(m.labels),
      m.attention?.map(({ reason }) => reason),
      [m.pxe_mac, m.bmc_mac, ...(m.macs ?? [])].flatMap((mac) => mac && [mac, mac.replaceAll(":", "-"), mac.replaceAll(":", "")])],
  },
  intent: {
    draw: intentTable,
    keys: (i) => [asKey(i.id)],
    text: (i) => [i.id, i.kind, i.state, i.by, i.allocation, pairs(i.labels), i.error?.code, i.error?.message, names(i.machines)],
  },
  allocation: { draw: allocationTable, keys: (a) => [asKey(a.name)], text: (a) => [a.name, holder(a), pairs(a.labels), names(a.machines)] },
};

// A changed record is a new object, so its old text is simply forgotten.
const index = new WeakMap();

// find returns the records that have every term, and first those that the query names exactly.
function find(records, kind, q) {
  const [terms, key] = [q.toLowerCase().split(/\s+/), asKey(q)];
  const found = { exact: [], others: [] };
  for (const record of records) {
    if (!index.has(record)) index.set(record, { keys: kind.keys(record), text: kind.text(record).flat().join("\n").toLowerCase() });
    const { keys, text } = index.get(record);
    if (keys.includes(key)) found.exact.push(record);
    else if (terms.every((term) => text.includes(term))) found.others.push(record);
  }
  return { exact: found.exact.length > 0, found: [...found.exact, ...found.others] };
}

// searchPage shows the first few of each kind of record, or all of the kind that the route names.
export function searchPage(picture, route) {
  const q = (route.params.q ?? "").trim();
  const cards = Object.entries(kinds).filter(([noun]) => !route.id || route.id === `${noun}s`)
    .map(([noun, kind]) => ({ noun, draw: kind.draw, ...find(picture[`${noun}List`], kind, q) }))
    .filter(({ found }) => found.length).sort((a, b) => b.exact - a.exact)
    .map(({ noun, draw, found }) => (route.id ? card(words(route.id), null, paged(found, route, noun, draw))
      : card(`${words(noun)}s`, found.length > mostShown && seeAll(href(`search/${noun}s`, { q }), found.length), draw(found.slice(0, mostShown)))));
  return [heading("Search", muted(q)), cards.length ? cards : card("", null, empty("Nothing matches."))];
}
