// Small pieces that several views share.

import { now, server } from "./api.js";
import { each, h } from "./dom.js";
import { duration, plain, stamp, withShownTimes, words } from "./format.js";
import { adjust, here, href, route } from "./route.js";

/** A tone is a CSS class that sets a colour. */
const TONES = {
  good: ["ready", "healthy", "succeeded", "Succeeded", "confirmed", "Complete", "done"],
  busy: ["running", "Running", "queued", "Progressing", "rolling", "soaking"],
  warn: ["notReady", "degraded", "postponed", "interrupted", "Paused", "unwell"],
  bad: ["unreachable", "failed", "Failed", "Stopped", "refused"],
};

/** The tone of a health, a state or a phase. One that the page does not know is neutral. @param {string} name */
export const toneOf = (name) => Object.entries(TONES).find(([, names]) => names.includes(name))?.[0] ?? "plain";

/** @param {Api.DescribedRecord} record */
export const recordTone = ({ category }) =>
  ({ ordinary: "plain", hold: "warn", failure: "bad", outside: "outside", gap: "unwatched" })[category];

/** @param {string} name @param {string} [tone] */
export const state = (name, tone = toneOf(name)) => h(`span.state.${tone}`, words(name));

/** @param {string} text @param {string} [tone] */
export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);

/** @param {Child[]} text */
export const muted = (...text) => h("span.muted", text);

/** What a list says instead of its items. @param {Child} text */
export const empty = (text) => h("p.empty", text);

/** A sentence in which commands are quoted with backticks. @param {string} text */
export const sentence = (text) =>
  text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : withShownTimes(part)));

/** @param {Api.DescribedRecord} record */
export const recordSentence = ({ outside, message }) => [
  outside && [badge("outside", "outside"), " "],
  sentence(message),
];

/** @param {string} moment @param {boolean} [exact] */
export const time = (moment, exact) => h("time", { datetime: moment }, stamp(moment, exact));

/**
 * When a record's event happened. It is exact, so that pasting it into `replay --at` includes the record.
 * @param {{ time: string, notBefore?: string | null }} record
 */
export const dated = ({ time: moment, notBefore }) =>
  h("span.muted.dated", notBefore && ["Between ", time(notBefore, true), " and "], time(moment, true));

/** A line of a list with its term beside it. @param {Child} term @param {Child[]} detail */
export const entry = (term, ...detail) => h("li", h("", term), h("", detail));

/** @param {string} time @param {number} [present] */
export function ago(time, present = now()) {
  const past = present - Date.parse(time);
  const length = Math.abs(past) < 10_000 ? `${Math.floor(Math.abs(past) / 1000)}s` : duration(Math.abs(past));
  return h("time", { datetime: time, title: stamp(time) }, past < 0 ? `in ${length}` : `${length} ago`);
}

/** @param {string} title @param {Child} tools @param {Child[]} body */
export const section = (title, tools, ...body) =>
  h("section.card", { key: title, "aria-label": title }, h("header.bar", h("h2", title), tools), body);

/** @param {string} tone @param {Child[]} text */
export const notice = (tone, ...text) => h(`p.notice.${tone}`, text);

/** Draws an answer once it is there, or else its error. @template T @param {Loaded<T>} loaded @param {(data: T) => Child} draw */
export function when({ data, error }, draw) {
  const problem = error && !server.lost && h("p.notice.bad", { role: "alert" }, sentence(error));
  return [problem, data ? draw(data) : !problem && empty("Loading…")];
}

/** A box that edits the route's parameter `q`. @param {string} label */
export function filterBox(label) {
  const oninput = (/** @type {{ target: HTMLInputElement }} */ { target }) => adjust({ q: target.value, before: null });
  const input = { type: "search", key: "q", name: "q", autocomplete: "off", spellcheck: false };
  return h("input", { ...input, placeholder: label, "aria-label": label, value: route.params.q ?? "", oninput });
}

/**
 * A link for each item, of which one is current.
 * @template T @param {string} label @param {T[]} items
 * @param {(item: T, index: number) => [text: string, to: string, isCurrent: boolean]} describe
 */
export function choices(label, items, describe) {
  const links = items.map(describe).map(([text, to, on]) => h("a", { href: to, "aria-current": on || null }, text));
  return h("nav.choices.bar", { "aria-label": label }, links);
}

/** Links that set one parameter of the route. @param {string} label @param {string} param @param {Record<string, string>} values By text. */
export function options(label, param, values) {
  const current = route.params[param] ?? "";
  return choices(label, Object.entries(values), ([text, value]) => [text, here({ [param]: value }), value === current]);
}

/** A bar that is divided into shares. @param {Record<string, number>} shares By tone. */
export function meter(shares) {
  const parts = Object.entries(shares).map(([tone, n]) => n > 0 && h(`i.${tone}`, { style: { "flex-grow": n } }));
  return h("span.meter", { "aria-hidden": true }, parts);
}

/** @param {object} object Its keys are listed whatever they are, so that new ones show. */
export const fields = (object) =>
  each("dl.fields", Object.entries(object), ([key, value]) => [h("dt", words(key)), h("dd", sentence(plain(value)))]);

/** @param {[label: string, value: Child][]} items Those without a value are left out. */
export const facts = (items) =>
  each("dl.facts.bar", items, ([label, value]) => (value || value === 0) && h("", h("dt", label), h("dd", value)));

/** @param {string} to @param {Child} text */
export const link = (to, text) => h("a", { href: to }, text);

/** A link in a table's first column. @param {string} to @param {string} name */
export const nameLink = (to, name) => h("a.name", { href: to, title: name }, name);

/** @param {string} cluster @param {string} name @param {Params} [params] */
export const operationLink = (cluster, name, params) =>
  link(href(["cluster", cluster, "operation", name], params), name);

/** Opens the causes of a record. @param {number} seq @param {Child} [text] */
export const whyLink = (seq, text = `#${seq}`) => link(here({ why: seq, about: null }), text);

/** Opens what is known about a node. @param {string} name */
export const nodeLink = (name) => nameLink(here({ about: name, why: null }), name);

/** Newest first. @param {Api.DescribedRecord[]} records @param {boolean} withCluster */
export const recordList = (records, withCluster) =>
  each("ol.records", records.toReversed(), (record) =>
    h(
      `li.${recordTone(record)}`,
      { key: record.seq, class: route.params.why === String(record.seq) && "selected" },
      h("span.seq", whyLink(record.seq)),
      dated(record),
      withCluster && h("span.where", record.cluster && link(href(["cluster", record.cluster]), record.cluster)),
      h("span.type.toned", record.type),
      h("span.message", recordSentence(record)),
    ),
  );
