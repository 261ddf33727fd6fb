// One operation: every node's steps at a glance, and one node's attempts with their evidence.

import { clusterIn, elapsed, load, loadStatus, server } from "./api.js";
import { h } from "./dom.js";
import { duration, iso, matcher, stamp, unmarked, words } from "./format.js";
import * as ui from "./parts.js";
import { here, href, route } from "./route.js";
import { banner, operationState, progressOf, waitList } from "./standing.js";
import { table } from "./table.js";

/** The room that the node, its phase and its time need, and each step. */
const [NODE_PIXELS, STEP_PIXELS] = [380, 72];

/** @param {Api.AttemptView} attempt */
const took = ({ start, end }) => elapsed(start.time, end?.time);

/** @param {Api.NodeView} node @param {string} step */
function stepCell(node, step) {
  const attempts = node.attempts.filter((attempt) => attempt.step === step);
  const last = attempts.findLast((attempt) => !attempt.outdated);
  if (!last) return node.plan.includes(step) && h("span.step.badge.ahead", { title: "not begun" }, "·");
  const signs = { succeeded: "", skipped: "", failed: "✕ ", running: "▸ ", postponed: "‖ ", interrupted: "‖ " };
  const tone = last.result === "succeeded" && attempts.length > 1 ? "warn" : ui.toneOf(last.result);
  const total = attempts.reduce((sum, attempt) => sum + took(attempt), 0);
  const text = last.result === "skipped" ? "skipped" : signs[last.result] + duration(total);
  const repeats = attempts.length > 1 && h("b", ` ×${attempts.length}`);
  return h(`span.step.badge.${tone}`, { title: `${last.result}: ${unmarked(last.detail)}` }, text, repeats);
}

/** @param {Api.NodeView} node */
function attemptsOf({ name, change, attempts, notes }) {
  const attemptRows = attempts.map((attempt) => {
    const { step, number, start, end, result, detail } = attempt;
    const title = [words(step), number && number > 1 ? `, attempt ${number}` : ""];
    const cells = { title, result: ui.state(result), length: duration(took(attempt)), text: ui.sentence(detail) };
    return { ...start, ...cells, record: (end ?? start).seq };
  });
  const noteRows = notes.map((note) => {
    const text = h(`span.toned.${ui.recordTone(note)}`, ui.sentence(note.message));
    return { seq: note.seq, time: note.time, title: [], result: null, length: "", text, record: note.seq };
  });
  const list = table({
    id: "attempts",
    label: "Attempts",
    items: [...attemptRows, ...noteRows].sort((a, b) => a.seq - b.seq),
    key: (row) => `${row.seq} ${row.record}`,
    empty: "No step has begun.",
    columns: [
      ["Step", "name", (row) => row.title],
      ["Result", "state", (row) => row.result],
      ["Evidence", "text", (row) => row.text],
      ["Took", "fact", (row) => row.length],
      ["Started", "fact", (row) => ui.dated(row)],
      ["Record", "fact", (row) => ui.whyLink(row.record)],
    ],
  });
  return ui.section(`Steps of ${name}`, ui.muted(change.replace("->", "→")), list);
}

/** @param {Api.StageView} stage */
function stageView({ title, steps, nodes }) {
  const matches = matcher(route.params.q);
  const selected =
    nodes.find((node) => node.name === route.params.node) ??
    nodes.find((node) => node.phase === "Failed") ??
    nodes.find((node) => node.phase === "Running") ??
    nodes.findLast((node) => node.attempts.some((attempt) => attempt.result === "failed")) ??
    nodes[0];
  /** @type {Column<Api.NodeView>[]} */
  const stepColumns = steps.map((step) => [words(step), "fact", (node) => stepCell(node, step)]);
  const grid = table({
    id: "steps",
    label: "Steps by node",
    items: nodes.filter((node) => matches(`${node.name} ${node.phase}`)),
    key: (node) => node.name,
    selected,
    least: NODE_PIXELS + STEP_PIXELS * steps.length,
    empty: nodes.length ? "No node matches." : "It had nothing to do.",
    columns: [
      ["Node", "name", ({ name }) => ui.nameLink(here({ node: name }), name)],
      ["Phase", "state", (node) => ui.state(node.phase)],
      ...stepColumns,
      ["Took", "fact", ({ began, ended }) => began && duration(elapsed(began.time, ended?.time))],
    ],
  });
  return [ui.section(title || "Nodes", ui.filterBox("Filter nodes"), grid), selected && attemptsOf(selected)];
}

/** @param {string} cluster @param {string} name */
export function operationView(cluster, name) {
  const loaded = load(`operation ${cluster} ${name}`, "operation", { cluster, name, at: route.params.seq });
  return ui.when(loaded, ({ seq, uses, status, deleted, stages }) => {
    // The log has neither the routine waits nor the time that is left, so an open operation takes them from the status.
    const current = !status.finished && uses.at(-1)?.seq === seq ? clusterIn(loadStatus().data, cluster) : undefined;
    const live = current?.operations[name];
    const { label, tone } = live ? operationState(current, name) : { label: status.phase, tone: undefined };
    const isHeld = current?.summary.heldOperations.includes(name);
    const concernsIt = (/** @type {Api.WaitStatus} */ { node, message }) =>
      live?.nodes.some((own) => own.name === node) || (isHeld && message === current?.summary.headline);
    const waits = current?.summary.waits.filter(concernsIt) ?? [];
    const stage = stages[Number(route.params.stage) - 1] ?? stages.at(-1);
    const [start, length] = [Date.parse(status.created), elapsed(status.created, status.finished)];
    const margin = Math.max(length / 20, 100);
    const until = (status.finished || !server.head?.running) && iso(start + length + margin);
    const links = [
      ui.whyLink(seq, "Why?"),
      ui.link(href(["cluster", cluster, "timeline"], { since: iso(start - margin), until }), "On the timeline"),
      ui.link(href(["cluster", cluster, "history"], { operation: name }), "Its records"),
    ];
    const more = h("nav.links.bar", { "aria-label": "More about this operation" }, links);
    return [
      uses.length > 1 &&
        ui.choices("Uses of this name", uses, (use) => [
          stamp(use.time),
          href(route.path, { seq: use.seq }),
          use.seq === seq,
        ]),
      h(
        ".title.bar",
        h("h2", name),
        ui.state(label, tone),
        deleted && ui.badge(`deleted ${stamp(deleted.time)}`),
        more,
      ),
      current && isHeld && banner(current),
      ui.facts([
        ["kind", status.kind],
        ["asked for by", status.requestedBy ?? "driftlog"],
        ["created", ui.time(status.created)],
        [status.finished ? "took" : "so far", duration(length)],
        ["failed attempts", status.retryCount],
        ["progress", progressOf(current, name)],
        ["should end", !isHeld && live?.estimatedEnd && ui.time(live.estimatedEnd)],
      ]),
      waits.length > 0 && ui.section("Waiting for", null, waitList(cluster, waits)),
      stages.length > 1 &&
        ui.choices("Stage", stages, (one, index) => [one.title, here({ stage: index + 1 }), one === stage]),
      stage ? stageView(stage) : ui.notice("plain", "It has not been planned."),
      ui.section("Request", null, ui.fields(status.spec)),
    ];
  });
}
