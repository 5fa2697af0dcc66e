//! Packing and whole decisions, in memory. Run by `scripts/bench fit [PART OF A NAME]`.
//!
//! Every round starts from pods and nodes alone, and its answer is checked.

#[path = "../tests/support/mod.rs"]
mod support;

use std::{fmt::Debug, time::Instant};

use nodeherd::internals::{api::Outcome, autoscale::Decision, fit::*, model::*};
use support::{
    json,
    scene::{self, Scene},
};

const ROUNDS: usize = 21;

fn measure<T: Debug>(name: &str, mut work: impl FnMut() -> T, is_right: impl Fn(&T) -> bool) {
    let mut answer = None;
    let time = |_| {
        let started = Instant::now();
        let result = answer.insert(work());
        let took = started.elapsed().as_secs_f64() * 1000.0;
        assert!(is_right(result), "{name}: {result:?}");
        took
    };
    let mut times: Vec<f64> = (0..ROUNDS).map(time).collect();
    times.sort_by(f64::total_cmp);
    println!(
        "{name:44} median {:7.2} ms   worst {:7.2} ms   {:?}",
        times[ROUNDS / 2],
        times[ROUNDS - 1],
        answer.unwrap()
    );
}

/// The nodes that are added, and the pods that get none.
fn tally(decision: &Decision) -> (u32, usize) {
    let added = decision.orders.values().flatten().map(|order| match order {
        Order::Add { vms, .. } => vms.len() as u32,
        _ => 0,
    });
    let stuck = decision.report.pending.iter().filter(|answer| answer.outcome < Outcome::NodeOnItsWay);
    (added.sum(), stuck.map(|answer| answer.pods.len()).sum())
}

/// As Cluster Autoscaler's `BenchmarkBinpackingEstimate`.
fn binpacking() {
    let pod = |app, cpu, memory| {
        let requests = json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu, "memory": memory}}}]}});
        scene::pod_object(app, app, cpu, &requests)
    };
    let pods = [vec![pod("small", "50m", "100"); 50_000], vec![pod("large", "95m", "190"); 1000]].concat();
    let group = || Batch::group(pods.iter().map(|pod| shape_of(pod).into()));
    let pack = |batches: &[Batch]| {
        let room = Resources::of([("cpu", 1.0), ("memory", 5000.0 * 1024.0 * 1024.0), ("pods", 100.0)]);
        let template = Template::new(Host::new("template", &Labels::new(), &[], room), []);
        let sites = vec![Site {
            template,
            rank: 0,
            nodes: 0,
            warm: 0,
            is_suspect: false,
            costs: Vec::new(),
            meters: Meters::default(),
        }];
        let (surroundings, offer) =
            (Surroundings::default(), Offer { sites, price: 1.0, ..Offer::default() });
        let mut packer = Packer::new(Simulation::new(&surroundings), vec![offer], Limits::default());
        packer.pack(batches, &Wishes::default(), true, &|| true);
        packer.added.len()
    };
    let batches = group();
    measure("binpacking, from shapes", || pack(&batches), |nodes| *nodes == 2595);
    // As the watch leaves them: each was read on its arrival.
    let watched: Vec<SharedShape> = pods.iter().map(|pod| shape_of(pod).into()).collect();
    measure(
        "binpacking, from 51,000 watched pods",
        || pack(&Batch::group(watched.iter().cloned())),
        |nodes| *nodes == 2595,
    );
    measure("binpacking, from 51,000 API objects", || pack(&group()), |nodes| *nodes == 2595);
}

