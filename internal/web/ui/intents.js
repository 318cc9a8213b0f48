// The list of intents, the queue, and the page of one intent with each machine's steps.
import { buttons, gateOffer, intentOffer, rowButtons } from "./actions.js";
import { h } from "./dom.js";
import { count, date, duration, elapsed, lengthOf, number, words } from "./format.js";
import { live } from "./live.js";
import { ago, badge, card, empty, facts, filteredList, heading, link, missing, mono, muted, notice, paged, pairs, problem, table, tags } from "./parts.js";
import { isOpen } from "./picture.js";

const stepColours = 6;

const doingStep = new Map([
  ["allocate", "allocating"], ["commission", "commissioning"], ["configure", "configuring"], ["deploy", "deploying"],
  ["release", "releasing"], ["reset", "releasing"], ["test", "testing"],
]);

const queueReasons = {
  capacity: "The machines that fit are in use",
  turn: "Another intent goes first",
  stock: "A stock is giving machines up",
  no_fit: "The fleet has too few that fit",
};

const took = (intent) => (isOpen(intent) || intent.ended_at) && duration(elapsed(intent.created_at, intent.ended_at));

// progressOf says where one machine stands. Its step alone does not, since a machine that is done keeps its last.
function progressOf(intent, { error, gate, step, steps }) {
  if (error) return { text: "failed", shade: "bad" };
  if (intent.state === "succeeded") return { text: "done", shade: "good" };
  if (!isOpen(intent)) return { text: "stopped", shade: "idle" };
  if (gate) return { text: `at the ${gate} gate`, shade: "held" };
  if (step === "queued") return { text: "waiting", shade: "idle" };
  if (steps?.some(({ ended_at }) => !ended_at)) return { text: doingStep.get(step) ?? `at ${step}`, shade: "busy" };
  return intent.error ? { text: "stopped", shade: "idle" } : { text: "done", shade: "good" };
}

function progress(intent) {
  const order = ["good", "bad", "held", "busy", "idle"];
  const states = intent.machines.map((machine) => progressOf(intent, machine)).sort((a, b) => order.indexOf(a.shade) - order.indexOf(b.shade));
  const groups = [...Map.groupBy(states, ({ text }) => text)];
  const summary = intent.error ? words(intent.error.code)
    : !states.length ? (queueReasons[intent.queue?.reason] ?? intent.message?.split(":")[0])
      : isOpen(intent) ? groups.map(([text, members]) => `${number(members.length)} ${text}`).join(", ") : count(states.length, "machine");
  return h(".progress", states.length > 0 && h(".bar", groups.map(([, members]) => h(`span.${members[0].shade}`, { style: `flex-grow: ${members.length}` }))),
    h("span.muted.clip", { title: intent.error?.message || intent.message || summary }, summary));
}

const named = (intent) => h("span.clip", { title: intent.id }, link("intent", intent.id));

export function intentTable(intents, { brief } = {}) {
  return table(intents, {
    Intent: named,
    Kind: (intent) => intent.kind,
    By: (intent) => intent.by,
    ...(!brief && { Allocation: (intent) => link("allocation", intent.allocation) }),
    State: (intent) => badge(intent.state),
    Machines: progress,
    ...(!brief && { Sent: (intent) => muted(ago(intent.created_at)), Time: (intent) => muted(took(intent)), Actions: (intent) => rowButtons(intentOffer(intent)) }),
  }, "Kind", "State");
}

// No event tells of a change of position, so the queue is asked for while anyone is in it.
const queuePositions = () => new Map(live.lookUp("v1/intents?state=queued", 3000, { list: true }).value?.map(({ id, queue }) => [id, queue?.position]));
const estimate = ({ queue }) => queue.estimate && `in ${duration(Math.max(60000, Math.round(-elapsed(queue.estimate) / 60000) * 60000))}`;

export function queueCard(picture, most, { brief } = {}) {
  const waiting = picture.intentList.filter((intent) => intent.queue && isOpen(intent));
  if (!waiting.length) return null;
  const positions = queuePositions();
  const place = ({ id }) => positions.get(id) ?? waiting.length + 1;
  return card("Queue", waiting.length > most && muted(`The first ${most} of ${number(waiting.length)}`), table(waiting.sort((a, b) => place(a) - place(b)).slice(0, most), {
    Intent: (intent) => h(".progress", h("span.place", positions.get(intent.id)), named(intent)),
    ...(!brief && { By: (intent) => intent.by }),
    Why: (intent) => h("span.prose", { title: intent.message }, queueReasons[intent.queue.reason] ?? words(intent.queue.reason)),
    Starts: (intent) => muted(estimate(intent) ?? "Not known"),
    Actions: (intent) => rowButtons(intentOffer(intent)),
  }, "Why"));
}

export function intentsPage(picture, route) {
  return filteredList(route, {
    noun: "intent",
    items: picture.intentList,
    fields: { state: (intent) => [intent.state, isOpen(intent) && "open"], kind: (intent) => intent.kind, by: (intent) => intent.by },
    above: queueCard(picture, 20),
    draw: intentTable,
  });
}

