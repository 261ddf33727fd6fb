// Finds things on the page as a person would.

import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";

/** @import { Locator, Page } from "playwright-core" */

/** @param {Page | Locator} within @param {string | RegExp} text */
export const sees = (within, text) => within.getByText(text).first().waitFor();
/** @param {Page | Locator} within @param {string | RegExp} name */
export const link = (within, name) => within.getByRole("link", { name, exact: true }).first();
/** @param {Page} page @param {string} name */
export const region = (page, name) => page.getByRole("region", { name, exact: true });
/** @param {Page} page @param {string} name */
export async function tab(page, name) {
  const to = link(page.getByRole("navigation", { name: "Cluster" }), name);
  await to.click();
  // The last tab's view stays until the browser announces the new URL, and would take what is typed.
  await to.and(page.locator("[aria-current=page]")).waitFor();
}
/** @param {Page} page @param {string} table @param {string} name */
export const row = (page, table, name) =>
  page.locator(`#${table} [role=row]`).filter({ has: page.getByText(name, { exact: true }) });
/** @param {Page} page */
export const settled = (page) => page.locator(".moment[aria-busy=false]").waitFor();
/** @param {Page} page @param {string} name */
export const param = (page, name) => new URLSearchParams(page.url().split("?")[1]).get(name);

/**
 * The page draws a frame after it is acted on, so one look can still find the old view.
 * @param {() => Promise<unknown>} look
 * @param {unknown} expected
 */
export async function becomes(look, expected) {
  const deadline = Date.now() + 20_000;
  while (Date.now() < deadline && !isDeepStrictEqual(await look(), expected));
  assert.deepEqual(await look(), expected);
}
