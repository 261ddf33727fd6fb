// Every cluster, the most urgent first.

import { clusterIn, loadLatest, loadStatus } from "./api.js";
import { h, memo } from "./dom.js";
import { count, matcher, natural } from "./format.js";
import { TROUBLE } from "./history.js";
import { openSignals } from "./nodes.js";
import * as ui from "./parts.js";
import { href, route } from "./route.js";
import { details, remedy, started, stateOf, toneOf, urgency } from "./standing.js";
import { table } from "./table.js";

/** @param {Api.RolloutStatus} rollout */
const membersOf = ({ waves }) => waves.flatMap(({ name, clusters }) => clusters.map((one) => ({ ...one, wave: name })));

const rowsOf = memo((/** @type {Status} */ status) => {
  const all = Object.entries(status.rollouts ?? {});
  const members = all.flatMap(([rollout, one]) => membersOf(one).map((member) => ({ ...member, rollout })));
  const byCluster = Map.groupBy(members, (member) => member.name);
  const rows = Object.entries(status.clusters).map(([name, cluster]) => {
    const { label, headline, notes } = cluster.summary;
    const [nodes, places] = [Object.values(cluster.nodes), byCluster.get(name) ?? []];
    const versions = new Set([
      cluster.talosVersion,
      cluster.kubernetesVersion,
      ...nodes.flatMap((n) => [n.talos, n.kubelet]),
    ]);
    const standings = places.map(({ rollout, wave, standing }) => `${rollout} ${wave} ${standing}`);
    return {
      name,
      cluster,
      nodes,
      places,
      text: [name, label, headline, ...notes, ...versions, ...standings].join(" "),
    };
  });
  return rows.sort((a, b) => urgency(a.cluster.summary) - urgency(b.cluster.summary) || natural(a.name, b.name));
});

/** @typedef {ReturnType<typeof rowsOf>[number]} Row */

/** What a rollout is doing, and the terms of the wait that holds it up. @param {Api.RolloutStatus} rollout */
function course(rollout) {
  const members = membersOf(rollout);
  const first = (/** @type {Api.Standing[]} */ ...wanted) => members.find(({ standing }) => wanted.includes(standing));
  const awaited =
    first("failed", "refused") ?? (rollout.phase === "Paused" ? first("waiting") : first("unwell", "soaking"));
  const terms = awaited && [started(awaited.since), awaited.until && [", until ", ui.time(awaited.until)]];
  return [h("", ui.sentence(rollout.message)), terms && h(".muted", terms), remedy(awaited?.remedy)];
}

/** @param {Status} status */
function rollouts(status) {
  const items = Object.entries(status.rollouts ?? {}).map(([name, rollout]) => ({ name, ...rollout }));
  const grid = table({
    id: "rollouts",
    label: "Rollouts",
    items,
    key: (rollout) => rollout.name,
    columns: [
      ["Rollout", "name", (rollout) => h("span.name", rollout.name)],
      ["State", "state", (rollout) => ui.state(rollout.phase)],
      ["Detail", "text", course],
      ["Talos", "fact", (rollout) => rollout.talosVersion],
      ["Kubernetes", "fact", (rollout) => rollout.kubernetesVersion],
    ],
  });
  return items.length > 0 && ui.section("Rollouts", null, grid);
}

/** The versions that the nodes run, and the declared one while they drift from it. @param {Row} row @param {"talos" | "kubelet"} part */
function running({ cluster, nodes }, part) {
  const kind = part === "talos" ? "talosVersion" : "kubernetesVersion";
  const groups = [...Map.groupBy(nodes, (node) => node[part] ?? "unknown")].sort(([a], [b]) => natural(a, b));
  const lines = groups.map(([version, alike]) =>
    h(".line", version, groups.length > 1 && ui.muted(` ×${alike.length}`)),
  );
  const differs = openSignals(cluster).some(({ drift }) => drift === kind) || !nodes.length;
  const isDue = differs && !(nodes.length && nodes.every((node) => node[part] === cluster[kind]));
  return [lines, isDue && cluster[kind] && h(".line.wanted", { title: "declared" }, `→ ${cluster[kind]}`)];
}

