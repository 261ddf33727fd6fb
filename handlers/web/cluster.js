// One cluster as it is now: its conditions, waits, drift, nodes and operations.

import { clusterIn, load, loadStatus, now } from "./api.js";
import { each, h } from "./dom.js";
import { count, duration, list, stamp } from "./format.js";
import { nodeTable } from "./nodes.js";
import * as ui from "./parts.js";
import { href } from "./route.js";
import { openSignals, trueCondition, verdict } from "./summary.js";
import { table } from "./windowed.js";

const HOLDS_SHOWN = 50;

/** @param {Api.Condition} condition One that the page does not know has no colour, since True could be good or bad. */
function conditionTone({ type, status }) {
  if (type === "Ready") return { True: "good", False: "warn", Unknown: "plain" }[status];
  const tone = { Drifted: "warn", Progressing: "busy", HumanInterventionRequired: "bad" }[type];
  return (status === "True" && tone) || "plain";
}

/** @param {Child} term @param {Child[]} detail */
const entry = (term, ...detail) => h("li", h("", term), h("", detail));

/** @param {Api.Condition[]} all */
const conditions = (all) =>
  each("ul.entries", all, (condition) => {
    // One cause often decides several conditions, and is shown only under the last of them.
    const isLast = all.findLast(({ message }) => message === condition.message) === condition;
    const status = [h(`span.state.${conditionTone(condition)}`, condition.status), ui.muted(` ${condition.reason}`)];
    return entry(condition.type, status, isLast && h("", ui.sentence(condition.message)));
  });

/** @param {Api.HoldStatus[]} holds */
export function holdList(holds) {
  const urgent = holds.toSorted((a, b) => Number(b.overdue) - Number(a.overdue) || Number(!a.since) - Number(!b.since));
  const lines = urgent.slice(0, HOLDS_SHOWN).map(({ reason, message, since, overdue }) => {
    const term = h("span.state", { class: overdue ? "bad" : since ? "warn" : "busy" }, reason);
    const text = [overdue && [ui.badge("overdue", "bad"), " "], ui.sentence(message)];
    return entry(term, text, since && h(".muted", `since ${stamp(since)}`));
  });
  return h("ul.entries", lines, holds.length > HOLDS_SHOWN && entry("", `and ${holds.length - HOLDS_SHOWN} more`));
}

/** @param {Api.ClusterStatus} cluster */
function waits(cluster) {
  const person = trueCondition(cluster, "HumanInterventionRequired");
  return [
    person && h("ul.entries", entry(h("span.state.bad", person.reason), "a person; no new node begins until then")),
    cluster.holds.length ? holdList(cluster.holds) : !person && ui.empty("Nothing."),
  ];
}

/** @param {string} name @param {Api.ClusterStatus} cluster */
function drift(name, cluster) {
  const lines = openSignals(cluster).map(({ drift, nodes, remaining, detected, operation }) => {
    const left = `${remaining.length} of ${count(nodes.length, "node")} left: ${list(remaining)}`;
    const owner = operation ? ui.operationLink(name, operation) : "no operation has it";
    const diff = drift === "machineConfig" && [" · ", ui.link(href(["cluster", name, "config"]), "see the diff")];
    return entry(h("span.state.warn", drift), left, h(".muted", "detected ", ui.ago(detected), " · ", owner, diff));
  });
  return lines.length ? h("ul.entries", lines) : ui.empty("None is recorded.");
}

/** @param {Api.OperationStatus | undefined} operation */
function progress(operation) {
  if (!operation?.nodes.length) return null;
  const { nodes, stages } = operation;
  const done = nodes.filter(({ phase }) => phase === "Succeeded" || phase === "Skipped").length;
  return [
    ui.meter({ busy: done, plain: nodes.length - done }),
    ui.clipped(`${done}/${nodes.length} · ${stages.at(-1)}`),
  ];
}

/** The log also has the operations that the status has dropped. @param {string} name @param {Api.ClusterStatus} [cluster] */
function operations(name, cluster) {
  const loaded = load(`operations ${name}`, "operations", { cluster: name });
  const items = loaded.data?.operations.toReversed() ?? [];
  // If a name was used again, the status describes its newest use.
  const live = (/** @type {Api.OperationEntrySpan} */ item) =>
    items.find((other) => other.name === item.name) === item ? cluster?.operations[item.name] : undefined;
  const grid = table({
    id: "operations",
    label: "Operations",
    items,
    key: (item) => item.seq,
    empty: "There has been none.",
    columns: [
      ["Operation", "minmax(190px, 1.5fr)", (item) => ui.operationLink(name, item.name, { seq: item.seq })],
      ["Kind", "150px", (item) => ui.clipped(item.kind, "muted")],
      ["Phase", "110px", (item) => ui.state(item.outcome ?? live(item)?.phase ?? "unfinished")],
      ["Progress", "minmax(200px, 2fr)", (item) => progress(live(item))],
      ["Asked for by", "minmax(110px, 1fr)", (item) => ui.clipped(item.by ?? "drift correction", "muted")],
      ["Created", "160px", (item) => stamp(item.from)],
      ["Took", "80px", ({ from, to }) => to && duration(Date.parse(to) - Date.parse(from))],
    ],
  });
  const body = ui.when(loaded, () => grid);
  return ui.section("Operations", loaded.data?.truncated && ui.muted("The history has older ones."), body);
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
    const { tone, message } = verdict(cluster);
    const side = [ui.section("Waiting for", null, waits(cluster)), ui.section("Drift", null, drift(name, cluster))];
    return [
      tone === "bad" && ui.notice("bad", ui.sentence(message)),
      ui.facts([
        ["declared Talos", cluster.talosVersion ?? "any"],
        ["declared Kubernetes", cluster.kubernetesVersion ?? "any"],
        ["nodes ready", `${nodes.filter((node) => node.health === "ready").length}/${nodes.length}`],
        ["window", cluster.nextWindow && opening(cluster.nextWindow)],
        ["deletion", cluster.deletionStage],
        ["left behind", list(cluster.leftBehind)],
      ]),
      h(
        ".columns",
        { key: "columns" },
        ui.section("Conditions", null, conditions(cluster.conditions)),
        h(".stack", side),
      ),
      ui.section("Nodes", ui.filterBox("Filter nodes"), nodeTable(name, cluster)),
      operations(name, cluster),
    ];
  });
}
