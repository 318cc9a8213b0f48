// What a person can do. Each action is an ordinary intent, and the agent judges it whatever is offered here.
import { h } from "./dom.js";
import { duration, elapsed, lengthOf } from "./format.js";
import { live } from "./live.js";
import { expiry, holder, menu, muted, valuesOf } from "./parts.js";
import { isOpen } from "./picture.js";

// A target has the allocation, machine (a system id), intent and gate that an action is for.
const aim = ({ allocation, machine }) => ({ allocation, machine: machine && { system_id: machine } });
const nameOf = (target) => live.picture.machines.get(target.machine)?.hostname ?? target.machine ?? target.allocation ?? target.intent;
const ids = (machines) => machines.map((machine) => machine.system_id);

const field = (label, control, hint) => h("label.field", h("span", label), control, hint && muted(hint));
const reasonField = () => h(".wide", field("Reason", h("input", { name: "reason", required: true, maxlength: 200, autocomplete: "off" })));
const choice = (name, values) => values.length > 0 && menu(name, [["", "Any"], ...values.map((value) => [value, value])]);

// leaseField starts on a length that is no shorter than least, so that a hasty renew does not cut a lease short.
function leaseField(label, least, hint) {
  const most = live.me.max_ttl;
  const lengths = ["1h", "4h", "24h", "72h", "168h", "720h", "8760h"].filter((ttl) => !most || lengthOf(ttl) < lengthOf(most)).concat(most ?? []);
  const options = [...lengths.map((ttl) => [ttl, duration(lengthOf(ttl))]), ...(most ? [] : [["none", "No end"]])];
  return field(label, menu("ttl", options, lengths.find((ttl) => lengthOf(ttl) >= least) ?? options.at(-1)[0]), hint);
}

function renewFields({ allocation }) {
  const lease = live.picture.allocations.get(allocation);
  return leaseField("Lease, from now", -elapsed(lease?.expires_at), lease && ["As it stands, it ends ", expiry(lease), "."]);
}

// The browser remembers each person's public keys.
function keysField(label, remembered) {
  const entry = `ssh_keys ${live.me.name}`;
  const keys = h("textarea", { name: "ssh_keys", rows: 2, placeholder: "ssh-ed25519 AAAA…", spellcheck: "false" }, remembered && localStorage.getItem(entry));
  if (remembered) keys.addEventListener("change", () => /PRIVATE/.test(keys.value) || localStorage.setItem(entry, keys.value));
  return h(".wide", field(label, keys));
}

const lines = (text) => text?.split("\n").map((line) => line.trim()).filter(Boolean);

export const stocksOf = (picture) => picture.allocationList.filter((allocation) => allocation.stock);
const mayTakeFrom = (stock) => !live.me.caller || stock.spec?.stock?.callers?.includes(live.me.caller);

function getFields({ allocation }, id) {
  const { picture, me } = live;
  const stocks = stocksOf(picture).filter(mayTakeFrom);
  const among = (label, name, value) => {
    const control = choice(name, valuesOf(picture.machineList, value).filter((one) => !one.startsWith("maas-agent-")));
    return control && field(label, control);
  };
  return [
    stocks.length > 0 && h(".wide", field("From", menu("from", [
      ...stocks.map(({ name, stock }) => [name, `Stock ${name}: ${stock.ready} running and ready`]), ["", "A new installation"],
    ], allocation ?? stocks.find(({ stock }) => stock.ready > 0)?.name ?? ""))),
    field("Name", h("input", { name: "allocation", value: `${me.name.slice(0, 50)}-${id.slice(-4)}`, required: true, autocomplete: "off" })),
    field("Machines", h("input", { name: "count", type: "number", value: 1, min: 1, required: true })),
    leaseField("Lease", lengthOf("4h")),
    field("If none is free", menu("wait", [["1h", "Wait up to 1h"], ["24h", "Wait up to 1d"], ["", "Do not wait"]])),
    h(".installation",
      field("System", h("input", { name: "distro_series", list: "series", placeholder: "MAAS's default", autocomplete: "off" })),
      h("datalist", { id: "series" }, valuesOf(picture.machineList, (machine) => machine.distro_series).map((value) => h("option", { value }))),
      among("Pool", "pool", (machine) => machine.pool), among("Zone", "zone", (machine) => machine.zone), among("Tag", "tag", (machine) => machine.tags)),
    keysField("Your public SSH keys", true),
  ];
}

