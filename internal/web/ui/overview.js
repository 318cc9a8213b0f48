// The first page: what is yours, the fleet at a glance, and what needs a person.
import { getButton } from "./actions.js";
import { allocationTable, stockCard } from "./allocations.js";
import { concernList, concernsOf } from "./concerns.js";
import { h } from "./dom.js";
import { count, naturally, number, tone, words } from "./format.js";
import { intentTable, queueCard } from "./intents.js";
import { live } from "./live.js";
import { byStatus, card, empty, heading, holder, href, muted, recordHref, seeAll, statusBar } from "./parts.js";
import { isOpen, useOf } from "./picture.js";

// A fleet up to this size is drawn with a cell for each machine.
const mostCells = 400;
const mostGroups = 8;

export function overviewPage(picture) {
  const { machineList: machines, intentList: intents, allocationList: allocations } = picture;
  const concerns = concernsOf(picture).open;
  const open = intents.filter(isOpen);
  const queued = open.filter((intent) => intent.state === "queued").length;
  const inUse = (use) => machines.filter((machine) => useOf(machine) === use).length;
  const deployed = machines.filter((machine) => machine.status === "deployed");
  const { name, may_act } = live.me;
  const own = allocations.filter((allocation) => !allocation.stock && (!may_act || holder(allocation) === name));
  return [
    heading("Overview", h(".controls", getButton())),
    h(".tiles",
      tile("Machines", machines.length, `${number(deployed.length)} deployed`, href("machines")),
      tile("Free", inUse("free"), "ready, and held by nobody", href("machines", { use: "free" })),
      tile("Held", inUse("held"), `in ${count(allocations.length, "allocation")}`, href("machines", { use: "held" })),
      tile("Open intents", open.length, `${number(open.length - queued)} running, ${number(queued)} queued`, href("intents", { state: "open" })),
      tile("Needs a person", concerns.length, concerns.length ? "machines, allocations, intents" : "nothing just now", href("attention"), concerns.length > 0)),
    h(".columns.fleet", statusCard(machines), groupCard(machines, "pool"), groupCard(machines, "zone")),
    h(".columns.work",
      h(".stack",
        card(may_act ? "Your allocations" : "Allocations", seeAll(href("allocations", { holder: name }), own.length),
          own.length ? allocationTable(own.slice(0, 5), { brief: true }) : empty(may_act ? "You hold no machines." : "No machines are held.")),
        card("Intents", seeAll(href("intents"), intents.length), intents.length ? intentTable(intents.slice(0, 6), { brief: true }) : empty("No intents yet."))),
      h(".stack",
        card("Needs a person", seeAll(href("attention"), concerns.length), concerns.length ? concernList(concerns.slice(0, 5)) : empty("Nothing needs a person.")),
        stockCard(picture),
        queueCard(picture, 5, { brief: true }))),
  ];
}

function tile(name, value, detail, target, alarming) {
  return h(`a.card.tile${alarming ? ".bad" : ""}`, { href: target }, h("span", name), h("strong", number(value)), muted(detail));
}

function statusCard(machines) {
  if (!machines.length) return card("By status", null, empty("MAAS has no machines yet."));
  const groups = byStatus(machines);
  const cell = (machine) => h(`a.${tone(machine.status)}`, {
    href: recordHref("machine", machine.system_id), title: `${machine.hostname}: ${words(machine.status)}`, tabindex: -1,
  });
  return card("By status", null, h(".body",
    machines.length > mostCells ? statusBar(machines, {}) : h(".cells", groups.map(([, members]) => members.map(cell))),
    h(".legend", groups.map(([status, members]) => (
      h(`a.${tone(status)}`, { href: href("machines", { status }) }, words(status), h("strong", number(members.length))))))));
}

function groupCard(machines, field) {
  const groups = [...Map.groupBy(machines, (machine) => machine[field])].sort(([a, x], [b, y]) => y.length - x.length || naturally(a, b));
  const hidden = groups.length - mostGroups;
  return card(`By ${field}`, hidden > 0 && h("a", { href: href("machines") }, `${number(hidden)} more`),
    h(".body.groups", groups.slice(0, mostGroups).map(([name, members]) => [
      h("a", { href: href("machines", { [field]: name }), title: name }, name || "none"),
      h("div", { style: `width: ${Math.max(6, (100 * members.length) / groups[0][1].length)}%` }, statusBar(members, { [field]: name })),
      muted(number(members.length)),
    ])));
}
