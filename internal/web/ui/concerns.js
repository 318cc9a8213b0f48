// What needs a person. A concern goes when it has been put right, or when this browser's user dismisses it.
import { gateOffer, lostOffer, machineOffer, rowButtons } from "./actions.js";
import { h } from "./dom.js";
import { elapsed, number } from "./format.js";
import { live } from "./live.js";
import { card, empty, heading, link, muted, paged, reasonBadge } from "./parts.js";
import { isOpen } from "./picture.js";

// How long a failed intent needs a person.
const recentFailure = 24 * 3600 * 1000;

// Dismissals are shared by a browser's tabs. Each is of one text, so a new fault of the same record shows.
const dismissals = () => JSON.parse(localStorage.getItem("dismissed") ?? "[]");
const keep = (keys) => localStorage.setItem("dismissed", JSON.stringify(keys));
export const dismiss = (key) => keep([...dismissals(), key]);
export const restore = () => keep([]);

function concern(kind, id, name, reasons, offer) {
  return { key: JSON.stringify([kind, id, reasons]), kind, id, name, reasons, offer };
}

// lastingDrift leaves out the changes that have been undone or made up for.
export function lastingDrift(picture, { drift = [], machines, missing = [] }) {
  const among = (list, id) => list.some(({ system_id }) => system_id === id);
  const lasts = ({ what, system_id }) => {
    const machine = among(machines, system_id) && picture.machines.get(system_id);
    if (what === "locked") return machine?.locked;
    if (what !== "renamed") return among(missing, system_id);
    // The message starts with the name that the machine had.
    return machine && !drift.find((first) => first.what === what && first.system_id === system_id).message.startsWith(`${machine.hostname} (`);
  };
  return [...new Map(drift.map((one) => [`${one.system_id} ${one.what}`, one])).values()].filter(lasts);
}

// A failure is put right by a later success of the same kind on the same machines, or on the same allocation.
function lastingFailures(intents) {
  const subjects = ({ kind, allocation, machines }) => [
    allocation && [`${kind} allocation ${allocation}`], machines.map(({ system_id }) => `${kind} ${system_id}`),
  ].filter((keys) => keys?.length);
  const mended = new Set();
  const failures = [];
  for (const intent of intents) {
    if (isOpen(intent)) continue;
    if (!(elapsed(intent.ended_at) < recentFailure)) break;
    const groups = subjects({ ...intent, allocation: (intent.state === "succeeded" || !oneByOne(intent)) && intent.allocation });
    if (intent.state === "succeeded") groups.flat().forEach((key) => mended.add(key));
    else if (intent.state === "failed" && !groups.some((keys) => keys.every((key) => mended.has(key)))) failures.push(intent);
  }
  return failures;
}

// Powering or releasing one member says nothing of another.
const oneByOne = ({ kind, machines }) => machines.length > 0 && !["allocate", "deploy", "apply", "replace"].includes(kind);

function allConcerns(picture) {
  const { machineList, allocationList, intentList } = picture;
  return [
    ...intentList.filter(isOpen).flatMap((intent) => intent.machines.filter(({ gate }) => gate).map((member) => concern("intent", intent.id, intent.id,
      [{ reason: "waiting", message: `${member.hostname} waits at the ${member.gate} gate` }], gateOffer(intent, member)))),
    ...machineList.filter((machine) => machine.attention?.length).map((machine) => (
      concern("machine", machine.system_id, machine.hostname || machine.system_id, machine.attention, machineOffer(machine)))),
    ...allocationList.flatMap((allocation) => [
      ...(allocation.attention ?? []).map((reason) => concern("allocation", allocation.name, allocation.name, [reason])),
      ...lastingDrift(picture, allocation).map((drift) => concern("allocation", allocation.name, allocation.name,
        [{ reason: "drifted", message: drift.message, at: drift.at }], !["locked", "renamed"].includes(drift.what) && lostOffer(allocation, drift))),
    ]),
    ...lastingFailures(intentList).map(({ id, error }) => concern("intent", id, id, [{ reason: "failed", message: error?.message }])),
  ];
}

export function concernsOf(picture) {
  const [all, stored] = [allConcerns(picture), new Set(dismissals())];
  const dismissed = all.filter(({ key }) => stored.has(key));
  // A fault that has gone and comes back is a new one. Only a current picture can say that it has gone.
  if (dismissed.length < stored.size && live.state === "live" && live.complete && !document.hidden) keep(dismissed.map(({ key }) => key));
  return { open: all.filter(({ key }) => !stored.has(key)), dismissed: dismissed.length };
}

export function concernList(concerns) {
  return h("ul.concerns", concerns.map(({ key, kind, id, name, reasons, offer }) => h("li", { "data-key": key },
    h(".what", h(".tags", link(kind, id, name), muted(kind), reasons.map(reasonBadge)), reasons.map(({ message }) => h("p.muted", message))),
    h(".actions", offer && rowButtons(offer), h("button.quiet", { "data-action": "dismiss", "data-target": key, "aria-label": `Dismiss ${name}` }, "Dismiss")))));
}

export function attentionPage(picture, route) {
  const { open, dismissed } = concernsOf(picture);
  return [
    heading("Needs a person", muted("Gates, machines in trouble, allocations that others changed, and the last day's failures"),
      dismissed > 0 && h(".controls", h("button", { "data-action": "restore" }, `Show ${number(dismissed)} dismissed`))),
    card("", null, open.length ? paged(open, route, "record", concernList) : empty("Nothing needs a person.")),
  ];
}
