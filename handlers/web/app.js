// The frame around every view, and the choice of view.

import { clock, clusterIn, loadStatus, server, sweep, unlock, watch } from "./api.js";
import { clusterView } from "./cluster.js";
import { configView } from "./config.js";
import { h, mount } from "./dom.js";
import { fleetView } from "./fleet.js";
import { iso, stamp } from "./format.js";
import { historyView } from "./history.js";
import { operationView } from "./operation.js";
import { ago, muted, notice, sentence, state } from "./parts.js";
import { href, route } from "./route.js";
import { stateOf } from "./standing.js";
import { themeToggle } from "./theme.js";
import { neighbours, timelineView } from "./timeline.js";
import { closeWhy, whyPanel } from "./why.js";
import { zoneToggle } from "./zone.js";

/** @type {[path: string, title: string, view: (cluster: string) => Child][]} */
const TABS = [
  ["", "Overview", clusterView],
  ["timeline", "Timeline", timelineView],
  ["config", "Config", configView],
  ["history", "History", historyView],
];

/** @param {string} text @param {string[]} path @param {boolean} current */
const tab = (text, path, current) => h("a.bar", { href: href(path), "aria-current": current ? "page" : null }, text);

const nowhere = () => notice("plain", "There is no such page.");

/** @param {string} name @param {string} page @param {string | undefined} operation */
function clusterPage(name, page, operation) {
  const status = loadStatus().data;
  const cluster = clusterIn(status, name);
  const view = TABS.find(([path]) => path === page)?.[2] ?? nowhere;
  const tabs = TABS.map(([path, title]) => tab(title, ["cluster", name, path].filter(Boolean), path === page));
  const label = cluster ? stateOf(cluster.summary) : status && state("not declared");
  const body = page === "operation" && operation ? operationView(name, operation) : view(name);
  return [
    h(".title.cluster.bar", { key: "title" }, h("h1", name), label, h("nav.tabs", { "aria-label": "Cluster" }, tabs)),
    h(".stack", { key: href(route.path) }, body),
  ];
}

function content() {
  const [root, name, page = "", operation] = route.path;
  const cluster = root === "cluster" ? name : undefined;
  const view = !root ? fleetView : root === "history" ? historyView : nowhere;
  return [
    h("main.stack", { tabindex: -1, key: cluster ?? root }, cluster ? clusterPage(cluster, page, operation) : view()),
    whyPanel(cluster, cluster && page === "timeline" && route.params.why && neighbours(cluster)),
  ];
}

function tokenForm() {
  const onsubmit = (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    unlock(String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get("token")).trim());
  };
  // A header cannot carry other characters.
  const input = { id: "token", name: "token", type: "password", required: "", pattern: "[ -~]+", autocomplete: "off" };
  if (!document.getElementById("token")) queueMicrotask(() => document.getElementById("token")?.focus());
  const form = [
    h("h1", "This server needs its token"),
    h(
      "p.muted",
      "It is kept until this tab is closed. The link that ",
      h("code", "driftlog status"),
      " prints also has it.",
    ),
    server.refusedToken && h("p.toned.bad", { role: "alert" }, "That token was refused."),
    h("label", { for: "token" }, "Token"),
    h("input", input),
    h("button", { type: "submit" }, "Open"),
  ];
  return h("main", { key: "token" }, h("form.card.token", { onsubmit }, form));
}

/** Says so if what the page shows may be out of date. */
function warnings() {
  const { head, lost, heard, locked } = server;
  if (locked) return null;
  if (lost) {
    const since = heard ? `What is shown is from ${stamp(heard)}. ` : "";
    return notice("bad", h("b", "The connection to the server is lost. "), since, `Still trying (${lost}).`);
  }
  const specError = head && loadStatus().data?.specError;
  const specResult =
    head && loadStatus().data?.specRefused
      ? "The last edit cannot be used, so no node begins. "
      : "The cluster file cannot be read, so driftlog goes on with the last good one. ";
  const stopped =
    head?.running === false && `driftlog is not watching the clusters, and the log ends at ${stamp(head.time)}.`;
  return [
    stopped && notice("unwatched", h("b", "The daemon is not running. "), stopped),
    head && loadStatus().data?.daemonProblems?.map((problem) => notice("bad", sentence(problem))),
    specError && notice("bad", h("b", specResult), sentence(specError)),
  ];
}

function pulse() {
  const { head, lost, heard, locked } = server;
  if (locked) return state("locked");
  if (lost) return [heard > 0 && muted("last heard ", ago(iso(heard), clock())), state("lost", "bad")];
  if (!head) return state("connecting");
  const running = head.running ? state("live", "good") : state("not running", "warn");
  return [muted(`record #${head.seq}, `, ago(head.time)), running];
}

function page() {
  const [root, ...rest] = route.path;
  const title = [...(root === "cluster" ? rest.toReversed() : [root ?? "fleet"]), "driftlog"].join(" · ");
  if (document.title !== title) document.title = title;
  const frame = [
    h(
      "header.top.bar",
      h("a.brand.bar", { href: "#/" }, h("img", { src: "icon.svg", alt: "" }), "driftlog"),
      h("nav.tabs", { "aria-label": "Main" }, tab("Fleet", [], !root), tab("History", ["history"], root === "history")),
      h(".pulse.bar", pulse()),
      zoneToggle(),
      themeToggle(),
    ),
    h(".warnings", { key: "warnings", role: "status" }, warnings()),
    h(".body", { key: "body", class: server.lost && "lost" }, server.locked ? tokenForm() : server.head && content()),
  ];
  sweep();
  return frame;
}

addEventListener("keydown", (event) => {
  const typing = event.target instanceof Element && event.target.matches("input:not([type=range]), select");
  if (typing || event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key === "Escape") closeWhy();
  if (event.key === "/") {
    event.preventDefault();
    /** @type {HTMLElement | null} */ (document.querySelector("input[type=search]"))?.focus();
  }
});

/** The link that driftlog prints carries the token. It is taken out, so that a link copied from here does not. */
function takeTokenFromLink() {
  const [, token] = location.hash.match(/^#token=([!-~]+)$/) ?? [];
  if (!token) return;
  // For every tab, so that a link can be opened in a new one.
  unlock(token, localStorage);
  location.replace("#/");
}

takeTokenFromLink();
addEventListener("hashchange", takeTokenFromLink);
mount(/** @type {Element} */ (document.getElementById("app")), page);
watch();
