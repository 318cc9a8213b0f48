// Words for numbers, times and states.

const numbers = new Intl.NumberFormat("en");
const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const number = (value) => numbers.format(value);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const words = (name) => (name || "unknown").replaceAll("_", " ").replace(/^maas\b|^./, (start) => start.toUpperCase());
export const date = (time) => dates.format(Date.parse(time));
export const naturally = new Intl.Collator("en", { numeric: true }).compare;

const units = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

// lengthOf reads one of the API's durations, such as 1h30m, as milliseconds.
export const lengthOf = (text) => units.reduce((sum, [unit, seconds]) => sum + 1000 * seconds * (text.match(`([\\d.]+)${unit}(?!s)`)?.[1] ?? 0), 0);

export function duration(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  if (milliseconds > 0 && milliseconds < 950) return `${(milliseconds / 1000).toFixed(1)}s`;
  const first = units.findIndex(([, length]) => seconds >= length);
  if (first < 0 || first === units.length - 1) return `${seconds}s`;
  const [[major, majorLength], [minor, minorLength]] = units.slice(first);
  const rest = Math.floor((seconds % majorLength) / minorLength);
  return `${Math.floor(seconds / majorLength)}${major}${rest ? ` ${rest}${minor}` : ""}`;
}

// Leases run out by the agent's clock, whatever the browser's says.
let clockOffset = Date.now() - performance.now();
export const setClock = (time) => (clockOffset = Date.parse(time) - performance.now());
export const now = () => performance.now() + clockOffset;

// elapsed runs until now if there is no end yet.
export const elapsed = (start, end) => (end ? Date.parse(end) : now()) - Date.parse(start);

export const memory = (mebibytes) => (mebibytes ? `${number(Math.round(mebibytes / 102.4) / 10)} GiB` : "");
export const diskSize = (bytes) => (bytes >= 1e12 ? `${number(Math.round(bytes / 1e10) / 100)} TB` : `${number(Math.round(bytes / 1e9))} GB`);
export const speed = (megabits) => (!megabits ? "" : megabits >= 1000 ? `${megabits / 1000} Gbit/s` : `${megabits} Mbit/s`);

// A tone is a colour with a meaning. Bars and legends list them in this order.
const members = {
  used: ["deployed"],
  held: ["allocated", "reserved"],
  good: ["ready", "succeeded"],
  busy: ["commissioning", "testing", "deploying", "releasing", "disk_erasing", "running"],
  idle: [],
  bad: ["broken", "missing", "rejected"],
};
const tones = Object.keys(members);

export function tone(status = "") {
  return status.startsWith("failed") ? "bad" : (tones.find((name) => members[name].includes(status)) ?? "idle");
}

export const byTone = (a, b) => tones.indexOf(tone(a)) - tones.indexOf(tone(b)) || naturally(a, b);
