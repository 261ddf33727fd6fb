// Times are shown in the browser's zone until it is switched to UTC.

import { h, redraw } from "./dom.js";

const KEY = "driftlog.zone";
const isUtc = () => localStorage.getItem(KEY) === "UTC";
const localZone = new Intl.DateTimeFormat().resolvedOptions().timeZone;
let utc = isUtc();

/** The IANA name of the zone that is shown. */
export const zoneName = () => (utc ? "UTC" : localZone);

/** How many minutes the zone is ahead of UTC at this time. @param {number} time */
const minutesAhead = (time) => (utc ? 0 : -Math.round(new Date(time).getTimezoneOffset()));

/** The time at which a clock in UTC shows what the zone's clocks show at `time`. @param {number} time */
export const toWall = (time) => time + minutesAhead(time) * 60_000;

/** The reverse of `toWall`. @param {number} wall */
export const fromWall = (wall) => wall - minutesAhead(wall - minutesAhead(wall) * 60_000) * 60_000;

/** `UTC` or an offset. Unlike a name such as `IST`, the commands read both. @param {number} time */
export function offsetName(time) {
  const minutes = minutesAhead(time);
  const digits = new Date(Math.abs(minutes) * 60_000).toISOString().slice(11, 16);
  return minutes ? `${minutes < 0 ? "-" : "+"}${digits}` : "UTC";
}

export function zoneToggle() {
  const onclick = () => {
    utc = !utc;
    if (utc) localStorage.setItem(KEY, "UTC");
    else localStorage.removeItem(KEY);
    redraw();
  };
  const title = `Times are in ${zoneName()}. Switch to ${utc ? localZone : "UTC"}`;
  return localZone !== "UTC" && h("button", { type: "button", onclick, title }, utc ? "UTC" : "Local");
}
