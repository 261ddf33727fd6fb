// The time axis, from milliseconds to years.

import { DAY, HOUR, iso, MINUTE, SECOND } from "./format.js";
import { fromWall, toWall } from "./zone.js";

const STEPS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[1, 2, 5, 10, 15, 30].map((n) => n * SECOND),
  ...[1, 2, 5, 10, 15, 30].map((n) => n * MINUTE),
  ...[1, 2, 3, 6, 12].map((n) => n * HOUR),
  ...[1, 2, 4, 7, 14].map((n) => n * DAY),
];
const MONTH = 30 * DAY;
const dayName = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", timeZone: "UTC" });
const monthName = new Intl.DateTimeFormat("en", { month: "short", year: "numeric", timeZone: "UTC" });

/** The times within a period that are round in the zone that is shown. @param {Period} period @param {number} most */
export function ticks({ start, end }, most) {
  const round = roundTimes(
    { start: toWall(start), end: toWall(start) + end - start + (end - start > DAY ? HOUR : 0) },
    most,
  );
  const shifted = round.map(({ time, label }) => ({ time: fromWall(time), label, wall: time }));
  // A clock that is put forward skips an hour.
  return shifted.filter(({ time, wall }) => time >= start && time <= end && toWall(time) === wall);
}

/** @param {Period} period @param {number} most */
function roundTimes({ start, end }, most) {
  const least = (end - start) / most;
  const step = STEPS.find((candidate) => candidate >= least);
  const found = [];
  if (step) {
    for (let time = Math.ceil(start / step) * step; time <= end; time += step) {
      const clock = iso(time).slice(11, step < 100 ? 23 : step < SECOND ? 21 : step < MINUTE ? 19 : 16);
      found.push({ time, label: time % DAY ? clock : dayName.format(time) });
    }
    return found;
  }
  const months = [1, 2, 3, 6].find((n) => n * MONTH >= least) ?? 12 * Math.ceil(least / MONTH / 12);
  const year = new Date(start).getUTCFullYear();
  for (let month = 0; Date.UTC(year, month) <= end; month += months) {
    const time = Date.UTC(year, month);
    if (time >= start) found.push({ time, label: monthName.format(time) });
  }
  return found;
}

/** The time that a moment in the URL stands for, unless it is a `seq`. @param {string | undefined} moment @param {number} now */
export function timeOf(moment, now) {
  const [, amount, unit = ""] = moment?.match(/^(\d+)([smhd])$/) ?? [];
  const size = { s: SECOND, m: MINUTE, h: HOUR, d: DAY }[unit];
  if (size) return Math.max(0, now - Number(amount) * size);
  return (moment?.includes("T") && Date.parse(moment)) || undefined;
}

/** Places times and spans on a plot. @param {Period} period @param {number} width In pixels. */
export function scaleOf({ start, end }, width) {
  const share = (/** @type {number} */ time) => Math.max(0, Math.min(1, (time - start) / (end - start)));
  return {
    start,
    end,
    width,
    pixel: (/** @type {string} */ time) => share(Date.parse(time)) * width,
    point: (/** @type {number} */ time) => ({ left: `${share(time) * 100}%` }),
    shows: (/** @type {Span} */ { from, to }) => Date.parse(from) <= end && (!to || Date.parse(to) >= start),
    extent(/** @type {Span} */ { from, to }) {
      const [left, right] = [share(Date.parse(from)), to ? share(Date.parse(to)) : 1];
      return { left: `${left * 100}%`, width: `${(right - left) * 100}%` };
    },
  };
}
