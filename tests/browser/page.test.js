import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { createServer } from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import { fleetExport, HOSTILE, MARKUP, SMALL_CLUSTERS } from "./fleet.js";
import { dir, driftlog, listen, prepare, visit } from "./harness.js";
import { becomes, link, param, region, row, sees, settled, tab } from "./looking.js";

/** @import { Locator, Page } from "playwright-core" */

const demoLog = join(dir, "demo", "log");
const demo = prepare(async () => {
  await driftlog("demo", "--dir", join(dir, "demo"));
  return (await listen("serve", "--log", demoLog)).url;
});
const fleet = prepare(async () => {
  await writeFile(join(dir, "fleet.jsonl"), fleetExport());
  return (await listen("serve", "--file", join(dir, "fleet.jsonl"))).url;
});

/** @param {Page} page */
async function assertSmall(page) {
  const elements = await page.locator("*").count();
  assert(elements < 2500, `the document has ${elements} elements`);
}

test("1,000 nodes keep the document small, and the last is within reach", async () => {
  await visit(`${await fleet}/#/cluster/large`, async (page) => {
    for (const [table, open] of /** @type {const} */ ([
      ["nodes", async () => {}],
      ["lanes", () => tab(page, "Timeline")],
      ["steps", () => link(page, /^big-roll/).click()],
    ])) {
      await open();
      await row(page, table, "cp-1").waitFor();
      await assertSmall(page);
      await page.locator(`#${table}`).press("End");
      await becomes(() => page.locator(":focus").textContent(), "worker-997");
      await page.keyboard.press("ArrowUp");
      await becomes(() => page.locator(":focus").textContent(), "worker-996");
      await assertSmall(page);
      await page.keyboard.press("/");
      await page.keyboard.type("worker-512");
      await row(page, table, "worker-512").waitFor();
      await becomes(() => page.locator(`#${table} [data-row]`).count(), 1);
    }
  });
});

test("months of history have dates, a gap, and the one outside reboot", async () => {
  await visit(`${await fleet}/#/cluster/large/timeline`, async (page) => {
    await sees(page.locator(".axis"), /^Feb/);
    await link(page, "With trouble").click();
    await row(page, "lanes", "worker-7")
      .getByRole("link", { name: /^outside reboot/ })
      .waitFor();
    await becomes(() => page.locator("#lanes .name").allTextContents(), ["cp-1", "worker-7"]);

    const gap = await page.locator(".veil .gap").first().boundingBox();
    assert(gap && gap.width > 50, "nine days of ninety are a wide band");
    await page.mouse.click(gap.x + gap.width / 2, gap.y + gap.height - 10);
    await sees(region(page, "Replayed moment"), "Not watched.");
  });
});

test("hundreds of clusters are windowed, the most urgent first", async () => {
  await visit(await fleet, async (page) => {
    await row(page, "clusters", "edge/site-1").waitFor();
    assert.equal(await page.locator("#clusters .name").first().textContent(), HOSTILE);
    await assertSmall(page);
    await page.getByRole("searchbox").fill(`site-${SMALL_CLUSTERS}`);
    await link(page, `edge/site-${SMALL_CLUSTERS}`).click();
    await row(page, "nodes", "cp-1").waitFor();
  });
});

test("a deleted cluster's deleted operation keeps its attempts", async () => {
  await visit(await fleet, async (page) => {
    await link(region(page, "Deleted clusters"), "retired").click();
    await link(page, /^last-roll/).click();
    await sees(page, /^deleted 2025/);
    await sees(row(page, "steps", "cp-1"), "×2");
    const drains = region(page, "Steps of cp-1").getByRole("row").filter({ hasText: "drain" });
    const [first, second] = await drains.allInnerTexts();
    assert.match(first ?? "", /failed\s+refused.*\s+250ms/);
    assert.match(second ?? "", /attempt 2\s+succeeded\s+saw.*\s+250ms/);
  });
});

test("names and messages that are markup stay text in every view", async () => {
  await visit(await fleet, async (page) => {
    const isText = async (/** @type {Locator} */ place) => {
      await sees(place, MARKUP);
      assert.equal(await page.locator(".body img, [onerror]").count(), 0);
    };
    await isText(page.locator("#clusters"));
    await link(page, HOSTILE).click();
    await isText(region(page, "Waiting for"));
    await link(page.locator("#operations"), MARKUP).click();
    await isText(page.locator("#attempts"));
    await tab(page, "Timeline");
    await link(page.locator("#lanes"), MARKUP).click();
    await isText(page.locator("aside .chain"));
    await tab(page, "Config");
    await isText(region(page, "Drift").locator("code"));
    await sees(page, "values not shown");
    await tab(page, "History");
    await page.reload();
    await isText(page.locator(".records"));
    assert.equal(await page.locator("h1").textContent(), HOSTILE);
  });
});

