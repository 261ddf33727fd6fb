// An export of one troubled night, with names as long as real ones.

import { build, Log, NEW, OLD } from "./fleet.js";

export const CLUSTER = "production-europe";
export const [CP, FIRST, SECOND, HELD_BACK] = /** @type {const} */ ([
  "talos-prod-cp-01",
  "talos-prod-worker-01",
  "talos-prod-worker-02",
  "talos-prod-worker-03",
]);
export const TARGET = "v1.13.10";
export const PASSWORD = "machine.registries.config.mirror.auth.password";
export const STOPPED = "2025-01-06T09:00:00.000Z";

/** @param {Log} log */
function edits(log) {
  const config = (/** @type {string} */ node, /** @type {string} */ hash, more = {}) =>
    log.add(CLUSTER, "ConfigObserved", { node, hash, savedHash: hash, trying: false, rebootPending: [], ...more });
  for (const node of [CP, FIRST, SECOND, HELD_BACK]) config(node, "v1:aa");
  log.add(CLUSTER, "ConfigDeclared", { hash: "aa", by: "ann" });
  const labels = Array.from({ length: 70 }, (_, index) => `machine.nodeLabels.label-${index}`);
  const paths = [...labels, PASSWORD];
  const edited = config(FIRST, "v1:bb", { outside: true, changes: paths.map((path) => ({ path, kind: "added" })) });
  const drift = {
    name: FIRST,
    declared: "v1:aa",
    observed: "v1:bb",
    paths,
    changes: paths.map((path) => ({ path, kind: "removed" })),
  };
  log.add(
    CLUSTER,
    "DriftDetected",
    { signal: "config-1", kind: "machineConfig", correlationID: "1", nodes: { [FIRST]: drift } },
    edited,
  );
  log.add(CLUSTER, "HoldStarted", { hold: { reason: "ReportOnly", drift: "machineConfig" } });
  config(SECOND, "v1:aa", {
    outside: true,
    savedHash: "v1:cc",
    staged: [{ path: "machine.env.GRPC_GO_LOG", kind: "added" }],
  });

  log.clock = Date.parse(STOPPED) - 250;
  log.add(null, "DaemonStopped");
  log.clock += 3 * 3_600_000;
  log.add(null, "NotWatched", { since: STOPPED, why: "stopped" });
  log.add(null, "DaemonStarted", { version: "0.1.0" });
  config(CP, "v1:dd", { outside: true });
}

/** The first worker is put back into service after a blocked drain, begins again, and reaches `verify`. @param {Log} log */
function upgrade(log) {
  const operation = "production-europe-upgrade-5f3a9c1e";
  const overrides = [{ selector: { names: [HELD_BACK] }, talosVersion: OLD }];
  const drift = { config: "report", ignore: [{ path: "machine.nodeLabels.rack" }] };
  const declared = log.declare(CLUSTER, TARGET, { overrides, drift, machineConfig: { path: "machineconfig" } });
  const behind = Object.fromEntries([FIRST, SECOND].map((name) => [name, { name, declared: TARGET, observed: NEW }]));
  log.add(
    CLUSTER,
    "DriftDetected",
    { signal: "talos-1", kind: "talosVersion", correlationID: "2", nodes: behind },
    declared,
  );
  const request = { kind: "UpgradePolicy", spec: { clusterRef: { name: CLUSTER }, targetTalosVersion: TARGET } };
  log.add(CLUSTER, "OperationCreated", { operation, request, by: null });
  const steps = ["pull", "cordon", "drain", "install", "reboot", "verify", "uncordon", "settle"];
  const plan = { role: "worker", goal: "", from: build(NEW), to: build(TARGET), steps };
  const nodes = [FIRST, SECOND].map((name) => ({ node: name, name, ...plan }));
  log.add(CLUSTER, "OperationPlanned", { operation, stage: `Talos ${TARGET}`, withHooks: false, nodes });
  const add = (/** @type {string} */ type, fields = {}) =>
    log.add(CLUSTER, type, { operation, node: FIRST, ...fields });
  const run = (/** @type {string[]} */ ...names) => {
    for (const step of names) {
      const started = add("StepStarted", { step, attempt: 1, bootId: "boot" });
      log.clock += 40_000;
      if (step === "reboot") log.boot(CLUSTER, FIRST, TARGET, started);
      add("StepSucceeded", { step, evidence: "it was seen" });
    }
  };
  run("pull");
  add("NodeStarted");
  run("cordon");
  add("NodeBackingOut", { why: "the drain timed out" });
  run("uncordon");
  add("NodeBackedOut");
  add("NodeStarted");
  run("cordon", "drain", "install", "reboot");
  add("StepStarted", { step: "verify", attempt: 1, bootId: "boot" });
  log.add(CLUSTER, "ExcludedNodesChanged", { names: [HELD_BACK] });
  const summary = `Talos ${TARGET} on ${SECOND}`;
  log.add(CLUSTER, "HoldStarted", {
    hold: { reason: "AwaitingApproval", operation, node: SECOND, plan: "1a2b3c4d", summary },
  });
}

export function nightExport() {
  const log = new Log();
  log.add(null, "LogCreated", { format: 1, logId: "00000000-0000-4000-8000-000000000000" });
  log.add(null, "DaemonStarted", { version: "0.1.0" });
  log.found(CLUSTER, [CP, FIRST, SECOND, HELD_BACK]);
  log.boot(CLUSTER, CP, TARGET);
  for (const node of [FIRST, SECOND]) log.boot(CLUSTER, node, NEW);
  edits(log);
  upgrade(log);
  // Enough for several pages of history.
  log.found("staging-europe-west-1", ["talos-staging-cp-01"]);
  for (let index = 0; index < 450; index++) {
    log.add("staging-europe-west-1", "NodeHealthChanged", {
      node: "talos-staging-cp-01",
      health: index % 2 ? "ready" : "notReady",
      why: "",
    });
  }
  log.add("staging-europe-west-1", "HoldStarted", { hold: { reason: "TalosUnreachable", why: "connection refused" } });
  log.add(null, "DaemonStopped");
  return `${log.lines.join("\n")}\n`;
}
