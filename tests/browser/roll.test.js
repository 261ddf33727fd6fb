// A real daemon rolls two labs. The canary falls back, and a person cancels.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { dir, driftlog, listen, paste, prepare, start, visit } from "./harness.js";
import { assertReadable } from "./layout.js";
import { becomes, link, region, row, sees } from "./looking.js";

const [CANARY, PRODUCTION] = ["staging-europe-west-1", "production-europe"];
const [log, file] = [join(dir, "log"), join(dir, "cluster.yaml")];

/** @param {string} what @param {() => Promise<unknown> | unknown} isTrue */
async function eventually(what, isTrue) {
  for (const deadline = Date.now() + 180_000; !(await isTrue()); await setTimeout(200)) {
    assert(Date.now() < deadline, `never: ${what}`);
  }
}

/** @param {string} name @param {object} scenario */
async function lab(name, scenario) {
  await writeFile(join(dir, `${name}.yaml`), JSON.stringify({ talos: "v1.13.9", controlPlanes: 1, ...scenario }));
  const child = start("lab", "up", join(dir, `${name}.yaml`), "--dir", join(dir, name));
  await eventually(`${name} is up`, () => assert.equal(child.exitCode, null) ?? existsSync(join(dir, name, "ready")));
}

/** @param {string} kind @param {string} name @param {object} spec */
const resource = (kind, name, spec) => ({
  apiVersion: "driftlog.dev/v1alpha1",
  kind,
  metadata: { name, labels: { name } },
  spec,
});

/** @param {string} name @param {object} target @param {string[]} order */
function rollout(name, target, order) {
  const waves = order.map((name, index) => ({ name: index ? "rest" : "canary", selector: { matchLabels: { name } } }));
  return resource("FleetRollout", name, { ...target, soak: "1h", waves });
}

/** @param {object[]} rollouts */
function declare(...rollouts) {
  const clusters = [CANARY, PRODUCTION].map((name) => {
    const credentials = { talosconfig: { path: `${name}/talosconfig` }, kubeconfig: { path: `${name}/kubeconfig` } };
    return resource("TalosCluster", name, { ...credentials, rollout: { settle: "200ms", nodeTimeout: "90s" } });
  });
  return writeFile(file, [...clusters, ...rollouts].map((one) => JSON.stringify(one)).join("\n---\n"));
}

/** @returns {Promise<Api.Overview>} */
const status = async () => JSON.parse((await driftlog("status", "--log", log, "-o", "json")).stdout);

/** @param {string} cluster @param {Api.ClusterState} state */
const reaches = (cluster, state) =>
  eventually(`${cluster} is ${state}`, async () => (await status()).clusters[cluster]?.summary.state === state);

const TALOS = rollout("talos-spring", { targetTalosVersion: "v1.13.10" }, [CANARY, PRODUCTION]);
const KUBERNETES = rollout("kubernetes-spring", { targetKubernetesVersion: "v1.34.3" }, [PRODUCTION, CANARY]);

const daemon = prepare(async () => {
  const patch = { apiVersion: "v1alpha1", kind: "HostnameConfig", auto: "off", hostname: "talos-prod-worker-01" };
  await Promise.all([
    lab(CANARY, { workers: 1, nodes: { "worker-1": { patch, faults: ["fallback"] } } }),
    lab(PRODUCTION, { workers: 0 }),
  ]);
  await declare(TALOS);
  const running = await listen("run", "-f", file, "--log", log);
  await reaches(CANARY, "needsPerson");
  await declare(TALOS, KUBERNETES);
  await reaches(PRODUCTION, "soaking");
  return running;
});

test("the fleet shows what runs, each standing and the end of a soak, and filters by them", async () => {
  await visit((await daemon).url, async (page) => {
    const production = row(page, "clusters", PRODUCTION);
    for (const text of ["v1.13.9", "v1.34.3", "rest: waiting", "canary: soaking"]) await sees(production, text);
    await sees(row(page, "rollouts", "kubernetes-spring"), /Since .*, until 20/);
    for (const [filter, names] of Object.entries({
      "v1.13.9": [CANARY, PRODUCTION],
      "talos-spring canary failed": [CANARY],
    })) {
      await page.getByRole("searchbox").fill(filter);
      await becomes(() => page.locator("#clusters .name").allTextContents(), names);
    }
    await link(page, CANARY).click();
    await sees(page.locator(".summary"), /reboot 2 of 2, about .* left once it goes on/);
    await sees(row(page, "nodes", "talos-prod-worker-01").locator(".is-state .bad"), "fell back");
    await page.goto(`${page.url()}/timeline`);
    await page.locator("a.operation.bad[title*='needs a person']").waitFor();
  });
});