test("an update keeps a list's scroll and focus, and keys that the page does not know yet are shown", async () => {
  await visit(`${await fleet}/#/cluster/large`, async (page) => {
    await page.locator("#nodes").press("End");
    await page.route("**/api/v1/status", async (route) => {
      const json = await (await route.fetch()).json();
      const { large } = json.clusters;
      large.nodes["worker-997"].state = "decommissioned";
      large.conditions.push({ type: "Novel", status: "True", reason: "Invented", message: "" });
      await route.fulfill({ json });
    });
    await sees(row(page, "nodes", "worker-997"), "decommissioned");
    await becomes(() => page.locator(":focus").textContent(), "worker-997");
    await sees(region(page, "Conditions"), "Invented");
    await page.unrouteAll({ behavior: "ignoreErrors" });
  });
});

test("a bad link says what is wrong", async () => {
  const use = async (/** @type {Page} */ page) => {
    await region(page, "Replayed moment").getByRole("alert").waitFor();
    await page.goto(`${await fleet}/#/%E0%A4%A`);
    await sees(page, "There is no such page.");
    await page.goto(`${await fleet}/#/cluster/constructor`);
    await sees(page, "No cluster of this name is declared.");
  };
  await visit(`${await fleet}/#/cluster/retired/timeline?at=never`, use, { expected: /status of 4\d\d/ });
});

test("every view tells the demo's story", async () => {
  await visit(await demo, async (page) => {
    await sees(page.getByRole("status"), "The daemon is not running.");
    await sees(page.locator("#clusters"), "was in sync");
    await link(page.locator("#clusters"), "lab").click();
    await sees(row(page, "nodes", "worker-2"), "v1.13.9");
    await sees(region(page, "Conditions"), "InSync");

    await link(page, /^lab-upgrade-/).click();
    await link(page.locator("#steps"), "worker-1").click();
    await sees(region(page, "Steps of worker-1"), "the Node is cordoned");

    await tab(page, "Timeline");
    await row(page, "lanes", "cp-1").locator(".version").nth(1).waitFor();
    assert((await page.locator(".veil .gap").count()) >= 2, "the daemon was killed once and stopped once");

    await page.getByRole("link", { name: /^outside config/ }).click();
    await sees(region(page, "Replayed moment"), "drifted");
    await sees(page.locator(".story"), /^At .* someone else changed/);
    assert.equal(await page.locator(".gap[title*=died]").count(), 1, "the story tells of one kill");

    await tab(page, "Config");
    await sees(region(page, "Changes on nodes").locator("article", { hasText: "outside" }).locator("ins"), /\d/);
    await sees(region(page, "Changes on nodes"), "machine.sysctls.vm.swappiness");

    await tab(page, "History");
    await page.getByRole("searchbox", { name: "Filter records" }).fill("cp-2 booted v1.13.9");
    await sees(page.locator(".records"), "cp-2 booted v1.13.9");
    await page.locator(".records li").nth(1).waitFor({ state: "detached" });
    await page.getByLabel("Kind").selectOption("outside");
    await sees(page, "No record matches.");
  });
});

test("the keyboard opens a mark's causes, and Escape returns to the mark", async () => {
  await visit(`${await demo}/#/cluster/lab/timeline`, async (page) => {
    await page.locator("#lanes").focus();
    for (const key of ["ArrowDown", "ArrowRight"]) await page.keyboard.press(key);
    const mark = await page.locator(".mark:focus").getAttribute("aria-label");
    await page.keyboard.press("Enter");
    await sees(page.locator("aside .chain"), "declared Talos v1.13.9");
    await page.keyboard.press("Escape");
    await page.locator("aside").waitFor({ state: "detached" });
    await becomes(() => page.locator(".mark:focus").getAttribute("aria-label"), mark);
  });
});

test("the slider replays by keyboard, and its link restores the moment", async () => {
  let [url, shown] = ["", ""];
  await visit(`${await demo}/#/cluster/lab/timeline`, async (page) => {
    const moment = region(page, "Replayed moment");
    const slider = page.getByRole("slider");
    const press = async (/** @type {string} */ key) => {
      const before = param(page, "at");
      await slider.press(key);
      await page.waitForURL(() => param(page, "at") !== before);
      const heading = param(page, "at")?.replace("T", " ").replace("Z", " UTC") ?? "Latest";
      await moment.getByRole("heading", { name: heading }).waitFor();
      await settled(page);
    };
    await press("Home");
    await sees(moment, "No node has been seen.");
    const upgraded = moment.getByRole("cell", { name: "v1.13.9", exact: true });
    while (!(await upgraded.count())) await press("ArrowRight");
    await becomes(() => upgraded.count(), 1);
    [url, shown] = [page.url(), await moment.innerText()];
    await press("ArrowLeft");
    await becomes(() => upgraded.count(), 0);
    await press("End");
    assert.equal(param(page, "at"), null);
    await becomes(() => upgraded.count(), 5);
  });
  await visit(url, async (page) => {
    await settled(page);
    await becomes(() => region(page, "Replayed moment").innerText(), shown);
    await link(page, "Changed since").click();
    await sees(page.locator("#changes"), "v1.12.6");
  });
});

