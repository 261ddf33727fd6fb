// Draws what the engine says about a cluster: its state, its headline, its progress and its waits.

import { elapsed } from "./api.js";
import { each, h } from "./dom.js";
import { duration, words } from "./format.js";
import * as ui from "./parts.js";
import { shorten } from "./shorten.js";

const WAITS_SHOWN = 8;

/** The tone of each state, the most urgent first. @type {Record<Api.ClusterState, string>} */
const TONES = {
  needsPerson: "bad",
  unreachable: "bad",
  overdue: "bad",
  waitsForPerson: "warn",
  deleting: "warn",
  paused: "warn",
  waiting: "warn",
  rolling: "busy",
  drifted: "warn",
  notReady: "warn",
  unknown: "plain",
  soaking: "busy",
  waitsForWave: "plain",
  wasInSync: "plain",
  inSync: "good",
};

/** @type {Record<Api.WaitKind, string>} */
const WAIT_TONES = { stop: "bad", overdue: "bad", person: "warn", hold: "warn", routine: "busy" };

/** @param {Api.Summary} summary */
export const urgency = ({ state }) => Object.keys(TONES).indexOf(state);

/** @param {Api.Summary} summary */
export const toneOf = ({ state }) => TONES[state] ?? "plain";

/** @param {Api.Summary} summary */
export const stateOf = (summary) => ui.state(summary.label, toneOf(summary));

/** An operation that is held takes the state of its cluster. @param {Api.ClusterStatus | undefined} cluster @param {string} name */
export function operationState(cluster, name) {
  if (cluster?.summary.heldOperations.includes(name)) {
    return { label: cluster.summary.label, tone: toneOf(cluster.summary) };
  }
  const phase = cluster?.operations[name]?.phase ?? "unfinished";
  return { label: words(phase), tone: ui.toneOf(phase) };
}

/** @param {string | null | undefined} text */
export const remedy = (text) => text && h(".remedy", ui.sentence(text));

/** Such as "hop 2 of 5, reboot 4 of 13, about 50 min left". @param {Api.ClusterStatus | undefined} cluster @param {string} name */
export function progressOf(cluster, name) {
  const operation = cluster?.operations[name];
  if (!operation?.progress) return "";
  const { hop, hops, reboot, reboots, secondsLeft } = operation.progress;
  const left =
    secondsLeft != null &&
    (secondsLeft < 120 ? `${Math.max(1, secondsLeft)} s` : `${Math.round(secondsLeft / 60)} min`);
  const parts = [
    hops > 0 && `hop ${hop} of ${hops}`,
    reboots > 0 && `reboot ${reboot} of ${reboots}`,
    left && `about ${left} left${cluster?.summary.heldOperations.includes(name) ? " once it goes on" : ""}`,
  ];
  return parts.filter(Boolean).join(", ");
}

/** @param {Api.ClusterStatus} cluster */
export function details(cluster) {
  const { summary, operations } = cluster;
  const progress = Object.keys(operations).flatMap((name) => progressOf(cluster, name) || []);
  return [
    summary.headline && h(".headline", ui.sentence(summary.headline)),
    remedy(summary.remedy),
    [...progress, ...summary.notes].map((text) => h(".muted", ui.sentence(text))),
  ];
}

/** The first thing on a cluster's page. @param {Api.ClusterStatus} cluster */
export function banner(cluster) {
  const lines = details(cluster);
  return lines.flat().some(Boolean) && h(`.notice.summary.${toneOf(cluster.summary)}`, { key: "summary" }, lines);
}

/** @param {string | null | undefined} since @param {string} [asOf] */
export const started = (since, asOf) => since && ["Since ", ui.time(since), ` (${duration(elapsed(since, asOf))})`];

/** @param {string} id @param {Api.WaitStatus[]} waits @param {string} [asOf] The moment that is replayed. */
export function waitList(id, waits, asOf) {
  const [shown, more] = shorten(`waits ${id}`, waits, WAITS_SHOWN);
  const list = each("ul.entries.waits", shown, (wait) =>
    ui.entry(
      h(`span.state.${WAIT_TONES[wait.kind]}`, wait.reason),
      h(".message", wait.kind === "overdue" && [ui.badge("overdue", "bad"), " "], ui.sentence(wait.message)),
      h(".muted", wait.since && [started(wait.since, asOf), ". "], ui.sentence(wait.ends), "."),
      remedy(wait.remedy),
    ),
  );
  return [list, more];
}
