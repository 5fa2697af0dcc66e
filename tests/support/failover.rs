//! Two processes on one database, under load, while one fault follows another.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fs,
    path::Path,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, sleep},
    time::{Duration, Instant},
};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{
    postgres::{Cable, Server},
    *,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Freeze,
    Cut,
    DatabaseRestart,
    DatabaseCrash,
}

pub const FAULTS: [Fault; 5] =
    [Fault::Kill, Fault::Freeze, Fault::DatabaseCrash, Fault::Cut, Fault::DatabaseRestart];

pub struct Pair {
    pub herds: [Herd; 2],
    pub cables: [Cable; 2],
    pub database: String,
    pub server: Server,
    pub machines: tempfile::TempDir,
}

impl Pair {
    /// The first one leads.
    pub fn start(more: &str) -> Self {
        let (server, machines) = (Server::start(), tempfile::tempdir().unwrap());
        let database = server.new_database();
        let cables = [(); 2].map(|()| Cable::to(&database));
        let zone = sim_zone("a", &format!("dir = '{}'\nboot_time = '300ms'", machines.path().display()));
        let mut herds = [(); 2].map(|()| Herd::prepare(&format!("{SIMULATED}{zone}{more}")));
        herds.iter_mut().zip(&cables).for_each(|(herd, cable)| herd.use_database(&cable.url));
        herds[0].run();
        herds[1].stand_by();
        Self { herds, cables, database, server, machines }
    }

    pub fn leader(&self) -> usize {
        eventually("a leader", || self.herds.iter().position(Herd::leads))
    }

    /// Gives the time until a process served again.
    pub fn suffer(&mut self, fault: Fault) -> Duration {
        let (leader, began) = (self.leader(), Instant::now());
        match fault {
            Fault::Kill => self.herds[leader].kill(),
            Fault::Freeze => self.herds[leader].signal("STOP"),
            Fault::Cut => self.cables[leader].set_cut(true),
            Fault::DatabaseRestart | Fault::DatabaseCrash => {
                self.server.order(if fault == Fault::DatabaseCrash { "crash" } else { "stop" });
                until("both to notice", || !self.herds.iter().any(Herd::leads));
                self.server.order("start");
                self.leader();
                return began.elapsed();
            }
        }
        while !self.herds[1 - leader].leads() {
            assert!(began.elapsed().as_secs() < 180, "the standby never took over after {fault:?}");
            sleep(Duration::from_millis(50));
        }
        let took = began.elapsed();
        match fault {
            Fault::Kill => self.herds[leader].stand_by(),
            Fault::Freeze => self.herds[leader].signal("CONT"),
            _ => self.cables[leader].set_cut(false),
        }
        until("the old leader to stand by", || !self.herds[leader].leads());
        took
    }
}

/// By name, when each machine was started.
fn machines_in(folder: &Path) -> HashMap<String, Value> {
    let files = fs::read_dir(folder)
        .unwrap()
        .flatten()
        .filter(|file| file.path().extension().is_some_and(|it| it == "json"));
    let machines =
        files.filter_map(|file| serde_json::from_slice::<Value>(&fs::read(file.path()).ok()?).ok());
    machines.map(|machine| (name(&machine), machine["startedAt"].clone())).collect()
}

/// Sends each write to every process, also a frozen one, until one acknowledges it.
fn write(urls: &Mutex<[String; 2]>, method: &str, path: &str, body: &Value, key: &str) {
    let client = client().timeout(Duration::from_secs(1)).build().unwrap();
    let began = Instant::now();
    for side in [0, 1].into_iter().cycle() {
        let url = format!("{}/api/v1{path}", urls.lock().unwrap()[side]);
        let request =
            client.request(method.parse().unwrap(), url).bearer_auth(TOKEN).header("Idempotency-Key", key);
        match request.json(body).send().map(|reply| (reply.status().as_u16(), reply.text())) {
            Ok((200..300, _)) => return,
            // A process that wakes from a freeze answers 408 to a request that it had not yet read.
            Ok((408 | 503, _)) | Err(_) => sleep(Duration::from_millis(25)),
            Ok(other) => panic!("{method} {path}: {other:?}"),
        }
        assert!(began.elapsed().as_secs() < 180, "nobody took {method} {path}");
    }
}

