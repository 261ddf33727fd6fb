// A cluster's history as a lane for each node, above the moment that the slider replays.

import { clock, clusterIn, load, loadStatus, now, server } from "./api.js";
import { scaleOf, ticks, timeOf } from "./axis.js";
import { each, h, redraw } from "./dom.js";
import { count, duration, iso, matcher, stamp } from "./format.js";
import * as lanes from "./lanes.js";
import { loadMoment, momentView } from "./moment.js";
import { dated, empty, filterBox, link, notice, options, sentence, when } from "./parts.js";
import { here, route } from "./route.js";
import { beginDrag, presets, selection, slider, zoomButtons } from "./scrub.js";
import { shorten } from "./shorten.js";
import { room } from "./table.js";
import { windowed } from "./windowed.js";
import { offsetName } from "./zone.js";

const LANE_HEIGHT = 36;
/** With less room for the plot than this, each lane has its name above it, on a line this high. */
const [LEAST_PLOT_PIXELS, NAME_HEIGHT] = [480, 18];
const TICK_PIXELS = 90;
const CHARACTER_PIXELS = 8;
const NEIGHBOURS_SHOWN = 50;
const HINT = `Click a mark for its causes, and drag over the lanes to zoom. On the slider, ← and → go from change to change.
  The arrows also move within a list, and / goes to the filter.`;

let plotWidth = 1000;

/** The width decides which marks are grouped, and is known only after drawing. */
function measure() {
  const width = document.querySelector(".axis .plot")?.clientWidth;
  if (!width || width === plotWidth) return;
  plotWidth = width;
  redraw();
}

/** @param {string} cluster */
function loadTimeline(cluster) {
  const { since, until } = route.params;
  return load(`timeline ${cluster}`, "timeline", { cluster, since, until }, { upTo: until });
}

/** @param {Api.Timeline} timeline */
function scaleFor({ from, to }) {
  const { since, until } = route.params;
  const present = clock();
  const start = timeOf(since, present) ?? Date.parse(from.time);
  const last = Math.min(Date.parse(to.time), Date.parse(server.head?.time ?? to.time));
  // The whole of a log that ended long ago would be a sliver beside its gap, so only the gap's start is shown.
  const open = server.head?.running || since ? Math.max(present, last) : last + Math.ceil((last - start) * 0.04);
  const end = until ? (timeOf(until, present) ?? Date.parse(to.time)) : open;
  return scaleOf({ start, end: Math.max(end, start + 1) }, plotWidth);
}

/**
 * The gaps in the log, and the parts of the range that the answer does not cover.
 * @param {Api.Timeline} timeline @param {Scale} scale @param {boolean} loadingRange
 */
function gapsOf({ gaps, from, truncated }, scale, loadingRange) {
  const all = [...gaps];
  // A sliver at the start comes only from the difference between the browser's clock and the server's.
  if (scale.pixel(from.time) > scale.width / 50) {
    const why = truncated || loadingRange ? "not loaded" : "before the first record";
    all.unshift({ from: iso(scale.start), to: from.time, why });
  }
  if (server.lost) all.push({ from: iso(server.heard), to: null, why: "the connection is lost" });
  return lanes.distinct(all, scale);
}

/** The lanes that pass the filters. @param {Api.Timeline} timeline */
function lanesShown(timeline) {
  const { lanes: all, holds } = lanes.indexOf(timeline);
  const matches = matcher(route.params.q);
  const troubled = (/** @type {Api.Lane} */ { name, down, marks }) =>
    holds.has(name) || down.some((span) => !span.to) || marks.some((mark) => mark.outside || mark.kind === "failure");
  const matching = all.filter((lane) => matches(lane.name, lane.role, lane.versions.at(-1)?.talos));
  return route.params.only ? matching.filter(troubled) : matching;
}

