// The node table, now or at a replayed moment.

import { h, memo } from "./dom.js";
import { byRoleAndName, matcher, plain, words } from "./format.js";
import { badge, muted, nodeLink, sentence, state, toneOf } from "./parts.js";
import { href, route } from "./route.js";
import { remedy } from "./standing.js";
import { table } from "./table.js";

/** The kinds of drift that have a column of their own. */
const IN_COLUMNS = ["talosVersion", "kubernetesVersion", "machineConfig"];

/** @param {Api.ClusterStatus} cluster */
export const openSignals = (cluster) => Object.values(cluster.signals).filter(({ state }) => state !== "confirmed");

/** Each node with its drift, its most urgent wait, and its part in an open operation. */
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
  const waits = Map.groupBy(cluster.summary.waits, (wait) => wait.kind !== "routine" && wait.node);
  const nodes = Object.entries(cluster.nodes).map(([name, node]) => {
    const drift = drifts.get(name) ?? {};
    const tags = [words(node.health), node.excluded ? "excluded" : "", ...Object.keys(drift)];
    const text = [name, plain(Object.values(node)), ...tags].join(" ");
    return { ...node, name, drift, work: work.get(name), wait: waits.get(name)?.[0], text };
  });
  return nodes.sort(byRoleAndName);
});

/** @typedef {ReturnType<typeof nodesOf>[number]} Row */

/** A signal stays open until the new version is verified, so the node may already run it. @param {string | null} running @param {Api.Drift | undefined} drift */
const version = (running, drift) => [
  running ?? "–",
  drift && drift.declared !== running && h("span.wanted", { title: "declared" }, ` → ${drift.declared}`),
];

/** A node that needs a person does not read as healthy, even if it is. @param {Row} node */
function stateOf({ wait, fellBackFrom, health, state: own }) {
  if (fellBackFrom.length) return state("fell back", "bad");
  if (wait?.kind === "stop") return state("needs a person", "bad");
  return state(health === "ready" ? own : health);
}

/** @param {string} cluster @param {Api.NodeProgress & { operation: string }} work */
function workLink(cluster, { operation, name, phase, step, stepsDone, steps, attempt }) {
  const to = href(["cluster", cluster, "operation", operation], { node: name });
  const text = phase === "Failed" ? "stopped" : `${words(step ?? phase)} · ${stepsDone}/${steps}`;
  return h(`a.state.${toneOf(phase)}`, { href: to }, text, attempt > 1 && ` · attempt ${attempt}`);
}

/** @param {string} name @param {Api.ClusterStatus} cluster */
export function nodeTable(name, cluster) {
  const all = nodesOf(cluster);
  const matches = matcher(route.params.q);
  const config = (/** @type {Row} */ { config }) =>
    config === "differs"
      ? h("a.wanted", { href: href(["cluster", name, "config"]) }, "differs")
      : muted(words(config ?? "notChecked"));
  const activity = (/** @type {Row} */ { work, wait, drift, fellBackFrom, excluded, concerns }) => [
    work && workLink(name, work),
    excluded && badge("excluded"),
    fellBackFrom.map((barred) => badge(`fell back from ${barred}`, "bad")),
    Object.keys(drift).map((kind) => !IN_COLUMNS.includes(kind) && badge(`${words(kind)} differs`, "warn")),
    concerns.length > 0 && h(".muted", sentence(concerns.join(", "))),
    remedy(wait?.remedy),
  ];
  return table({
    id: "nodes",
    label: "Nodes",
    items: all.filter((node) => matches(node.text)),
    key: (node) => node.name,
    selected: all.find((node) => node.name === route.params.about),
    empty: all.length ? "No node matches." : "No node has been seen.",
    least: 880,
    columns: [
      ["Node", "name", (node) => nodeLink(node.name)],
      ["State", "state", stateOf],
      ["Activity", "text", activity],
      ["Talos", "fact", (node) => version(node.talos, node.drift.talosVersion)],
      ["Kubelet", "fact", (node) => version(node.kubelet, node.drift.kubernetesVersion)],
      ["Config", "fact", config],
      ["Role", "minor", (node) => muted(node.role)],
      ["Address", "minor", (node) => muted(node.address ?? "–")],
    ],
  });
}