/// Ends the threads beside a test, also one that fails.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

pub struct Outcome {
    pub takeovers: Vec<(Fault, Duration)>,
    pub writes: usize,
    pub launches: usize,
}

/// Fails if an acknowledged write is lost or made twice, if a VM is launched twice, or if one is left over.
pub fn endure(faults: impl Iterator<Item = Fault>) -> Outcome {
    let mut pair = Pair::start("[timeouts]\norphan_grace = '1h'");
    pair.herds[0].create("web", json!({}));
    let (urls, is_over) =
        (Mutex::new(pair.herds.each_ref().map(|herd| herd.url.clone())), AtomicBool::new(false));
    let folder = pair.machines.path().to_owned();
    let seed =
        std::env::var("FAILOVER_SEED").map_or(1, |seed| seed.parse().expect("FAILOVER_SEED is a number"));
    let mut fault_pauses = StdRng::seed_from_u64(seed);
    let mut write_pauses = StdRng::from_rng(&mut fault_pauses);
    let size_of = |step: usize| [2, 4, 1, 3][step % 4];
    let (takeovers, steps, seen) = thread::scope(|scope| {
        let over = SetOnDrop(&is_over);
        let load = scope.spawn(|| {
            let steps = (0..).take_while(|_| !is_over.load(Relaxed)).inspect(|step| {
                write(
                    &urls,
                    "PUT",
                    "/node-groups/web/size",
                    &json!({"size": size_of(*step)}),
                    &format!("step-{step}"),
                );
                sleep(Duration::from_millis(write_pauses.random_range(5..150)));
            });
            steps.count()
        });
        let launches = scope.spawn(|| {
            let mut seen: HashMap<_, BTreeSet<_>> = HashMap::new();
            while !is_over.load(Relaxed) {
                for (name, started) in machines_in(&folder) {
                    seen.entry(name).or_default().insert(text(&started));
                }
                sleep(Duration::from_millis(20));
            }
            seen
        });
        let suffer = |fault| {
            sleep(Duration::from_millis(fault_pauses.random_range(500..1500)));
            let took = pair.suffer(fault);
            *urls.lock().unwrap() = pair.herds.each_ref().map(|herd| herd.url.clone());
            (fault, took)
        };
        let takeovers: Vec<_> = faults.map(suffer).collect();
        drop(over);
        (takeovers, load.join().unwrap(), launches.join().unwrap())
    });

    let herd = &pair.herds[pair.leader()];
    for (name, starts) in &seen {
        let story =
            || herd.list(&format!("/events?vm={name}")).iter().map(Value::to_string).collect::<Vec<_>>();
        assert!(starts.len() == 1, "{name} was launched twice, at {starts:?}: {:#?}", story());
    }
    let sizes: Vec<u32> = [0].into_iter().chain((0..steps).map(size_of)).collect();
    let recorded = herd.events("Resized").into_iter().rev().map(|event| text(&event["message"]));
    let acknowledged = sizes.windows(2).map(|step| format!("target changed from {} to {}", step[0], step[1]));
    assert_eq!(recorded.collect::<Vec<_>>(), acknowledged.collect::<Vec<_>>());
    let live: BTreeSet<_> = names(&herd.settled("web", sizes[steps] as usize)).into_iter().collect();
    assert_eq!(machines_in(&folder).into_keys().collect::<BTreeSet<_>>(), live);
    let launches = herd.events("Launching");
    let launched: HashSet<_> = launches.iter().map(|event| text(&event["vm"])).collect();
    let asked: u32 = sizes.windows(2).map(|step| step[1].saturating_sub(step[0])).sum();
    assert!(launches.len() == launched.len() && (seen.len()..=asked as usize).contains(&launched.len()));
    assert_eq!((herd.events("OrphanFound"), herd.events("OrphanDeleted")), (vec![], vec![]));
    Outcome { takeovers, writes: steps, launches: launched.len() }
}
