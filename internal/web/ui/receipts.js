// Receipts follow the intents that this tab has sent, until their outcome has been seen.
import { byId, h, show } from "./dom.js";
import { elapsed } from "./format.js";
import { live } from "./live.js";
import { badge, link, muted } from "./parts.js";

// A success is shown for this long. A failure stays until it is closed.
const successShown = 6000;

const receipts = new Map();

export function addReceipt(intent, title) {
  receipts.set(intent.id, { intent, title });
  drawReceipts();
}

export const closeReceipt = (id) => receipts.delete(id);

export function drawReceipts() {
  if (!live.me.may_act) receipts.clear();
  show(byId("receipts"), [...receipts].map(([id, { intent, title }]) => {
    const { state, ended_at, error, message } = live.picture.intents.get(id) ?? intent;
    if (state === "succeeded" && elapsed(ended_at) > successShown) receipts.delete(id);
    return h(".card", { "data-key": id }, link("intent", id, title), badge(state),
      h("button", { "data-action": "close-receipt", "data-target": id, "aria-label": "Close" }, "×"), muted(error?.message ?? message));
  }));
}
