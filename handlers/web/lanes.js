// Draws the timeline's lanes: operations, holds, and one for each node.

import { h, memo } from "./dom.js";
import { byRoleAndName, duration, natural, stamp, unmarked, words } from "./format.js";
import { nodeLink, toneOf } from "./parts.js";
import { here, href, route } from "./route.js";
import { operationState } from "./standing.js";

/** Marks that are closer than this would hide each other. */
const MARK_PIXELS = 16;
/** How many colours the Talos versions take turns with. */
const SHADES = 4;
const MOST_TRACKS = 4;

/** What drawing needs from a timeline: its lanes in order, the holds of each node, and a shade for each version. */
export const indexOf = memo((/** @type {Api.Timeline} */ timeline) => {
  const lanes = timeline.nodes.toSorted(byRoleAndName);
  const versions = [...new Set(lanes.flatMap((lane) => lane.versions.map((span) => span.talos)))].sort(natural);
  const holds = Map.groupBy(timeline.holds, (hold) => hold.node);
  const shade = (/** @type {string} */ version) =>
    `shade-${(versions.length - 1 - versions.indexOf(version)) % SHADES}`;
  // One kubelet version on every bar would only be noise.
  const kubeletsVary = new Set(lanes.flatMap((lane) => lane.versions.map((span) => span.kubelet))).size > 1;
  return { lanes, versions, holds, shade, kubeletsVary };
});

/** @param {Span} span */
export const during = ({ from, to }) =>
  to ? `${stamp(from)}, for ${duration(Date.parse(to) - Date.parse(from))}` : `since ${stamp(from)}`;

/** @param {Api.Mark} mark */
const severity = ({ kind, outside }) => (kind === "failure" ? 2 : Number(outside));

/** Groups the marks that would overlap. @param {Api.Mark[]} marks @param {Scale} scale */
export function groupMarks(marks, scale) {
  /** @type {Api.Mark[][]} */
  const found = [];
  let edge = -Infinity;
  for (const mark of marks.filter(({ time }) => scale.shows({ from: time, to: time }))) {
    if (scale.pixel(mark.time) < edge) found.at(-1)?.push(mark);
    else {
      found.push([mark]);
      edge = scale.pixel(mark.time) + MARK_PIXELS;
    }
  }
  return found;
}

/** @param {{ kind: string, outside: boolean }} mark */
export const symbol = ({ kind, outside }) => h("i.symbol", { "data-kind": kind, class: outside && "outside" });

/** Opens the causes of a record, and replays its moment. @param {{ seq: number }} mark */
export const markLink = (mark) => here({ why: mark.seq, at: mark.seq, about: null });

/** A group is drawn as its most serious mark. @param {Api.Mark[]} group @param {Scale} scale */
function markView(group, scale) {
  const mark = group.reduce((worst, other) => (severity(other) >= severity(worst) ? other : worst));
  const more = group.length > 1 ? `, the most serious of ${group.length} marks` : "";
  const label = `${mark.outside ? "outside " : ""}${words(mark.kind)}: ${unmarked(mark.message)}${more}`;
  const when = mark.notBefore ? `Between ${stamp(mark.notBefore)} and ${stamp(mark.time)}` : stamp(mark.time, true);
  const selected = group.some(({ seq }) => String(seq) === route.params.why);
  const place = { key: mark.seq, href: markLink(mark), style: scale.point(Date.parse(mark.time)) };
  const names = { class: selected && "selected", title: `${when}\n${label}`, "aria-label": label };
  return h("a.mark", { ...place, ...names }, symbol(mark), more && h("sup", group.length));
}

/** The attributes that place a span on the plot and name it. @param {Span} span @param {Scale} scale @param {string} title */
export const placed = (span, scale, title) => ({ style: scale.extent(span), title: `${title}\n${during(span)}` });

/** @param {Api.WaitSpan} hold @param {Scale} scale @param {Child} [text] */
function holdView(hold, scale, text) {
  const link = {
    key: `hold ${hold.seq}`,
    href: markLink(hold),
    "aria-label": text ? null : `hold: ${unmarked(hold.message)}`,
  };
  const title = unmarked(hold.to ? hold.message : `${hold.message}\n${hold.remedy}`);
  return h("a.hold", { ...link, ...placed(hold, scale, title) }, text);
}

/**
 * Leaves out a span that covers the same pixels as the one before, so that a flapping node stays cheap to draw.
 * @template {Span} S @param {S[]} spans @param {Scale} scale
 */
export function distinct(spans, scale) {
  const pixels = (/** @type {Span} */ { from, to }) =>
    [from, to].map((time) => time && Math.round(scale.pixel(time) / 2));
  const shown = spans.filter(scale.shows);
  return shown.filter((span, index) => String(pixels(span)) !== String(index && pixels(shown[index - 1] ?? span)));
}

