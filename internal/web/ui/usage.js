// Who held machines, and who waited for them.
import { h } from "./dom.js";
import { live } from "./live.js";
import { card, empty, heading, menu, muted, notice, paged, table, valuesOf } from "./parts.js";

// Further groups share one colour.
const mostSeries = 6;
const mostDates = 6;

const measures = new Map([["machine_hours", "Machine-hours"], ["waiting_hours", "Hours of waiting"]]);
const hours = new Intl.NumberFormat("en", { maximumSignificantDigits: 2, maximumFractionDigits: 0, roundingPriority: "morePrecision" }).format;
const days = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });

export function usagePage(picture, route) {
  const { since = "30d", label = "" } = route.params;
  const measure = measures.has(route.params.measure) ? route.params.measure : "machine_hours";
  const labels = valuesOf([...picture.allocations.values(), ...picture.intents.values(), { labels: { [label]: "" } }], (record) => Object.keys(record.labels ?? {}));
  const { value: usage, error } = live.lookUp(`v1/usage?${new URLSearchParams({ since, ...(label && { label }) })}`, 30000);
  const groups = usage?.items.map((group, i) => ({ ...group, name: group.name || `No ${label}`, shade: i < mostSeries ? `series-${i}` : "idle" }));
  return [
    heading("Usage", usage && muted(`${hours(usage.machine_hours)} machine-hours, and ${hours(usage.waiting_hours)} hours of waiting`), h(".controls",
      menu("measure", [...measures], measure, "Measure"),
      menu("label", [["", "By caller"], ...labels.map((name) => [name, `By label ${name}`])], label, "Group"),
      menu("since", [7, 30, 90, 365].map((length) => [`${length}d`, `Last ${length} days`]), since, "Period"))),
    error && notice("bad", "Cannot read the usage", h("span", error.message)),
    !usage ? !error && empty("Loading…") : !groups.length ? card("", null, empty("No machine was held in this time.")) : [
      card(`${measures.get(measure)} each day`, muted("UTC"), chart(usage.days, groups.slice(0, mostSeries), measure)),
      card("", null, paged(groups, route, "group", (shown) => table(shown, {
        [label ? `Label ${label}` : "Caller"]: ({ name, shade }) => h(".legend", h(`span.${shade}`, h("strong", name))),
        "Machine-hours": (group) => hours(group.machine_hours),
        Share: ({ machine_hours, shade }) => {
          const share = Math.round((100 * machine_hours) / (usage.machine_hours || 1));
          return h(".progress", h(".bar.meter", h(`span.${shade}`, { style: `flex: 0 0 ${share}%` })), muted(`${share}%`));
        },
        "Hours of waiting": (group) => hours(group.waiting_hours),
      }, "Machine-hours", "Hours of waiting"))),
    ],
  ];
}

// ceiling is a round number at or above the value.
function ceiling(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value || 1));
  return magnitude * [1, 2, 3, 4, 6, 8, 10].find((step) => step * magnitude >= value);
}

function chart(totals, series, measure) {
  const top = ceiling(Math.max(...totals.map((day) => day[measure])));
  const dateEvery = Math.ceil(totals.length / mostDates);
  const column = (day, i) => {
    const parts = series.map(({ name, shade, days: own }) => ({ name, shade, value: own?.[i][measure] ?? 0 }));
    parts.push({ name: "Others", shade: "idle", value: parts.reduce((rest, { value }) => rest - value, day[measure]) });
    const shown = parts.filter(({ value }) => value > top / 1000);
    const date = days.format(Date.parse(day.date));
    return h(".day", { title: [date, ...shown.map(({ name, value }) => `${name}: ${hours(value)}`)].join("\n") },
      shown.map(({ shade, value }) => h(`span.${shade}`, { style: `height: ${(100 * value) / top}%` })), i % dateEvery === Math.floor(dateEvery / 2) && h("time", date));
  };
  return h(".chart", { role: "img", "aria-label": "A column for each day. The table below has the totals." },
    h(".axis", [top, top / 2, 0].map((value) => h("span", hours(value)))), h(".days", totals.map(column)));
}
