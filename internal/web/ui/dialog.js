// The dialog in which an action is planned and sent.
import { actions, button, titleOf } from "./actions.js";
import { byId, h, show } from "./dom.js";
import { words } from "./format.js";
import { live } from "./live.js";
import { badge, holder, mono, muted, notice, problem, recordHref } from "./parts.js";
import { addReceipt } from "./receipts.js";

// A plan may cost MAAS a read, so it waits for a pause in the typing.
const typingPause = 400;

const dialog = byId("dialog");
let draft = null;

// crypto.randomUUID would need HTTPS.
const newID = (kind) => `${kind}-${Array.from(crypto.getRandomValues(new Uint8Array(10)), (byte) => (byte % 36).toString(36)).join("")}`;
const sentence = (text) => `${text.replace(/^(this|it|intent|allocation)\b/, words)}.`;
const title = (text) => h("h2", { id: "dialog-title" }, text);
const closeButton = (autofocus) => h("button", { type: "submit", formmethod: "dialog", formnovalidate: true, autofocus }, "Close");

// A Draft has one id for as long as its dialog is open, so sending it again does no second job.
class Draft {
  // planned has the plan for the form as it stands, or the failure to get one.
  #planned = null;
  #timer;
  // digest is that of the first plan shown. Later ones are held to it too, until the person asks for a new one.
  #digest;
  // sent is the request that may have been stored, and so can no longer be edited.
  #sent = null;
  #sending = false;
  #failure = null;
  #fields;
  #outcome = h(".plan", { role: "status" });
  #confirm;

  constructor(name, target) {
    const action = actions[name];
    Object.assign(this, { action, target, id: newID(action.kind), title: titleOf(name, target) });
    this.#fields = h("fieldset", action.fields?.(target, this.id));
    this.#confirm = h(`button.${action.stops && !action.mild ? "danger" : "primary"}`, { type: "submit" });
    this.form = h("form", title(this.title), action.says && h("p.muted", action.says), this.#fields, this.#outcome,
      h(".controls", this.#confirm, closeButton(Boolean(action.stops) && !this.#fields.querySelector("[required]"))));
    this.form.addEventListener("input", ({ target: { name: field } }) => field === "reason" || this.#plan(typingPause));
    this.form.addEventListener("click", ({ target: { name: field } }) => {
      if (field !== "again") return;
      this.#digest = undefined;
      this.#plan(0);
    });
    this.form.addEventListener("submit", (event) => {
      if (event.submitter?.formMethod === "dialog") return;
      event.preventDefault();
      this.#send();
    });
    this.#plan(0);
  }

  get #request() {
    const values = Object.fromEntries([...new FormData(this.form)].map(([name, value]) => [name, value.trim() || undefined]));
    return { id: this.id, kind: this.action.kind, plan_digest: this.#digest, ...this.action.request(this.target, values) };
  }

  #plan(delay) {
    clearTimeout(this.#timer);
    const planned = (this.#planned = {});
    this.#failure = null;
    this.#timer = setTimeout(async () => {
      await live.post("v1/plan", this.#request).then((plan) => (planned.plan = plan), (failure) => (planned.failure = failure));
      if (planned === this.#planned) this.#digest ??= planned.plan?.digest;
      this.draw();
    }, delay);
    this.draw();
  }

  // A plan that must wait its turn names no machines, and so shows nothing that could be agreed to.
  get #waits() {
    return this.#planned.plan?.message?.startsWith("it would be queued: ") ?? false;
  }

  get #refused() {
    const { plan, failure } = this.#planned;
    return plan?.error ? plan.error.code !== "needs_approval" : failure?.status < 500;
  }

  get #shown() {
    const { plan } = this.#planned;
    if (!plan || this.#waits || this.#refused) return null;
    return this.action.stops?.(plan, this.target) ?? plan.machines;
  }

  get #maySend() {
    return !this.#sending && Boolean(this.#sent ?? (this.action.stops ? this.#shown : !this.#refused));
  }

  async #send() {
    if (!this.#maySend) return;
    const again = this.#sent;
    this.#sent ??= { ...this.#request, ...this.action.bind?.(this.#shown, this.#planned.plan) };
    this.#sending = true;
    this.draw();
    // An intent that is rejected once stored comes back as its record.
    const intent = await live.post("v1/intents", this.#sent).catch((failure) => (this.#failure = failure).body);
    this.#sending = false;
    if (!intent?.id) {
      if (this.#failure.status < 500 && !again) this.#sent = null;
      return this.draw();
    }
    if (draft === this) dialog.close();
    if (draft === this && this.action === actions.get) location.hash = recordHref("intent", intent.id);
    else addReceipt(intent, this.title);
  }

  draw() {
    const { plan, failure } = this.#planned;
    const refusal = (error) => (error.body?.error ? problem(error.body.error) : notice("bad", "No answer", h("span", error.message)));
    const shown = this.#shown;
    const held = shown && this.#digest && live.picture?.allocations.get(plan.allocation);
    const successor = shown && this.action === actions.replace && plan.machines.find(({ system_id }) => system_id !== this.target.machine);
    show(this.#outcome,
      !plan && !failure && muted("Working out the plan…"),
      failure && refusal(failure),
      plan?.error && (this.#refused ? problem(plan.error) : notice("busy", "Needs your approval", h("span", sentence(plan.error.message)),
        successor && !shown[0].stops && h("span", "Make sure that it is off or unplugged."))),
      shown?.length > 0 && h(".field", h("span", "Plan"), h("ul.planned", shown.map(plannedMachine))),
      held && muted(`${held.name} is held by ${holder(held)}.`),
      successor && muted(`As things stand, ${successor.hostname} would take over.`),
      plan?.message && h("p", sentence(plan.message)),
      !this.#sent && (failure || this.#refused || this.#waits) && h("button", { type: "button", name: "again" }, "Plan again"),
      this.#failure && !this.#sending && [refusal(this.#failure), this.#sent && muted(`Intent ${this.id} may have been stored. Sending it again is safe.`)]);
    // A disabled button would lose the focus.
    this.#confirm.ariaDisabled = !this.#maySend;
    this.#fields.disabled = Boolean(this.#sent);
    show(this.#confirm, this.#sending ? "Sending…" : this.#sent ? "Send again" : (this.action.confirm ?? this.action.label));
  }
}

function plannedMachine(machine) {
  const { hostname, system_id, status, wipes, stops, warm, changes, notes } = machine;
  return h("li", { "data-key": system_id },
    h(".tags", h("strong", hostname), muted(mono(system_id)),
      wipes ? badge("will be wiped", "bad") : stops ? badge("will lose power", "bad") : warm ? badge("from stock", "good") : status && badge(status)),
    changes?.map((change) => h("p.muted", `${words(change.what)}: ${change.old || "none"} → ${change.new || "none"}`)),
    notes?.map((note) => h("p.muted", note)));
}

// openDialog begins an action, or for "choose" lists those that the target names.
export function openDialog(name, { names, ...target }) {
  dialog.close();
  draft = name === "choose" ? null : new Draft(name, target);
  dialog.replaceChildren(draft?.form ?? h("form", title(titleOf(name, target)), h(".choices", names.map((one) => button(one, target))), h(".controls", closeButton())));
  dialog.showModal();
}

export function drawDialog() {
  if (!live.me.may_act) dialog.close();
  if (dialog.open) draft?.draw();
}