/** @param {string} cluster @param {Api.Timeline} timeline @param {Scale} scale @param {number} cursor */
function chart(cluster, timeline, scale, cursor) {
  const items = lanesShown(timeline);
  const times = ticks(scale, Math.max(2, scale.width / TICK_PIXELS));
  const labels = times.map(({ time, label }) => {
    const fits = scale.width - scale.pixel(iso(time)) > label.length * CHARACTER_PIXELS;
    return fits && h("span", { style: scale.point(time) }, label);
  });
  const gaps = gapsOf(timeline, scale, loadTimeline(cluster).stale);
  const gapLabel = (/** @type {Api.Gap} */ gap) => {
    const length = gap.to && `${duration(Date.parse(gap.to) - Date.parse(gap.from))} `;
    return h(".gap", lanes.placed(gap, scale, `Not watched: ${gap.why}`), lanes.caption(length, gap.why));
  };
  const row = (/** @type {Api.Lane} */ lane) => lanes.laneView(lane, timeline, scale);
  const veil = [
    gaps.map((gap) => h(".gap", { style: scale.extent(gap) })),
    selection && h(".selection", { style: scale.extent(selection) }),
    cursor >= scale.start && cursor <= scale.end && h(".cursor", { style: scale.point(cursor) }),
  ];
  const none = timeline.nodes.length ? "No node matches." : "No node was seen in this range.";
  const longest = timeline.nodes.reduce((most, lane) => Math.max(most, lane.name.length), 0);
  const labelPixels = Math.max(150, longest * CHARACTER_PIXELS + 48);
  const isStacked = room() - labelPixels < LEAST_PLOT_PIXELS;
  const layout = { class: isStacked && "stacked", style: { "--label": `${isStacked ? 12 : labelPixels}px` } };
  const height = LANE_HEIGHT + (isStacked ? NAME_HEIGHT : 0);
  queueMicrotask(measure);
  return h(
    ".chart",
    {
      key: "chart",
      ...layout,
      onpointerdown: (/** @type {PointerEvent} */ event) => beginDrag(event, timeline, scale),
    },
    each(".layer.grid", times, ({ time }) => h("i", { style: scale.point(time) })),
    lanes.extraLane("axis", "axis", `${count(items.length, "node")} · ${offsetName(scale.end)}`, labels),
    gaps.length > 0 && lanes.extraLane("track", "gaps", "Not watched", gaps.map(gapLabel)),
    lanes.clusterLanes(cluster, timeline, scale, clusterIn(loadStatus().data, cluster)),
    items.length ? windowed({ id: "lanes", label: "Lanes", items, height, row }) : empty(none),
    h(".layer.veil", { key: "veil" }, veil),
    lanes.extraLane("scrub", "scrub", "Replay", slider(timeline, scale, cursor)),
  );
}

/** For the side panel: the marks that share a place with the chosen one. @param {string} cluster */
export function neighbours(cluster) {
  const { data } = loadTimeline(cluster);
  const chosen = (/** @type {Api.Mark} */ mark) => String(mark.seq) === route.params.why;
  const lane = data?.nodes.find(({ marks }) => marks.some(chosen));
  const group = data && lane && lanes.groupMarks(lane.marks, scaleFor(data)).find((marks) => marks.some(chosen));
  const others = group?.filter((mark) => !chosen(mark)) ?? [];
  const [shown, more] = shorten(`neighbours ${route.params.why}`, others.toReversed(), NEIGHBOURS_SHOWN);
  const list = each("ul.neighbours", shown, (mark) =>
    h("li", lanes.symbol(mark), link(lanes.markLink(mark), sentence(mark.message)), dated(mark)),
  );
  return others.length > 0 && [h("h3", "Under the same mark"), list, more];
}

/** @param {string} cluster */
export function timelineView(cluster) {
  const { at, until } = route.params;
  const loaded = loadTimeline(cluster);
  const replay = loadMoment(cluster, at ?? until);
  const scale = loaded.data && scaleFor(loaded.data);
  const recorded = replay.data && Date.parse(replay.data.time);
  const cursor = (at && (timeOf(at, now()) ?? recorded)) || scale?.end || now();
  const period = h("span.muted.period", scale && `${stamp(scale.start)}, for ${duration(scale.end - scale.start)}`);
  const only = options("Lanes shown", "only", { "All nodes": "", "With trouble": "trouble" });
  const header = h(
    "header.bar",
    presets(),
    scale && zoomButtons(scale, cursor),
    period,
    only,
    filterBox("Filter nodes"),
  );
  const body = when(loaded, (timeline) => [
    timeline.truncated &&
      notice(
        "warn",
        `The first ${count(timeline.omitted, "record")} of this range are left out. `,
        link(here({ until: timeline.from.time, at: null }), "Show them"),
      ),
    scale && chart(cluster, timeline, scale, cursor),
    lanes.legend(timeline),
  ]);
  const card = h(
    "section.card",
    { key: "timeline", "aria-label": "Timeline", "aria-busy": loaded.stale },
    header,
    body,
  );
  return [card, momentView(cluster, replay, cursor), h("p.hint", HINT)];
}
