// An export with what the demo lacks: months of history, 1,000 nodes, hundreds of clusters, failures, a deleted
// cluster and operation, and names that are markup.

import { createHash } from "node:crypto";

export const MARKUP = `<img src=x onerror=alert(1)>"'&?#%`;
export const HOSTILE = `ns/${MARKUP}`;
export const SMALL_CLUSTERS = 300;

export const [OLD, NEW] = ["v1.12.6", "v1.13.9"];
const DAY = 86_400_000;
const RECORD_BYTES = 4096;
const PART_CHARACTERS = 1500;

/** @param {string} text */
const sha256 = (text) => createHash("sha256").update(text).digest("hex");

/** @param {string} talos */
export const build = (talos) => ({ talos, schematic: null, platform: "metal", secureBoot: false });

export class Log {
  /** @type {string[]} */
  lines = [];
  clock = Date.parse("2025-01-06T08:00:00Z");

  /** @param {string | null} cluster @param {string} type @param {object} [fields] @param {number | null} [cause] */
  add(cluster, type, fields = {}, cause = null) {
    this.clock += 250;
    const line = (/** @type {object} */ event) => {
      const last = this.lines.at(-1);
      const prev = last ? sha256(last) : "0".repeat(64);
      const time = new Date(this.clock).toISOString();
      return JSON.stringify({ seq: this.lines.length + 1, time, prev, cluster, cause, ...event });
    };
    const whole = line({ type, ...fields });
    if (whole.length <= RECORD_BYTES) return this.lines.push(whole);
    const texts = JSON.stringify({ type, ...fields }).match(new RegExp(`.{1,${PART_CHARACTERS}}`, "g")) ?? [];
    for (const [index, text] of texts.entries()) {
      this.lines.push(line({ type: "Part", part: index + 1, of: texts.length, text }));
    }
    return this.lines.length;
  }

  /** @param {string} cluster @param {string} name @param {string} talos @param {number | null} [cause] */
  boot(cluster, name, talos, cause, outside = false) {
    const role = name.includes("cp-") ? "controlplane" : "worker";
    const rest = { kubelet: "v1.34.3", components: {}, installImage: null, hasExtensions: false };
    const facts = { name, address: "192.0.2.1", role, ...build(talos), bootId: `boot-${this.lines.length}`, ...rest };
    this.add(cluster, "NodeObserved", { node: name, facts, outside }, cause);
  }

  /** @param {string} cluster @param {string} talosVersion @param {object} [more] */
  declare(cluster, talosVersion, more) {
    const spec = { talosVersion, kubernetesVersion: "v1.34.3", talosconfig: { path: "talosconfig" }, ...more };
    return this.add(cluster, "ClusterDeclared", { spec, by: "a test" });
  }

  /** @param {string} cluster @param {string[]} names */
  found(cluster, names) {
    this.declare(cluster, OLD);
    for (const name of names) {
      this.boot(cluster, name, OLD);
      this.add(cluster, "NodeHealthChanged", { node: name, health: "ready", why: "" });
    }
  }

  /** Upgrades every node. The first one's drain fails once. @param {string} cluster @param {string} operation @param {string[]} names */
  roll(cluster, operation, names) {
    const request = { kind: "UpgradePolicy", spec: { clusterRef: { name: cluster }, targetTalosVersion: NEW } };
    const created = this.add(
      cluster,
      "OperationCreated",
      { operation, request, by: MARKUP },
      this.declare(cluster, NEW),
    );
    // Few steps keep the log small.
    const stepsOf = (/** @type {string} */ name) => (name === names[0] ? ["drain", "upgrade"] : ["upgrade"]);
    const plan = { role: "worker", goal: "", from: build(OLD), to: build(NEW) };
    const nodes = names.map((name) => ({ node: name, name, ...plan, steps: stepsOf(name) }));
    const planned = this.add(
      cluster,
      "OperationPlanned",
      { operation, stage: `Talos ${NEW}`, withHooks: false, nodes },
      created,
    );
    for (const node of names) {
      const begun = this.add(cluster, "NodeStarted", { operation, node }, planned);
      for (const step of stepsOf(node)) {
        const start = (/** @type {number} */ attempt) =>
          this.add(cluster, "StepStarted", { operation, node, step, attempt, bootId: "boot" }, begun);
        let started = start(1);
        if (step === "drain") {
          const failure = { reason: "Failed", why: `refused ${MARKUP}` };
          this.add(cluster, "StepFailed", { operation, node, step, failure, retryAt: null }, started);
          started = start(2);
        }
        if (step === "upgrade") {
          this.clock += 180_000;
          this.boot(cluster, node, NEW, started);
        }
        this.add(cluster, "StepSucceeded", { operation, node, step, evidence: `saw ${MARKUP}` }, started);
      }
      this.add(cluster, "NodeFinished", { operation, node }, begun);
    }
    this.add(cluster, "OperationFinished", { operation, outcome: "Succeeded" });
  }
}

export function fleetExport() {
  const log = new Log();
  const large = Array.from({ length: 1000 }, (_, index) => (index < 3 ? `cp-${index + 1}` : `worker-${index - 2}`));
  log.add(null, "LogCreated", { format: 1, logId: "00000000-0000-4000-8000-000000000000" });
  log.add(null, "DaemonStarted", { version: "0.1.0" });
  log.found("large", large);
  log.found("retired", ["cp-1"]);
  log.found(HOSTILE, [MARKUP]);
  for (let index = 1; index <= SMALL_CLUSTERS; index++) log.found(`edge/site-${index}`, ["cp-1"]);

  log.clock += 20 * DAY;
  log.roll("retired", "last-roll", ["cp-1"]);
  log.add("retired", "OperationDeleted", { operation: "last-roll" });
  log.add("retired", "ClusterDeleted");
  log.roll(HOSTILE, MARKUP, [MARKUP]);
  const nodes = { [MARKUP]: { name: MARKUP, declared: "v1:aa", observed: "v1:bb", paths: [`machine.env.${MARKUP}`] } };
  log.add(HOSTILE, "DriftDetected", { signal: MARKUP, kind: "machineConfig", correlationID: "1", nodes });
  log.add(HOSTILE, "HoldStarted", { hold: { reason: "EtcdUnhealthy", node: MARKUP, why: MARKUP } });

  log.add(null, "DaemonStopped");
  const since = new Date(log.clock).toISOString();
  log.clock += 9 * DAY;
  log.add(null, "NotWatched", { since, why: "stopped" });
  log.add(null, "DaemonStarted", { version: "0.1.0" });
  log.clock += 20 * DAY;
  log.roll("large", "big-roll", large);
  log.clock += 40 * DAY;
  log.boot("large", "worker-7", NEW, null, true);
  log.add(null, "DaemonStopped");
  return `${log.lines.join("\n")}\n`;
}
