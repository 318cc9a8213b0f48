// The list of intents, and the page of one with each machine's steps.
import { h } from "./dom.js";
import { count, date, duration, elapsed, words } from "./format.js";
import { ago, badge, caller, card, empty, facts, filteredList, heading, link, missing, muted, paged, pairs, problem, statusBar, table, tags } from "./parts.js";
import { groupBy, isOpen } from "./picture.js";

const stepColours = 6;

const took = (intent) => (isOpen(intent) || intent.ended_at) && duration(elapsed(intent.created_at, intent.ended_at));

// doing says in a few words where an intent stands.
function doing(intent) {
  const machines = intent.machines ?? [];
  if (intent.error) return words(intent.error.code);
  if (!isOpen(intent) || !machines.length) return machines.length ? count(machines.length, "machine") : intent.message?.split(":")[0];
  return [...groupBy(machines, (machine) => machine.step)].map(([step, members]) => `${members.length} at ${step || "start"}`).join(", ");
}

export function intentTable(intents, { brief } = {}) {
  return table(intents, {
    Intent: (intent) => h("span.clip", { title: intent.id }, link("intent", intent.id)),
    Kind: (intent) => intent.kind,
    ...(!brief && { Caller: caller, Allocation: (intent) => link("allocation", intent.allocation) }),
    State: (intent) => badge(intent.state),
    Machines: (intent) => h(".progress", intent.machines?.length > 0 && statusBar(intent.machines),
      h("span.muted.clip", { title: intent.error?.message || intent.message || doing(intent) }, doing(intent))),
    ...(!brief && { Sent: (intent) => muted(ago(intent.created_at)) }),
    Time: (intent) => muted(took(intent)),
  });
}

export function intentsPage(picture, route) {
  return filteredList(route, {
    noun: "intent",
    items: picture.intentList,
    fields: { state: (intent) => intent.state, kind: (intent) => intent.kind, caller },
    draw: intentTable,
  });
}

export function intentPage(picture, route) {
  const intent = picture.intents.get(route.id);
  if (!intent) return missing("intent", route.id, "Old intents are dropped.");
  const machines = intent.machines ?? [];
  const steps = [...new Set(machines.flatMap((machine) => machine.steps ?? []).map((step) => step.name))];
  const colour = (name) => `step-${steps.indexOf(name) % stepColours}`;
  return [
    heading(intent.id, badge(intent.state), muted(intent.message)),
    problem(intent.error),
    h(".columns",
      card("Request", null, facts(["Kind", words(intent.kind)], ["Caller", caller(intent)],
        ["Allocation", link("allocation", intent.allocation)], ["Labels", tags(pairs(intent.labels))], ["Policies", tags(intent.policies)])),
      card("Timing", null, facts(["Sent", date(intent.created_at)], ["Ended", intent.ended_at && date(intent.ended_at)],
        [isOpen(intent) ? "So far" : "Took", took(intent)]))),
    card("Machines", h(".legend", steps.map((name) => h(`span.${colour(name)}`, words(name)))),
      !machines.length ? empty("This intent has no machines.")
        : paged(machines, route, "machine", (shown) => h("ul.journeys", shown.map((machine) => journey(intent, machine, colour))))),
  ];
}

// journey draws one machine's steps on the time axis of the whole intent.
function journey(intent, machine, colour) {
  const whole = Math.max(1, elapsed(intent.created_at, intent.ended_at));
  const percent = (milliseconds) => `${Math.min(100, Math.max(0, (100 * milliseconds) / whole)).toFixed(2)}%`;
  const steps = (machine.steps ?? []).map((step) => ({ ...step, length: elapsed(step.started_at, step.ended_at ?? intent.ended_at) }));
  const name = machine.hostname || machine.power_address || machine.pxe_mac || `Machine ${machine.index + 1}`;
  return h("li",
    h(".who", h("div", link("machine", machine.system_id, name) || name, machine.member && muted(` ${machine.member}`)),
      h("span.tags", machine.status && badge(machine.status), machine.step === "queued" && badge("queued"))),
    h(".way",
      h(".track", steps.map((step) => h(`span.${colour(step.name)}${!step.ended_at && isOpen(intent) ? ".going" : ""}`, {
        style: `left: ${percent(elapsed(intent.created_at, step.started_at))}; width: ${percent(step.length)}`,
        title: `${words(step.name)}: ${duration(step.length)}`,
      }))),
      h(".legend", steps.map((step) => h(`span.${colour(step.name)}`, words(step.name), h("strong", duration(step.length)))), muted(machine.message)),
      machine.policies?.length > 0 && h("p.muted", "Policies: ", tags(machine.policies)),
      machine.notes?.map((note) => h("p.muted", note)),
      (intent.machines.length > 1 || machine.error?.message !== intent.error?.message) && problem(machine.error),
      machine.events?.length > 0 && h("pre", machine.events.join("\n"))));
}
