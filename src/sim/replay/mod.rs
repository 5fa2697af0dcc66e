//! Replays pods in simulated time through the autoscaler and the planner, for one group. Calls answer at once.

mod machines;
mod scheduler;
mod scores;
mod steering_tests;
mod tests;
mod time_tests;
mod traces;
mod waste;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::Path,
    time::Duration,
};

use jiff::Timestamp;
use rand::{SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use self::{scheduler::Tenant, traces::TracePod};
use crate::{
    autoscale::{self, Facts, Memory, Report, View},
    cluster::{Change, Update},
    config::Config,
    fit::{Resources, Shape},
    model::{
        Catalog, ClusterInfo, ClusterState, Definition, Event, Fleet, Group, GroupsSnapshot, JoinTarget,
        Phase, Reach, Size, Totals, Vm, VmName, ZoneName, ZoneState,
    },
    plan::{self, Outcome, World},
    service::follow,
};

const MIB: i64 = 1 << 20;
/// What the DaemonSets of each node request.
const DAEMONS: (i64, i64) = (100, 128 * MIB);

struct Replay {
    now: Timestamp,
    catalog: Catalog,
    records: GroupsSnapshot,
    cluster: ClusterState,
    zones: BTreeMap<ZoneName, ZoneState>,
    view: View,
    memory: Memory,
    report: Report,
    events: Vec<Event>,
    outcomes: Vec<Outcome>,
    wake_at: Option<Timestamp>,
    names_given: u128,
    /// When each launched machine registers its Node.
    boots: BTreeSet<(Timestamp, VmName)>,
    /// No launch of more memory succeeds, though the listing does not say so.
    largest_launch: Size,
    /// What a node loses beyond the usual, in bytes.
    further_loss: i64,
    tenants: BTreeMap<usize, Tenant>,
    pods_made: usize,
    /// The scheduler breaks ties at random.
    dice: StdRng,
    /// The app whose budget lets one pod be away at a time.
    guarded: Option<&'static str>,
    tally: Tally,
}

#[derive(Default)]
struct Tally {
    launches: u32,
    evictions: u32,
    /// From each pod's creation to its first node.
    waits: Vec<Duration>,
    /// Of CPUs and GiB.
    held_hours: [f64; 2],
    bound_hours: [f64; 2],
}

impl Replay {
    /// `tables` are further ones of the configuration, and `more` is merged into the group's definition.
    fn new(tables: &str, more: Value) -> Self {
        let zones = if tables.contains("zones.a") { "" } else { "zones.a = {provider = 'sim'}" };
        let base = "machine_types.base = {cpus = 2, memory = '4Gi', disk = '20Gi'}";
        let catalog = Config::parse(&format!("{base}\n{zones}\n{tables}"), Path::new("/")).unwrap().catalog;
        let mut body = json!({"name": "work", "machineType": "base", "zones": ["a"], "maxSize": 1000, "scaledBy": "pendingPods"});
        json_patch::merge(&mut body, &more);
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let group = Group::new(Definition::read(body, &catalog, None).unwrap(), now);
        let join = Ok(JoinTarget::default());
        let info = Some(ClusterInfo { identity: String::new(), version: "1.34.0".parse().unwrap(), join });
        let up = |name: &ZoneName| (name.clone(), ZoneState { reach: Reach::Up, ..ZoneState::default() });
        let (mut view, mut requests) = (View::default(), Resources::cpu_and_memory(DAEMONS.0, DAEMONS.1));
        requests.add(&Resources::of([("pods", 1.0)]), 1);
        view.apply(Update::DaemonSets(Change::Put((
            "system/agents".into(),
            Shape::plain("system", requests).into(),
        ))));
        Self {
            now,
            zones: catalog.zones.keys().map(up).collect(),
            catalog,
            records: GroupsSnapshot { groups: vec![(group, Vec::new())], fleet: Fleet::default() },
            cluster: ClusterState { reach: Reach::Up, info, ..ClusterState::default() },
            view,
            memory: Memory::default(),
            report: Report::default(),
            events: Vec::new(),
            outcomes: Vec::new(),
            wake_at: None,
            names_given: 0,
            boots: BTreeSet::new(),
            largest_launch: Size::UNLIMITED,
            further_loss: 0,
            tenants: BTreeMap::new(),
            pods_made: 0,
            dice: StdRng::seed_from_u64(1),
            guarded: None,
            tally: Tally::default(),
        }
    }

    fn group(&mut self) -> &mut Group {
        &mut self.records.groups[0].0
    }

    fn vms(&self) -> &[Vm] {
        &self.records.groups[0].1
    }

    fn held(&self) -> Totals {
        self.vms().iter().filter(|vm| vm.holds_machine).map(Vm::totals).sum()
    }

    /// Creates each pod at its time, counted from now, and goes on until all have ended or `limit` has passed.
    fn play(&mut self, pods: &[TracePod], limit: Duration) {
        let start = self.now;
        for together in pods.chunk_by(|a, b| a.created == b.created) {
            self.run_until(start + together[0].created);
            together.iter().for_each(|pod| self.create(pod.clone()));
        }
        let end = self.now + limit;
        while self.now < end && !(self.tenants.is_empty() && self.vms().is_empty()) {
            self.run_until(end.min(self.now + Duration::from_hours(24)));
        }
    }

    fn run_for(&mut self, time: Duration) {
        self.run_until(self.now + time);
    }

    fn run_until(&mut self, end: Timestamp) {
        while self.now < end {
            self.settle();
            let times = [self.wake_at, self.boots.first().map(|(at, _)| *at), self.next_pod_change()];
            let next = times
                .into_iter()
                .flatten()
                .fold(end, Timestamp::min)
                .max(self.now + Duration::from_millis(1));
            let (hours, held) = (next.duration_since(self.now).as_secs_f64() / 3600.0, self.held());
            let (held, bound) = (waste::amounts(held), self.bound());
            for index in 0..2 {
                self.tally.held_hours[index] += held[index] * hours;
                self.tally.bound_hours[index] += bound[index] * hours;
            }
            self.now = next;
        }
    }

    /// Lets everything act until nothing more happens at this time.
    fn settle(&mut self) {
        for _ in 0..100 {
            self.register_nodes();
            self.schedule();
            let has_planned = self.plan();
            self.schedule();
            if !(self.decide() || has_planned) {
                return;
            }
        }
        panic!("it never settles: {:#?}", self.events.last_chunk::<10>());
    }

    fn take_stock(&mut self) {
        let GroupsSnapshot { groups, fleet } = &mut self.records;
        *fleet = Fleet::default();
        for vm in groups[0].1.iter().filter(|vm| vm.holds_machine) {
            let add = if vm.is_of_pool() { Fleet::add_warm } else { Fleet::add };
            add(fleet, vm.zone.clone(), vm.phase(), vm.totals());
        }
    }

    /// Tells whether there is more to do now.
    fn plan(&mut self) -> bool {
        self.take_stock();
        let Self { now, catalog, cluster, zones, records, names_given, .. } = self;
        zones.values_mut().for_each(|zone| zone.listed_at = *now + Duration::from_nanos(1));
        let (world, (group, vms)) =
            (World { now: *now, catalog, cluster, zones, busy: &HashSet::new() }, &mut records.groups[0]);
        let outcomes = std::mem::take(&mut self.outcomes);
        let plan =
            plan::plan_group(&world, records.fleet.clone(), group, vms, &outcomes, &mut || name(names_given));
        vms.iter().for_each(Vm::check_states);
        vms.retain(|vm| vm.phase() != Phase::Deleted);
        // Every guest here reports by itself, so no log is polled.
        vms.iter_mut().for_each(|vm| vm.reports_itself = true);
        self.events.extend(plan.events);
        self.wake_at = plan.wake_at;
        self.outcomes = plan.actions.into_iter().map(|(vm, action)| self.call(vm, action)).collect();
        !self.outcomes.is_empty() || self.wake_at == Some(self.now)
    }

    /// Tells whether it has changed anything.
    fn decide(&mut self) -> bool {
        self.take_stock();
        self.view.take_nodes(&self.cluster);
        let Self { now, catalog, view, records, zones, cluster, memory, names_given, .. } = self;
        let facts = Facts { now: *now, catalog, view, records, zones, cluster: cluster.info.as_ref() };
        let mut decision = autoscale::decide(facts, memory);
        let (group, vms) = &mut records.groups[0];
        decision.corrections.into_values().for_each(|(_, corrections)| group.corrections = corrections);
        let orders = decision.orders.pop_first().map(|(_, orders)| orders);
        if let Some(orders) = &orders {
            let events = follow(group, vms, orders, catalog, *now, &mut || name(names_given));
            self.events.extend(events.unwrap());
            group.summarize(vms, *now);
        }
        let steering = decision.steering.pop_first().map(|(_, nodes)| nodes);
        for vm in vms.iter_mut() {
            vm.is_avoided =
                steering.as_ref().and_then(|nodes| nodes.get(&vm.name)).copied().unwrap_or(vm.is_avoided);
        }
        self.events.extend(decision.events);
        self.wake_at = self.wake_at.into_iter().chain(decision.wake_at).min();
        self.report = decision.report;
        orders.is_some() || steering.is_some()
    }
}

fn name(given: &mut u128) -> VmName {
    *given += 1;
    VmName::generate(&"work".into(), &"bcdfgh".into(), *given)
}
