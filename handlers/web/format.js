// Times, durations and names as people read them. Every time names its zone, in a form that the commands read.

import { offsetName, toWall } from "./zone.js";

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** @param {string | number} time */
export const iso = (time) => new Date(time).toISOString();

/** @param {string | number} time @param {boolean} [exact] With milliseconds. */
export function stamp(time, exact) {
  const moment = new Date(time).getTime();
  const wall = iso(toWall(moment)).slice(0, exact ? 23 : 19);
  return `${wall.replace("T", " ")} ${offsetName(moment)}`;
}

const UTC_TIME = /(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(\.\d+)?(?:Z| UTC)/g;

/** The engine writes the times in its sentences in UTC. @param {string} text */
export const withShownTimes = (text) =>
  text.replace(UTC_TIME, (found, day, clock, fraction = "") => {
    const time = Date.parse(`${day}T${clock}${fraction}Z`);
    return Number.isNaN(time) ? found : stamp(time, Boolean(fraction));
  });

/** A sentence for a place that has no markup, such as a tooltip. @param {string} text */
export const unmarked = (text) => withShownTimes(text).replace(/`([^`]+)`/g, "$1");

/** @param {number} ms */
export function duration(ms) {
  if (ms < SECOND) return `${Math.max(0, Math.round(ms))}ms`;
  if (ms < 10 * SECOND) return `${(ms / SECOND).toFixed(1)}s`;
  if (ms < MINUTE) return `${Math.floor(ms / SECOND)}s`;
  /** @type {(big: number, unit: string, small: number, subunit: string) => string} */
  const two = (big, unit, small, subunit) => {
    const rest = Math.floor((ms % big) / small);
    return `${Math.floor(ms / big)}${unit}${rest ? ` ${rest}${subunit}` : ""}`;
  };
  if (ms < HOUR) return two(MINUTE, "m", SECOND, "s");
  return ms < DAY ? two(HOUR, "h", MINUTE, "m") : two(DAY, "d", HOUR, "h");
}

/** `notReady` as "not ready". @param {string} name */
export const words = (name) => name.replace(/([a-z])([A-Z])/g, "$1 $2").toLowerCase();

/** @param {number} n @param {string} noun */
export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

/** Any JSON value on one line. @param {unknown} value @returns {string} */
export function plain(value) {
  if (value == null) return "–";
  if (typeof value !== "object") return String(value);
  const parts = Array.isArray(value) ? value.map(plain) : Object.entries(value).map(([k, v]) => `${k}: ${plain(v)}`);
  return parts.join(", ") || "–";
}

/** Puts worker-2 before worker-10, and v1.9 before v1.12. */
export const natural = new Intl.Collator("en", { numeric: true }).compare;

/** Control planes come first. @type {<Node extends { name: string, role: Api.Role }>(a: Node, b: Node) => number} */
export const byRoleAndName = (a, b) =>
  Number(a.role === "worker") - Number(b.role === "worker") || natural(a.name, b.name);

/** Tests whether some texts together have every word of a filter. @param {string | undefined} filter */
export function matcher(filter = "") {
  const terms = filter.toLowerCase().split(/\s+/).filter(Boolean);
  return (/** @type {unknown[]} */ ...texts) => terms.every((term) => texts.join(" ").toLowerCase().includes(term));
}
