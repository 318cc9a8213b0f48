// The list of allocations, the stocks, and the page of one allocation.
import { allocationOffer, buttons, getButton, lostOffer, rowButtons, stocksOf } from "./actions.js";
import { lastingDrift } from "./concerns.js";
import { h } from "./dom.js";
import { date, number, words } from "./format.js";
import { intentTable, journeysCard } from "./intents.js";
import { machineTable } from "./machines.js";
import { ago, badge, card, expiry, facts, filteredList, heading, holder, href, link, missing, muted, notice, paged, pairs, seeAll, statusBar, table, tags } from "./parts.js";
import { isOpen } from "./picture.js";

const mostIntents = 20;

const marks = ({ stock, protected: kept, missing: lost }) => [stock && badge("stock", "good"), kept && badge("protected", "held"), lost?.length > 0 && badge(`${lost.length} missing`, "bad")];

export function allocationTable(allocations, { brief } = {}) {
  return table(allocations, {
    Name: (allocation) => h("span.tags", h("span.clip", link("allocation", allocation.name)), !brief && marks(allocation)),
    ...(!brief && { Holder: holder }),
    Machines: ({ machines }) => h(".progress", statusBar(machines), muted(number(machines.length))),
    ...(!brief && { Labels: ({ labels }) => tags(pairs(labels)), Made: (allocation) => muted(ago(allocation.created_at)) }),
    Expires: expiry,
    Actions: (allocation) => rowButtons(allocationOffer(allocation)),
  }, "Expires");
}

function stockLevel({ stock, spec, machines }) {
  const wanted = spec?.count ?? machines.length;
  return h(".progress", h(".bar.meter", h("span.good", { style: `flex: 0 0 ${(100 * stock.ready) / Math.max(wanted, 1)}%` })), `${stock.ready} of ${wanted}`);
}

const takings = ({ stock }) => `${number(stock.hits)} warm, ${number(stock.misses)} cold`;

export function stockCard(picture) {
  const stocks = stocksOf(picture);
  return stocks.length > 0 && card("Stock", null, table(stocks, {
    Name: ({ name }) => link("allocation", name),
    Ready: stockLevel,
    "Handed out": (stock) => muted(takings(stock)),
    Actions: getButton,
  }, "Ready"));
}

export function allocationsPage(picture, route) {
  return filteredList(route, { noun: "allocation", items: picture.allocationList, fields: { holder }, action: getButton(), above: stockCard(picture), draw: allocationTable });
}

export function allocationPage(picture, route) {
  const allocation = picture.allocations.get(route.id);
  const intents = picture.intentList.filter((intent) => intent.allocation === route.id);
  const history = intents.length > 0 && card("Intents", intents.length > mostIntents && seeAll(href("search/intents", { q: route.id }), intents.length),
    intentTable(intents.slice(0, mostIntents)));
  if (!allocation) {
    const end = intents.find(({ kind, state }) => kind === "release" && state === "succeeded");
    return [end ? heading(route.id, badge("released"), muted(`by ${end.by}, `, ago(end.ended_at))) : missing("active allocation", route.id, ""), history];
  }

  const machines = allocation.machines.map((member) => ({ ...member, ...picture.machines.get(member.system_id) }));
  const rollout = intents.findLast((intent) => intent.kind === "apply" && isOpen(intent) && intent.machines.length);
  const { stock, spec } = allocation;
  return [
    heading(allocation.name, marks(allocation), buttons(allocationOffer(allocation))),
    allocation.attention?.map(({ reason, message }) => notice("bad", words(reason), h("span", message))),
    lastingDrift(picture, allocation).map((drift) => notice("busy", words(drift.what), link("machine", drift.system_id, drift.message), muted(ago(drift.at)))),
    h(".columns",
      card("Allocation", null, facts(["Holder", holder(allocation)], ["Made by", link("intent", allocation.intent)],
        ["System", spec?.distro_series], ["Labels", tags(pairs(allocation.labels))])),
      stock && card("Stock", getButton(allocation), facts(["Ready", stockLevel(allocation)], ["Handed out", takings(allocation)], ["For", tags(spec?.stock?.callers)])),
      card("Lifetime", null, facts(["Made", date(allocation.created_at)], ["Expires", expiry(allocation)],
        ["On release", Object.keys(allocation.on_release ?? {}).map(words).join(", ")]))),
    rollout && journeysCard("Rollout", rollout, route, link("intent", rollout.id)),
    card("Machines", null, paged(machines, route, "machine", machineTable)),
    allocation.missing?.length > 0 && card("Missing", null, table(allocation.missing, {
      Hostname: ({ system_id, hostname }) => link("machine", system_id, hostname),
      Actions: (lost) => rowButtons(lostOffer(allocation, lost)),
    })),
    history,
  ];
}
