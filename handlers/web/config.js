// How machine configs differ from the declared ones, and how they have changed. Both read in the same direction,
// towards what the node has, so a label that someone added is "added" in both.

import { clusterIn, loadLatest, loadStatus } from "./api.js";
import { each, h, memo } from "./dom.js";
import { count, matcher } from "./format.js";
import { paged } from "./history.js";
import { nodesOf } from "./nodes.js";
import { badge, dated, empty, filterBox, muted, notice, section, sentence, when, whyLink } from "./parts.js";
import { route } from "./route.js";
import { names, shorten } from "./shorten.js";

const SHOWN = 40;
const CHANGES_SHOWN = 20;

/** @typedef {Omit<Api.Change, "kind"> & { kind: string, staged?: boolean }} Line */

/** @param {string} id @param {Line[]} changes */
function changeList(id, changes) {
  // What the filter finds must not be among the lines that are folded away.
  const matches = matcher(route.params.q);
  const ordered = changes.toSorted((a, b) => Number(matches(b.path)) - Number(matches(a.path)));
  const [shown, more] = shorten(`changes ${id}`, ordered, CHANGES_SHOWN);
  const list = each("ul.changes", shown, ({ path, kind, from, to, staged }) => {
    const values = [from != null && h("del", from), to != null && h("ins", to)];
    const label = badge(kind, { added: "good", removed: "bad" }[kind] ?? "warn");
    const place = h("", h("code", path), staged && [" ", badge("staged", "warn")]);
    return h("li", label, place, h(".values", values.some(Boolean) ? values : muted("values not shown")));
  });
  return [list, more];
}

/** @param {Api.DescribedRecord} record @returns {Line[]} */
const linesOf = ({ changes = [], staged = [] }) => [...changes, ...staged.map((one) => ({ ...one, staged: true }))];

/** The changes of a config that a record tells of, if any. @param {Api.DescribedRecord} record */
export const changesOf = (record) =>
  record.type === "ConfigObserved" && linesOf(record).length > 0 && changeList(String(record.seq), linesOf(record));

/** A signal says what a sync would do, which is the reverse of what was done to the node. @param {Api.Change} change */
const reversed = ({ path, kind, from, to }) => ({
  path,
  kind: { added: "removed", removed: "added", changed: "changed" }[kind],
  from: to,
  to: from,
});

/** Nodes that differ in the same way share one diff. */
const groupsOf = memo((/** @type {Api.ClusterStatus} */ cluster) => {
  const diffs = nodesOf(cluster).flatMap(({ name, drift }) => {
    const { changes = [], paths = [] } = drift.machineConfig ?? {};
    const detailed = new Set(changes.map((change) => change.path));
    const rest = paths.filter((path) => !detailed.has(path)).map((path) => ({ path, kind: "differs" }));
    return drift.machineConfig ? { name, changes: [...rest, ...changes.map(reversed)] } : [];
  });
  const groups = [...Map.groupBy(diffs, ({ changes }) => JSON.stringify(changes)).values()];
  return groups.map((alike) => ({ nodes: alike.map(({ name }) => name), changes: alike[0]?.changes ?? [] }));
});

/** @param {{ path: string }[]} changes */
const pathsOf = (changes) => changes.map((change) => change.path);

/** @param {Api.ClusterStatus | undefined} cluster */
function currentDrift(cluster) {
  const matches = matcher(route.params.q);
  const all = cluster ? groupsOf(cluster) : [];
  const matching = all.filter(({ nodes, changes }) => matches(...nodes, ...pathsOf(changes)));
  const [groups, more] = shorten(`drift ${route.path}`, matching, SHOWN);
  const articles = groups.map(({ nodes, changes }) => {
    const id = `${route.path} ${nodes[0]}`;
    return h(
      "article.diff",
      h("h3.bar", names(id, nodes), muted(count(nodes.length, "node"))),
      changeList(id, changes),
    );
  });
  const exempt = cluster?.conditions.find(({ type, status }) => type === "ConfigEnforced" && status === "False");
  return [
    exempt && notice("plain", h("b", "Not enforced: "), sentence(exempt.message)),
    groups.length ? [articles, more] : empty(all.length ? "Nothing matches." : "No config drift is recorded."),
  ];
}

/** @param {Api.History} page */
function pastChanges({ records, more, remaining }) {
  const matches = matcher(route.params.q);
  const found = records.filter((r) => (linesOf(r).length || r.outside) && matches(r.nodeName, ...pathsOf(linesOf(r))));
  const shown = found.slice(-SHOWN);
  const articles = shown.toReversed().map((record) => {
    const { seq, nodeName, outside } = record;
    const title = h("h3.bar", nodeName, outside && badge("outside", "outside"), dated(record), whyLink(seq, "Why?"));
    const unknown = "What changed is not known, because this daemon had not read the config before.";
    return h("article.diff", { key: seq }, title, changesOf(record) || empty(unknown));
  });
  const oldest = found.length > SHOWN ? shown[0] : records[0];
  const list = shown.length ? articles : empty(more ? "None on this page." : "None is recorded.");
  return paged(list, oldest, (remaining ?? 0) + (oldest ? records.indexOf(oldest) : 0));
}

/** @param {string} removed @param {string} added */
const legend = (removed, added) => h("span.key.values.bar", h("del", removed), h("ins", added));

/** @param {string} cluster */
export function configView(cluster) {
  const filter = { cluster, kind: "ConfigObserved", before: route.params.before };
  const observed = loadLatest("configs", { ...filter, limit: 1000, count: true });
  const drift = when(loadStatus(), (status) => currentDrift(clusterIn(status, cluster)));
  return [
    section("Drift", [legend("declared", "live"), filterBox("Filter nodes and paths")], drift),
    section("Changes on nodes", legend("before", "after"), when(observed, pastChanges)),
    h("p.hint", "Values are shown only for settings that are known to hold no secret."),
  ];
}
