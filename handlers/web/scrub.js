// Moving through time: the slider, zooming, and dragging over the plot.

import { now } from "./api.js";
import { h, memo, redraw } from "./dom.js";
import { iso, stamp } from "./format.js";
import { choices } from "./parts.js";
import { adjust, go, here, route } from "./route.js";

const PRESETS = { "5m": "5m", "1h": "1h", "12h": "12h", "24h": "24h", "7d": "168h", "30d": "720h", All: "" };
const SHORTEST_MS = 20;
const DRAG_PIXELS = 5;

/** Every time at which something on the timeline changes. */
const stopsOf = memo((/** @type {Api.Timeline} */ { nodes, holds, operations, gaps }) => {
  const spans = [holds, operations, gaps, ...nodes.flatMap((lane) => [lane.versions, lane.down, lane.work])].flat();
  const marks = nodes.flatMap((lane) => lane.marks.map((mark) => mark.time));
  const times = [...spans.flatMap(({ from, to }) => [from, to]), ...marks];
  return [...new Set(times)].flatMap((time) => (time ? Date.parse(time) : [])).sort((a, b) => a - b);
});

/** Replays a time. At the right end of an open range, the view follows the present again. @param {number} time @param {Api.Timeline} timeline @param {Period} period */
function replayAt(time, timeline, { start, end }) {
  // A range can begin before the log does.
  const earliest = Math.max(start, Date.parse(timeline.from.time));
  adjust({ at: time >= end && !route.params.until ? null : iso(Math.min(end, Math.max(earliest, time))) });
}

/** @param {Api.Timeline} timeline @param {Scale} scale @param {number} cursor */
export function slider(timeline, scale, cursor) {
  const { start, end } = scale;
  // A fixed step would be useless in a range of months, so the arrows go from change to change.
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const from = Number(/** @type {HTMLInputElement} */ (event.target).value) + start;
    const earlier = stopsOf(timeline).findLast((time) => time < from) ?? start;
    const later = stopsOf(timeline).find((time) => time > from) ?? end;
    const time = { ArrowLeft: earlier, ArrowDown: earlier, ArrowRight: later, ArrowUp: later }[event.key];
    if (time === undefined) return;
    event.preventDefault();
    /** @type {HTMLInputElement} */ (event.target).value = String(time - start);
    replayAt(time, timeline, scale);
  };
  return h("input.slider", {
    type: "range",
    min: 0,
    max: end - start,
    value: Math.max(0, Math.min(end, cursor) - start),
    "aria-label": "Moment",
    "aria-valuetext": route.params.at ? stamp(cursor, true) : "latest",
    oninput: (/** @type {{ target: HTMLInputElement }} */ { target }) =>
      replayAt(start + Number(target.value), timeline, scale),
    onkeydown,
  });
}

/** @param {number} start @param {number} end */
function show(start, end) {
  const until = Math.max(end, start + SHORTEST_MS);
  go({ since: iso(Math.max(0, Math.min(start, now() - SHORTEST_MS))), until: until < now() && iso(until) });
}

export function presets() {
  const { since, until } = route.params;
  const current = until ? null : (since ?? "");
  return choices("Range", Object.entries(PRESETS), ([text, ago]) => [
    text,
    here({ since: ago, until: null }),
    ago === current,
  ]);
}

/** @param {Period} period @param {number} cursor */
export function zoomButtons({ start, end }, cursor) {
  const length = end - start;
  const centre = cursor >= start && cursor <= end ? cursor : start + length / 2;
  const zoom = (/** @type {number} */ by) => show(centre - (centre - start) * by, centre + (end - centre) * by);
  const pan = (/** @type {number} */ by) => show(start + by, end + by);
  /** @type {(label: string, text: string, onclick: () => void) => View} */
  const button = (label, text, onclick) =>
    h("button", { type: "button", title: label, "aria-label": label, onclick }, text);
  return h(
    ".choices.bar",
    button("Earlier", "‹", () => pan(-length / 2)),
    button("Zoom out", "−", () => zoom(2.5)),
    button("Zoom in", "+", () => zoom(0.4)),
    button("Later", "›", () => pan(Math.max(0, Math.min(length / 2, now() - end)))),
  );
}

/** The range that is being dragged over. @type {Span | undefined} */
export let selection;

/**
 * A click on the plot replays that moment, and a drag zooms.
 * @param {PointerEvent} down @param {Api.Timeline} timeline @param {Period} period
 */
export function beginDrag(down, timeline, period) {
  const target = /** @type {Element} */ (down.target);
  const box = target.closest(".plot")?.getBoundingClientRect();
  if (!box || down.button || target.closest("a, input")) return;
  const timeAt = (/** @type {PointerEvent} */ { clientX }) =>
    period.start + Math.max(0, Math.min(1, (clientX - box.left) / box.width)) * (period.end - period.start);
  const done = new AbortController();
  /** @type {(type: "pointermove" | "pointerup" | "pointercancel", act: (event: PointerEvent) => void) => void} */
  const on = (type, act) => addEventListener(type, act, { signal: done.signal });
  const finish = () => {
    done.abort();
    selection = undefined;
    redraw();
  };
  on("pointermove", (move) => {
    const [a, b] = [timeAt(down), timeAt(move)];
    const far = Math.abs(move.clientX - down.clientX) > DRAG_PIXELS;
    selection = far ? { from: iso(Math.min(a, b)), to: iso(Math.max(a, b)) } : undefined;
    redraw();
  });
  on("pointerup", (up) => {
    if (selection?.to) show(Date.parse(selection.from), Date.parse(selection.to));
    else replayAt(timeAt(up), timeline, period);
    finish();
  });
  on("pointercancel", finish);
}
