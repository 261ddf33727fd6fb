// Every cluster, the most urgent first.

import { clusterIn, loadLatest, loadStatus } from "./api.js";
import { h, memo } from "./dom.js";
import { matcher, natural } from "./format.js";
import { TROUBLE } from "./history.js";
import * as ui from "./parts.js";
import { href, route } from "./route.js";
import { verdict } from "./summary.js";
import { table } from "./windowed.js";

const rowsOf = memo((/** @type {Status} */ status) => {
  const waves = Object.values(status.rollouts ?? {}).flatMap((rollout) => rollout.waves);
  const members = new Map(waves.flatMap(({ name, clusters }) => clusters.map((m) => [m.name, { ...m, wave: name }])));
  const rows = Object.entries(status.clusters).map(([name, cluster]) => {
    return { ...cluster, ...verdict(cluster), name, nodes: Object.values(cluster.nodes), member: members.get(name) };
  });
  return rows.sort((a, b) => a.rank - b.rank || natural(a.name, b.name));
});

/** @param {Status} status */
function rollouts(status) {
  const items = Object.entries(status.rollouts ?? {}).map(([name, rollout]) => ({ name, ...rollout }));
  const grid = table({
    id: "rollouts",
    label: "Rollouts",
    items,
    key: (rollout) => rollout.name,
    columns: [
      ["Rollout", "minmax(140px, 1fr)", (rollout) => ui.clipped(rollout.name, "name")],
      ["State", "140px", (rollout) => ui.state(rollout.phase)],
      ["Talos", "120px", (rollout) => rollout.talosVersion],
      ["Kubernetes", "120px", (rollout) => rollout.kubernetesVersion],
      ["Detail", "minmax(200px, 4fr)", (rollout) => ui.clipped(rollout.message, "muted")],
    ],
  });
  return items.length > 0 && ui.section("Rollouts", null, grid);
}

/** A declared version, and how many nodes run it. @param {string | null} declared @param {Api.NodeStatus[]} nodes @param {"talos" | "kubelet"} part */
function adoption(declared, nodes, part) {
  if (!declared) return ui.muted("any");
  const there = nodes.filter((node) => node[part] === declared).length;
  return [declared, there < nodes.length && h("span.wanted", ` on ${there}/${nodes.length}`)];
}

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
  const byLabel = Map.groupBy(rows, (row) => row.label);
  /** @type {[string, Child][]} */
  const tally = [...byLabel].map(([label, alike]) => [label, h(`span.toned.${alike[0]?.tone}`, alike.length)]);
  const nodes = rows.reduce((sum, row) => sum + row.nodes.length, 0);
  const inWaves = rows.some((row) => row.member);
  const grid = table({
    id: "clusters",
    label: "Clusters",
    items: rows.filter((row) => matches(row.name, row.label, row.message, row.talosVersion, row.kubernetesVersion)),
    key: (row) => row.name,
    empty: rows.length ? "No cluster matches." : "No cluster is declared.",
    columns: [
      ["Cluster", "minmax(140px, 1fr)", ({ name }) => ui.nameLink(href(["cluster", name]), name)],
      ["State", "140px", (row) => ui.state(row.label, row.tone)],
      inWaves && ["Wave", "150px", ({ member }) => member && ui.clipped(`${member.wave}: ${member.standing}`, "muted")],
      ["Nodes ready", "160px", (row) => health(row.nodes)],
      ["Talos", "160px", (row) => adoption(row.talosVersion, row.nodes, "talos")],
      ["Kubernetes", "160px", (row) => adoption(row.kubernetesVersion, row.nodes, "kubelet")],
      ["Detail", "minmax(200px, 3fr)", (row) => ui.clipped(row.message || (row.member?.message ?? ""), "muted")],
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
      ["Cluster", "1fr", ([name]) => ui.nameLink(href(["cluster", name, "timeline"]), name)],
      ["Deleted", "4fr", ([, time]) => ui.ago(time)],
    ],
  });
  return items.length > 0 && ui.section("Deleted clusters", null, grid);
}

export function fleetView() {
  const status = loadStatus();
  const trouble = ui.when(loadLatest("trouble", { kind: TROUBLE, limit: 8 }), ({ records }) =>
    records.length ? ui.recordList(records, true) : ui.empty("The log has none."),
  );
  const all = ui.link(href(["history"], { kind: TROUBLE }), "All of them");
  const latest = ui.section("Latest failures and outside changes", all, trouble);
  return [h("h1", "Fleet"), ui.when(status, clusters), latest, status.data && deleted(status.data)];
}
