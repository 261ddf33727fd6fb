// The log as a list, newest first and a page at a time.

import { loadLatest } from "./api.js";
import { h } from "./dom.js";
import { count, matcher } from "./format.js";
import { empty, filterBox, recordList, section, when } from "./parts.js";
import { go, here, route } from "./route.js";

const PAGE = 200;
/** The server cannot search sentences, so a text filter looks through this many records at a time. */
const SEARCHED = 5000;

const FAILURES = "HumanInterventionRequired,NodeFellBack,StepFailed,HoldOverdue";
export const TROUBLE = `${FAILURES},outside`;

/** The choices for the `kind` parameter, with their titles. */
const KINDS = [
  ["", "Everything"],
  [TROUBLE, "Failures and outside changes"],
  [FAILURES, "Failures"],
  ["outside", "Outside changes"],
  ["NotWatched", "Gaps"],
  ["HoldStarted,HoldOverdue,HoldEnded", "Holds"],
  ["DriftDetected,DriftChanged,DriftConfirmed", "Drift"],
  ["OperationCreated,OperationPlanned,OperationWithdrawn,OperationFinished", "Operations"],
  ["ClusterDeclared,ConfigDeclared,OrderGiven", "Declarations and orders"],
  ["NodeHealthChanged", "Node health"],
];

/** @param {Api.Position | false | undefined} oldest The last record shown, if there are more before it. */
export function pager(oldest) {
  const newest = route.params.until && h("a", { href: here({ until: null }), key: "newest" }, "Newest");
  const onclick = () => scrollTo(0, 0);
  const older = oldest && h("a", { href: here({ until: oldest.seq - 1 }), key: "older", onclick }, "Older");
  return (newest || older) && h("footer.pager.bar", newest, older);
}

/** @param {string} [cluster] */
export function historyView(cluster) {
  const { q, kind = "", node, operation, since, until } = route.params;
  const loaded = loadLatest("history", { cluster, kind, node, operation, since, until, limit: q ? SEARCHED : PAGE });
  const kinds = KINDS.some(([value]) => value === kind) ? KINDS : [...KINDS, [kind, kind]];
  const options = kinds.map(([value, text]) => h("option", { value }, text));
  const onchange = (/** @type {{ target: HTMLSelectElement }} */ { target }) => go({ kind: target.value, until: null });
  const filters = Object.entries({ node, operation, since, until }).map(([name, value]) => {
    return (
      value && h("a.badge.busy", { href: here({ [name]: null }), title: "Remove this filter" }, `${name}: ${value} ×`)
    );
  });
  const tools = [
    filters,
    h("select", { "aria-label": "Kind", value: kind, onchange }, options),
    filterBox("Filter records"),
  ];
  const body = when(loaded, ({ records, more }) => {
    const matches = matcher(q);
    const found = records.filter((record) => matches(record.message, record.type, record.cluster, record.nodeName));
    const shown = found.slice(-PAGE);
    const none = empty(more ? `Nothing matches in these ${count(records.length, "record")}.` : "No record matches.");
    return [
      shown.length ? recordList(shown, !cluster) : none,
      pager(found.length > PAGE ? shown[0] : more && records[0]),
    ];
  });
  return [!cluster && h("h1", "History"), section("Records", tools, body)];
}
