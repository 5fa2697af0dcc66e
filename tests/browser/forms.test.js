import assert from "node:assert/strict";
import { checkAccessible, create, follow, press, scenario, sees } from "./scenario.js";
import { TOKEN, signIn } from "./support.js";

const POD = "{apiVersion: v1, kind: Pod, metadata: {name: tried}, spec: {containers: [{name: main, image: debian}]}}";

scenario("a new group takes its zones in the order ticked, and a starting size", async (page, herd) => {
  await signIn(page, `${herd.url}/new-group`);
  await page.getByLabel("Name", { exact: true }).fill("web");
  for (const zone of ["slow", "broken", "quick"]) await page.getByLabel(zone).check();
  await page.getByLabel("broken").uncheck();
  await page.getByLabel("Fill the zones").selectOption("ordered");
  await page.getByLabel("Starting size").fill("3");
  await press(page, "Create group");
  await page.waitForURL("**/groups/web");
  const { zones, minSize, status } = await herd.api("GET", "/node-groups/web");
  assert.deepEqual([zones, minSize, status.targetSize], [["slow", "quick"], 1, 3]);
  await follow(page, "Edit");
  await page.getByLabel("broken").check();
  await press(page, "Save");
  await page.waitForURL("**/groups/web");
  assert.deepEqual((await herd.api("GET", "/node-groups/web")).zones, ["slow", "quick", "broken"]);
});

scenario("a schedule's next starts show as it is typed, and the week is drawn", async (page, herd) => {
  await herd.api("POST", "/node-groups", { name: "web", machineType: "small", zones: ["slow", "quick"], maxSize: 9 });
  await signIn(page, `${herd.url}/groups/web/edit`);
  const preview = page.locator("#starts-schedules");
  await page.getByLabel("Schedules").fill('{name: office, cron: "0 25 * * *", for: 10h, minSize: 0}');
  await preview.getByText("Line 1, cron").waitFor();
  await page.getByLabel("Schedules").fill('{name: office, cron: "0 8 * * mon", for: 10h, timeZone: Asia/Tokyo, minSize: 0}');
  await preview.getByText(/office starts next on (Mon \d+ \w+ \d+, 08:00 JST( · )?){3}$/).waitFor();
  await page.getByLabel("Disruption windows").fill('{cron: "0 2 * * *", for: 3h}');
  await page.getByLabel("Replace each VM within").fill("30d");
  await page.getByLabel("slow").uncheck();
  await checkAccessible(page);
  await press(page, "Save");
  await page.waitForURL("**/groups/web");
  const { zones, maxAge } = await herd.api("GET", "/node-groups/web");
  assert.deepEqual([zones, maxAge], [["quick"], "30d"]);
  assert.ok((await page.locator("#week .window rect").count()) >= 7);
  await checkAccessible(page);
});

scenario("without JavaScript, the order of the zones is asked for", async (page, herd) => {
  await signIn(page, `${herd.url}/new-group`);
  await page.getByLabel("Name", { exact: true }).fill("web");
  for (const zone of ["slow", "quick"]) await page.getByLabel(zone).check();
  await page.getByLabel("Fill the zones").selectOption("ordered");
  await press(page, "Create group");
  await sees(page, "Say in which order these are filled: quick, slow");
  await page.getByLabel("Order of the zones").fill("slow, quick");
  await press(page, "Create group");
  await page.waitForURL("**/groups/web");
  assert.deepEqual((await herd.api("GET", "/node-groups/web")).zones, ["slow", "quick"]);
}, { javaScriptEnabled: false, allowed: /status of 422/ });

scenario("a form that is sent twice is carried out once, and says so both times", async (page, herd) => {
  await signIn(page, `${herd.url}/new-group`);
  const sendTwice = () =>
    page.locator("form.editor").evaluate((/** @type {HTMLFormElement} */ form) => {
      const body = new URLSearchParams(/** @type {any} */ (new FormData(form)));
      return Promise.all([1, 2].map(async () => (await fetch(location.href, { method: "POST", body })).url));
    });
  await page.getByLabel("Name", { exact: true }).fill("web");
  await page.getByLabel("quick").check();
  assert.deepEqual(await sendTwice(), Array(2).fill(`${herd.url}/groups/web`));
  await page.getByRole("button", { name: "Create group" }).dblclick();
  await page.waitForURL("**/groups/web");
  await follow(page, "Edit");
  await page.getByLabel("Maximum size").fill("7");
  assert.deepEqual(await sendTwice(), Array(2).fill(`${herd.url}/groups/web`));
  await press(page, "Save");
  await sees(page, "1 to 7");
});

