// Numbers and times as text.

const LAMPORTS_PER_SOL = 1_000_000_000n;

/** Exact: no amount passes through a fraction. */
export function decimalSol(lamports) {
  const signed = BigInt(lamports);
  const size = signed < 0n ? -signed : signed;
  const fraction = String(size % LAMPORTS_PER_SOL).padStart(9, "0").replace(/0+$/, "");
  return `${signed < 0n ? "−" : ""}${size / LAMPORTS_PER_SOL}${fraction && "."}${fraction}`;
}

export const sol = (lamports) => `${decimalSol(lamports)} SOL`;

export const number = (value) => value.toLocaleString("en");

export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;

export const shortened = (text, ends = 6) => `${text.slice(0, ends)}…${text.slice(-ends)}`;

/** Its two largest units, as in "14m 05s". */
export function duration(seconds) {
  const whole = Math.max(Math.floor(seconds), 0);
  const counts = [whole / 86_400, (whole / 3600) % 24, (whole / 60) % 60, whole % 60].map(Math.floor);
  const first = counts.findIndex(Boolean);
  if (first < 0 || first === 3) return `${whole}s`;
  return `${counts[first]}${"dhms"[first]} ${String(counts[first + 1]).padStart(2, "0")}${"dhms"[first + 1]}`;
}

/** The same without a second unit of zero, for a period that does not tick. */
export const period = (seconds) => duration(seconds).replace(/ 00.$/, "");

export function fullTime(unixSeconds) {
  return new Date(Number(unixSeconds) * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
}

export function shortTime(unixSeconds) {
  const date = new Date(unixSeconds * 1000);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], isToday ? { timeStyle: "short" } : { dateStyle: "medium" });
}

/** For "2027-01-31", which is a day in the daemon's time zone and must not be shifted into the browser's. */
export function dayName(day) {
  return new Date(day).toLocaleDateString([], { month: "short", day: "numeric", timeZone: "UTC" });
}