export function intentPage(picture, route) {
  const { value: intent, error } = picture.intents.has(route.id) ? { value: picture.intents.get(route.id) } : live.lookUp(`v1/intents/${encodeURIComponent(route.id)}`, 30000);
  if (!intent?.id) return error ? missing("intent", route.id, "") : empty("Loading…");
  const { queue } = intent;
  const position = queue && queuePositions().get(intent.id);
  return [
    heading(intent.id, badge(intent.state), !queue && muted(intent.message), isOpen(intent) && buttons(intentOffer(intent))),
    problem(intent.error),
    queue && notice("busy", position ? `Number ${position} in the queue` : "In the queue",
      h("span", [queueReasons[queue.reason], queue.estimate && `It should start ${estimate(intent)}`].filter(Boolean).join(". "), "."), muted(intent.message)),
    h(".columns",
      card("Request", null, facts(["Kind", words(intent.kind)], ["By", intent.by],
        ["Allocation", link("allocation", intent.allocation)], ["Labels", tags(pairs(intent.labels))], ["Policies", tags(intent.policies)])),
      card("Timing", null, facts(["Sent", date(intent.created_at)], ["Waited", intent.waited && duration(lengthOf(intent.waited))],
        ["Ended", intent.ended_at && date(intent.ended_at)], [isOpen(intent) ? "So far" : "Took", took(intent)]))),
    intent.machines.length > 0 && journeysCard(intent.kind === "apply" ? "Rollout" : "Machines", intent, route),
  ];
}

// Waiting for its turn in a rollout is no work on a machine.
const workOf = ({ steps = [] }) => steps.filter(({ name }) => name !== "turn");

export function journeysCard(title, intent, route, ...beside) {
  const steps = [...new Set(intent.machines.flatMap(workOf).map((step) => step.name))];
  const colour = (name) => `series-${steps.indexOf(name) % stepColours}`;
  return card(title, h(".tags", beside, progress(intent)),
    paged(intent.machines, route, "machine", (shown) => h("ul.journeys", shown.map((machine) => journey(intent, machine, colour)))));
}

// The agent's notes name a machine as "hostname (system id)".
const withLinks = (text) => text.split(/([\w-]+ \(\w+\))/).map((part, i) => (i % 2 && live.picture.machines.has(idIn(part)) ? link("machine", idIn(part), part) : part));
const idIn = (mention) => mention.slice(mention.indexOf("(") + 1, -1);

// involves is also true of a machine that failed, and whose place in the intent another has taken.
export const involves = (intent, id) => intent.machines.some(({ system_id, notes }) => system_id === id || notes?.some((note) => note.includes(`(${id})`)));

// journey draws one machine's steps on the time axis of the whole intent.
function journey(intent, machine, colour) {
  const whole = Math.max(1, elapsed(intent.created_at, intent.ended_at));
  const percent = (milliseconds) => `${Math.min(100, Math.max(0, (100 * milliseconds) / whole)).toFixed(2)}%`;
  const steps = workOf(machine).map((step) => ({ ...step, length: elapsed(step.started_at, step.ended_at ?? intent.ended_at) }));
  const name = machine.hostname || machine.power_address || machine.pxe_mac || `Machine ${machine.index + 1}`;
  const { text, shade } = progressOf(intent, machine);
  const replaced = !machine.error && machine.notes?.findLast((note) => note.startsWith("replaced: "))?.match(/[\w-]+ \(\w+\)/)?.[0];
  return h("li", { "data-key": machine.index },
    h(".who", h("div", link("machine", machine.system_id, name) || name, machine.member && muted(` ${machine.member}`)),
      muted(mono(machine.ip_addresses?.[0])),
      h(".tags", badge(text, shade), tags([machine.action, machine.warm && "from stock"].filter(Boolean)))),
    h(".way",
      h(".track", steps.map((step) => h(`span.${colour(step.name)}${!step.ended_at && isOpen(intent) ? ".going" : ""}`, {
        style: `left: ${percent(elapsed(intent.created_at, step.started_at))}; width: ${percent(step.length)}`,
        title: `${words(step.name)}: ${duration(step.length)}`,
      }))),
      h(".legend", steps.map((step) => h(`span.${colour(step.name)}`, words(step.name), h("strong", duration(step.length)))), muted(machine.message)),
      machine.gate && h(".actions", rowButtons(gateOffer(intent, machine))),
      machine.policies?.length > 0 && h("p.muted", "Policies: ", tags(machine.policies)),
      machine.notes?.map((note) => h("p.muted", withLinks(note))),
      (intent.machines.length > 1 || machine.error?.message !== intent.error?.message) && problem(machine.error),
      machine.events?.length > 0 && [replaced && h("p.muted", "MAAS's last events for ", withLinks(replaced), ":"), h("pre", machine.events.join("\n"))]));
}
