// The log as a list, newest first and a page at a time.

import { clusterIn, loadLatest, loadStatus, now } from "./api.js";
import { timeOf } from "./axis.js";
import { h } from "./dom.js";
import { count, iso, matcher, natural } from "./format.js";
import { empty, filterBox, recordList, section, when } from "./parts.js";
import { reportButtons } from "./report.js";
import { adjust, go, here, route } from "./route.js";
import { fromWall, toWall, zoneName } from "./zone.js";

const PAGE = 200;
/** The server cannot search sentences, so a text filter looks through this many records at a time. */
const SEARCHED = 5000;

const FAILURES = "HumanInterventionRequired,NodeFellBack,StepFailed,HoldOverdue";
export const TROUBLE = `${FAILURES},outside`;
export const OPERATIONS = "OperationCreated,OperationPlanned,OperationWithdrawn,OperationFinished";

/** The choices for the `kind` parameter, with their titles. @type {[value: string, title: string][]} */
const KINDS = [
  ["", "Everything"],
  [TROUBLE, "Failures and outside changes"],
  [FAILURES, "Failures"],
  ["outside", "Outside changes"],
  ["NotWatched", "Gaps"],
  ["HoldStarted,HoldOverdue,HoldEnded", "Holds"],
  ["DriftDetected,DriftChanged,DriftConfirmed", "Drift"],
  [OPERATIONS, "Operations"],
  ["ClusterDeclared,ConfigDeclared,OrderGiven", "Declarations and orders"],
  ["NodeHealthChanged", "Node health"],
];

/**
 * A list with links to its other pages. They come before it too, so that a keyboard need not pass every record.
 * The page is chosen by `before`, which leaves the filters alone.
 * @param {Child} list @param {Api.Position | undefined} oldest The last record that this page has dealt with.
 * @param {number} older How many records come before that one.
 */
export function paged(list, oldest, older) {
  /** @type {(text: string, to: string | false | undefined, place: string) => View} */
  const turn = (text, to, place) => {
    const onclick = () => setTimeout(() => document.getElementById(`${text}-top`)?.focus());
    // A link that leads nowhere stays, so that it keeps the focus.
    const target = to ? { href: to, onclick } : { role: "link", tabindex: -1, "aria-disabled": true };
    return h("a", { id: `${text}-${place}`, ...target }, text);
  };
  const pager = (/** @type {string} */ place) =>
    h(
      ".pager.bar",
      { key: place },
      turn("Newest", route.params.before && here({ before: null }), place),
      turn("Older", older > 0 && oldest && here({ before: oldest.seq }), place),
      h("span.muted", older ? count(older, "older record") : "no older record"),
    );
  const hasPages = Boolean(older || route.params.before);
  return [hasPages && pager("top"), list, hasPages && pager("bottom")];
}

/** A value that is not among the choices, as from a link, is added. @param {string} label @param {string} param @param {[string, string][]} choices */
function select(label, param, choices) {
  const value = route.params[param] ?? "";
  const all = choices.some(([choice]) => choice === value) ? choices : [...choices, [value, value]];
  const onchange = (/** @type {{ target: HTMLSelectElement }} */ { target }) =>
    go({ [param]: target.value, before: null });
  const options = all.map(([choice, text]) => h("option", { value: choice }, text));
  return field(label, h("select", { id: label, value, onchange }, options));
}

/** @param {string} label @param {View} control */
const field = (label, control) =>
  h(".field", { key: control.props.id }, h("label", { for: control.props.id }, label), control);

/** @param {string} label @param {string} param */
function timeField(label, param) {
  const time = timeOf(route.params[param], now());
  const onchange = (/** @type {{ target: HTMLInputElement }} */ { target }) => {
    const wall = Date.parse(`${target.value}Z`);
    adjust({ [param]: !Number.isNaN(wall) && iso(fromWall(wall)), before: null });
  };
  // While it is being typed in, a half-finished date must not be replaced.
  const isEdited = document.activeElement?.id === param;
  const value = !isEdited && { value: time ? iso(toWall(time)).slice(0, 19) : "" };
  const input = h("input", { id: param, type: "datetime-local", step: 1, max: "9999-12-31T23:59", onchange, ...value });
  return field(`${label} (${zoneName()})`, input);
}

/** @param {string | undefined} cluster */
function controls(cluster) {
  const status = loadStatus().data;
  const clusters = cluster ? [clusterIn(status, cluster)] : Object.values(status?.clusters ?? {});
  const nodes = new Set(clusters.flatMap((one) => [...Object.keys(one?.nodes ?? {}), ...(one?.decommissioned ?? [])]));
  // These have no control: an operation, and a moment that is a record's number.
  const others = ["operation", "since", "until"].map((name) => {
    const value = route.params[name];
    const link = { href: here({ [name]: null, before: null }), title: "Remove this filter" };
    return value && (name === "operation" || !timeOf(value, now())) && h("a.badge.busy", link, `${name}: ${value} ×`);
  });
  return h(
    ".filters.bar",
    timeField("From", "since"),
    timeField("To", "until"),
    select("Node", "node", [
      ["", "Every node"],
      ...[...nodes].sort(natural).map((name) => /** @type {[string, string]} */ ([name, name])),
    ]),
    select("Kind", "kind", KINDS),
    filterBox("Filter records"),
    others,
  );
}

/** @param {string} [cluster] */
export function historyView(cluster) {
  const { q, kind, node, operation, since, until, before } = route.params;
  const filter = { cluster, kind, node, operation, since, until, before };
  const loaded = loadLatest("history", { ...filter, limit: q ? SEARCHED : PAGE, count: true });
  const body = when(loaded, ({ records, more, remaining }) => {
    const matches = matcher(q);
    const found = records.filter((record) => matches(record.message, record.type, record.cluster, record.nodeName));
    const shown = found.slice(-PAGE);
    const oldest = found.length > PAGE ? shown[0] : records[0];
    const none = empty(more ? `Nothing matches in these ${count(records.length, "record")}.` : "No record matches.");
    const older = (remaining ?? 0) + (oldest ? records.indexOf(oldest) : 0);
    return paged(shown.length ? recordList(shown, !cluster) : none, oldest, older);
  });
  const records = section("Records", reportButtons({ cluster, since, until }), controls(cluster), body);
  return [!cluster && h("h1", "History"), records];
}
