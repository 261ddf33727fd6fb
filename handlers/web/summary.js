// Sums up a cluster's status in one label, and joins what the status says about each node.

import { server } from "./api.js";
import { memo } from "./dom.js";
import { byRoleAndName, plain, words } from "./format.js";

/** @param {Api.ClusterStatus} cluster */
export const openSignals = (cluster) => Object.values(cluster.signals).filter(({ state }) => state !== "confirmed");

/** @param {Api.ClusterStatus} cluster @param {string} type */
export const trueCondition = (cluster, type) => cluster.conditions.find((c) => c.type === type && c.status === "True");

/**
 * The one thing to say about a cluster. A lower rank is more urgent.
 * @param {Api.ClusterStatus} cluster @param {boolean} [watched] If no daemon watches, the cluster only "was" in sync.
 */
export function verdict(cluster, watched = server.head?.running) {
  const ready = cluster.conditions.find((condition) => condition.type === "Ready");
  /** @type {[string, string, { message: string } | false | undefined][]} */
  const findings = [
    ["needs a person", "bad", trueCondition(cluster, "HumanInterventionRequired")],
    ["overdue", "bad", cluster.holds.find((hold) => hold.overdue)],
    ["deleting", "warn", cluster.deletionStage !== null && ready],
    ["paused", "warn", cluster.paused && (cluster.holds[0] ?? ready)],
    ["waiting", "warn", cluster.holds.find((hold) => hold.since)],
    ["rolling", "busy", trueCondition(cluster, "Progressing")],
    ["drifted", "warn", trueCondition(cluster, "Drifted")],
    ["not ready", "warn", ready?.status === "False" && ready],
    ["unknown", "plain", ready?.status !== "True" && (ready ?? { message: "" })],
    ["was in sync", "plain", !watched && { message: "" }],
    ["in sync", "good", { message: "" }],
  ];
  const rank = findings.findIndex(([, , evidence]) => evidence);
  const [label, tone, evidence] = /** @type {[string, string, { message: string }]} */ (findings[rank]);
  return { rank, label, tone, message: evidence.message };
}

/** Each node with its drift and its part in an open operation. */
export const nodesOf = memo((/** @type {Api.ClusterStatus} */ cluster) => {
  /** @type {Map<string, Record<string, Api.Drift>>} */
  const drifts = new Map();
  for (const signal of openSignals(cluster)) {
    const remaining = new Set(signal.remaining);
    for (const drift of signal.nodes.filter(({ name }) => remaining.has(name))) {
      drifts.set(drift.name, { ...drifts.get(drift.name), [signal.drift]: drift });
    }
  }
  const operations = Object.entries(cluster.operations);
  const runs = operations.flatMap(([operation, { nodes }]) => nodes.map((node) => ({ ...node, operation })));
  const busy = runs.filter(({ phase }) => phase === "Running" || phase === "Failed");
  const work = new Map(busy.map((run) => [run.name, run]));
  const nodes = Object.entries(cluster.nodes).map(([name, node]) => {
    const drift = drifts.get(name) ?? {};
    const text = [name, plain(Object.values(node)), words(node.health), ...Object.keys(drift)].join(" ");
    return { ...node, name, drift, work: work.get(name), text };
  });
  return nodes.sort(byRoleAndName);
});
