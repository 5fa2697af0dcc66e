// What the pages say of the state of things, and what they offer to do about it.
import assert from "node:assert/strict";
import { CONFIG, checkAccessible, create, follow, press, scenario, sees } from "./scenario.js";
import { signIn, until } from "./support.js";

/** @typedef {import("playwright-core").Page} Page */

/** @type {(page: Page) => Promise<string[]>} */
const offers = (page) => page.locator("#heading .buttons :is(a, button)").allInnerTexts();

scenario("a failing warm pool is a concern between its attempts too", async (page, herd) => {
  await herd.api("POST", "/node-groups", { name: "web", machineType: "small", zones: ["broken"], maxSize: 9, warmPool: 1 });
  await herd.vm("phase=Deleted", 3);
  await signIn(page, herd.url);
  // Without a launch, no VM is there to show the failure.
  await herd.api("POST", "/zones/broken/cordon");
  await until("the last try to go", async () => (await herd.api("GET", "/vms")).items.length === 0);
  await page.reload();
  assert.equal(await page.locator("h1").innerText(), "1 thing to look at");
  assert.match(await page.locator("#attention").innerText(), /KubeletExited.* in web · zone broken/);
  assert.match(await page.locator("#group-web").innerText(), /Warm pool failing/);
}, { tables: CONFIG.replace('"10m"', '"50ms"') });

scenario("a zone that fails every join is named, and a group without a zone is not fine", async (page, herd) => {
  await herd.api("POST", "/node-groups", { name: "web", machineType: "small", zones: ["broken", "quick"], minSize: 2, maxSize: 9 });
  await create(herd, "lost", "slow", 0);
  await herd.vm("phase=Ready", 2);
  await signIn(page, herd.url);
  assert.match(await page.locator("#attention").innerText(), /zone broken/i);
  await follow(page, "broken");
  assert.match(await page.locator("#zone-broken").innerText(), /JoinsFailing.*of group web, failed with KubeletExited/s);
  assert.match(await page.locator("#zone-quick").innerText(), /Healthy/);

  await herd.stop();
  herd.tables = CONFIG.replace(/^zones\.slow.*$/m, "").replace(', fail = "join"', "");
  await herd.start();
  await create(herd, "other", "broken", 1);
  await page.locator("#zone-broken", { hasText: "Healthy" }).waitFor();
  await follow(page, "Overview");
  await follow(page, "Group lost: NoZone");
  await page.locator("#attention", { hasText: "none of its zones (slow)" }).waitFor();
  await herd.api("PATCH", "/node-groups/lost", { zones: ["quick"] });
  await sees(page, "At target");
}, { allowed: /ERR_|^htmx:/ });

scenario("a draining zone says what it waits for, and when it is done", async (page, herd) => {
  await create(herd, "web", "quick", 1);
  const vm = await herd.vm("phase=Ready");
  await herd.api("POST", "/zones/quick/drain");
  await signIn(page, `${herd.url}/zones`);
  const zone = page.locator("#zone-quick");
  await zone.getByText("has no open zone for its replacement").waitFor();
  assert.equal(await zone.getByRole("link", { name: vm }).getAttribute("href"), `vms/${vm}`);
  await checkAccessible(page);
  await herd.api("PATCH", "/node-groups/web", { minSize: 0, maxSize: 0 });
  await zone.getByText("Drained", { exact: true }).waitFor();
});

scenario("a page says so while its refresh fails", async (page, herd) => {
  await create(herd, "web", "quick", 0);
  await signIn(page, `${herd.url}/groups/web`);
  const banner = page.getByText("could not be refreshed");
  /** @type {((route: import("playwright-core").Route) => Promise<void>)[]} */
  const faults = [(route) => route.fulfill({ status: 503 }), (route) => route.abort(), (route) => route.fulfill({ body: "A proxy's page" })];
  for (const [index, fault] of faults.entries()) {
    await page.route("**/groups/web", fault);
    await herd.api("PATCH", "/node-groups/web", { maxSize: 10 + index });
    await banner.waitFor();
    assert.equal(await page.locator("h1").count(), 1);
    await page.unroute("**/groups/web");
    await herd.api("PATCH", "/node-groups/web", { maxSize: 20 + index });
    await sees(page, `0 to ${20 + index}`);
    assert.ok(await banner.isHidden());
  }
}, { allowed: /503|ERR_|^htmx:/ });

scenario("only what would be done is offered", async (page, herd) => {
  await create(herd, "web", "quick", 2);
  await herd.vm("phase=Ready", 2);
  const [one, two] = (await herd.api("GET", "/vms")).items.map((/** @type {{ name: string }} */ vm) => vm.name);
  await signIn(page, `${herd.url}/vms/${one}`);
  assert.deepEqual(await offers(page), ["Stop…", "Replace…"]);
  await sees(page, "at its minimum size");

  await herd.api("PATCH", "/node-groups/web", { minSize: 0 });
  await herd.api("POST", "/zones/quick/cordon");
  await herd.api("POST", `/vms/${one}/replace`);
  await page.reload();
  assert.deepEqual(await offers(page), ["Keep", "Delete…"]);

  // So that the deletion cannot end.
  herd.hideZone("quick");
  await herd.api("DELETE", `/vms/${two}`);
  await herd.vm("phase=Deleting");
  await page.goto(`${herd.url}/vms/${two}`);
  await page.getByRole("link", { name: "Forget…" }).waitFor();
  assert.deepEqual(await offers(page), ["Forget…"]);
});

scenario("a roll is offered only for a running VM, and a label edit is not blamed for one", async (page, herd) => {
  await create(herd, "web", "quick", 1);
  const vm = await herd.vm("phase=Ready");
  await herd.api("POST", `/vms/${vm}/stop`);
  await herd.vm("phase=Stopped");
  await herd.api("PATCH", "/node-groups/web", { kubeletArgs: { "max-pods": "50" } });
  await signIn(page, `${herd.url}/groups/web`);
  await sees(page, "replaced once they are started");
  assert.equal(await page.getByRole("link", { name: "Roll…" }).count(), 0);
  await follow(page, "Edit");
  await page.getByLabel("Labels").fill("tier=web");
  await press(page, "Save");
  await page.waitForURL("**/groups/web");

  await herd.api("POST", "/zones/quick/cordon");
  await herd.api("POST", `/vms/${vm}/keep`);
  await herd.api("POST", `/vms/${vm}/start`);
  await page.getByRole("link", { name: "Roll…" }).waitFor();
});

scenario("a focused control follows the group until it is typed in", async (page, herd) => {
  await create(herd, "web", "quick", 0);
  await signIn(page, `${herd.url}/groups/web`);
  await page.getByRole("button", { name: "Pause" }).focus();
  await herd.api("POST", "/node-groups/web/pause");
  await page.getByRole("button", { name: "Resume" }).waitFor();
  const size = page.getByLabel("Target size");
  await size.focus();
  await herd.api("PUT", "/node-groups/web/size", { size: 2 });
  await sees(page, "0 of 2 Ready");
  assert.equal(await size.inputValue(), "2");
  await size.fill("12");
  await page.getByLabel("Phase").selectOption("Failed");
  await herd.api("PATCH", "/node-groups/web", { maxSize: 20 });
  await sees(page, "0 to 20");
  assert.equal(await page.getByLabel("Phase").inputValue(), "Failed");
  await press(page, "Scale");
  await sees(page, "0 of 12 Ready");
});
