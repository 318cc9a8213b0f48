// Routes, the frame round the pages, and when to draw.
import { allocationPage, allocationsPage } from "./allocations.js";
import { h, show } from "./dom.js";
import { number } from "./format.js";
import { intentPage, intentsPage } from "./intents.js";
import { Live } from "./live.js";
import { machinePage, machinesPage } from "./machines.js";
import { attentionPage, overviewPage } from "./overview.js";
import { empty, href } from "./parts.js";
import { searchPage } from "./search.js";

// However fast events come, the page is drawn no more often than this.
const drawInterval = 250;

const sections = new Map([
  ["", { title: "Overview", list: overviewPage }],
  ["machines", { title: "Machines", list: machinesPage, one: machinePage }],
  ["intents", { title: "Intents", list: intentsPage, one: intentPage }],
  ["allocations", { title: "Allocations", list: allocationsPage, one: allocationPage }],
  ["attention", { title: "Needs a person", list: attentionPage }],
  ["search", { list: searchPage }],
]);

const element = (id) => document.getElementById(id);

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

function banners({ state, problem, health, picture, complete }) {
  const banner = (shade, title, detail) => h(`.notice.${shade}`, h("strong", title), h("span", detail));
  if (state === "offline") return banner("bad", picture ? "Out of touch: this picture may be old" : "Cannot read from the agent", problem.message);
  if (!health) return null;
  return [
    !health.ready && banner("bad", "The agent is not ready", health.message),
    health.leader && !health.maas_reachable && banner("bad", "MAAS does not answer", health.message),
    !complete && banner("busy", "Still learning the fleet", "Some machines are not shown yet."),
  ];
}

function draw() {
  const route = currentRoute();
  const { picture, health, state } = live;
  const concerns = picture?.concerns.length;
  const section = sections.get(route.section);

  show(element("site"), health?.site);
  show(element("nav"), [...sections].filter(([, { title }]) => title).map(([name, { title }]) => (
    h("a", { href: href(name), "aria-current": name === route.section && "page" }, title,
      name === "attention" && concerns > 0 && h("span.count", number(concerns))))));
  const [shade, word] = { loading: ["idle", "Loading"], live: ["good", "Live"], offline: ["bad", "Reconnecting"], locked: ["idle", "Locked"] }[state];
  const about = health && [health.agent, health.version, health.leader ? "leader" : "standby", health.maas_version && `MAAS ${health.maas_version}`];
  show(element("link"), h(`span.badge.${shade}`, { title: about?.filter(Boolean).join(", ") }, word));
  show(element("banners"), banners(live));
  drawLogin();

  const page = (route.id && section.one) || section.list;
  show(element("page"), picture ? page(picture, route) : state === "loading" && empty("Loading…"));
  const title = document.querySelector("#page h1")?.textContent;
  document.title = [title, health?.site, "maas-agent"].filter(Boolean).join(" · ");
}

function drawLogin() {
  const locked = live.state === "locked";
  const appearing = locked && element("login").hidden;
  element("login").hidden = !locked;
  // Merely having no token yet is not an error.
  show(element("login-error"), locked && (live.problem.status === 403 ? live.problem.message : live.token && "The agent does not know that token."));
  if (appearing) element("token").focus();
}

let pending = null;

function drawSoon() {
  pending ??= setTimeout(() => {
    pending = null;
    draw();
  }, drawInterval);
}

function navigated() {
  const route = currentRoute();
  element("search").value = route.section === "search" ? (route.params.q ?? "") : "";
  draw();
  scrollTo(0, 0);
}

function setTheme(theme) {
  if (theme) document.documentElement.dataset.theme = theme;
}

const live = new Live(drawSoon);
setTheme(localStorage.getItem("theme"));
navigated();
addEventListener("hashchange", navigated);
// Elapsed times and expiries move on without any event.
setInterval(() => document.hidden || drawSoon(), 1000);

element("search").addEventListener("input", ({ target }) => {
  // One history entry stands for a whole search.
  const move = currentRoute().section === "search" ? "replaceState" : "pushState";
  history[move](null, "", href(target.value ? "search" : "", { q: target.value }));
  drawSoon();
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select")) return;
  event.preventDefault();
  element("search").focus();
});

element("page").addEventListener("change", ({ target }) => {
  const { path, params } = currentRoute();
  location.hash = href(path, { ...params, [target.name]: target.value, page: "" });
});

element("login").addEventListener("submit", (event) => {
  event.preventDefault();
  live.unlock(element("token").value.trim());
  event.target.reset();
});

element("theme").addEventListener("click", () => {
  const shown = document.documentElement.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  localStorage.setItem("theme", shown === "dark" ? "light" : "dark");
  setTheme(localStorage.getItem("theme"));
});