function getRequest(_, { from, allocation, count, ttl, wait, distro_series, pool, zone, tag, ssh_keys }) {
  return {
    allocation, count: Number(count), ttl: ttl === "none" ? undefined : ttl, wait, ssh_keys: lines(ssh_keys),
    ...(from ? { from } : { distro_series, match: { pool, zone, tags: tag && [tag] } }),
  };
}

const approving = (shown) => ({ approve: ids(shown) });

const power = (state, label, says) => ({
  kind: "power", label, request: (target) => ({ ...aim(target.machine ? { machine: target.machine } : target), state }),
  ...(says && { says, stops: (plan) => plan.machines, bind: approving }),
});

// stops lists the machines that an action would wipe or power down. It is not sent before they have been shown.
export const actions = {
  get: { kind: "deploy", label: "Get a machine", title: () => "Get a machine", fields: getFields, request: getRequest },
  renew: { kind: "renew", label: "Renew", fields: renewFields, request: ({ allocation }, { ttl }) => ({ allocation, ttl }) },
  on: power("on", "Power on"),
  cycle: power("cycle", "Power cycle", "The power is cut with no shutdown, and switched on again."),
  off: power("off", "Power off", "The power is cut with no shutdown."),
  replace: {
    kind: "replace", label: "Replace", says: "Another machine takes its name and settings, and is installed anew. This one is switched off and quarantined, with its disks untouched.",
    fields: () => [reasonField(), keysField("Public SSH keys, to install in place of its user data")],
    request: (target, { reason, ssh_keys }) => ({ ...aim(target), reason, ssh_keys: lines(ssh_keys) }),
    stops: (plan, { machine }) => [plan.machines.find(({ system_id }) => system_id === machine) ?? { system_id: machine, hostname: nameOf({ machine }) }],
    // Here approve also vouches that a machine which cannot be reached is off, so it waits to be asked for.
    bind: (shown, plan) => plan.error && { approve: ids(shown) },
  },
  out: {
    kind: "maintain", label: "Take out", says: "It is quarantined for maintenance, so that no request gets it. Whatever runs on it keeps running.",
    fields: reasonField, request: ({ machine }, { reason }) => ({ ...aim({ machine }), state: "out", reason }),
  },
  in: {
    kind: "maintain", label: "Bring back", says: "Its quarantine is lifted, and it is marked fixed. Leaving rescue mode restarts it.",
    request: ({ machine }) => ({ ...aim({ machine }), state: "in" }), stops: (plan) => plan.machines, mild: true,
  },
  release: {
    kind: "release", label: "Release", says: "What runs on these machines is lost, and they go to whoever asks next.",
    fields: () => h("label.wide", h("input", { type: "checkbox", name: "erase" }), " Erase the disks too"),
    request: (target, { erase }) => ({ ...aim(target), erase: erase && true }), stops: (plan) => plan.machines, bind: approving,
  },
  cancel: {
    kind: "cancel", label: "Cancel", confirm: "Cancel the intent", says: "Machines that it has taken are released, even if they already run. Others stay as they are now.",
    request: ({ intent }) => ({ intent }),
    // A rollout gives back only the members that it adds.
    stops: (_, { intent }) => live.picture.intents.get(intent)?.machines.filter(({ system_id, action = "add" }) => system_id && action === "add") ?? [],
  },
  drain: {
    kind: "resume", label: "Resume", title: (target) => `Is ${nameOf(target)} drained?`, confirm: "Resume, and wipe it", says: "The rollout wipes it next.",
    request: ({ intent, machine }) => ({ intent, ...aim({ machine }), gate: "drain" }),
    stops: (_, { machine }) => [{ system_id: machine, ...live.picture.machines.get(machine), wipes: true }],
  },
  ready: {
    kind: "resume", label: "Resume", title: (target) => `Is ${nameOf(target)} ready?`, says: "The rollout goes on to the next member.",
    request: ({ intent, machine }) => ({ intent, ...aim({ machine }), gate: "ready" }),
  },
};

