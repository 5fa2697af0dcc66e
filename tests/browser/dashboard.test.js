import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { after, before, test } from "node:test";
import axeCore from "axe-core";
import { Herd, launchBrowser, signIn } from "./support.js";

const CONFIG = `cluster.simulated = true
timeouts.backoff = "10m"
machine_types.small = { cpus = 2, memory = "4Gi", disk = "20Gi", price_per_hour = 0.25 }
zones.quick = { provider = "sim", boot_time = "100ms", poll_interval = "50ms" }
zones.slow = { provider = "sim", boot_time = "8s", poll_interval = "50ms" }
zones.broken = { provider = "sim", boot_time = "100ms", poll_interval = "50ms", fail = "join" }`;
const MARKUP = "<img src=x onerror=alert(1)>";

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
function scenario(name, steps, { tables = CONFIG, allowed = /^$/, javaScriptEnabled = true } = {}) {
  test(name, async () => {
    const [herd, page] = await Promise.all([new Herd(tables).start(), browser.newPage({ javaScriptEnabled })]);
    /** @type {string[]} */
    const errors = [];
    page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
    page.on("pageerror", (error) => errors.push(error.message));
    page.on("request", (sent) => /^(http:\/\/127\.0\.0\.1:|data:)/.test(sent.url()) || errors.push(sent.url()));
    try {
      await steps(page, herd);
      assert.deepEqual(errors.filter((error) => !allowed.test(error)), []);
    } finally {
      await page.close();
      await herd.remove();
    }
  });
}

/**
 * In light, and in dark at a phone's width.
 * @param {Page} page
 */
