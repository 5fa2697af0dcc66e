// Writes the README's picture, or with a folder as its argument, every page in light, dark and phone width.
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { Herd, TOKEN, launchBrowser, signIn } from "./support.js";

const EMPTY = `cluster.simulated = true
machine_types.small = { cpus = 2, memory = "4Gi", disk = "20Gi" }
zones.rack1 = { provider = "sim" }`;
const LOOKS = /** @type {const} */ ([["light", "light", 1200], ["dark", "dark", 1200], ["phone", "light", 390]]);

const folder = process.argv[2];
const [browser, demo, empty] = await Promise.all([launchBrowser(), new Herd().start(), new Herd(EMPTY).start()]);
const page = await browser.newPage({ viewport: { width: 1200, height: 860 } });

/**
 * @param {string} name
 * @param {string} [url]
 */
async function shoot(name, url) {
  if (url) await page.goto(url);
  for (const [look, colorScheme, width] of LOOKS) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 700 });
    await page.screenshot({ path: `${folder}/${name}-${look}.png`, fullPage: true });
  }
}

try {
  if (folder) {
    await shoot("sign-in", empty.url);
    await signIn(page, empty.url);
    await shoot("empty");
  }
  await signIn(page, demo.url);
  const ready = await demo.vm("group=web&phase=Ready", 4);
  await demo.api("PUT", "/node-groups/web/size", { size: 7 });
  const joining = await demo.vm("group=web&zone=rack2&phase=Joining");
  if (folder) {
    await shoot("vm-joining", `${demo.url}/vms/${joining}`);
    await shoot("overview", demo.url);
    await demo.api("PATCH", "/node-groups/web", { kubeletArgs: { "max-pods": "200" } });
    await shoot("group", `${demo.url}/groups/web`);
    await shoot("vm-failed", `${demo.url}/vms/${await demo.vm("phase=Failed")}`);
    await shoot("confirm", `${demo.url}/groups/ci/delete`);
    await fetch(`${demo.url}/hooks/scale`, { method: "POST", headers: { Authorization: `Bearer ${TOKEN}` }, body: '{"group": "ci", "size": 99}' });
    await shoot("webhooks", `${demo.url}/webhooks`);
    await demo.api("POST", "/zones/rack2/drain");
    await shoot("zones", `${demo.url}/zones`);
    await shoot("events", `${demo.url}/events?vm=${ready}`);
    await page.goto(`${demo.url}/groups/ci/edit`);
    await page.getByLabel("Maximum size").fill("");
    await page.getByLabel("Taints", { exact: true }).fill("gpu=yes:NoSchedul");
    await page.getByRole("button", { name: "Save" }).click();
    await shoot("editor");
    await shoot("new-group", `${demo.url}/new-group`);
    await shoot("error", `${demo.url}/groups/gone`);
    await page.goto(`${demo.url}/docs/`);
    await page.getByText("Scale a group (scaler)").click();
    await shoot("reference");
  } else {
    await sleep(1000);
    await page.screenshot({ path: fileURLToPath(new URL("../../docs/dashboard.png", import.meta.url)) });
  }
} finally {
  await Promise.all([browser.close(), demo.remove(), empty.remove()]);
}
