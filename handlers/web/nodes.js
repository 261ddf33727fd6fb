// The node table, now or at a replayed moment.

import { h } from "./dom.js";
import { matcher, words } from "./format.js";
import { badge, clipped, nodeLink, state, toneOf } from "./parts.js";
import { href, route } from "./route.js";
import { nodesOf } from "./summary.js";
import { table } from "./windowed.js";

/** The kinds of drift that have a column of their own. */
const IN_COLUMNS = ["talosVersion", "kubernetesVersion", "machineConfig"];

/** @param {string | null} running @param {Api.Drift | undefined} drift */
const version = (running, drift) => [
  running ?? "–",
  drift && h("span.wanted", { title: `declared: ${drift.declared}` }, ` → ${drift.declared}`),
];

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
  const config = (/** @type {(typeof all)[number]} */ { configHash, drift }) => [
    h("code.muted", { title: configHash }, configHash?.replace(/^\w+:/, "").slice(0, 8) ?? "–"),
    drift.machineConfig && [" ", h("a.wanted", { href: href(["cluster", name, "config"]) }, "differs")],
  ];
  const activity = (/** @type {(typeof all)[number]} */ { work, drift, fellBackFrom }) => [
    work && workLink(name, work),
    fellBackFrom.map((barred) => badge(`fell back from ${barred}`, "bad")),
    Object.keys(drift).map((kind) => !IN_COLUMNS.includes(kind) && badge(`${words(kind)} differs`, "warn")),
  ];
  return table({
    id: "nodes",
    label: "Nodes",
    items: all.filter((node) => matches(node.text)),
    key: (node) => node.name,
    selected: all.find((node) => node.name === route.params.about),
    empty: all.length ? "No node matches." : "No node has been seen.",
    columns: [
      ["Node", "minmax(100px, 1.4fr)", (node) => nodeLink(node.name)],
      ["Role", "100px", (node) => clipped(node.role, "muted")],
      ["Health", "110px", (node) => state(node.health)],
      ["State", "130px", (node) => state(node.state)],
      ["Talos", "minmax(130px, 1fr)", (node) => version(node.talos, node.drift.talosVersion)],
      ["Kubelet", "minmax(130px, 1fr)", (node) => version(node.kubelet, node.drift.kubernetesVersion)],
      ["Config", "minmax(120px, 1fr)", config],
      ["Address", "minmax(90px, 1fr)", (node) => clipped(node.address ?? "–", "muted")],
      ["Activity", "minmax(230px, 2fr)", activity],
    ],
  });
}
