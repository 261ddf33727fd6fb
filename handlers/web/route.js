// Everything that selects what is shown lives in the URL's hash, so that any view can be linked.

import { flush, redraw } from "./dom.js";

/** @param {string} part */
function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/** @param {string} hash */
function parse(hash) {
  const [path = "", ...query] = hash.slice(1).split("?");
  /** @type {Record<string, string | undefined>} */
  const params = Object.fromEntries(new URLSearchParams(query.join("?")));
  return { path: path.split("/").filter(Boolean).map(decode), params };
}

export let route = parse(location.hash);

/** @param {Params} params Empty ones are left out. */
export function query(params) {
  const given = Object.entries(params).filter(([, value]) => value || value === 0);
  const text = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return text && `?${text.replaceAll("%3A", ":")}`;
}

/** @param {string[]} path @param {Params} [params] */
export const href = (path, params = {}) => `#/${path.map(encodeURIComponent).join("/")}${query(params)}`;

/** This view with some parameters changed. @param {Params} params */
export const here = (params) => href(route.path, { ...route.params, ...params });

/** The timer that will write the route to the URL, or 0 if the URL is current. */
let unwritten = 0;

function write() {
  clearTimeout(unwritten);
  if (unwritten) history.replaceState(null, "", here({}));
  unwritten = 0;
}

/** Changes parameters without a new entry in the browser's history. @param {Params} params */
export function adjust(params) {
  route = parse(here(params));
  // Browsers refuse a URL that changes as fast as a slider moves.
  unwritten ||= setTimeout(write, 150);
  redraw();
}

/** Changes parameters so that Back undoes it. @param {Params} params */
export function go(params) {
  write();
  history.pushState(null, "", here(params));
  route = parse(location.hash);
  redraw();
}

addEventListener("click", write, true);
addEventListener("hashchange", () => {
  clearTimeout(unwritten);
  unwritten = 0;
  const before = href(route.path);
  route = parse(location.hash);
  flush();
  if (href(route.path) === before) return;
  scrollTo(0, 0);
  if (document.activeElement === document.body) document.querySelector("main")?.focus({ preventScroll: true });
});
