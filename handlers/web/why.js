// The side panel: the chain of causes behind a record (`why=SEQ`) or a node (`about=NAME`).

import { load, loadStatus } from "./api.js";
import { changesOf } from "./config.js";
import { flush, h } from "./dom.js";
import { count } from "./format.js";
import { dated, fields, link, operationLink, recordSentence, recordTone, sentence, when } from "./parts.js";
import { go, here, href, route } from "./route.js";

/** The element that gets the focus back when the panel closes. @type {Element | null} */
let opener = null;
let shown = "";

export function closeWhy() {
  if (!shown) return;
  const { why, about } = route.params;
  go({ why: null, about: null });
  flush();
  // The panel may have come from a pasted link, and a live list may have drawn the opener anew.
  const links = [...document.querySelectorAll("main a")];
  const twin = links.find((one) => one.getAttribute("href") === here({ why, about }));
  const target = [opener, twin, document.querySelector("main")].find((one) => one?.isConnected && one.closest("main"));
  if (target instanceof HTMLElement) target.focus();
}

/** @param {Api.DescribedRecord} record @param {number} index @param {Api.DescribedRecord[]} chain */
function cause(record, index, chain) {
  const { seq, cluster, operation } = record;
  const isFirstMention = operation && chain.findIndex((other) => other.operation === operation) === index;
  return h(
    `li.${recordTone(record)}`,
    { key: seq, class: String(seq) === route.params.why && "chosen" },
    h(".muted", dated(record), ` · #${seq}`, cluster && [" · ", link(replayLink(cluster, seq), "replay")]),
    h("p", recordSentence(record)),
    cluster && isFirstMention && operationLink(cluster, operation, { seq }),
    changesOf(record),
  );
}

/** On the timeline it keeps the range and the panel. @param {string} cluster @param {number} at */
const replayLink = (cluster, at) =>
  href(["cluster", cluster, "timeline"], { ...(route.path[2] === "timeline" && route.params), at });

/** @param {Api.Why} answer */
function explanation({ about, summary, omitted, records }) {
  const rest = omitted.map(({ cluster, operation, records }) => {
    const all = link(href(["cluster", cluster, "history"], { operation }), `All records of ${operation}`);
    return h("p.story.muted", `${count(records, "older record")} of it are left out. `, all);
  });
  return [
    h("p.about", sentence(about)),
    summary.map((text) => h("p.story", sentence(text))),
    rest,
    h("ol.chain", records.map(cause)),
  ];
}

/** @param {string | undefined} cluster @param {Child} [extra] What the view has to add. */
export function whyPanel(cluster, extra) {
  const { why, about } = route.params;
  const subject = why ?? about ?? "";
  if (subject && subject !== shown) {
    if (!document.activeElement?.closest("aside")) opener = document.activeElement;
    // The panel can take the focus only once it has been drawn.
    queueMicrotask(() => document.querySelector("aside")?.focus({ preventScroll: true }));
  }
  shown = subject;
  if (!subject) return null;
  const loaded = load(`why ${cluster} ${subject}`, "why", { about: subject, cluster });
  const node = cluster && about && loadStatus().data?.clusters[cluster]?.nodes?.[about];
  const records = cluster && about && link(href(["cluster", cluster, "history"], { node: about }), "Its records");
  const close = h("button", { type: "button", onclick: closeWhy, "aria-label": "Close", title: "Close (Esc)" }, "×");
  return h(
    "aside.card",
    { key: subject, tabindex: -1, "aria-label": "Why" },
    h("header.bar", h("h2", why ? "Why" : about), records, close),
    when(loaded, explanation),
    extra,
    node && [h("h3", "The node now"), fields(node)],
  );
}