/// As its `BenchmarkFilterOutSchedulable`: the nodes have the CPU, and not the memory.
fn none_fitting() {
    let memory = |amount| json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "1", "memory": amount}}}]}});
    for (name, shapes) in [("none fitting, 1 shape", 1), ("none fitting, 500 shapes", 500)] {
        let mut scene = Scene::new("[machine_types.small]\ncpus = 2\nmemory = '1Gi'\ndisk = '4Gi'");
        scene.add_group("full", json!({"maxSize": 1000}));
        for node in (0..1000).map(|index| format!("n{index}")) {
            scene.add_vm("full", &node, "a", Phase::Ready);
            scene.run_pod(&node, &node, "1", &memory("1Gi"));
        }
        (0..shapes)
            .for_each(|shape| scene.add_pods(&format!("p{shape}"), 12_000 / shapes, "1", &memory("10Gi")));
        measure(name, || tally(&scene.decide()), |answer| *answer == (0, 12_000));
    }
}

fn rules(kind: usize, app: &str) -> serde_json::Value {
    match kind % 5 {
        0 => json!({}),
        1 => scene::spread(app, ZONE_LABEL),
        2 => scene::spread(app, HOSTNAME_LABEL),
        3 => scene::affinity("podAffinity", app, ZONE_LABEL),
        _ => scene::affinity("podAntiAffinity", app, HOSTNAME_LABEL),
    }
}

/// Each of its groups has a machine type of its own, in three zones.
fn with_groups(groups: usize, fewest_cpus: usize) -> Scene {
    let machine = |index| {
        let (cpus, ratio) = (fewest_cpus + index / 4, 1 << (index % 4));
        let price = cpus as f64 * (0.02 + 0.003 * f64::from(ratio));
        format!(
            "[machine_types.t{index}]\ncpus = {cpus}\nmemory = '{}Gi'\ndisk = '20Gi'\nprice_per_hour = {price}\n",
            cpus * ratio as usize
        )
    };
    let mut scene = Scene::new(&(0..groups).map(machine).collect::<String>());
    for index in 0..groups {
        scene.add_group(
            &format!("g{index}"),
            json!({"machineType": format!("t{index}"), "zones": ["a", "b", "c"], "maxSize": 50_000}),
        );
    }
    scene
}

/// After Karpenter's scheduling benchmark.
fn constraints() {
    for (name, apps) in [("constraints, 400 types, 5 shapes", 5), ("constraints, 400 types, 100 shapes", 100)]
    {
        let mut scene = with_groups(400, 1);
        for index in 0..apps {
            let (app, cpu) =
                (format!("app{index}"), ["100m", "250m", "500m", "1", "1500m", "750m", "200m"][index % 7]);
            scene.add_pods(&app, 10_000 / apps, cpu, &rules(index, &app));
        }
        measure(name, || tally(&scene.decide()), |(nodes, stuck)| *nodes > 0 && *stuck == 0);
    }
}

/// Of the nodes, a third is underused. The running pods are 3,000 workloads, with the same mix of rules.
fn whole_decision() {
    for (name, pending) in [("whole decision", 60), ("whole decision, no pod pending", 0)] {
        let mut scene = with_groups(10, 8);
        let mut running: Vec<_> = (0..3000)
            .map(|index| (format!("old{index}"), if index < 1000 { "100m" } else { "240m" }, index))
            .map(|(app, cpu, index)| scene::pod_object("", &app, cpu, &rules(index, &app)))
            .collect();
        for index in 0..5000 {
            let node = format!("n{index}");
            scene.add_vm(&format!("g{}", index % 10), &node, ["a", "b", "c"][index / 10 % 3], Phase::Ready);
            for slot in 0..30 {
                let (first, count) = if index < 1667 { (0, 1000) } else { (1000, 2000) };
                let pod = &mut running[first + (index * 31 + slot) % count];
                (pod.metadata.name, pod.spec.as_mut().unwrap().node_name) =
                    (Some(format!("{node}-{slot}")), Some(node.clone()));
                scene.put(pod);
            }
        }
        for index in 0..500 {
            let app = format!("new{index}");
            scene.add_pods(&app, pending, &format!("{}m", 100 + index * 3), &rules(index, &app));
        }
        let decide = || {
            let decision = scene.decide();
            let unneeded = decision.report.nodes.iter().filter(|node| node.keep.is_unneeded()).count();
            (tally(&decision), decision.report.nodes.len(), unneeded)
        };
        measure(name, decide, |((added, stuck), judged, unneeded)| {
            (*judged, *stuck) == (5000, 0) && if pending > 0 { *added > 0 } else { *unneeded > 0 }
        });
    }
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    println!("{}", status.lines().find(|line| line.starts_with("VmHWM")).unwrap_or_default());
}

