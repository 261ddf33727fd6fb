// How machine configs differ from the declared ones, and how they have changed.

import { clusterIn, loadLatest, loadStatus } from "./api.js";
import { each, h, memo } from "./dom.js";
import { count, list, matcher, stamp } from "./format.js";
import { pager } from "./history.js";
import { badge, empty, filterBox, muted, section, when, whyLink } from "./parts.js";
import { route } from "./route.js";
import { nodesOf } from "./summary.js";

const SHOWN = 40;

/** @param {(Omit<Api.Change, "kind"> & { kind: string })[]} changes */
export const changeList = (changes) =>
  each("ul.changes", changes, ({ path, kind, from, to }) => {
    const values = [from != null && h("del", from), to != null && h("ins", to)];
    const label = badge(kind, { added: "good", removed: "bad" }[kind] ?? "warn");
    return h("li", label, h("code", path), h(".values", values.some(Boolean) ? values : muted("values not shown")));
  });

/** Nodes that differ in the same way share one diff. */
const groupsOf = memo((/** @type {Api.ClusterStatus} */ cluster) => {
  const diffs = nodesOf(cluster).flatMap(({ name, drift }) => {
    const { changes = [], paths = [] } = drift.machineConfig ?? {};
    // The log has the details of only the first changes, but names every path.
    const rest = paths.filter((path) => !changes.some((change) => change.path === path));
    const all = [...changes, ...rest.map((path) => ({ path, kind: "differs" }))];
    return drift.machineConfig ? { name, changes: all } : [];
  });
  const groups = [...Map.groupBy(diffs, ({ changes }) => JSON.stringify(changes)).values()];
  return groups.map((alike) => ({ names: alike.map(({ name }) => name), changes: alike[0]?.changes ?? [] }));
});

/** @param {{ path: string }[]} [changes] */
const pathsOf = (changes = []) => changes.map((change) => change.path);

/** @param {Api.ClusterStatus | undefined} cluster */
function currentDrift(cluster) {
  const matches = matcher(route.params.q);
  const all = cluster ? groupsOf(cluster) : [];
  const groups = all.filter(({ names, changes }) => matches(...names, ...pathsOf(changes)));
  if (!groups.length) return empty(all.length ? "Nothing matches." : "No config drift is recorded.");
  const articles = groups.slice(0, SHOWN).map(({ names, changes }) => {
    return h("article.diff", h("h3.bar", list(names, 12), muted(count(names.length, "node"))), changeList(changes));
  });
  return [
    articles,
    groups.length > SHOWN && empty(`${groups.length - SHOWN} more are left out. The filter finds them.`),
  ];
}

/** @param {Api.History} page */
function pastChanges({ records, more }) {
  const matches = matcher(route.params.q);
  const found = records.filter((r) => (r.changes?.length || r.outside) && matches(r.nodeName, ...pathsOf(r.changes)));
  const shown = found.slice(-SHOWN);
  const articles = shown.toReversed().map(({ seq, time, nodeName, outside, changes }) => {
    const title = h(
      "h3.bar",
      nodeName,
      outside && badge("outside", "outside"),
      muted(stamp(time)),
      whyLink(seq, "Why?"),
    );
    return h("article.diff", { key: seq }, title, changes ? changeList(changes) : empty("What changed is not known."));
  });
  const none = empty(more ? "None on this page." : "None is recorded.");
  return [shown.length ? articles : none, pager(found.length > SHOWN ? shown[0] : more && records[0])];
}

/** @param {string} removed @param {string} added */
const legend = (removed, added) => h("span.key.values.bar", h("del", removed), h("ins", added));

/** @param {string} cluster */
export function configView(cluster) {
  const observed = loadLatest("configs", { cluster, kind: "ConfigObserved", until: route.params.until, limit: 1000 });
  const drift = when(loadStatus(), (status) => currentDrift(clusterIn(status, cluster)));
  return [
    section("Drift", [legend("live", "declared"), filterBox("Filter nodes and paths")], drift),
    section("Changes on nodes", legend("before", "after"), when(observed, pastChanges)),
    h("p.hint", "Values are shown only for settings that are known to hold no secret."),
  ];
}
