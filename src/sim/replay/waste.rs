//! The benchmark of `scripts/bench waste`: what a group holds beyond the least that its pods could do with.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    DAEMONS, MIB, Replay,
    machines::LOSS,
    traces::{self, TracePod},
};
use crate::model::{Size, Totals};

const GIB: f64 = (1u64 << 30) as f64;

/// CPUs and GiB.
pub fn amounts(held: Totals) -> [f64; 2] {
    [held.cpus as f64, held.memory.0 as f64 / GIB]
}

/// For pods, in millicores and bytes.
fn room_on(size: Size) -> [f64; 2] {
    let memory = size.memory.0 as f64 * (1.0 - LOSS.1) - (LOSS.0 + DAEMONS.1) as f64;
    [f64::from(size.cpus) * 1000.0 - DAEMONS.0 as f64, memory]
}

impl Replay {
    fn largest_size(&self) -> Size {
        let range = self.records.groups[0].0.definition.size_range();
        let sizes = self.catalog.machine_types.values().map(|machine| machine.size());
        sizes.chain(range.map(|(_, max)| max)).max().unwrap()
    }

    /// The running pods' requests, and the overhead of as many of the largest nodes as any packing needs.
    pub(super) fn bound(&self) -> [f64; 2] {
        let (mut cpu, mut memory, mut pods) = (0.0, 0.0, 0.0f64);
        for tenant in self.tenants.values().filter(|tenant| tenant.node.is_some()) {
            cpu += tenant.spec.millicores as f64;
            memory += (tenant.spec.mib * MIB) as f64;
            pods += 1.0;
        }
        let room = room_on(self.largest_size());
        let nodes = (pods / 109.0).max(cpu / room[0]).max(memory / room[1]).ceil();
        let memory = (memory + nodes * (LOSS.0 + DAEMONS.1) as f64) / (1.0 - LOSS.1);
        [(cpu + nodes * DAEMONS.0 as f64) / 1000.0, memory / GIB]
    }

    pub(super) fn held_over_bound(&self) -> [f64; 2] {
        [0, 1].map(|index| amounts(self.held())[index] / self.bound()[index])
    }
}

pub fn ranges(cpus: u32, gib: u32) -> Value {
    json!({"sizing": {"cpus": {"min": 1, "max": cpus}, "memory": {"min": "1Gi", "max": format!("{gib}Gi")}}})
}

/// Each single size, their list, and the ranges up to the largest. All may consolidate, so only the sizes differ.
fn compare(title: &str, pods: &[TracePod], sizes: &[(u32, u32)]) {
    let name = |(cpus, gib): &(u32, u32)| format!("c{cpus}-m{gib}");
    let table = |size: &(u32, u32)| {
        format!(
            "machine_types.{} = {{cpus = {}, memory = '{}Gi', disk = '20Gi'}}\n",
            name(size),
            size.0,
            size.1
        )
    };
    let (tables, largest) = (sizes.iter().map(table).collect::<String>(), *sizes.last().unwrap());
    let single =
        |size| (name(size), *size, json!({"machineType": name(size), "scaleDown": {"replace": true}}));
    let list = json!({"sizing": {"machineTypes": Vec::from_iter(sizes.iter().map(name))}});
    let groups = sizes
        .iter()
        .map(single)
        .chain([("list".into(), largest, list), ("ranges".into(), largest, ranges(largest.0, largest.1))]);
    println!("\n{title}: {} pods", pods.len());
    println!(
        "sizes       CPU-hours over bound   GiB-hours over bound   mean wait  p95 wait  evictions/pod  too large"
    );
    for (name, (cpus, gib), group) in groups {
        // As the autoscaler sees a size that it has not measured.
        let fits = |pod: &&TracePod| {
            pod.millicores <= i64::from(cpus) * 1000 - 200
                && pod.mib as f64 <= f64::from(gib) * 1024.0 * 0.94 - 328.0
        };
        let fitting: Vec<_> = pods.iter().filter(fits).cloned().collect();
        if fitting.len() * 10 < pods.len() * 9 {
            continue;
        }
        let mut replay = Replay::new(&tables, group);
        replay.play(&fitting, Duration::from_hours(400 * 24));
        let super::Tally { mut waits, held_hours: held, bound_hours: bound, evictions, .. } = replay.tally;
        assert_eq!(waits.len(), fitting.len(), "every pod has run");
        waits.sort();
        let [cpu, memory] = [0, 1].map(|at| format!("{:>11.0} {:>9.3}", held[at], held[at] / bound[at]));
        println!(
            "{name:10}{cpu}  {memory}  {:>8.0} s {:>7} s {:>14.3} {:>10}",
            waits.iter().sum::<Duration>().as_secs_f64() / waits.len() as f64,
            waits[waits.len() * 95 / 100].as_secs(),
            f64::from(evictions) / waits.len() as f64,
            pods.len() - fitting.len(),
        );
    }
}

/// The first VMs' sizes over the bound, and whether those VMs took all pods.
pub fn play_burst(replay: &mut Replay, pods: &[TracePod]) -> ([f64; 2], bool) {
    pods.iter().for_each(|pod| replay.create(pod.clone()));
    replay.run_for(Duration::from_secs(10));
    let first = replay.tally.launches;
    replay.run_for(Duration::from_mins(5));
    assert!(replay.tenants.values().all(|tenant| tenant.node.is_some()));
    (replay.held_over_bound(), replay.tally.launches == first)
}

fn bursts() {
    const SEEDS: u64 = 100;
    println!(
        "\nbursts, {SEEDS} of each size: held over bound\npods  largest VM    CPU mean  worst   memory mean  worst   on the first VMs"
    );
    for (pods, cpus) in [(20, 32), (60, 32), (60, 16), (150, 32), (400, 32)] {
        let play =
            |seed| play_burst(&mut Replay::new("", ranges(cpus, cpus * 4)), &traces::burst(seed, pods));
        let results: Vec<_> = (0..SEEDS).map(play).collect();
        let [cpu, memory] = [0, 1].map(|at| {
            let ratios = results.iter().map(|(ratios, _)| ratios[at]);
            format!(
                "{:>11.3} {:>6.3}",
                ratios.clone().sum::<f64>() / SEEDS as f64,
                ratios.fold(0.0, f64::max)
            )
        });
        println!(
            "{pods:>4} {cpus:>6} CPUs {cpu}   {memory} {:>12}",
            results.iter().filter(|(_, took)| *took).count()
        );
    }
}

#[test]
#[ignore = "a benchmark, which `scripts/bench waste` runs"]
fn benchmark() {
    if let Some(path) = std::env::var_os("WASTE_TRACE").filter(|path| !path.is_empty()) {
        let pods =
            traces::from_csv(path.as_ref()).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        assert!(!pods.is_empty(), "{} has no pods", path.display());
        let sizes = [(8, 32), (16, 64), (24, 96), (36, 144), (48, 192), (64, 256), (96, 384), (128, 768)];
        return compare(&path.display().to_string(), &pods, &sizes);
    }
    bursts();
    let sizes = [(2, 4), (4, 8), (6, 12), (10, 20), (12, 32), (16, 32), (32, 64)];
    let (builds, services) = (traces::builds(1), traces::services(1));
    compare("CI jobs", &builds, &sizes);
    compare("CI jobs and a trickle", &traces::builds_with_trickle(1), &sizes);
    compare("services", &services, &sizes);
    compare("a mix", &traces::in_order([builds, services].concat()), &sizes);
}