async function checkAccessible(page) {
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
const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
/** @type {(page: Page, name: string | RegExp) => Promise<void>} */
const follow = (page, name) => page.getByRole("link", { name, exact: true }).first().click();
/** @type {(page: Page, text: string | RegExp) => Promise<void>} */
const sees = (page, text) => page.getByText(text).first().waitFor();
/** @type {(herd: Herd, name: string, zone: string, minSize: number) => Promise<void>} */
const create = (herd, name, zone, minSize) => herd.api("POST", "/node-groups", { name, machineType: "small", zones: [zone], minSize, maxSize: 9 });

scenario("an operator creates a group, watches it join, scales it and deletes it", async (page, herd) => {
  await page.goto(herd.url);
  await checkAccessible(page);
  await signIn(page, herd.url);
  await checkAccessible(page);
  await follow(page, "Create the first group");
  await checkAccessible(page);
  await page.getByLabel("Name", { exact: true }).fill("web");
  await page.getByLabel("slow").check();
  await press(page, "Create group");
  await page.waitForURL("**/groups/web");

  await page.goto(`${herd.url}/vms/${await herd.vm("group=web")}`);
  let loads = 0;
  page.on("load", () => loads++);
  assert.match(await page.locator("#step-NodeReady").innerText(), /Pending/);
  await page.locator("#step-Packages", { hasText: "Done" }).waitFor();
  await page.locator("#log", { hasText: "nodeherd-step: Preflight" }).waitFor();
  await page.locator("#step-NodeReady", { hasText: "Done" }).waitFor();
  assert.equal(loads, 0);
  await checkAccessible(page);

  await follow(page, "web");
  await page.getByLabel("Target size").fill("3");
  await page.keyboard.press("Enter");
  await sees(page, "0.75 per hour");
  await sees(page, /about \d+ s left/);
  await checkAccessible(page);
  await follow(page, "Delete…");
  await sees(page, "VMs: 3");
  await checkAccessible(page);
  await press(page, "Delete");
  await sees(page, "No node groups yet.");
});

scenario("a failure's cause and cure are on the first page", async (page, herd) => {
  await create(herd, "one", "broken", 2);
  await create(herd, "two", "broken", 1);
  await signIn(page, herd.url);
  await page.getByRole("heading", { name: /KubeletExited 3 VMs in one, two/ }).waitFor();
  await sees(page, "What to do");
  await checkAccessible(page);
  await follow(page, /^Open /);
  await page.locator("#step-KubeletStart", { hasText: "Failed" }).waitFor();
  await page.locator("#log", { hasText: "set to fail every join" }).waitFor();
  await checkAccessible(page);
  for (const section of ["Zones", "Webhooks", "Events"]) {
    await follow(page, section);
    await checkAccessible(page);
  }
  await page.getByLabel("Group").fill("two");
  await page.getByLabel("Warnings only").check();
  await press(page, "Filter");
  await page.waitForURL("**/events?*");
  assert.equal(await page.locator("tbody tr").count(), 1);
});

scenario("markup stays text in a label, an error and a log line", async (page, herd) => {
  await signIn(page, `${herd.url}/new-group`);
  await page.getByLabel("Labels").fill(`${MARKUP}=</textarea>${MARKUP}`);
  await page.getByLabel("Name", { exact: true }).fill(`">${MARKUP}`);
  await press(page, "Create group");
  await page.locator("#about-labels", { hasText: "<img src" }).waitFor();
  assert.equal(await page.getByLabel("Labels").inputValue(), `${MARKUP}=</textarea>${MARKUP}`);
  assert.equal(await page.locator("main img").count(), 0);
  await checkAccessible(page);

  await herd.api("POST", "/node-groups", { name: "web", machineType: "small", zones: ["broken"], minSize: 1, maxSize: 1, image: MARKUP });
  for (const path of [`/vms/${await herd.vm("phase=Failed")}`, "/", "/groups/web", "/events", `/groups/${MARKUP}`]) {
    await page.goto(herd.url + path);
    await sees(page, MARKUP);
    assert.equal(await page.locator("main img").count(), 0, path);
  }
}, { allowed: /status of (422|404)/ });

scenario("an update spares a form, and a lost connection shows and recovers", async (page, herd) => {
  await create(herd, "web", "quick", 1);
  await signIn(page, `${herd.url}/groups/web`);
  await page.getByLabel("Target size").fill("7");
  await page.getByLabel("Name", { exact: true }).fill("half-typ");
  await herd.api("PUT", "/node-groups/web/size", { size: 2 });
  await sees(page, "2 of 2 Ready");
  await herd.stop();
  await page.locator("#offline").waitFor();
  await herd.start();
  await herd.api("PUT", "/node-groups/web/size", { size: 3 });
  await sees(page, "3 of 3 Ready");
  await page.locator("#offline").waitFor({ state: "hidden" });
  await page.keyboard.type("ed");
  assert.equal(await page.getByLabel("Target size").inputValue(), "7");
  assert.equal(await page.getByLabel("Name", { exact: true }).inputValue(), "half-typed");
}, { allowed: /ERR_|^htmx:/ });

scenario("every form works without JavaScript, and says what it would evict", async (page, herd) => {
  await herd.vm("group=web&phase=Ready", 4);
  await signIn(page, `${herd.url}/groups/web`);
  await page.getByLabel("Target size").fill("3");
  await press(page, "Scale");
  await sees(page, "Pods to evict: 2");
  assert.equal((await herd.api("GET", "/node-groups/web")).status.targetSize, 4);
  await press(page, "Scale down");
  await sees(page, "of 3 Ready");

  const vm = await herd.vm("group=web&phase=Ready");
  await page.goto(`${herd.url}/vms/${vm}`);
  await follow(page, "Stop…");
  await press(page, "Stop");
  await herd.vm("phase=Stopped");
  await page.reload();
  await press(page, "Start");
  await herd.vm("group=web&phase=Ready", 3);

  await page.goto(`${herd.url}/groups/web/edit`);
  await page.getByLabel("Machine type").selectOption("large");
  await press(page, "Save");
  await sees(page, vm);
  assert.equal((await herd.api("GET", "/node-groups/web")).machineType, "small");
  await press(page, "Save, and let them go");
  await sees(page, "Rolling");
  await press(page, "Pause");
  await follow(page, "Zones");
  await page.locator("#zone-rack1").getByRole("button", { name: "Cordon" }).click();
  await sees(page, "Cordoned");
  await press(page, "Sign out");
  await page.getByLabel("Token").waitFor();
}, { tables: "", javaScriptEnabled: false });

scenario("going back to the editor erases no other edit", async (page, herd) => {
  await create(herd, "web", "quick", 0);
  await signIn(page, `${herd.url}/groups/web/edit`);
  await page.getByLabel("Maximum size").fill("7");
  await page.getByLabel("Scaled by", { exact: true }).selectOption("clusterAutoscaler");
  await follow(page, "Zones");
  await herd.api("PATCH", "/node-groups/web", { maxSize: 5, zoneOrder: "ordered", labels: { tier: "web" } });
  await page.goBack();
  await press(page, "Save");
  await sees(page, "Labels is now tier=web. That is kept.");
  await sees(page, "Maximum size is now 5. Saving again overwrites that");
  await checkAccessible(page);
  await page.getByLabel("Pods that hold no node").fill("{ownerKind: InstanceManager}\n- labels: {app: agent}");
  await press(page, "Save");
  await page.waitForURL("**/groups/web");
  const { maxSize, scaledBy, zoneOrder, labels, drain } = await herd.api("GET", "/node-groups/web");
  assert.deepEqual([maxSize, scaledBy, zoneOrder, labels], [7, "clusterAutoscaler", "ordered", { tier: "web" }]);
  assert.deepEqual(drain.ignore, [{ ownerKind: "InstanceManager" }, { labels: { app: "agent" } }]);
}, { allowed: /status of 412/ });

scenario("a viewer sees no controls, and loses the page with its token", async (page, herd) => {
  await create(herd, "web", "quick", 1);
  await signIn(page, herd.url, (await herd.api("POST", "/tokens", { name: "watcher", role: "viewer" })).token);
  for (const path of ["/", "/groups/web", `/vms/${await herd.vm("phase=Ready")}`, "/zones"]) {
    await page.goto(herd.url + path);
    assert.equal(await page.locator("main :is(form[method=post], a.button)").count(), 0, path);
  }
  await herd.api("DELETE", "/tokens/watcher");
  await page.getByLabel("Token").waitFor();
}, { allowed: /401/ });

scenario("it works behind a proxy under a sub-path", async (page, herd) => {
  const proxy = createServer((incoming, outgoing) => {
    if (!incoming.url?.startsWith("/tools/herd/")) return void outgoing.writeHead(404).end();
    const { method, headers } = incoming;
    const upstream = request(herd.url + incoming.url.replace("/tools/herd", ""), { method, headers }, (reply) => {
      reply.pipe(outgoing.writeHead(reply.statusCode ?? 502, reply.headers));
    });
    incoming.pipe(upstream.on("error", () => outgoing.destroy()));
  }).listen(0, "127.0.0.1");
  await once(proxy, "listening");
  try {
    await create(herd, "web", "quick", 0);
    const base = `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (proxy.address()).port}/tools/herd`;
    await signIn(page, `${base}/groups/web`);
    await page.getByLabel("Target size").fill("2");
    await press(page, "Scale");
    await sees(page, "2 of 2 Ready");
    await follow(page, await herd.vm("group=web"));
    await follow(page, "API");
    await sees(page, "List groups");
    assert.equal(page.url(), `${base}/docs/`);
    assert.equal((await page.context().cookies())[0].path, "/tools/herd");
  } finally {
    proxy.closeAllConnections();
    proxy.close();
  }
});
