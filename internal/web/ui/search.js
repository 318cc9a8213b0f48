// Search over machines, intents and allocations.
import { allocationTable } from "./allocations.js";
import { words } from "./format.js";
import { intentTable } from "./intents.js";
import { machineTable } from "./machines.js";
import { caller, card, empty, heading, href, muted, paged, pairs, seeAll } from "./parts.js";

const mostShown = 20;

const names = (machines) => (machines ?? []).flatMap((machine) => [machine.hostname, machine.system_id]);

const kinds = {
  machine: {
    draw: machineTable,
    text: (m) => [m.system_id, m.hostname, m.fqdn, m.status, m.pool, m.zone, m.tags, m.ip_addresses, m.power_address, m.serial, m.vendor,
      m.product, m.owner, m.allocation, m.description, m.distro_series, pairs(m.annotations), pairs(m.labels),
      m.attention?.map(({ reason }) => reason),
      [m.pxe_mac, m.bmc_mac, ...(m.macs ?? [])].flatMap((mac) => mac && [mac, mac.replaceAll(":", "-"), mac.replaceAll(":", "")])],
  },
  intent: {
    draw: intentTable,
    text: (i) => [i.id, i.kind, i.state, caller(i), i.allocation, pairs(i.labels), i.error?.code, i.error?.message, names(i.machines)],
  },
  allocation: { draw: allocationTable, text: (a) => [a.name, caller(a), pairs(a.labels), names(a.machines)] },
};

// A changed record is a new object, so its old text is simply forgotten.
const texts = new WeakMap();

function matches(record, kind, terms) {
  if (!texts.has(record)) texts.set(record, kind.text(record).flat().join("\n").toLowerCase());
  return terms.every((term) => texts.get(record).includes(term));
}

// searchPage shows the first few of each kind of record, or all of the kind that the route names.
export function searchPage(picture, route) {
  const q = route.params.q ?? "";
  const terms = q.toLowerCase().split(/\s+/).filter(Boolean);
  const cards = Object.entries(kinds).filter(([noun]) => !route.id || route.id === `${noun}s`).flatMap(([noun, kind]) => {
    const found = picture[`${noun}List`].filter((record) => matches(record, kind, terms));
    if (!found.length) return [];
    if (route.id) return card(words(route.id), null, paged(found, route, noun, kind.draw));
    return card(`${words(noun)}s`, found.length > mostShown && seeAll(href(`search/${noun}s`, { q }), found.length), kind.draw(found.slice(0, mostShown)));
  });
  return [heading("Search", muted(q)), cards.length ? cards : card("", null, empty("Nothing matches."))];
}