export const titleOf = (name, target) => actions[name]?.title?.(target) ?? `${actions[name]?.label ?? ""} ${nameOf(target)}`.trim();

const reaches = (record) => !live.me.caller || record?.caller === live.me.caller;

// An offer has the actions that fit a record's state, and that the token's holder may send.
function offer(target, owner, names) {
  return { target, owner, names: names.filter((name) => name && reaches(owner) && live.me.kinds.includes(actions[name].kind)) };
}

function powerActions(machines) {
  const states = machines.filter(({ status }) => status === "deployed").map((machine) => machine.power_state);
  return [states.some((state) => state !== "on") && "on", ...(states.some((state) => state !== "off") ? ["cycle", "off"] : [])];
}

export function machineOffer(machine) {
  const { system_id, allocation, status, attention } = machine;
  const out = status === "broken" || status.includes("rescue") || attention?.some(({ reason }) => reason === "quarantined");
  return offer({ machine: system_id, allocation }, live.picture.allocations.get(allocation),
    [...(allocation ? powerActions([machine]) : []), out ? "in" : "out", allocation && !allocation.startsWith("auto-aside-") && "replace", allocation && "release"]);
}

export const lostOffer = (allocation, { system_id }) => offer({ machine: system_id, allocation: allocation.name }, allocation, ["replace"]);

export function allocationOffer(allocation) {
  const machines = allocation.machines.map((member) => live.picture.machines.get(member.system_id) ?? member);
  return offer({ allocation: allocation.name }, allocation, [allocation.expires_at && "renew", ...powerActions(machines), "release"]);
}

export const intentOffer = (intent) => offer({ intent: intent.id }, intent, [isOpen(intent) && intent.kind !== "cancel" && "cancel"]);
export const gateOffer = (intent, { system_id, gate }) => offer({ intent: intent.id, machine: system_id }, intent, [isOpen(intent) && gate]);

export function button(name, target, { text = actions[name].label, look = "", label } = {}) {
  return h(`button${look}`, { type: "button", "data-action": name, "data-target": JSON.stringify(target), "data-key": name, "aria-label": label }, text);
}

// buttons shows an offer in full, or says who could act.
export function buttons({ target, owner, names }) {
  if (names.length) return h(".controls", names.map((name) => button(name, target)));
  return owner && live.me.may_act && !reaches(owner) && h(".controls", muted(`Only ${owner.caller ? `${holder(owner)} or ` : ""}an operator can act on this.`));
}

// rowButtons shows a harmless action by itself, and has the rest chosen in a dialog.
export function rowButtons({ target, names }) {
  const alone = (name) => ["renew", "cancel", "drain", "ready"].includes(name);
  return [
    names.filter(alone).map((name) => button(name, target, { label: `${actions[name].label} ${nameOf(target)}` })),
    !names.every(alone) && button("choose", { ...target, names }, { text: "⋯", label: `Act on ${nameOf(target)}` }),
  ];
}

// getButton leads a reader who has no token to the form that asks for one.
export function getButton(stock) {
  const { may_act, kinds } = live.me;
  if (may_act && (!kinds.includes("deploy") || (stock && !mayTakeFrom(stock)))) return null;
  return button(may_act ? "get" : "sign-in", { allocation: stock?.name }, stock ? { text: "Get" } : { text: actions.get.label, look: ".primary" });
}
