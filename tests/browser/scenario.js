// What the test files share: one browser, and a fresh service for each test.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import axeCore from "axe-core";
import { Herd, launchBrowser } from "./support.js";

export const CONFIG = `cluster.simulated = true
timeouts.backoff = "10m"
timeouts.load_balancers = "0s"
machine_types.small = { cpus = 2, memory = "4Gi", disk = "20Gi", price_per_hour = 0.25 }
zones.quick = { provider = "sim", boot_time = "100ms", poll_interval = "50ms" }
zones.slow = { provider = "sim", boot_time = "8s", poll_interval = "50ms" }
zones.broken = { provider = "sim", boot_time = "100ms", poll_interval = "50ms", fail = "join" }`;

/** @typedef {import("playwright-core").Page} Page */
/** @type {import("playwright-core").Browser} */
let browser;
before(async () => void (browser = await launchBrowser()));
after(() => browser.close());

/**
 * Runs `steps` on a fresh service, and fails on a console error or a request to another host.
 * @param {string} name
 * @param {(page: Page, herd: Herd) => Promise<void>} steps
 * @param {{ tables?: string, allowed?: RegExp, javaScriptEnabled?: boolean }} [options]
 */
export function scenario(name, steps, { tables = CONFIG, allowed = /^$/, javaScriptEnabled = true } = {}) {
  test(name, async () => {
    const [herd, context] = await Promise.all([new Herd(tables).start(), browser.newContext({ javaScriptEnabled })]);
    const page = await context.newPage();
    /** @type {string[]} */
    const errors = [];
    page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
    page.on("pageerror", (error) => errors.push(error.message));
    page.on("request", (sent) => /^(http:\/\/127\.0\.0\.1:|data:)/.test(sent.url()) || errors.push(sent.url()));
    try {
      await steps(page, herd);
      assert.deepEqual(errors.filter((error) => !allowed.test(error)), []);
    } finally {
      await context.close();
      await herd.remove();
    }
  });
}

/**
 * In light, and in dark at a phone's width.
 * @param {Page} page
 */
export async function checkAccessible(page) {
  await page.evaluate(axeCore.source);
  for (const [colorScheme, width] of /** @type {const} */ ([["dark", 360], ["light", 1200]])) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 800 });
    const { violations } = await page.evaluate(() => axe.run());
    const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
    assert.deepEqual(serious.map(({ id, nodes }) => `${id}: ${nodes[0].html}`), [], page.url());
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${page.url()} scrolls sideways`);
  }
}

/** @type {(page: Page, name: string | RegExp) => Promise<void>} */
export const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
/** @type {(page: Page, name: string | RegExp) => Promise<void>} */
export const follow = (page, name) => page.getByRole("link", { name, exact: true }).first().click();
/** @type {(page: Page, text: string | RegExp) => Promise<void>} */
export const sees = (page, text) => page.getByText(text).first().waitFor();
/** @type {(herd: Herd, name: string, zone: string, minSize: number) => Promise<void>} */
export const create = (herd, name, zone, minSize) => herd.api("POST", "/node-groups", { name, machineType: "small", zones: [zone], minSize, maxSize: 9 });
