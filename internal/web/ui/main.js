// Routes, the frame round the pages, and when to draw.
import { allocationPage, allocationsPage } from "./allocations.js";
import { attentionPage, concernsOf, dismiss, restore } from "./concerns.js";
import { drawDialog, openDialog } from "./dialog.js";
import { byId, h, show } from "./dom.js";
import { duration, now, number } from "./format.js";
import { intentPage, intentsPage } from "./intents.js";
import { live } from "./live.js";
import { machinePage, machinesPage } from "./machines.js";
import { overviewPage } from "./overview.js";
import { empty, href, notice } from "./parts.js";
import { closeReceipt, drawReceipts } from "./receipts.js";
import { searchPage } from "./search.js";
import { usagePage } from "./usage.js";

// However fast events come, the page is drawn no more often than this.
const drawInterval = 250;

const sections = new Map([
  ["", { title: "Overview", list: overviewPage }],
  ["machines", { title: "Machines", list: machinesPage, one: machinePage }],
  ["allocations", { title: "Allocations", list: allocationsPage, one: allocationPage }],
  ["intents", { title: "Intents", list: intentsPage, one: intentPage }],
  ["usage", { title: "Usage", list: usagePage }],
  ["attention", { title: "Needs a person", list: attentionPage }],
  ["search", { list: searchPage }],
]);

// signingIn has the form shown to a local reader, whom the agent does not ask for a token.
let signingIn = false;

function currentRoute() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const [section, id = ""] = path.split("/");
  const params = Object.fromEntries(new URLSearchParams(query));
  try {
    return { path, section: sections.has(section) ? section : "", id: decodeURIComponent(id), params };
  } catch {
    return { path: "", section: "", id: "", params };
  }
}

function banners({ state, problem, health, picture, complete, heardAt }) {
  const age = (since) => since > 0 && h("span", { "aria-live": "off" }, `This picture is ${duration(now() - since)} old.`);
  if (state === "offline") return notice("bad", picture ? "Out of touch" : "Cannot read from the agent", picture && age(heardAt), h("span", problem.message));
  if (!health) return null;
  const polled = age(Date.parse(health.last_poll));
  const down = health.leader && !health.maas_reachable;
  return [
    down ? notice("bad", "MAAS does not answer", polled, h("span", health.message))
      : !health.ready ? notice("bad", "The agent is not ready", h("span", health.message))
        : health.maas_slow && notice("busy", "MAAS is slow or silent", polled),
    !complete && notice("busy", "Still learning the fleet", h("span", "Some machines are not shown yet.")),
  ];
}

function linkBadge({ state, health }) {
  const [shade, word] = state === "live" && (!health.ready || health.maas_slow) ? ["busy", "Behind"]
    : { loading: ["idle", "Loading"], live: ["good", "Live"], offline: ["bad", "Reconnecting"], locked: ["idle", "Locked"] }[state];
  const about = health && [health.agent, health.version, health.leader ? "leader" : "standby", health.maas_version && `MAAS ${health.maas_version}`];
  return h(`span.badge.${shade}`, { title: about?.filter(Boolean).join(", ") }, word);
}

function draw() {
  const route = currentRoute();
  const { picture, health, state, me } = live;
  const concerns = picture && concernsOf(picture).open.length;
  const section = sections.get(route.section);

  show(byId("site"), health?.site);
  show(byId("nav"), [...sections].filter(([, { title }]) => title).map(([name, { title }]) => (
    h("a", { href: href(name), "aria-current": name === route.section && "page" }, title,
      name === "attention" && concerns > 0 && h("span.count", number(concerns))))));
  show(byId("link"), linkBadge(live));
  show(byId("me"), me.may_act ? [h("strong", me.name), h("button", { "data-action": "sign-out" }, "Sign out")]
    : picture && h("button", { "data-action": "sign-in" }, "Sign in"));
  show(byId("banners"), banners(live));
  drawLogin();
  drawDialog();
  drawReceipts();

  const page = (route.id && section.one) || section.list;
  show(byId("page"), byId("login").hidden && (picture ? page(picture, route) : state === "loading" && empty("Loading…")));
  const title = document.querySelector("#page h1")?.textContent;
  document.title = [title, health?.site, "maas-agent"].filter(Boolean).join(" · ");
}

function drawLogin() {
  const locked = live.state === "locked";
  signingIn &&= !live.me.may_act;
  const appearing = (locked || signingIn) && byId("login").hidden;
  byId("login").hidden = !locked && !signingIn;
  byId("just-look").hidden = !signingIn;
  // Merely having no token yet is not an error.
  show(byId("login-error"), locked && (live.problem.status === 403 ? live.problem.message : live.token && "The agent does not know that token."));
  if (appearing) byId("token").focus();
}

let pending = null;

function drawSoon() {
  pending ??= setTimeout(() => {
    pending = null;
    draw();
  }, drawInterval);
}

function navigated() {
  // A browser sends a link's fragment to no server. The token is taken out of the address at once.
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token && /^[ -~]+$/.test(token)) {
    history.replaceState(null, "", href(""));
    live.signIn(token);
  }
  const route = currentRoute();
  byId("search").value = route.section === "search" ? (route.params.q ?? "") : "";
  draw();
  scrollTo(0, 0);
  if (document.activeElement === document.body) byId("page").focus({ preventScroll: true });
}

function setTheme(theme) {
  if (theme) document.documentElement.dataset.theme = theme;
}

setTheme(localStorage.getItem("theme"));
navigated();
live.start(drawSoon);
addEventListener("hashchange", navigated);
// Elapsed times and expiries move on without any event.
setInterval(() => document.hidden || drawSoon(), 1000);

byId("search").addEventListener("input", ({ target }) => {
  // One history entry stands for a whole search.
  const move = currentRoute().section === "search" ? "replaceState" : "pushState";
  history[move](null, "", href(target.value ? "search" : "", { q: target.value }));
  drawSoon();
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.closest("input, select, dialog")) return;
  event.preventDefault();
  byId("search").focus();
});

// Any other button that has an action opens its dialog.
const commands = new Map([
  ["sign-in", () => (signingIn = true)],
  ["sign-out", () => {
    signingIn = false;
    live.signIn("");
  }],
  ["dismiss", dismiss],
  ["restore", restore],
  ["close-receipt", closeReceipt],
]);

addEventListener("click", (event) => {
  const { action, target } = event.target.closest("[data-action]")?.dataset ?? {};
  // The second half of a double click may land on a button that the first has put there.
  if (event.detail > 1 && event.target.closest("button:not(#theme)")) return event.preventDefault();
  if (!action) return;
  if (commands.has(action)) commands.get(action)(target);
  else openDialog(action, JSON.parse(target));
  draw();
});

byId("page").addEventListener("change", ({ target }) => {
  const { path, params } = currentRoute();
  location.hash = href(path, { ...params, [target.name]: target.value, page: "" });
});

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  live.signIn(byId("token").value.trim());
  event.target.reset();
});

byId("theme").addEventListener("click", () => {
  const shown = document.documentElement.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  localStorage.setItem("theme", shown === "dark" ? "light" : "dark");
  setTheme(localStorage.getItem("theme"));
});
