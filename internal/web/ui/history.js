// A machine's history, as a timeline.
import { h } from "./dom.js";
import { date, tone, words } from "./format.js";
import { live } from "./live.js";
import { ago, badge, card, empty, link, muted, paged } from "./parts.js";

export const historyOf = (key) => live.lookUp(`v1/machines/${encodeURIComponent(key)}/history`, 3000, { list: true });

const shades = { quarantined: "bad", deleted: "bad", drifted: "busy", quarantine_lifted: "good" };

export function historyCard({ value, error }, route) {
  if (!value?.length) return card("History", null, empty(error?.message ?? (value ? "Nothing has been recorded yet." : "Loading…")));
  return card("History", null, paged(value.toReversed(), route, "event", (shown) => h("ol.timeline", shown.map(entry))));
}

function entry({ id, at, what, intent, kind, state, action, outcome, by, allocation, reason, message, results, erasure }) {
  const title = [words(kind ?? what), state, action].filter(Boolean).join(" ");
  return h(`li.${outcome ? tone(outcome) : (shades[what] ?? "idle")}`, { "data-key": id },
    h(".tags", h("strong", link("intent", intent, title) || title),
      outcome && outcome !== "succeeded" && badge(outcome), by && muted(`by ${by}`), allocation && muted("in ", link("allocation", allocation))),
    h(".when.muted", date(at), " · ", ago(at)),
    [reason, message].map((text) => text && h("p", text)),
    results?.length > 0 && h("p.muted", results.map(({ name, device, status }) => `${[name, device].filter(Boolean).join(" ")}: ${status}`).join(", ")),
    erasure && h("p.muted", `Erase (${erasure.method}): ${erasure.verified ? "verified" : "not verified"}`));
}
