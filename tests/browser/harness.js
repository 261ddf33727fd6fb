// Starts the binary and the browser.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";
import { promisify } from "node:util";
import { chromium } from "playwright-core";

const { DRIFTLOG, CHROMIUM, DRIFTLOG_PAGE } = process.env;
assert(DRIFTLOG && CHROMIUM, "run this through scripts/browser");
const binary = DRIFTLOG;
// The commands print times in this zone.
process.env.TZ = "UTC";

/** @param {string[]} args */
export const driftlog = (...args) => promisify(execFile)(binary, args, { maxBuffer: 2 ** 26 });

/** Runs a line as it was pasted into a terminal. @param {string} line */
export const paste = (line) =>
  promisify(execFile)("sh", ["-c", line], { env: { PATH: `${dirname(binary)}:${process.env.PATH}` }, cwd: "/" });

/** @type {Set<import("node:child_process").ChildProcess>} */
const children = new Set();

/** The link that each server printed, by its origin. @type {Map<string, string>} */
const links = new Map();

/** Starts a command that listens, and waits for its URL. @param {string[]} args */
export async function listen(...args) {
  const address = args.includes("--listen") ? [] : ["--listen", "127.0.0.1:0"];
  const child = spawn(binary, [...args, ...address], { stdio: ["ignore", "pipe", "pipe"] });
  children.add(child);
  const closed = once(child, "close");
  /** @type {string[]} */
  const said = [];
  /** @type {string} */
  const url = await new Promise((resolve, reject) => {
    for (const input of [child.stdout, child.stderr]) {
      createInterface({ input }).on("line", (line) => {
        said.push(line);
        const [link, origin] = line.match(/(http:\/\/127\.0\.0\.1:\d+)\S*/) ?? [];
        if (!link || !origin) return;
        links.set(origin, link);
        resolve(origin);
      });
    }
    closed.then(() => reject(new Error(`driftlog ${args.join(" ")} ended:\n${said.join("\n")}`)), reject);
  });
  const stop = async () => {
    child.kill();
    await closed;
  };
  return { url, stop };
}

const browser = await chromium.launch({
  executablePath: CHROMIUM,
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
  ],
});

/** Starts a command that runs until the tests end. @param {string[]} args */
export function start(...args) {
  const child = spawn(binary, args, { stdio: ["ignore", "ignore", "inherit"] });
  children.add(child);
  return child;
}

export const dir = await mkdtemp(join(tmpdir(), "driftlog-browser-"));

after(async () => {
  const running = [...children].filter((child) => child.exitCode === null && !child.signalCode);
  await Promise.all([browser.close(), ...running.map((child) => child.kill("SIGKILL") && once(child, "exit"))]);
  await rm(dir, { recursive: true, force: true, maxRetries: 5 });
});

/** Begun at once, so that its tests need not wait long. A failure is reported by them. @template T @param {() => Promise<T>} begin */
export function prepare(begin) {
  const prepared = begin();
  prepared.catch(() => {});
  return prepared;
}

/**
 * Opens the page in a new profile. Any request to another server, error or dialog fails the test.
 * @param {string} url
 * @param {(page: import("playwright-core").Page) => Promise<void>} use
 * @param {{ colorScheme?: "light" | "dark", expected?: RegExp, width?: number, timezoneId?: string }} [options]
 *   `expected` console errors are allowed.
 */
export async function visit(url, use, { colorScheme = "light", expected, width = 1280, timezoneId = "UTC" } = {}) {
  const { origin } = new URL(url);
  const context = await browser.newContext({ colorScheme, timezoneId, viewport: { width, height: 900 } });
  context.setDefaultTimeout(20_000);
  const page = await context.newPage();
  /** @type {string[]} */
  const faults = [];
  page.on("request", (request) => new URL(request.url()).origin === origin || faults.push(`asked ${request.url()}`));
  page.on("console", (line) => line.type() !== "error" || expected?.test(line.text()) || faults.push(line.text()));
  page.on("pageerror", (error) => faults.push(error.stack ?? error.message));
  page.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`) && dialog.dismiss());
  if (DRIFTLOG_PAGE) {
    const headers = { "Content-Security-Policy": "default-src 'self'" };
    await page.route(
      ({ pathname }) => !pathname.startsWith("/api/"),
      (route) => {
        const file = new URL(route.request().url()).pathname.slice(1) || "index.html";
        return route.fulfill({ path: join(DRIFTLOG_PAGE, file), headers });
      },
    );
  }
  try {
    const link = links.get(origin);
    if (link?.includes("#token=")) {
      const first = await context.newPage();
      await first.goto(link);
      await first.waitForURL(`${origin}/#/`);
      await first.close();
    }
    await page.goto(url);
    await use(page);
  } catch (error) {
    if (faults.length) console.error(faults.join("\n"));
    throw error;
  } finally {
    await context.close();
  }
  assert.deepEqual(faults, []);
}