test("a fleet in trouble can be read, and passes the accessibility check", async () => {
  const cluster = `cluster/${CANARY}`;
  await assertReadable((await daemon).url, { fleet: "", stopped: cluster, roll: `${cluster}/timeline` });
});

test("a cancelled canary still stops its rollout, and the command that the page shows runs as it is", async () => {
  await visit((await daemon).url, async (page) => {
    await driftlog("cancel", "--log", log, "--cluster", CANARY);
    await sees(row(page, "clusters", CANARY), "waits for a person");
    await sees(row(page, "rollouts", "talos-spring"), "stopped");

    await driftlog("pause", "--log", log, "--cluster", PRODUCTION);
    await link(page.locator("#clusters"), PRODUCTION).click();
    const waits = region(page, "Waiting for");
    await sees(waits, "in wave rest of talos-spring");
    await paste(await waits.locator("li", { hasText: "Paused" }).locator(".remedy code").first().innerText());
    await sees(page.locator(".title"), "soaking");
  });
});

test("the page, the text of the status and the conditions agree at every record", async () => {
  const { url } = await daemon;
  const head = (await status()).seq;
  const states = new Set();
  await visit(`${url}/#/cluster/${CANARY}/timeline`, async (page) => {
    for (let seq = 1; seq <= head; seq++) {
      const replay = (/** @type {string[]} */ ...more) =>
        driftlog("replay", "--log", log, "--at", String(seq), ...more);
      const [text, json] = await Promise.all([replay(), replay("-o", "json")]);
      /** @type {Api.Replay} */
      const { clusters } = JSON.parse(json.stdout);
      for (const [name, { summary, conditions }] of Object.entries(clusters)) {
        const place = `${name} at ${seq}`;
        await page.evaluate((hash) => location.replace(hash), `#/cluster/${name}/timeline?at=${seq}`);
        await sees(page.locator("h1"), name);
        await link(page.locator(".moment[aria-busy=false] header"), `#${seq}`).waitFor();
        const shown = await page.locator(".moment").evaluate((moment) => {
          return ["header .state", ".headline", ".summary .remedy"].map(
            (part) => moment.querySelector(part)?.textContent ?? "",
          );
        });
        assert.equal(shown[0], summary.label, place);
        const lines = text.stdout.replaceAll("`", "").split("\n");
        const own = lines.slice(lines.findIndex((line) => line.startsWith(`${name}: `)));
        assert(own[0]?.startsWith(`${name}: ${shown[0]}`), `${place}: ${own[0]}`);
        // The text leaves out a remedy whose command is in the headline.
        const [, headline = "", remedy = ""] = shown;
        const command = remedy.match(/driftlog \S+/)?.[0];
        for (const sentence of [headline, command && headline.includes(command) ? "" : remedy]) {
          assert(own.join("\n").includes(sentence), `${place}: ${sentence} in ${text.stdout}`);
        }

        const holds = (/** @type {string} */ type) =>
          conditions.some((one) => one.type === type && one.status === "True");
        assert.equal(holds("HumanInterventionRequired"), shown[0] === "needs a person", place);
        assert(shown[0] !== "in sync" || holds("Ready"), place);
        assert(shown[0] !== "rolling" || holds("Progressing"), place);
        assert(shown[0] !== "drifted" || holds("Drifted"), place);
        states.add(summary.state);
      }
    }
  });
  for (const state of ["rolling", "needsPerson", "waitsForPerson", "paused", "soaking", "waitsForWave"])
    assert(states.has(state), state);
});

test("timers stop when the server is lost", async () => {
  const { url, stop } = await daemon;
  const use = async (/** @type {import("playwright-core").Page} */ page) => {
    await sees(region(page, "Waiting for"), /Since/);
    await stop();
    await sees(page.getByRole("status"), "The connection to the server is lost.");
    const [frozen, heard] = await Promise.all([page.locator("main").innerText(), page.locator(".pulse").innerText()]);
    await eventually("time passes", async () => (await page.locator(".pulse").innerText()) !== heard);
    assert.equal(await page.locator("main").innerText(), frozen);
  };
  await visit(`${url}/#/cluster/${PRODUCTION}`, use, { expected: /net::ERR_|status of 503/ });
});
