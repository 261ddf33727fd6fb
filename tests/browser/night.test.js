import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { dir, driftlog, listen, prepare, visit } from "./harness.js";
import { assertReadable } from "./layout.js";
import { becomes, link, param, region, row, sees, tab } from "./looking.js";
import { CLUSTER, CP, FIRST, HELD_BACK, nightExport, PASSWORD, SECOND, STOPPED, TARGET } from "./night.js";

/** @import { Page } from "playwright-core" */

const file = join(dir, "night.jsonl");
const night = prepare(async () => {
  await writeFile(file, nightExport());
  return (await listen("serve", "--file", file)).url;
});

test("a config's every path can be reached, reads the same way twice, and says if it is staged or was made in a gap", async () => {
  await visit(`${await night}/#/cluster/${CLUSTER}/config`, async (page) => {
    for (const name of ["Drift", "Changes on nodes"]) {
      const diff = region(page, name).locator("article", { hasText: FIRST });
      await diff.getByRole("button", { name: "Show 51 more" }).click();
      await sees(diff.locator("li", { hasText: PASSWORD }), "added");
      assert.equal(await diff.locator("li").count(), 71);
    }
    await sees(region(page, "Drift").locator(".notice"), "machine.nodeLabels.rack");
    const past = (/** @type {string} */ node) => region(page, "Changes on nodes").locator("article", { hasText: node });
    await sees(past(SECOND).locator("li", { hasText: "machine.env" }), "staged");
    await sees(past(CP), /^Between 2025-01-06 09:00:00.000 UTC and 2025-01-06 12:00/);
  });
});

test("a cluster shows its progress, its wait for approval, and the nodes that are left alone", async () => {
  await visit(await night, async (page) => {
    await sees(row(page, "clusters", "staging-europe-west-1").locator(".state.bad"), "unreachable");
    await sees(row(page, "clusters", CLUSTER), `an override keeps ${HELD_BACK}`);
    await link(page, CLUSTER).click();
    await sees(page.locator(".summary"), /reboot 1 of 2/);
    const approval = region(page, "Waiting for").locator("li", { hasText: "AwaitingApproval" });
    await sees(approval.locator(".remedy"), /driftlog approve 1a2b3c4d/);
    await sees(approval, /Since 2025/);
    await sees(row(page, "nodes", HELD_BACK), "excluded");
    assert.equal(await row(page, "nodes", FIRST).locator("[data-title=Talos]").innerText(), TARGET);

    await link(page.locator("#operations"), /upgrade/).click();
    await row(page, "steps", FIRST).locator("[data-title=uncordon] .ahead").waitFor();
    await row(page, "steps", FIRST).locator("[data-title=pull] .good").waitFor();
  });
});

test("times are local and name their zone, and a pasted one replays the same record", async () => {
  const use = async (/** @type {Page} */ page) => {
    const record = page.locator(".records li", { hasText: "GAP" });
    await sees(record, "since 2025-01-06 14:30:00 +05:30");
    const [seq, time] = await Promise.all([record.locator(".seq").innerText(), record.locator("time").innerText()]);
    const { stdout } = await driftlog("replay", "--file", file, "--at", time, "-o", "json");
    assert.equal(`#${JSON.parse(stdout).seq}`, seq);
    await page.getByRole("button", { name: "Local" }).click();
    await page.reload();
    await sees(record, "since 2025-01-06 09:00:00 UTC");
  };
  await visit(`${await night}/#/cluster/${CLUSTER}/history?kind=NotWatched`, use, { timezoneId: "Asia/Kolkata" });
});

test("the filters of the history combine, outlast paging, and keep the focus", async () => {
  const use = async (/** @type {Page} */ page) => {
    await page.getByLabel(/^From/).fill("2025-01-06T10:00");
    await page.getByLabel(/^To/).fill("2025-01-07T00:00");
    await page.getByLabel("Node").selectOption("talos-staging-cp-01");
    await page.getByLabel("Kind").selectOption("Node health");
    await sees(page, "251 older records");
    await page.getByRole("searchbox").press("Tab");
    await page.keyboard.press("Enter");
    await sees(page, /^51 older records/);
    await page.keyboard.press("Enter");
    await sees(page, "no older record");
    await becomes(() => page.locator(":focus").textContent(), "Older");
    assert.deepEqual(
      ["since", "until", "node", "kind"].map((name) => param(page, name)),
      [STOPPED, "2025-01-06T23:00:00.000Z", "talos-staging-cp-01", "NodeHealthChanged"],
    );

    const seq = await page.locator(".records .seq").first().innerText();
    await link(page, seq).click();
    await page.reload();
    await page.getByRole("button", { name: "Close" }).click();
    await becomes(() => page.locator(":focus").textContent(), seq);
    assert.equal(await page.getByLabel(/^From/).inputValue(), "2025-01-06T10:00");
  };
  await visit(`${await night}/#/history`, use, { timezoneId: "Europe/Berlin" });
});

test("the report that is downloaded is the one that the command prints", async () => {
  await visit(`${await night}/#/cluster/${CLUSTER}`, async (page) => {
    await tab(page, "History");
    for (const name of ["Markdown", "CSV"]) {
      const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("button", { name }).click()]);
      const saved = (await readFile(await download.path(), "utf8")).replace(/^\ufeff/, "");
      const { stdout } = await driftlog("report", "--file", file, "--cluster", CLUSTER, "-o", name.toLowerCase());
      assert(saved.includes(PASSWORD));
      assert.equal(saved, stdout);
    }
  });
});

test("real names fit in every view, and it passes the accessibility check", async () => {
  const cluster = `cluster/${CLUSTER}`;
  await assertReadable(await night, {
    overview: cluster,
    node: `${cluster}?about=${FIRST}`,
    operation: `${cluster}/operation/production-europe-upgrade-5f3a9c1e`,
    timeline: `${cluster}/timeline?about=${CP}`,
    changes: `${cluster}/timeline?at=30&show=changes`,
    config: `${cluster}/config`,
    history: `history?node=${CP}`,
  });
});
