// Checks that a view can be read: by axe-core's rules, and by its layout at the width that it has.

import assert from "node:assert/strict";
import { join } from "node:path";
import axe from "axe-core";
import { visit } from "./harness.js";

const { DRIFTLOG_SHOTS } = process.env;

/** What is cut off or lies outside the window. Only the labels on a timeline's bars may be cut. */
function findUnreadable() {
  const elements = [...document.querySelectorAll("#app *")].filter(
    (one) => !one.closest(".plot, .layer, .cards .head"),
  );
  const found = elements.filter((one) => {
    const isCut = getComputedStyle(one).overflowX !== "visible" && one.scrollWidth > one.clientWidth + 1;
    return (
      (isCut && !one.matches("input, select, .chart .windowed")) || one.getBoundingClientRect().right > innerWidth + 1
    );
  });
  const name = (/** @type {Element} */ one) =>
    `${one.tagName}#${one.id}.${one.className}: ${one.textContent?.slice(0, 60)}`;
  const raw = /** @type {HTMLElement} */ (document.querySelector("#app")).textContent?.match(/.*`.*/g) ?? [];
  return [...found.map(name), ...raw];
}

/** @param {string} url @param {Record<string, string>} views The hash of each, by its name. */
export async function assertReadable(url, views) {
  /** @type {string[]} */
  const faults = [];
  for (const [width, colorScheme] of /** @type {const} */ ([
    [1280, "light"],
    [1280, "dark"],
    [390, "light"],
    [390, "dark"],
  ])) {
    const use = async (/** @type {import("playwright-core").Page} */ page) => {
      await page.evaluate(axe.source);
      for (const [name, hash] of Object.entries(views)) {
        await page.goto(`${url}/#/${hash}`);
        await page.evaluate(
          () => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve))),
        );
        await page.waitForFunction(
          () =>
            document.querySelector("main") &&
            !document.querySelector("[aria-busy=true]") &&
            !document.body.textContent?.includes("Loading…"),
        );
        const place = `${name}-${width}-${colorScheme}`;
        if (DRIFTLOG_SHOTS)
          await page.screenshot({ path: join(DRIFTLOG_SHOTS, `${place}.png`), fullPage: !/why|about/.test(hash) });
        // The second theme differs only in its colours.
        const rules = colorScheme === "dark" ? { runOnly: ["color-contrast", "link-in-text-block"] } : {};
        /** @type {import("axe-core").AxeResults} */
        const { violations } = await page.evaluate(
          `axe.run(${JSON.stringify({ ...rules, resultTypes: ["violations"] })})`,
        );
        const broken = violations.map(
          ({ id, nodes }) => `${id}: ${nodes[0]?.html.slice(0, 150)} ${nodes[0]?.failureSummary}`,
        );
        faults.push(...[...broken, ...(await page.evaluate(findUnreadable))].map((fault) => `${place}: ${fault}`));
      }
    };
    await visit(url, use, { width, colorScheme, timezoneId: "Europe/Berlin" });
  }
  assert.deepEqual(faults, []);
}
