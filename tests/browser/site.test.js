// What all pages share: errors, layout, lists, sessions, the API's reference and a proxy.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { behindNginx } from "./nginx.js";
import { CONFIG, checkAccessible, create, follow, press, scenario, sees } from "./scenario.js";
import { Herd, TOKEN, signIn } from "./support.js";

const LONG = "w".repeat(40);

/** @type {(herd: Herd, body: object, token?: string) => Promise<Response>} */
const deliver = (herd, body, token = TOKEN) =>
  fetch(`${herd.url}/hooks/scale`, { method: "POST", headers: { Authorization: `Bearer ${token}` }, body: JSON.stringify(body) });

scenario("an error page has the menu and a way back", async (page, herd) => {
  await create(herd, "web", "quick", 1);
  const vm = await herd.vm("phase=Ready");
  await signIn(page, herd.url);
  await page.goto(`${herd.url}/groups/gone`);
  assert.equal(await page.locator("main code").innerText(), "gone");
  await checkAccessible(page);
  await page.goto(`${herd.url}/no/such/page`);
  await follow(page, "Zones");
  await page.goto(`${herd.url}/vms/${vm}/delete`);
  await follow(page, "Back to the VM");
  assert.equal(page.url(), `${herd.url}/vms/${vm}`);
}, { allowed: /status of (404|409)/ });

scenario("a long name squeezes no table on a tablet, and a part of it finds its events", async (page, herd) => {
  const { token } = await herd.api("POST", "/tokens", { name: LONG, role: "scaler" });
  await create(herd, LONG, "quick", 1);
  await create(herd, "www", "quick", 0);
  await deliver(herd, { group: LONG, size: 2 }, token);
  await herd.vm("phase=Ready", 2);
  await page.setViewportSize({ width: 768, height: 800 });
  await signIn(page, herd.url);
  for (const path of ["/", `/groups/${LONG}`, "/webhooks", "/events"]) {
    await page.goto(herd.url + path);
    const widths = await page.locator("td.wide").evaluateAll((cells) => cells.map((cell) => cell.clientWidth));
    assert.ok(widths.length > 0 && Math.min(...widths) >= 160, `${path}: ${widths}`);
    assert.ok(await page.locator(".card").evaluateAll((cards) => cards.every((card) => card.scrollWidth <= card.clientWidth)), path);
  }
  const found = async (/** @type {string} */ query) => {
    await page.goto(`${herd.url}/events?${query}`);
    return page.locator("tbody tr", { hasText: /GroupCreated|Resized/ }).count();
  };
  assert.deepEqual([await found("group=WW"), await found("group=www"), await found("actor=www"), await found("group=%25")], [3, 1, 1, 0]);
});

scenario("deliveries come in pages, and the curl snippet acts each time but once for a job", async (page, herd) => {
  await create(herd, "web", "slow", 0);
  await signIn(page, `${herd.url}/webhooks`);
  const snippet = (await page.locator("pre", { hasText: "curl" }).innerText()).replace("GROUP", "web");
  for (const job of [{}, {}, { JOB_ID: "7" }, { JOB_ID: "7" }]) {
    execFileSync("sh", ["-c", snippet], { env: { PATH: process.env.PATH, TOKEN, ...job }, stdio: "pipe" });
  }
  assert.equal((await herd.api("GET", "/node-groups/web")).status.targetSize, 3);
  await Promise.all(Array.from({ length: 50 }, () => deliver(herd, { group: "web", size: 3 })));
  await page.reload();
  await follow(page, "Older");
  await page.waitForURL("**/webhooks?*");
  assert.equal(await page.locator("tbody tr").count(), 4);
  await follow(page, "Newest");
  await page.waitForURL("**/webhooks");
  assert.equal(await page.locator("tbody tr").count(), 50);
});

scenario("two instances on one host keep their sessions, and any tab signs out", async (page, herd) => {
  const [other, tab] = await Promise.all([new Herd(CONFIG).start(), page.context().newPage()]);
  try {
    // This page does not refresh itself, so its CSRF token stays.
    await signIn(page, `${herd.url}/new-group`);
    await signIn(tab, `${herd.url}/sign-in`);
    await page.getByLabel("Labels").fill("tier=web");
    await press(page, "Create group");
    await follow(page, "Back to the form");
    await sees(page, "What you had typed is back");
    assert.equal(await page.getByLabel("Labels").inputValue(), "tier=web");
    await signIn(tab, `${herd.url}/sign-in`);
    await signIn(tab, other.url);
    await press(page, "Sign out");
    await page.getByLabel("Token").waitFor();
    await signIn(page, herd.url);
    await tab.reload();
    assert.equal(await tab.locator("h1").innerText(), "Welcome");
  } finally {
    await other.remove();
  }
}, { allowed: /status of 403/ });

scenario("it works behind nginx under a sub-path", (page, herd) =>
  behindNginx(herd.url, async (base) => {
    await create(herd, "web", "quick", 0);
    await signIn(page, `${base}/groups/web`);
    await page.getByLabel("Target size").fill("2");
    await press(page, "Scale");
    await sees(page, "2 of 2 Ready");
    await follow(page, await herd.vm("group=web"));
    await follow(page, "Webhooks");
    await sees(page, `${base}/hooks/scale`);
    assert.equal((await page.context().cookies())[0].path, "/nodeherd");
    const large = await fetch(`${base}/api/v1/explain`, { method: "POST", body: " ".repeat(2 << 20) });
    assert.equal(large.status, 401);

    await follow(page, "API");
    await press(page, "Authorize");
    await page.locator(".auth-container input").fill(TOKEN);
    await page.keyboard.press("Enter");
    await press(page, "Close");
    assert.equal(page.url(), `${base}/docs/`);
    await page.getByText("Scale a group (scaler)").click();
    await press(page, "Try it out");
    const [reply] = await Promise.all([page.waitForResponse("**/hooks/scale"), press(page, "Execute")]);
    assert.deepEqual([reply.url(), reply.status()], [`${base}/hooks/scale`, 200]);

    await page.emulateMedia({ colorScheme: "dark" });
    await page.setViewportSize({ width: 360, height: 800 });
    await page.locator("html.dark-mode").waitFor();
    assert.match((await page.locator("meta[name=viewport]").getAttribute("content")) ?? "", /device-width/);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
    await follow(page, "Back to the dashboard");
    await press(page, "Sign out");
    await page.waitForURL(`${base}/sign-in`);
  }));
