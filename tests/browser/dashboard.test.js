import assert from "node:assert/strict";
import { checkAccessible, create, follow, press, scenario, sees } from "./scenario.js";
import { signIn } from "./support.js";

const MARKUP = "<img src=x onerror=alert(1)>";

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
