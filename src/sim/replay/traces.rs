//! Pods to replay: seeded ones, and those of a CSV file.

use std::{path::Path, time::Duration};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

const DAY: u64 = 24 * 3600;
/// Millicores and MiB.
const SERVICES: [(i64, i64); 8] =
    [(100, 128), (250, 512), (500, 512), (500, 2048), (1000, 2048), (2000, 1024), (1000, 6144), (4000, 8192)];
const BUILDS: [(i64, i64); 5] = [(500, 1024), (1000, 2048), (2000, 4096), (4000, 4096), (8000, 16384)];

#[derive(Clone)]
pub struct TracePod {
    /// Without one, it is the only pod of its workload.
    pub app: &'static str,
    pub millicores: i64,
    pub mib: i64,
    pub created: Duration,
    pub runs_for: Duration,
    /// It runs to completion, so it is never evicted.
    pub is_job: bool,
    pub prefers: Option<Preference>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Preference {
    /// This is an anti-affinity to the other pods of its app, by node.
    Apart,
    /// This is a spread of its app over nodes, with a `maxSkew` of 1.
    Spread,
    /// This is an affinity to the pods of that app, by node.
    Beside(&'static str),
    Zone(&'static str),
}

impl TracePod {
    pub fn service(app: &'static str, (millicores, mib): (i64, i64)) -> Self {
        let (created, runs_for) = (Duration::ZERO, Duration::from_secs(1000 * DAY));
        Self { app, millicores, mib, created, runs_for, is_job: false, prefers: None }
    }

    pub fn job(requests: (i64, i64), created: Duration, runs_for: Duration) -> Self {
        Self { created, runs_for, is_job: true, ..Self::service("", requests) }
    }

    pub fn is_replica_of(&self, other: &Self) -> bool {
        !self.app.is_empty() && self.app == other.app
    }
}

/// Six Deployments that are applied together, and make their pods in turn. Those of small pods have more.
pub fn burst(seed: u64, pods: usize) -> Vec<TracePod> {
    let rng = &mut StdRng::seed_from_u64(seed);
    let kinds: Vec<_> = SERVICES.sample(rng, 6).copied().collect();
    let share = |(cpu, mib): &(i64, i64)| rng.random_range(0.5..1.5) / ((cpu + mib / 4) as f64).sqrt();
    let shares: Vec<f64> = kinds.iter().map(share).collect();
    let replicas = |app: usize| (pods as f64 * shares[app] / shares.iter().sum::<f64>()).round() as usize;
    let all = (0..pods).flat_map(|round| (0..6).filter(move |app| round < replicas(*app)));
    all.map(|app| TracePod::service(["a", "b", "c", "d", "e", "f"][app], kinds[app])).collect()
}

/// A week of pipelines, in office hours. Each starts up to six jobs of 2 to 40 minutes.
pub fn builds(seed: u64) -> Vec<TracePod> {
    let (rng, mut pods) = (&mut StdRng::seed_from_u64(seed), Vec::new());
    for _ in 0..400 {
        let created =
            Duration::from_secs(rng.random_range(0..7) * DAY + rng.random_range(8 * 3600..18 * 3600));
        for _ in 0..rng.random_range(1..=6) {
            let runs_for = Duration::from_secs_f64(120.0 * 20f64.powf(rng.random()));
            pods.push(TracePod::job(*BUILDS.choose(rng).unwrap(), created, runs_for));
        }
    }
    in_order(pods)
}

/// A job of 30 seconds every 20 seconds, from `start` on.
pub fn trickle(requests: (i64, i64), start: Duration, length: Duration) -> impl Iterator<Item = TracePod> {
    let job =
        move |second| TracePod::job(requests, start + Duration::from_secs(second), Duration::from_secs(30));
    (0..length.as_secs()).step_by(20).map(job)
}

/// The week of pipelines, with a trickle of its smallest jobs throughout the office hours.
pub fn builds_with_trickle(seed: u64) -> Vec<TracePod> {
    let day = |day| trickle(BUILDS[0], Duration::from_secs(day * DAY + 8 * 3600), Duration::from_hours(10));
    in_order(builds(seed).into_iter().chain((0..7).flat_map(day)).collect())
}

/// A week of services. Each has replicas that stay, and gets more for some hours of each day.
pub fn services(seed: u64) -> Vec<TracePod> {
    let (rng, mut pods) = (&mut StdRng::seed_from_u64(seed), Vec::new());
    for _ in 0..20 {
        let pod = TracePod::service("", *SERVICES.choose(rng).unwrap());
        let lasting = TracePod { runs_for: Duration::from_secs(7 * DAY), ..pod.clone() };
        pods.extend(std::iter::repeat_n(lasting, rng.random_range(1..4)));
        for day in 0..7 {
            let created = Duration::from_secs(day * DAY + rng.random_range(7 * 3600..12 * 3600));
            let runs_for = Duration::from_secs(rng.random_range(3600..10 * 3600));
            pods.extend(std::iter::repeat_n(
                TracePod { created, runs_for, ..pod.clone() },
                rng.random_range(0..8),
            ));
        }
    }
    in_order(pods)
}

pub fn in_order(mut pods: Vec<TracePod>) -> Vec<TracePod> {
    pods.sort_by_key(|pod| pod.created);
    pods
}

/// Times are seconds. Other columns are ignored, and every pod may be evicted.
pub fn from_csv(path: &Path) -> Result<Vec<TracePod>, csv::Error> {
    #[derive(serde::Deserialize)]
    struct Row {
        cpu_milli: i64,
        memory_mib: i64,
        creation_time: u64,
        deletion_time: u64,
    }
    let pod = |row: Row| TracePod {
        created: Duration::from_secs(row.creation_time),
        runs_for: Duration::from_secs(row.deletion_time.saturating_sub(row.creation_time)),
        ..TracePod::service("", (row.cpu_milli, row.memory_mib))
    };
    let mut file = csv::ReaderBuilder::new().trim(csv::Trim::All).from_path(path)?;
    file.deserialize().map(|row| row.map(pod)).collect::<Result<_, _>>().map(in_order)
}
