// The list of allocations, and the page of one.
import { h } from "./dom.js";
import { date, duration, elapsed, number, words } from "./format.js";
import { intentTable } from "./intents.js";
import { machineTable } from "./machines.js";
import { ago, badge, caller, card, facts, filteredList, heading, href, link, missing, muted, paged, pairs, seeAll, statusBar, table, tags } from "./parts.js";

const soon = 3600 * 1000;
const mostIntents = 20;

function expiry({ expires_at: time }) {
  if (!time) return muted("Never");
  const left = -elapsed(time);
  return h(left < soon ? "time.soon" : "time", { datetime: time, title: date(time) }, left > 0 ? `in ${duration(left)}` : "Expired");
}

export function allocationTable(allocations, { brief } = {}) {
  return table(allocations, {
    Name: (allocation) => h("span.tags", h("span.clip", link("allocation", allocation.name)), allocation.drift?.length > 0 && badge("drifted", "busy")),
    Caller: caller,
    Machines: ({ machines }) => h(".progress", statusBar(machines), muted(number(machines.length))),
    ...(!brief && { Labels: ({ labels }) => tags(pairs(labels)), Made: (allocation) => muted(ago(allocation.created_at)) }),
    Expires: expiry,
  });
}

export function allocationsPage(picture, route) {
  return filteredList(route, { noun: "allocation", items: picture.allocationList, fields: { caller }, draw: allocationTable });
}

export function allocationPage(picture, route) {
  const allocation = picture.allocations.get(route.id);
  const intents = picture.intentList.filter((intent) => intent.allocation === route.id);
  const history = intents.length > 0 && card("Intents", intents.length > mostIntents && seeAll(href("search/intents", { q: route.id }), intents.length),
    intentTable(intents.slice(0, mostIntents)));
  if (!allocation) return [missing("active allocation", route.id, "It may have been released."), history];

  const machines = (allocation.machines ?? []).map((member) => ({ ...member, ...picture.machines.get(member.system_id) }));
  const erasing = Object.keys(allocation.on_release ?? {}).map(words).join(", ");
  return [
    heading(allocation.name, badge(allocation.state, "held")),
    allocation.drift?.map((drift) => h(".notice.busy", h("strong", words(drift.what)),
      link("machine", drift.system_id, picture.machines.get(drift.system_id)?.hostname), h("span", drift.message), muted(ago(drift.at)))),
    h(".columns",
      card("Allocation", null, facts(["Caller", caller(allocation)], ["Made by", link("intent", allocation.intent)], ["Labels", tags(pairs(allocation.labels))])),
      card("Lifetime", null, facts(["Made", date(allocation.created_at)], ["Expires", expiry(allocation)], ["On release", erasing]))),
    card("Machines", null, paged(machines, route, "machine", machineTable)),
    history,
  ];
}