test("a drag zooms, Back undoes it, and a preset picks a range", async () => {
  await visit(`${await demo}/#/cluster/lab/timeline`, async (page) => {
    const box = await page.locator(".axis .plot").boundingBox();
    assert(box);
    await page.mouse.move(box.x + 200, box.y + 10);
    await page.mouse.down();
    await page.mouse.move(box.x + 500, box.y + 10);
    await page.mouse.up();
    await page.waitForURL(/since=.*until=/);
    await page.goBack();
    await page.waitForURL(/timeline$/);
    await link(page, "1h").click();
    await sees(page.locator(".period"), /UTC, for 1h$/);
  });
});

test("the theme follows the system, and the toggle outlasts a reload", async () => {
  const isDark = (/** @type {Page} */ page) =>
    page.evaluate(() => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)) < 128);
  for (const colorScheme of /** @type {const} */ (["light", "dark"])) {
    const use = async (/** @type {Page} */ page) => {
      await becomes(() => isDark(page), colorScheme === "dark");
      await page.getByRole("button", { name: /theme/ }).press("Enter");
      await becomes(() => isDark(page), colorScheme !== "dark");
      await page.reload();
      await becomes(() => isDark(page), colorScheme !== "dark");
    };
    await visit(await demo, use, { colorScheme });
  }
});

test("a token is asked for, refused if wrong, and kept for the tab", async () => {
  const token = "a-token-that-is-long-enough-0123456789";
  await demo;
  await writeFile(join(dir, "token"), `${token}\n`, { mode: 0o600 });
  const first = await listen("serve", "--log", demoLog, "--token-file", join(dir, "token"));
  const { url } = first;
  const use = async (/** @type {Page} */ page) => {
    const give = async (/** @type {string} */ text) => {
      await page.getByLabel("Token").fill(text);
      await page.keyboard.press("Enter");
    };
    await give("wrong");
    await sees(page, "That token was refused.");
    await give(token);
    await row(page, "nodes", "cp-1").waitFor();
    await page.reload();
    await row(page, "nodes", "cp-1").waitFor();
    assert(!page.url().includes(token));
    assert.equal(await page.evaluate(() => localStorage.length), 0);

    // Another server takes the port for a while, and refuses the token.
    await first.stop();
    const other = await listen("serve", "--log", demoLog, "--listen", new URL(url).host);
    await sees(page, "That token was refused.");
    await other.stop();
    await listen("serve", "--log", demoLog, "--token-file", join(dir, "token"), "--listen", new URL(url).host);
    await row(page, "nodes", "cp-1").waitFor();
  };
  await visit(`${url}/#/cluster/lab`, use, { expected: /status of 401|net::ERR_/ });
});

test("it follows a running daemon without taking the focus, and says when the server is lost", async () => {
  // Its only endpoint hangs up, so the daemon waits and changes nothing.
  const endpoint = createServer((socket) => socket.destroy())
    .listen(0, "127.0.0.1")
    .unref();
  await Promise.all([once(endpoint, "listening"), demo]);
  const { port } = /** @type {import("node:net").AddressInfo} */ (endpoint.address());
  const talosconfig = await readFile(join(dir, "demo", "talosconfig"), "utf8");
  await writeFile(join(dir, "talosconfig"), talosconfig.replace(/127\.0\.0\.1:\d+/g, `127.0.0.1:${port}`));
  const spec = { talosVersion: "v1.13.9", talosconfig: { path: "talosconfig" } };
  const file = join(dir, "cluster.yaml");
  const log = join(dir, "live");
  await writeFile(
    file,
    JSON.stringify({ apiVersion: "driftlog.dev/v1alpha1", kind: "TalosCluster", metadata: { name: "home" }, spec }),
  );
  const daemon = await listen("run", "-f", file, "--log", log);
  const use = async (/** @type {Page} */ page) => {
    await sees(page.locator(".pulse"), "live");
    await sees(page.locator(".records"), "declared Talos");
    await page.getByRole("searchbox").pressSequentially("order");
    await sees(page, "No record matches.");
    await driftlog("pause", "--log", log);
    await sees(page.locator(".records"), "ordered pause");
    await sees(page.locator(".title"), "unreachable");
    await page.keyboard.type("ed");
    assert.equal(await page.getByRole("searchbox").inputValue(), "ordered");

    await daemon.stop();
    await sees(page.getByRole("status"), "The connection to the server is lost.");
    await sees(page.locator(".records"), "ordered pause");
    await listen("serve", "--log", log, "--listen", new URL(daemon.url).host);
    await sees(page.getByRole("status"), "The daemon is not running.");
  };
  await visit(`${daemon.url}/#/cluster/home/history`, use, { expected: /net::ERR_|status of 503/ });
});

test("an export that lacks its start says so", async () => {
  await demo;
  await writeFile(join(dir, "part"), (await driftlog("export", "--log", demoLog, "--from", "50")).stdout);
  await assert.rejects(listen("serve", "--file", join(dir, "part")), /begins at seq 50/);
});
