//! A large fleet: latency under load, memory, idle cost and start time. Run by `scripts/bench scale`.
//!
//! Requests go out on a fixed schedule and are timed from when they were due, so a stall counts in full.

#[path = "../tests/support/mod.rs"]
mod support;

use std::{
    fs,
    time::{Duration, Instant},
};

use support::*;

const LOAD_SECONDS: u32 = 20;
const IDLE_SECONDS: u64 = 60;

fn start(more: &str, groups: usize) -> Herd {
    // Listed as often as a Proxmox zone is.
    let herd = Herd::start(&format!(
        "{more}{SIMULATED}\n[zones.a]\nprovider = 'sim'\nboot_time = '0s'\nmax_launches = 1000\npoll_interval = '3s'"
    ));
    (0..groups).for_each(|index| _ = herd.create(&format!("g{index}"), json!({"maxSize": 100})));
    herd
}

fn resize_all(herd: &Herd, groups: usize, size: u32) -> f64 {
    let asked = Instant::now();
    (0..groups).for_each(|index| herd.resize(&format!("g{index}"), size));
    until("the groups", || match size {
        0 => herd.list("/vms?limit=1").is_empty(),
        _ => herd.list("/node-groups").iter().all(|group| group["status"]["ready"] == size),
    });
    asked.elapsed().as_secs_f64()
}

/// The median and the 99th percentile in milliseconds, at `rate` requests a second.
async fn drive(rate: u32, request: impl Fn(usize) -> reqwest::RequestBuilder) -> String {
    let connections = std::sync::Arc::new(tokio::sync::Semaphore::new(32));
    let (began, mut calls) = (tokio::time::Instant::now(), tokio::task::JoinSet::new());
    for index in 0..rate * LOAD_SECONDS {
        let due = began + Duration::from_secs(index.into()) / rate;
        tokio::time::sleep_until(due).await;
        let connection = connections.clone().acquire_owned().await.unwrap();
        let request = request(index as usize).bearer_auth(TOKEN);
        calls.spawn(async move {
            request.send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap();
            drop(connection);
            due.elapsed().as_secs_f64() * 1000.0
        });
    }
    let mut times = calls.join_all().await;
    times.sort_by(f64::total_cmp);
    format!("median {:.1} ms, p99 {:.1} ms", times[times.len() / 2], times[times.len() * 99 / 100])
}

fn load(herd: &Herd, groups: usize, write_rate: u32) {
    let (vms, api) = (names(&herd.list("/vms?limit=1000")), format!("{}/api/v1", herd.url));
    let before = herd.processor_seconds();
    let (reads, writes) =
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let client = reqwest::Client::builder().tls_certs_only([]).no_proxy().build().unwrap();
            let read = |index: usize| match (index % 3, index / 3) {
                (0, nth) => client.get(format!("{api}/node-groups/g{}", nth % groups)),
                (1, nth) => client.get(format!("{api}/vms/{}", vms[nth % vms.len()])),
                (_, nth) => client.get(format!("{api}/vms?group=g{}&limit=100", nth % groups)),
            };
            let write = |index: usize| {
                client
                    .patch(format!("{api}/node-groups/g{}", index % groups))
                    .json(&json!({"maxSize": 101 + write_rate as usize + index}))
            };
            tokio::join!(drive(1000, read), drive(write_rate, write))
        });
    let busy = (herd.processor_seconds() - before) / f64::from(LOAD_SECONDS);
    println!("  1000 reads a second: {reads}; {write_rate} writes: {writes}; {:.0}% of a core", busy * 100.0);
}

fn fleet(groups: usize) {
    let mut herd = start("", groups);
    println!("{} VMs in {groups} groups", groups * 100);
    println!("  request to Ready: {:.1} s", resize_all(&herd, groups, 100));
    [25, 100].into_iter().for_each(|write_rate| load(&herd, groups, write_rate));
    println!("  resident: {} MiB, at most {} MiB", herd.memory_mib("VmRSS"), herd.memory_mib("VmHWM"));
    let before = herd.processor_seconds();
    std::thread::sleep(Duration::from_secs(IDLE_SECONDS));
    println!("  idle: {:.2}% of a core", (herd.processor_seconds() - before) / IDLE_SECONDS as f64 * 100.0);
    herd.stop();
    let started = Instant::now();
    herd.stand_by();
    until("an answer", || herd.request("GET", "/node-groups/g0").send().is_ok_and(|it| it.status() == 200));
    println!("  start to the first answer: {:.2} s", started.elapsed().as_secs_f64());
}

fn lifetimes() {
    let herd = start("history = '20s'\n", 10);
    for round in 1..=100 {
        resize_all(&herd, 10, 100);
        resize_all(&herd, 10, 0);
        if round % 10 == 0 {
            let bytes: u64 = ["db", "db-wal"]
                .iter()
                .map(|end| fs::metadata(herd.path(&format!("data/nodeherd.{end}"))).unwrap().len())
                .sum();
            println!(
                "{} lifetimes: {} MiB resident, database {} MiB",
                round * 1000,
                herd.memory_mib("VmRSS"),
                bytes >> 20
            );
        }
    }
}

/// Processor seconds from the first request until every VM is Ready, in a zone with the default settings.
fn cost(groups: usize, size: u32) -> f64 {
    let herd = Herd::start(&format!("{SIMULATED}\n[zones.a]\nprovider = 'sim'"));
    let before = herd.processor_seconds();
    (0..groups)
        .for_each(|index| _ = herd.create(&format!("g{index}"), json!({"minSize": size, "maxSize": size})));
    // In this order, so that no VM slips through. A listing of all groups would itself cost more with each group.
    let is_empty = |phase: &&str| herd.list(&format!("/vms?limit=1&phase={phase}")).is_empty();
    let last = format!("/node-groups/g{}", groups - 1);
    until("every VM", || {
        ["Pending", "Launching", "Booting", "Joining"].iter().all(is_empty)
            && herd.get(&last)["status"]["ready"] == size
    });
    herd.processor_seconds() - before
}

fn growth() {
    let median = |(groups, size): (usize, u32)| {
        let mut runs = [(); 3].map(|()| cost(groups, size));
        runs.sort_by(f64::total_cmp);
        runs[1]
    };
    for sizes in [[(1, 500), (1, 5000)], [(5, 100), (50, 100)], [(100, 1), (1000, 1)], [(100, 5), (1000, 5)]]
    {
        let [small, large] = sizes.map(median);
        println!(
            "(groups, VMs in each) {sizes:?}: {small:.2} s and {large:.2} s, {:.1} times",
            large / small
        );
    }
}

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("growth") => growth(),
        Some("lifetimes") => lifetimes(),
        _ => [10, 100].into_iter().for_each(fleet),
    }
}
