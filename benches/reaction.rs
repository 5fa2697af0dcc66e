//! From the scheduler's refusal of a pod to the provider's launch call. Run by `scripts/bench reaction`.
//!
//! The clock starts before the pod is created, so the scheduler's own time counts against nodeherd.

#[path = "../tests/support/mod.rs"]
mod support;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use support::*;

const ROUNDS: usize = 60;

fn main() {
    let mut herd = Herd::prepare(&format!("{}{}", lab::cluster(), sim_zone("a", "")));
    herd.environment.push(("RUST_LOG".into(), "nodeherd=debug".into()));
    herd.run();
    let sizing = json!({"cpus": {"min": 1, "max": 8}, "memory": {"min": "1Gi", "max": "8Gi"}});
    herd.create("bench", json!({"scaledBy": "pendingPods", "maxSize": ROUNDS, "sizing": sizing}));
    herd.list("/pending-pods");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let pods = runtime
        .block_on(async { kube::Api::<Pod>::default_namespaced(kube::Client::try_default().await.unwrap()) });
    let round = |index: usize| {
        let container = json!({"name": "main", "image": "none", "resources": {"requests": {"cpu": "800m"}}});
        let pod = json!({"metadata": {"name": format!("pod-{index}")}, "spec": {"containers": [container]}});
        let asked = Timestamp::now();
        runtime.block_on(pods.create(&Default::default(), &serde_json::from_value(pod).unwrap())).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(300));
        herd.settled("bench", index + 1);
        let log = herd.log();
        let launch = log
            .lines()
            .filter(|line| line.contains("action=Launch") && line.contains("call starts"))
            .nth(index);
        let called: Timestamp = launch.unwrap().split_whitespace().next().unwrap().parse().unwrap();
        until("the pod to be bound", || herd.list("/pending-pods").is_empty());
        called.duration_since(asked).as_secs_f64() * 1000.0
    };
    let mut times: Vec<f64> = (0..ROUNDS).map(round).collect();
    times.sort_by(f64::total_cmp);
    let at = |percent: usize| times[(ROUNDS * percent).div_ceil(100) - 1];
    println!(
        "pod created to launch call: median {:.0} ms, p95 {:.0} ms, worst {:.0} ms",
        at(50),
        at(95),
        at(100)
    );
}