fn with_ranges() -> Scene {
    let mut scene = Scene::new("[machine_types.small]\ncpus = 16\nmemory = '64Gi'\ndisk = '20Gi'");
    let sizing = json!({"cpus": {"min": 1, "max": 32}, "memory": {"min": "2Gi", "max": "128Gi"}});
    scene.add_group("cut", json!({"zones": ["a", "b", "c"], "maxSize": 50_000, "sizing": sizing}));
    scene
}

/// Each job has a shape of its own, as those of a CI system do.
fn steering() {
    let mut scene = with_ranges();
    let job = json!({"spec": {"restartPolicy": "Never"}});
    for index in 0..1000 {
        let node = format!("n{index}");
        scene.add_vm("cut", &node, ["a", "b", "c"][index % 3], Phase::Ready);
        for slot in 0..5 + index % 11 {
            scene.run_pod(&format!("{node}-{slot}"), &node, "1", &job);
        }
    }
    let decide = || {
        let nodes = scene.decide().report.nodes;
        nodes.iter().filter(|node| node.keep.to_string().contains("could do without it")).count()
    };
    measure("steering, 1,000 nodes with jobs", decide, |spare| *spare > 0);
}

fn sizing() {
    for (name, kinds) in [("sizing, 100 plain shapes", 1), ("sizing, 100 shapes with rules", 5)] {
        let mut scene = with_ranges();
        for index in 0..100 {
            let (app, requests) = (
                format!("app{index}"),
                json!({"cpu": format!("{}m", 100 + index * 37 % 1900), "memory": format!("{}Mi", 128 + index * 211 % 4000)}),
            );
            let mut more =
                json!({"spec": {"containers": [{"name": "main", "resources": {"requests": requests}}]}});
            json_patch::merge(&mut more, &rules(index % kinds, &app));
            scene.add_pods(&app, 100, "0", &more);
        }
        measure(name, || tally(&scene.decide()), |(nodes, stuck)| *nodes > 0 && *stuck == 0);
    }
}

/// Each node is from 55% to 100% full, so none is underused. The running pods are 3,000 workloads.
fn consolidation() {
    let mut scene = with_ranges();
    for index in 0..1000 {
        let node = format!("n{index}");
        scene.add_vm("cut", &node, ["a", "b", "c"][index % 3], Phase::Ready);
        for slot in 0..30 {
            let (app, cpu) = ((index * 31 + slot) % 3000, format!("{}m", 295 + index % 230));
            let name = format!("app{app}");
            let mut pod =
                scene::pod_object(&format!("{node}-{slot}"), &name, &cpu, &rules([0, 4][app % 2], &name));
            pod.spec.as_mut().unwrap().node_name = Some(node.clone());
            scene.put(&pod);
        }
    }
    scene.decide();
    scene.now += std::time::Duration::from_mins(10);
    let decide = || {
        let decision = scene.decide();
        (decision.orders.len(), decision.report.nodes.iter().filter(|node| node.keep.is_unneeded()).count())
    };
    measure("consolidation, 1,000 nodes", decide, |(begun, replaceable)| *begun == 1 && *replaceable > 0);
}

fn main() {
    let wanted = std::env::args().skip(1).find(|word| !word.starts_with('-')).unwrap_or_default();
    // The largest goes first, so that the peak of memory is its own.
    let parts: [(&str, fn()); 7] = [
        ("whole", whole_decision),
        ("binpacking", binpacking),
        ("none", none_fitting),
        ("constraints", constraints),
        ("sizing", sizing),
        ("steering", steering),
        ("consolidation", consolidation),
    ];
    parts.into_iter().filter(|(name, _)| name.contains(&wanted)).for_each(|(_, part)| part());
}