/** A cluster can be in a rollout of Talos and in one of Kubernetes. @param {Row} row */
const standings = ({ places }) =>
  places.map(({ rollout, wave, standing }) =>
    h(".line", ui.muted(`${rollout}, `), `${wave}: `, h(`span.toned.${ui.toneOf(standing)}`, standing)),
  );

/** @param {Api.NodeStatus[]} nodes */
function health(nodes) {
  const having = (/** @type {Api.Health} */ health) => nodes.filter((node) => node.health === health).length;
  const good = having("ready");
  const shares = { good, warn: having("notReady"), bad: having("unreachable"), plain: having("unknown") };
  return [ui.meter(shares), `${good}/${nodes.length}`];
}

/** @param {Status} status */
function clusters(status) {
  const rows = rowsOf(status);
  const matches = matcher(route.params.q);
  const byLabel = Map.groupBy(rows, (row) => row.cluster.summary.label);
  /** @type {[string, Child][]} */
  const tally = [...byLabel].map(([label, alike]) => [
    label,
    alike[0] && h(`span.toned.${toneOf(alike[0].cluster.summary)}`, alike.length),
  ]);
  const nodes = rows.reduce((sum, row) => sum + row.nodes.length, 0);
  const inWaves = rows.some((row) => row.places.length);
  const grid = table({
    id: "clusters",
    label: "Clusters",
    items: rows.filter((row) => matches(row.text)),
    key: (row) => row.name,
    empty: rows.length ? "No cluster matches." : "No cluster is declared.",
    least: inWaves ? 1100 : 860,
    columns: [
      ["Cluster", "name", ({ name }) => ui.nameLink(href(["cluster", name]), name)],
      ["State", "state", (row) => stateOf(row.cluster.summary)],
      ["Detail", "text", (row) => details(row.cluster)],
      inWaves && ["Wave", "fact", standings],
      ["Talos", "fact", (row) => running(row, "talos")],
      ["Kubernetes", "fact", (row) => running(row, "kubelet")],
      ["Nodes ready", "fact", (row) => health(row.nodes)],
    ],
  });
  const totals = ui.facts([["clusters", rows.length], ["nodes", nodes.toLocaleString("en")], ...tally]);
  return [totals, rollouts(status), ui.section("Clusters", ui.filterBox("Filter clusters"), grid)];
}

/** @param {Status} status */
function deleted(status) {
  const records = loadLatest("deleted", { kind: "ClusterDeleted", limit: 10_000 }).data?.records ?? [];
  const times = new Map(records.map((record) => [record.cluster ?? "", record.time]));
  const matches = matcher(route.params.q);
  const items = [...times].filter(([name]) => !clusterIn(status, name) && matches(name)).reverse();
  const grid = table({
    id: "deleted",
    label: "Deleted clusters",
    items,
    key: ([name]) => name,
    columns: [
      ["Cluster", "name", ([name]) => ui.nameLink(href(["cluster", name, "timeline"]), name)],
      ["Deleted", "text", ([, time]) => ui.ago(time)],
    ],
  });
  return items.length > 0 && ui.section("Deleted clusters", null, grid);
}

export function fleetView() {
  const status = loadStatus();
  const loaded = loadLatest("trouble", { kind: TROUBLE, limit: 8, count: true });
  const trouble = ui.when(loaded, ({ records }) =>
    records.length ? ui.recordList(records, true) : ui.empty("The log has none."),
  );
  const older = loaded.data?.remaining;
  const all = ui.link(
    href(["history"], { kind: TROUBLE }),
    older ? `All, with ${count(older, "older record")}` : "All of them",
  );
  const latest = ui.section("Latest failures and outside changes", all, trouble);
  return [h("h1", "Fleet"), ui.when(status, clusters), latest, status.data && deleted(status.data)];
}
