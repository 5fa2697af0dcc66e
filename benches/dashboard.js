// How fast pages are with 5,000 VMs, and how soon a change shows in an open one. Run by `scripts/bench dashboard`.
import { setTimeout as sleep } from "node:timers/promises";
import { Herd, TOKEN, launchBrowser, signIn } from "../tests/browser/support.js";

const VMS = 5000;
const GROUPS = Number(process.argv[2] ?? 1);
const CONFIG = `cluster.simulated = true
machine_types.small = { cpus = 2, memory = "4Gi", disk = "20Gi", price_per_hour = 0.01 }
zones.a = { provider = "sim", boot_time = "0s", max_launches = 1000 }
zones.b = { provider = "sim", boot_time = "0s", max_launches = 1000 }`;

/**
 * @param {string} what
 * @param {number[]} times
 */
function report(what, times) {
  times.sort((a, b) => a - b);
  /** @param {number} share */
  const at = (share) => times[Math.ceil(times.length * share) - 1].toFixed(1).padStart(7);
  console.log(`${what.padEnd(44)} median ${at(0.5)} ms   p99 ${at(0.99)} ms`);
}

const herd = await new Herd(CONFIG).start();
const browser = await launchBrowser();
try {
  const started = performance.now();
  for (let index = 0; index < GROUPS; index++) {
    await herd.api("PUT", `/node-groups/g${index}`, { machineType: "small", zones: ["a", "b"], maxSize: 2 * VMS });
    await herd.api("PUT", `/node-groups/g${index}/size`, { size: VMS / GROUPS });
  }
  /** @param {any} group */
  const isShort = (group) => group.status.ready < group.status.targetSize;
  while ((await herd.api("GET", "/node-groups?limit=1000")).items.some(isShort)) await sleep(200);
  console.log(`${VMS} VMs in ${GROUPS} group(s) were Ready after ${((performance.now() - started) / 1000).toFixed(1)} s`);

  // The whole request over loopback, which is an upper bound on the time at the server.
  const vm = await herd.vm("group=g0&limit=1");
  for (const path of [
    "/", "/groups/g0", "/groups/g0?zone=b&phase=Ready", "/groups/g0?find=nothing", "/groups/g0/edit", "/groups/g0/delete",
    "/groups/g0/roll", `/vms/${vm}`, `/vms/${vm}/delete`, "/events", "/events?zone=none", "/zones", "/zones/a/drain",
  ]) {
    const times = [];
    for (let round = 0; round < 100; round++) {
      const asked = performance.now();
      const reply = await fetch(herd.url + path, { headers: { Authorization: `Bearer ${TOKEN}` } });
      const page = await reply.text();
      if (!reply.ok) throw new Error(page);
      times.push(performance.now() - asked);
    }
    report(path.replace(vm, "NAME"), times);
  }

  const page = await browser.newPage();
  await signIn(page, `${herd.url}/groups/g0`);
  const [fromRequest, fromReply] = /** @type {number[][]} */ ([[], []]);
  for (let round = 1; round <= 20; round++) {
    await sleep(1000);
    const size = VMS / GROUPS + round;
    /** @type {Promise<number>} */
    const shown = page.evaluate((wanted) => new Promise((resolve) => {
      const look = () => document.getElementById("ready")?.textContent?.includes(wanted) && resolve(Date.now());
      new MutationObserver(look).observe(document.body, { subtree: true, childList: true, characterData: true });
    }), `of ${size} Ready`);
    await sleep(50);
    const asked = Date.now();
    await herd.api("PUT", "/node-groups/g0/size", { size });
    const answered = Date.now();
    fromRequest.push((await shown) - asked);
    fromReply.push((await shown) - answered);
  }
  report("change on the page, from its commit", fromReply);
  report("change on the page, from its request", fromRequest);
} finally {
  await Promise.all([browser.close(), herd.remove()]);
}
