//! A cold launch against a resume, on real VMs. Run by `scripts/bench warm`.
//!
//! Each round creates a pod that needs a node, and nothing else runs meanwhile.

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use support::*;

const ROUNDS: usize = 3;
/// A guest sees by its clock that it was restored, but only after a pause of 3 s or more.
const PARKED_FOR: Duration = Duration::from_secs(5);

/// Seconds from the request to Ready, and from the pod's creation to Running.
fn round(herd: &Herd, warm: usize) -> (f64, f64) {
    herd.patch("bench", json!({"warmPool": warm}));
    herd.pooled("bench", 0, warm);
    std::thread::sleep(PARKED_FOR * warm as u32);
    let created = Instant::now();
    lab::apply(lab::workload("Deployment", "bench", "bench"));
    until("the request", || herd.vms("bench").iter().any(|vm| vm["inPool"] == false));
    herd.patch("bench", json!({"warmPool": 0}));
    lab::kubectl("wait deployment/bench --for condition=Available --timeout 10m");
    let running = created.elapsed().as_secs_f64();
    let vm = herd.settled("bench", 1).remove(0);
    let took =
        |step: &Value| time(&step["finishedAt"]).duration_since(time(&step["startedAt"])).as_secs_f64();
    let timed = vm["steps"].as_array().unwrap().iter().filter(|step| step["state"] == "Done");
    let steps: Vec<_> = timed.map(|step| format!("{} {:.2}", text(&step["name"]), took(step))).collect();
    let ready = vm["secondsToReady"].as_f64().unwrap();
    assert_eq!(vm["resumed"], warm > 0);
    println!("Ready {ready:5.1} s, Running {running:5.1} s ({})", steps.join(", "));
    lab::kubectl("delete deployment bench --cascade=foreground");
    herd.resize("bench", 0);
    (ready, running)
}

fn main() {
    let herd = Herd::start(&format!("{}{}", lab::libvirt_zone(""), lab::guest_listener(8081)));
    herd.create("bench", json!({"scaledBy": "pendingPods"}));
    let [cold, warm] = [0, 1].map(|warm| {
        let (mut ready, mut running): (Vec<_>, Vec<_>) = (0..ROUNDS).map(|_| round(&herd, warm)).unzip();
        ready.sort_by(f64::total_cmp);
        running.sort_by(f64::total_cmp);
        (ready[ROUNDS / 2], running[ROUNDS / 2])
    });
    println!(
        "median request to Ready: cold {:.1} s, warm {:.1} s, {:.1} times faster",
        cold.0,
        warm.0,
        cold.0 / warm.0
    );
    println!("median pod to Running: cold {:.1} s, warm {:.1} s", cold.1, warm.1);
}
