// Requests to the daemon, and the token that they need.

const token = takeToken();

/** The token leaves the address bar at once, so that it is in no bookmark, copied link or screenshot. */
function takeToken() {
  const given = new URLSearchParams(location.search).get("token");
  if (given !== null) history.replaceState(null, "", `/${location.hash}`);
  return given ?? localStorage.getItem("token") ?? "";
}

/** For a reload or a new tab. Only one that the daemon has accepted is kept, so a wrong link locks nobody out. */
export const keepToken = () => localStorage.setItem("token", token);

export class ApiError extends Error {
  constructor({ code, description, resolution }) {
    super(description);
    Object.assign(this, { code, resolution });
  }
}

/** Empty values are left out. */
export function queryString(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

async function request(path, parameters) {
  const headers = { Authorization: `Bearer ${encodeURIComponent(token)}` };
  const response = await fetch(`/api/${path}${queryString(parameters)}`, { headers }).catch(() => {
    throw new ApiError({ code: "unreachable", description: "The indexer does not answer." });
  });
  if (response.ok) return response;
  const unexplained = { error: { code: "failed", description: `The indexer failed with status ${response.status}.` } };
  throw new ApiError((await response.json().catch(() => unexplained)).error);
}

/** A double cannot hold every amount, so larger integers become BigInts. */
function exactly(_, value, { source = "" } = {}) {
  return typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value;
}

export function toJson(value, indent) {
  return JSON.stringify(value, (_, each) => (typeof each === "bigint" ? JSON.rawJSON(String(each)) : each), indent);
}

export async function get(path, parameters = {}) {
  return JSON.parse(await (await request(path, parameters)).text(), exactly);
}

export const messagePath = (id) => `messages/${encodeURIComponent(id)}`;

/** A plain link would put the token in the browser's list of downloads. The server makes the name harmless. */
export async function download(path, parameters) {
  const response = await request(path, parameters);
  const name = decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]);
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const openEvents = (of) => new EventSource(`/api/events${queryString({ of, token, brief: 1 })}`);
