// Pieces that several pages share.
import { h } from "./dom.js";
import { byTone, count, date, duration, elapsed, naturally, number, tone, words } from "./format.js";

const pageSize = 100;
const soon = 3600 * 1000;

export function href(path, params = {}) {
  const query = new URLSearchParams(Object.entries(params).filter(([, value]) => value)).toString();
  return `#/${path}${query && `?${query}`}`;
}

export const recordHref = (kind, id) => href(`${kind}s/${encodeURIComponent(id)}`);
export const link = (kind, id, text) => id && h("a", { href: recordHref(kind, id) }, text || id);
export const muted = (...text) => h("span.muted", ...text);
export const mono = (text) => text && h("span.mono", text);
export const empty = (text) => h("p.empty", text);
export const badge = (status, shade = tone(status)) => h(`span.badge.${shade}`, words(status));
export const reasonBadge = ({ reason }) => badge(reason, ["unmatched", "drifted", "waiting"].includes(reason) ? "busy" : "bad");
export const tags = (names) => names?.length > 0 && h("span.tags", names.map((name) => h("span.tag", name)));
export const pairs = (values) => Object.entries(values ?? {}).map(([name, value]) => `${name}=${value}`);
export const holder = (allocation) => allocation.caller || allocation.by;
export const notice = (shade, title, ...detail) => h(`.notice.${shade}`, h("strong", title), ...detail);
export const ago = (time) => time && h("time", { datetime: time, title: date(time) }, `${duration(Math.max(1000, elapsed(time)))} ago`);

export function expiry({ expires_at, grace_until }) {
  if (!expires_at) return muted("Never");
  const time = grace_until ?? expires_at;
  const left = -elapsed(time);
  return h(left < soon ? "time.soon" : "time", { datetime: time, title: date(time) }, left > 0 ? `in ${duration(left)}` : "Expired");
}

export function heading(title, ...beside) {
  return h(".heading", h("h1", title), ...beside);
}

export function card(title, more, ...content) {
  return h("section.card", { "data-key": title }, title && h(".card-head", h("h2", title), more), ...content);
}

export const seeAll = (target, total) => total > 0 && h("a", { href: target, "data-key": "all" }, `All ${number(total)}`);

export function missing(kind, id, why) {
  return [heading(id), card("", null, empty(`The agent has no ${kind} by this name. ${why}`))];
}

// facts lists the [name, value] rows that have a value.
export function facts(...rows) {
  return h("dl.facts", rows.filter(([, value]) => value).map(([name, value]) => [h("dt", { "data-key": name }, name), h("dd", { "data-key": name }, value)]));
}

export function problem(error, shade = "bad") {
  return error && notice(shade, words(error.code), h("span", error.message), error.hint && muted(error.hint));
}

// table takes its columns as {heading: cell}. A phone shows the first, the actions, and those that are named in main.
export function table(items, columns, ...main) {
  const names = Object.keys(columns);
  const kind = (name) => (name === "Actions" ? ".actions" : name === names[0] || main.includes(name) ? "" : ".more");
  return h(".scroll", h("table",
    h("thead", h("tr", names.map((name) => h(`th${kind(name)}`, { scope: "col" }, h("span", name))))),
    h("tbody", items.map((item) => h("tr", { "data-key": item.key ?? item.system_id ?? item.id ?? item.name },
      names.map((name) => h(`td${kind(name)}`, columns[name](item))))))));
}

// menu takes its options as [value, text].
export function menu(name, options, chosen, label) {
  return h("select", { name, "data-key": name, "aria-label": label }, options.map(([value, text]) => (
    h("option", { value, "data-key": value, selected: value === chosen }, text))));
}

export const valuesOf = (items, value) => [...new Set(items.flatMap(value))].filter(Boolean).sort(naturally);

// paged draws one page of items, so that a page costs the same whatever the fleet's size.
export function paged(items, route, noun, draw) {
  if (!items.length) return empty(`No ${noun}s${Object.keys(route.params).length ? " match" : ""}.`);
  const last = Math.ceil(items.length / pageSize);
  const page = Math.min(last, Math.max(1, parseInt(route.params.page, 10) || 1));
  const start = (page - 1) * pageSize;
  const shown = items.slice(start, start + pageSize);
  const turn = (text, to) => h("a.button", { "data-key": text, href: to >= 1 && to <= last && href(route.path, { ...route.params, page: to }) }, text);
  return [draw(shown), last > 1 && h(".pager",
    muted(`${number(start + 1)} to ${number(start + shown.length)} of ${count(items.length, noun)}`),
    turn("Previous", page - 1), turn("Next", page + 1))];
}

// filteredList is a page with a menu for each of the fields, and the items that pass them. A field may have several values.
export function filteredList(route, { noun, items, fields, draw, action, above }) {
  const menus = Object.entries(fields).map(([name, value]) => {
    const chosen = route.params[name] ?? "";
    const label = ["status", "state", "kind", "use"].includes(name) ? words : String;
    const values = valuesOf([...items.map(value), chosen], (one) => one);
    return menu(name, [["", name === "by" ? "By anyone" : `Any ${name}`], ...values.map((one) => [one, label(one)])], chosen, words(name));
  });
  const tests = Object.entries(fields).filter(([name]) => route.params[name]);
  const passing = items.filter((item) => tests.every(([name, value]) => [value(item)].flat().includes(route.params[name])));
  return [
    heading(`${words(noun)}s`, muted(number(passing.length), tests.length > 0 && ` of ${number(items.length)}`), h(".controls", menus, action)),
    above,
    card("", null, paged(passing, route, noun, draw)),
  ];
}

export const byStatus = (machines) => [...Map.groupBy(machines, (machine) => machine.status)].sort(([a], [b]) => byTone(a, b));

// statusBar shows machines by status. With a filter, each part leads to its machines.
export function statusBar(machines, filter) {
  return h(".bar", byStatus(machines).map(([status, members]) => {
    const label = `${words(status)}: ${number(members.length)}`;
    return h(`${filter ? "a" : "span"}.${tone(status)}`, {
      style: `flex-grow: ${members.length}`, title: label, "aria-label": filter && label, href: filter && href("machines", { ...filter, status }),
    });
  }));
}
