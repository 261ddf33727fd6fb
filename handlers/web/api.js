// Talks to the server, and keeps what the views have asked for up to date.

import { redraw } from "./dom.js";
import { query } from "./route.js";

const POLL_MS = 1000;
/** An answer that changes with time alone is fetched again after this many polls. */
const TICK_POLLS = 3;
/** An open page must not keep the daemon busy, so a refresh waits this many times as long as the last one took. */
const REST_FACTOR = 3;
const TOKEN = "driftlog.token";
const storedToken = () => sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN);

export const server = {
  /** @type {Head | undefined} */
  head: undefined,
  /** Why the last poll failed, or empty. */
  lost: "",
  /** When it last answered a poll. */
  heard: 0,
  locked: false,
  refusedToken: false,
};

let skew = 0;
let polls = 0;

/** The server's time, since a browser's clock can be wrong by more than a short range is long. */
export const clock = () => Date.now() + skew;

/** The present of what is shown. It stands still while the server is lost. */
export const now = () => (server.lost && server.heard) || clock();

/** While no daemon runs, what has not ended is timed to the last record. @param {string} from @param {string | null} [to] */
export function elapsed(from, to) {
  const end = to ?? (server.head?.running ? undefined : server.head?.time);
  return (end ? Date.parse(end) : now()) - Date.parse(from);
}

/** @param {string} path @param {Params} params @param {number} [timeout] */
export async function get(path, params, timeout = 60_000) {
  const token = storedToken();
  const response = await fetch(`api/v1/${path}${query(params)}`, {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    cache: "no-store",
    signal: AbortSignal.timeout(timeout),
  });
  // A refused token is kept, because the server that it belongs to may come back.
  if (response.status === 401 && token === storedToken()) {
    Object.assign(server, { locked: true, refusedToken: Boolean(token) });
  }
  // The header has whole seconds, so a small difference says nothing.
  const ahead = Date.parse(response.headers.get("Date") ?? "") - Date.now();
  if (path === "head") skew = Math.abs(ahead) > 5000 ? ahead : 0;
  if (response.ok) return response.json();
  const body = await response.json().catch(() => ({}));
  throw new Error(body.error ?? `the server answered ${response.status}`);
}

/** @param {unknown} error */
export const explain = (error) => (error instanceof Error ? error.message : String(error));

async function poll() {
  try {
    server.head = await get("head", {}, 5000);
    Object.assign(server, { lost: "", heard: clock(), locked: false, refusedToken: false });
    polls += 1;
  } catch (error) {
    server.lost = server.locked ? "" : explain(error);
  }
  redraw();
}

export async function watch() {
  for (;;) {
    if (!(document.hidden && server.head)) await poll();
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

/** @param {string} token @param {Storage} [storage] By default it is kept for this tab only. */
export function unlock(token, storage = sessionStorage) {
  sessionStorage.removeItem(TOKEN);
  storage.setItem(TOKEN, token);
  Object.assign(server, { locked: false, head: undefined });
  slots.clear();
  poll();
}

/** @param {string | undefined} moment */
const isPast = (moment = "") =>
  /^\d+$/.test(moment) || (moment.includes("T") && Date.parse(moment) < Date.parse(server.head?.time ?? ""));

/** @type {Map<string, Partial<Loaded<any> & { request: string, edition: string, busy: boolean, used: boolean, restsUntil: number }>>} */
const slots = new Map();

/**
 * The latest answer, for a view to draw. It is fetched again when the request or the log changes. Each `name` has
 * one request in flight and keeps its last answer meanwhile, so dragging a slider neither floods nor flickers.
 * `ticks` is for an answer that changes with time alone. One that goes `upTo` a moment in the past never changes.
 * @template {keyof Api.Answers} Path
 * @param {string} name @param {Path} path @param {Params} [params] @param {{ ticks?: boolean, upTo?: string }} [options]
 * @returns {Loaded<(Api.Answers & { status: Status })[Path]>}
 */
export function load(name, path, params = {}, { ticks = false, upTo } = {}) {
  const slot = slots.get(name) ?? {};
  slots.set(name, slot);
  slot.used = true;
  const request = path + query(params);
  const tick = Math.floor(polls / TICK_POLLS);
  const log = isPast(upTo) ? "past" : `${server.head?.seq} ${server.head?.running}`;
  const edition = `${log} ${ticks || slot.error ? tick : ""}`;
  const began = performance.now();
  const outdated = slot.edition !== edition && began >= (slot.restsUntil ?? 0);
  if (!slot.busy && !server.lost && (slot.request !== request || outdated)) {
    Object.assign(slot, { busy: true, edition });
    get(path, params)
      .then(
        (data) => Object.assign(slot, { data, error: undefined }),
        (error) => Object.assign(slot, { error: explain(error) }, slot.request !== request && { data: undefined }),
      )
      .then(() => {
        const ended = performance.now();
        Object.assign(slot, { busy: false, request, restsUntil: ended + REST_FACTOR * (ended - began) });
        redraw();
      });
  }
  return { data: slot.data, error: slot.error, stale: slot.request !== request };
}

/** Forgets the answers that no view has used since the last call. */
export function sweep() {
  for (const [name, slot] of slots) {
    if (!slot.used) slots.delete(name);
    slot.used = false;
  }
}

export const loadStatus = () => load("status", "status", {}, { ticks: true });

/** A name comes from the URL, and could be `constructor`. @param {Api.Overview | undefined} status @param {string} name */
export const clusterIn = (status, name) =>
  Object.hasOwn(status?.clusters ?? {}, name) ? status?.clusters[name] : undefined;

/** The newest records that match. @param {string} name @param {Params} params */
export const loadLatest = (name, params) => load(`${name} ${params.cluster}`, "history", { last: true, ...params });
