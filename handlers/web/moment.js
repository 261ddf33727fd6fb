// A cluster at the replayed moment, and what has changed since.

import { clusterIn, load, loadStatus } from "./api.js";
import { h } from "./dom.js";
import { count, iso, matcher, plain, stamp, words } from "./format.js";
import { during } from "./lanes.js";
import { nodeTable } from "./nodes.js";
import { empty, link, muted, notice, options, sentence, when, whyLink } from "./parts.js";
import { here, route } from "./route.js";
import { banner, stateOf, waitList } from "./standing.js";
import { table } from "./table.js";

/** @param {string} cluster @param {string | undefined} at @returns {Loaded<Api.Replay>} */
export function loadMoment(cluster, at) {
  const status = loadStatus();
  const latest = { ...status, data: status.data && { ...status.data, gap: null } };
  if (!at) return latest;
  const replay = load(`replay ${cluster}`, "replay", { cluster, at }, { upTo: at });
  // The table stays in place, marked as stale, while the slider's first answer is on its way.
  return replay.data || replay.error ? replay : { data: latest.data, stale: true };
}

/** @param {string} cluster @param {string} from */
function changesSince(cluster, from) {
  const loaded = load(`diff ${cluster}`, "diff", { cluster, from });
  const matches = matcher(route.params.q);
  return when(loaded, ({ changes, gaps }) => [
    gaps.length > 0 &&
      notice("unwatched", `The log has ${count(gaps.length, "gap")} since then, in which driftlog was not watching.`),
    table({
      id: "changes",
      label: "Changes since",
      items: changes.filter((change) => matches(change.node, change.field)),
      key: (change) => `${change.node} ${change.field}`,
      empty: "Nothing is different.",
      columns: [
        ["Node", "name", (change) => h("span.name", change.node ?? "the cluster")],
        ["What", "state", (change) => words(change.field)],
        ["Then", "text", (change) => plain(change.from)],
        ["Latest", "text", (change) => plain(change.to)],
        ["Cause", "text", (change) => whyLink(change.seq, sentence(change.cause))],
      ],
    }),
  ]);
}

/** @param {string} name @param {Loaded<Api.Replay>} loaded @param {number} cursor */
export function momentView(name, loaded, cursor) {
  const { at, until, show } = route.params;
  const moment = at ?? until;
  const { seq, gap } = loaded.data ?? {};
  const cluster = clusterIn(loaded.data, name);
  const nodes = () => {
    if (!cluster) return empty("The cluster was not declared at this moment.");
    const { waits } = cluster.summary;
    return [
      banner(cluster),
      nodeTable(name, cluster),
      waits.length > 0 && waitList(name, waits, moment && iso(cursor)),
    ];
  };
  const header = [
    h("h2", moment ? stamp(cursor, true) : "Latest"),
    seq ? muted("record ", whyLink(seq)) : null,
    cluster && !loaded.stale && stateOf(cluster.summary),
    h("span.spacer"),
    moment && options("Show", "show", { Nodes: "", "Changed since": "changes" }),
    at && !until && link(here({ at: null }), "Back to the latest"),
  ];
  return h(
    "section.card.moment",
    { key: "moment", "aria-label": "Replayed moment", "aria-busy": loaded.stale },
    h("header.bar", header),
    gap && notice("unwatched", h("b", "Not watched. "), `This is what was last seen: ${gap.why} (${during(gap)}).`),
    moment && show === "changes" ? changesSince(name, moment) : when(loaded, nodes),
  );
}
