// The first page: the fleet at a glance, and what needs a person.
import { allocationTable } from "./allocations.js";
import { h } from "./dom.js";
import { count, naturally, number, tone, words } from "./format.js";
import { intentTable } from "./intents.js";
import { byStatus, card, empty, heading, href, link, muted, paged, reasonBadge, recordHref, seeAll, statusBar, table } from "./parts.js";
import { groupBy, isOpen } from "./picture.js";

// A fleet up to this size is drawn with a cell for each machine.
const mostCells = 400;
const mostGroups = 8;

export function overviewPage(picture) {
  const { machineList: machines, intentList: intents, allocationList: allocations, concerns } = picture;
  const open = intents.filter(isOpen);
  const queued = open.filter((intent) => intent.state === "queued").length;
  const free = machines.filter((machine) => machine.status === "ready" && !machine.held && !machine.attention?.length);
  const deployed = machines.filter((machine) => machine.status === "deployed");
  return [
    h(".tiles",
      tile("Machines", machines.length, `${number(deployed.length)} deployed`, href("machines")),
      tile("Free", free.length, "ready, and held by nobody", href("machines", { status: "ready" })),
      tile("Held", machines.filter((machine) => machine.held).length, `in ${count(allocations.length, "allocation")}`, href("allocations")),
      tile("Open intents", open.length, `${number(open.length - queued)} running, ${number(queued)} queued`, href("intents")),
      tile("Needs a person", concerns.length, concerns.length ? "machines, allocations, intents" : "nothing just now", href("attention"), concerns.length > 0)),
    h(".columns.fleet", statusCard(machines), groupCard(machines, "pool"), groupCard(machines, "zone")),
    h(".columns.work",
      card("Intents", seeAll(href("intents"), intents.length),
        intents.length ? intentTable(intents.slice(0, 10), { brief: true }) : empty("No intents yet. Send one with maas-agent submit.")),
      h(".stack",
        card("Needs a person", seeAll(href("attention"), concerns.length),
          concerns.length ? h("ul.concerns", concerns.slice(0, 4).map(concernItem)) : empty("Nothing needs a person.")),
        card("Allocations", seeAll(href("allocations"), allocations.length),
          allocations.length ? allocationTable(allocations.slice(0, 4), { brief: true }) : empty("No machines are held.")))),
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
  const groups = [...groupBy(machines, (machine) => machine[field])].sort(([a, x], [b, y]) => y.length - x.length || naturally(a, b));
  const hidden = groups.length - mostGroups;
  return card(`By ${field}`, hidden > 0 && h("a", { href: href("machines") }, `${number(hidden)} more`),
    h(".body.groups", groups.slice(0, mostGroups).map(([name, members]) => [
      h("a", { href: href("machines", { [field]: name }), title: name }, name || "none"),
      h("div", { style: `width: ${Math.max(6, (100 * members.length) / groups[0][1].length)}%` }, statusBar(members, { [field]: name })),
      muted(number(members.length)),
    ])));
}

function concernItem({ kind, id, name, reasons }) {
  return h("li", h("div", link(kind, id, name), muted(kind), reasons.map(reasonBadge)), h("p.muted", { title: reasons[0].message }, reasons[0].message));
}

export function attentionPage(picture, route) {
  const { concerns } = picture;
  return [
    heading("Needs a person", muted("Machines in trouble, allocations that others changed, and the last day's failed intents")),
    card("", null, !concerns.length ? empty("Nothing needs a person.") : paged(concerns, route, "record", (shown) => table(shown, {
      Name: ({ kind, id, name }) => link(kind, id, name),
      Record: ({ kind }) => muted(words(kind)),
      Reason: ({ reasons }) => h("span.tags", reasons.map(reasonBadge)),
      "What happened": ({ reasons }) => reasons.map(({ message }) => h("p.prose", message)),
    }))),
  ];
}
