// One operation: every node's steps at a glance, and one node's attempts with their evidence.

import { load, now, server } from "./api.js";
import { each, h } from "./dom.js";
import { duration, iso, matcher, stamp, words } from "./format.js";
import * as ui from "./parts.js";
import { here, href, route } from "./route.js";
import { table } from "./windowed.js";

const TITLES = ["Started", "Step", "Attempt", "Result", "Took", "Evidence", "Record"];

/** While no daemon runs, what has not ended is timed to the last record. @param {string} from @param {string | null} [to] */
function elapsed(from, to) {
  const end = to ?? (server.head?.running ? undefined : server.head?.time);
  return (end ? Date.parse(end) : now()) - Date.parse(from);
}

/** @param {Api.AttemptView} attempt */
const took = ({ start, end }) => elapsed(start.time, end?.time);

/** @param {Api.NodeView} node @param {string} step */
function stepCell(node, step) {
  const attempts = node.attempts.filter((attempt) => attempt.step === step);
  const last = attempts.at(-1);
  if (!last) return node.plan.includes(step) && h("span.step.badge.ahead", { title: "not begun" }, "·");
  const signs = { succeeded: "", skipped: "", failed: "✕ ", running: "▸ ", postponed: "‖ ", interrupted: "‖ " };
  const tone = last.result === "succeeded" && attempts.length > 1 ? "warn" : ui.toneOf(last.result);
  const total = attempts.reduce((sum, attempt) => sum + took(attempt), 0);
  const text = last.result === "skipped" ? "skipped" : signs[last.result] + duration(total);
  const repeats = attempts.length > 1 && h("b", ` ×${attempts.length}`);
  return h(`span.step.badge.${tone}`, { title: `${last.result}: ${last.detail}` }, text, repeats);
}

/** @param {Api.NodeView} node */
function attemptsOf({ name, change, attempts, notes }) {
  const attemptRows = attempts.map((attempt) => {
    const { step, number, start, end, result, detail } = attempt;
    const cells = [words(step), number, ui.state(result), duration(took(attempt)), detail];
    return { ...start, cells: [...cells, ui.whyLink((end ?? start).seq)] };
  });
  const noteRows = notes.map((note) => {
    const message = h(`span.toned.${ui.recordTone(note)}`, note.message);
    return { ...note, cells: ["", "", "", "", message, ui.whyLink(note.seq)] };
  });
  const rows = [...attemptRows, ...noteRows].sort((a, b) => a.seq - b.seq);
  const head = each("tr", TITLES, (title) => h("th.muted", title));
  const body = each("tbody", rows, ({ time, cells }) =>
    each("tr", [ui.muted(stamp(time, true)), ...cells], (cell) => h("td", cell)),
  );
  const list = rows.length ? h("table.attempts", h("thead", head), body) : ui.empty("No step has begun.");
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
  const stepColumns = steps.map((step) => [words(step), "minmax(84px, 1fr)", (node) => stepCell(node, step)]);
  const grid = table({
    id: "steps",
    label: "Steps by node",
    items: nodes.filter((node) => matches(`${node.name} ${node.phase}`)),
    key: (node) => node.name,
    selected,
    empty: nodes.length ? "No node matches." : "It had nothing to do.",
    columns: [
      ["Node", "minmax(120px, 1.5fr)", ({ name }) => ui.nameLink(here({ node: name }), name)],
      ["Phase", "110px", (node) => ui.state(node.phase)],
      ...stepColumns,
      ["Took", "70px", ({ began, ended }) => began && duration(elapsed(began.time, ended?.time))],
    ],
  });
  return [ui.section(title || "Nodes", ui.filterBox("Filter nodes"), grid), selected && attemptsOf(selected)];
}

/** @param {string} cluster @param {string} name */
export function operationView(cluster, name) {
  const loaded = load(`operation ${cluster} ${name}`, "operation", { cluster, name, at: route.params.seq });
  return ui.when(loaded, ({ seq, uses, status, deleted, stages }) => {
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
        ui.state(status.phase),
        deleted && ui.badge(`deleted ${stamp(deleted.time)}`),
        more,
      ),
      ui.facts([
        ["kind", status.kind],
        ["asked for by", status.requestedBy ?? "drift correction"],
        ["created", stamp(status.created)],
        [status.finished ? "took" : "so far", duration(length)],
        ["failed attempts", status.retryCount],
      ]),
      stages.length > 1 &&
        ui.choices("Stage", stages, (one, index) => [one.title, here({ stage: index + 1 }), one === stage]),
      stage ? stageView(stage) : ui.notice("plain", "It has not been planned."),
      ui.section("Request", null, ui.fields(status.spec)),
    ];
  });
}
