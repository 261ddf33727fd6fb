// One cluster as it is now: its conditions, waits, drift, nodes and operations.

import { clusterIn, load, loadStatus, now } from "./api.js";
import { each, h } from "./dom.js";
import { count, duration } from "./format.js";
import { OPERATIONS } from "./history.js";
import { nodeTable, openSignals } from "./nodes.js";
import * as ui from "./parts.js";
import { href } from "./route.js";
import { names } from "./shorten.js";
import { banner, operationState, progressOf, waitList } from "./standing.js";
import { table } from "./table.js";

/** @param {Api.Condition} condition One that the page does not know has no colour, since True could be good or bad. */
function conditionTone({ type, status }) {
  if (type === "Ready") return { True: "good", False: "warn", Unknown: "plain" }[status];
  const tone = { Drifted: "warn", Progressing: "busy", HumanInterventionRequired: "bad" }[type];
  return (status === "True" && tone) || "plain";
}

/** @param {Api.Condition[]} all */
const conditions = (all) =>
  each("ul.entries", all, (condition) => {
    // One cause often decides several conditions, and is shown only under the first of them.
    const isFirst = all.find(({ message }) => message === condition.message) === condition;
    const status = [h(`span.state.${conditionTone(condition)}`, condition.status), ui.muted(` ${condition.reason}`)];
    return ui.entry(condition.type, status, isFirst && h("", ui.sentence(condition.message)));
  });

/** @param {string} name @param {Api.ClusterStatus} cluster */
function drift(name, cluster) {
  const lines = openSignals(cluster).map(({ drift, nodes, remaining, detected, operation }) => {
    const left = [`${remaining.length} of ${count(nodes.length, "node")} left: `, names(`${name} ${drift}`, remaining)];
    const owner = operation ? ui.operationLink(name, operation) : "no operation corrects it";
    const diff = drift === "machineConfig" && [" · ", ui.link(href(["cluster", name, "config"]), "see the diff")];
    return ui.entry(h("span.state.warn", drift), left, h(".muted", "detected ", ui.ago(detected), " · ", owner, diff));
  });
  return lines.length ? h("ul.entries", lines) : ui.empty("None is recorded.");
}

/** @param {Api.ClusterStatus | undefined} cluster @param {string} name */
function progress(cluster, name) {
  const operation = cluster?.operations[name];
  if (!operation?.nodes.length) return null;
  const { stages } = operation;
  const nodes = operation.nodes.filter(({ phase }) => phase !== "Skipped");
  const done = nodes.filter(({ phase }) => phase === "Succeeded").length;
  return [
    ui.meter({ busy: done, plain: nodes.length - done }),
    `${done}/${nodes.length} · ${stages.at(-1)}`,
    progressOf(cluster, name) && h(".muted", progressOf(cluster, name)),
  ];
}

/** The log also has the operations that the status has dropped. @param {string} name @param {Api.ClusterStatus} [cluster] */
function operations(name, cluster) {
  const loaded = load(`operations ${name}`, "operations", { cluster: name });
  const items = loaded.data?.operations.toReversed() ?? [];
  // If a name was used again, the status describes its newest use.
  const live = (/** @type {Api.OperationEntrySpan} */ item) =>
    items.find((other) => other.name === item.name) === item ? cluster?.operations[item.name] : undefined;
  const stateOf = (/** @type {Api.OperationEntrySpan} */ item) => {
    const { label, tone } = operationState(live(item) && cluster, item.name);
    return item.outcome ? ui.state(item.outcome) : ui.state(label, tone);
  };
  const grid = table({
    id: "operations",
    label: "Operations",
    items,
    key: (item) => `${item.name} ${item.seq}`,
    empty: "There has been none.",
    least: 880,
    columns: [
      ["Operation", "name", (item) => ui.operationLink(name, item.name, { seq: item.seq })],
      ["State", "state", stateOf],
      ["Progress", "text", (item) => progress(live(item) && cluster, item.name)],
      ["Created", "fact", (item) => ui.time(item.from)],
      ["Took", "fact", ({ from, to }) => to && duration(Date.parse(to) - Date.parse(from))],
      ["Kind", "minor", (item) => ui.muted(item.kind)],
      ["Asked for by", "minor", (item) => ui.muted(item.by ?? "driftlog")],
    ],
  });
  const body = ui.when(loaded, () => grid);
  return ui.section(
    "Operations",
    loaded.data?.truncated &&
      ui.link(
        href(["cluster", name, "history"], { kind: OPERATIONS }),
        `${count(loaded.data.omitted, "older operation")} in the history`,
      ),
    body,
  );
}

/** @param {NonNullable<Api.ClusterStatus["nextWindow"]>} window */
function opening({ name, opens, closes }) {
  const detail = Date.parse(opens) <= now() ? ["is open, closes ", ui.ago(closes)] : ["opens ", ui.ago(opens)];
  return [name, " ", h("small", detail)];
}

/** @param {string} name */
export function clusterView(name) {
  return ui.when(loadStatus(), (status) => {
    const cluster = clusterIn(status, name);
    const gone = "No cluster of this name is declared. A deleted one keeps its timeline and history.";
    if (!cluster) return [ui.notice("plain", gone), operations(name)];
    const nodes = Object.values(cluster.nodes);
    const excluded = Object.keys(cluster.nodes).filter((node) => cluster.nodes[node]?.excluded);
    const { waits } = cluster.summary;
    const waiting = ui.section("Waiting for", null, waits.length ? waitList(name, waits) : ui.empty("Nothing."));
    return [
      banner(cluster),
      ui.facts([
        ["declared Talos", cluster.talosVersion ?? "any"],
        ["declared Kubernetes", cluster.kubernetesVersion ?? "any"],
        ["nodes ready", `${nodes.filter((node) => node.health === "ready").length}/${nodes.length}`],
        ["excluded", excluded.length > 0 && names(`${name} excluded`, excluded)],
        ["window", cluster.nextWindow && opening(cluster.nextWindow)],
        ["deletion", cluster.deletionStage],
        ["left behind", cluster.leftBehind.length > 0 && names(`${name} left behind`, cluster.leftBehind)],
      ]),
      h(".columns", { key: "columns" }, waiting, ui.section("Drift", null, drift(name, cluster))),
      ui.section("Nodes", ui.filterBox("Filter nodes"), nodeTable(name, cluster)),
      operations(name, cluster),
      ui.section("Conditions", null, conditions(cluster.conditions)),
    ];
  });
}