scenario("nothing is taken in silence, and each fault has the form's words and a link", async (page, herd) => {
  await signIn(page, `${herd.url}/new-group`);
  await page.getByLabel("Minimum size").fill("5");
  await page.getByLabel("Warm pool").clear();
  await page.getByLabel("Warm pool").pressSequentially("2-");
  await page.getByLabel("Labels").fill("tier=web\ntier = db");
  await page.getByLabel("Taints", { exact: true }).fill("ok=yes:NoSchedule\n\ngpu=yes");
  await page.getByLabel("Pods that hold no node").fill("agent");
  await press(page, "Create group");
  await sees(page, "Nothing was saved");
  assert.deepEqual(await page.locator(".error").allInnerTexts(), [
    "Fill this in",
    "Must be at most “Maximum size”, which is 3",
    "Must be a whole number, 0 or more",
    "Tick at least one",
    "tier is given more than once; keep one of its lines",
    "gpu=yes lacks its effect",
    "agent: write it as {key: value}",
  ]);
  const links = page.getByRole("alert").getByRole("link");
  assert.deepEqual(await links.allInnerTexts(), ["Name", "Minimum size", "Warm pool", "Zones", "Labels", "Taints", "Pods that hold no node"]);
  await checkAccessible(page);
  await follow(page, "Warm pool");
  assert.equal(await page.locator(":focus").inputValue(), "2-");

  await create(herd, "web", "quick", 0);
  await page.goto(`${herd.url}/groups/web/edit`);
  await page.getByLabel("Kubelet arguments").fill("v=1\nv=2");
  await press(page, "Save");
  await sees(page, "is given more than once");
  assert.deepEqual((await herd.api("GET", "/node-groups/web")).kubeletArgs, {});
}, { allowed: /status of 422/ });

scenario("what was typed outlives the sign-in, and nothing else keeps it", async (page, herd) => {
  const isStored = () => page.evaluate(() => /tier=web|tried/.test(JSON.stringify(sessionStorage)));
  const signInAgain = async () => {
    await page.getByLabel("Token").fill(TOKEN);
    await press(page, "Sign in");
    await sees(page, "What you had typed is back");
  };
  await create(herd, "web", "quick", 0);
  await signIn(page, `${herd.url}/groups/web/edit`);
  await page.getByLabel("Labels").fill("tier=web");
  await page.getByLabel("slow").check();
  await herd.api("PATCH", "/node-groups/web", { maxSize: 5 });
  await page.context().clearCookies();
  await press(page, "Save");
  await signInAgain();
  await press(page, "Save");
  await sees(page, "Maximum size is now 5. That is kept.");
  await press(page, "Save");
  await page.waitForURL("**/groups/web");
  const { labels, zones, maxSize } = await herd.api("GET", "/node-groups/web");
  assert.deepEqual([labels, zones, maxSize], [{ tier: "web" }, ["quick", "slow"], 5]);
  assert.equal(await isStored(), false);

  // This page finds out by itself.
  await follow(page, "Explain");
  await page.getByLabel("Try a workload").fill(POD);
  await page.context().clearCookies();
  await herd.api("PATCH", "/node-groups/web", { maxSize: 6 });
  await signInAgain();
  assert.equal(await page.getByLabel("Try a workload").inputValue(), POD);
  await press(page, "Sign out");
  await page.waitForURL("**/sign-in");
  assert.equal(await isStored(), false);
}, { allowed: /status of (412|401)/ });

scenario("Back leads to an explanation, and a large manifest gets one", async (page, herd) => {
  await create(herd, "web", "quick", 0);
  await signIn(page, `${herd.url}/explain`);
  await page.getByLabel("Try a workload").fill(POD);
  await press(page, "Explain");
  await page.locator("#answer").getByRole("link", { name: "web" }).click();
  await page.waitForURL("**/groups/web");
  await page.goBack();
  await sees(page, "Pod tried");
  assert.equal(await page.getByLabel("Try a workload").inputValue(), POD);

  // The browser takes long to lay out so much text, so it only sends it.
  const answer = await page.locator("main form").evaluate(async (/** @type {HTMLFormElement} */ form, pod) => {
    const body = new URLSearchParams(/** @type {any} */ (new FormData(form)));
    body.set("manifest", `${pod}\r\n${`#${"{}".repeat(500)}\r\n`.repeat(1000)}`);
    return (await fetch(form.action, { method: "POST", body })).text();
  }, POD);
  assert.match(answer, /Pod tried/);
  await page.goto(`${herd.url}/explain?answer=0`);
  await sees(page, "no longer kept");
});