/** @param {Api.Lane} lane @param {Api.Timeline} timeline @param {Scale} scale */
export function laneView(lane, timeline, scale) {
  const { holds, shade, kubeletsVary } = indexOf(timeline);
  const version = (/** @type {Api.VersionsSpan} */ span) => {
    const title = `Talos ${span.talos}, kubelet ${span.kubelet ?? "unknown"}`;
    const text = h("span.clip", span.talos, kubeletsVary && span.kubelet && h("small", `kubelet ${span.kubelet}`));
    return h(`.version.${shade(span.talos)}`, placed(span, scale, title), text);
  };
  const plot = [
    distinct(lane.versions, scale).map(version),
    distinct(lane.work, scale).map((span) => h(".work", placed(span, scale, `in ${span.operation}`))),
    distinct(lane.down, scale).map((span) =>
      h(`.down.${toneOf(span.health)}`, placed(span, scale, words(span.health))),
    ),
    distinct(holds.get(lane.name) ?? [], scale).map((hold) => holdView(hold, scale)),
    groupMarks(lane.marks, scale).map((group) => markView(group, scale)),
  ];
  const role = lane.role === "controlplane" && h("small", { title: "control plane" }, "CP");
  const label = h(".label.bar", { role: "rowheader" }, nodeLink(lane.name), role);
  return h(".lane", { key: lane.name }, label, h(".plot", { role: "cell" }, plot));
}

/** A lane that belongs to no node. @param {string} kind @param {string} key @param {Child} label @param {Child} plot */
export const extraLane = (kind, key, label, plot) =>
  h(`.lane.${kind}`, { key }, h(".label.bar", label), h(".plot", plot));

/**
 * Puts spans that overlap on tracks of their own, up to a few.
 * @template {Span} S @param {string} label @param {S[]} spans @param {(span: S) => View} draw
 */
function tracks(label, spans, draw) {
  /** @type {S[][]} */
  const rows = [];
  for (const span of spans) {
    const free = rows.find((row) => Date.parse(row.at(-1)?.to ?? "") <= Date.parse(span.from));
    if (free) free.push(span);
    else if (rows.length < MOST_TRACKS) rows.push([span]);
    else rows.at(-1)?.push(span);
  }
  return rows.map((row, index) => extraLane("track", label + index, !index && label, row.map(draw)));
}

/** The text on a track's span. @param {Child} text @param {Child} detail */
export const caption = (text, detail) => h("span.clip", text, h("small", detail));

/** @param {string} cluster @param {Api.Timeline} timeline @param {Scale} scale @param {Api.ClusterStatus} [status] */
export function clusterLanes(cluster, { operations, holds }, scale, status) {
  const operation = (/** @type {Api.OperationEntrySpan} */ span) => {
    const link = { key: span.seq, href: href(["cluster", cluster, "operation", span.name], { seq: span.seq }) };
    const { label, tone } = span.outcome
      ? { label: words(span.outcome), tone: "busy" }
      : operationState(status, span.name);
    const place = placed(span, scale, `${span.kind} ${span.name}: ${label}`);
    return h(`a.operation.${tone}`, { ...link, ...place }, caption(span.name, label));
  };
  return [
    tracks("Operations", distinct(operations, scale), operation),
    tracks("Holds", distinct(holds, scale), (hold) =>
      holdView(hold, scale, caption(hold.reason, unmarked(hold.message))),
    ),
  ];
}

/** @param {Api.Timeline} timeline */
export function legend(timeline) {
  const { lanes, versions, shade } = indexOf(timeline);
  /** @type {(sample: View, text: string) => View} */
  const item = (sample, text) => h("li.bar", sample, text);
  const items = [
    versions.length > SHADES && h("li", `${versions.length - SHADES} older versions use these colours too:`),
    versions.slice(-SHADES).map((version) => item(h(`i.version.${shade(version)}`), version)),
    item(h("i.work"), "worked on"),
    item(h("i.down.warn"), "not ready"),
    item(h("i.down.bad"), "unreachable"),
    lanes.some((lane) => lane.down.some((span) => span.health === "unknown")) && item(h("i.down.plain"), "unknown"),
    item(h("i.hold"), "hold"),
    ["reboot", "config", "failure"].map((kind) => item(symbol({ kind, outside: false }), kind)),
    item(symbol({ kind: "reboot", outside: true }), "not by driftlog"),
    item(h("i.gap"), "not watched"),
  ];
  return h("ul.legend.bar.muted", { "aria-label": "Legend" }, items);
}
