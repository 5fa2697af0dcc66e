//! One life of nodeherd's process. The simulation takes the place of its loops, and makes each of their moves.

use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    Simulation,
    world::{Host, Shared},
};
use crate::{
    bootstrap::Bootstrap,
    cluster::Change,
    config::Config,
    model::{Definition, Failure, GroupName, Installation, Inventory, Phase, Reach, Vm, VmName, ZoneName},
    plan::{Action, Outcome},
    reconcile::{
        Reconciler, ZoneLink,
        observed::{Observed, View},
        wake::Waker,
    },
    service::Service,
    store::Store,
};

const CONFIG: &str = "
    cluster.simulated = true
    machine_types.small = { cpus = 1, memory = '1Gi', disk = '4Gi' }
    zones.a = { provider = 'sim', max_launches = 2, addresses = { range = '10.0.0.2-10.0.0.60', prefix = 24, gateway = '10.0.0.1' } }
    zones.b = { provider = 'sim' }
    timeouts = { max_backoff = '1m', orphan_grace = '1m', boot = '4m', join = '4m', node_ready = '3m' }
";

pub struct Call {
    pub group: Definition,
    pub vm: Vm,
    pub action: Action,
}

pub struct Process {
    pub reconciler: Reconciler,
    pub service: Service,
    /// Planned and not yet carried out.
    pub calls: Vec<Call>,
    /// Carried out, with the reply on its way.
    pub replies: Vec<Outcome>,
    arrived: Vec<Outcome>,
    busy: HashSet<VmName>,
    copies: BTreeMap<GroupName, crate::store::WorkingCopy>,
    pub listings: BTreeMap<ZoneName, Result<Inventory, Failure>>,
    accepted: BTreeMap<ZoneName, Option<String>>,
    pub wake_at: BTreeMap<GroupName, Option<Timestamp>>,
}

impl Process {
    pub fn start(store: &Store, world: &Shared, max_nodes: Option<u64>) -> Self {
        let Config { mut catalog, bootstrap, .. } = Config::parse(CONFIG, Path::new("/")).unwrap();
        catalog.policy.max_nodes = max_nodes;
        let link = |name: &ZoneName| {
            (name.clone(), ZoneLink::new(Box::new(Host(world.clone(), name.clone())), name.to_string()))
        };
        let (zones, observed) = (catalog.zones.keys().map(link).collect(), Arc::new(Observed::new(&catalog)));
        let bootstrap = Arc::new(Bootstrap::new(Installation::new("bcdfgh".into(), [7; 32]), bootstrap));
        let (catalog, waker, store) = (Arc::new(catalog), Waker::channel().0, store.clone());
        Self {
            service: Service::new(
                store.clone(),
                catalog.clone(),
                observed.clone(),
                bootstrap.clone(),
                waker.clone(),
                None,
            ),
            reconciler: Reconciler {
                store,
                catalog,
                observed,
                bootstrap,
                cluster: Arc::new(world.clone()),
                zones,
                waker,
            },
            calls: Vec::new(),
            replies: Vec::new(),
            arrived: Vec::new(),
            busy: HashSet::new(),
            copies: BTreeMap::new(),
            listings: BTreeMap::new(),
            accepted: BTreeMap::new(),
            wake_at: BTreeMap::new(),
        }
    }

    pub fn deliver(&mut self, index: usize) {
        self.arrived.push(self.replies.remove(index));
    }
}

impl Simulation {
    pub async fn pass(&mut self, name: &GroupName) {
        let process = &mut self.process;
        let is_its = |outcome: &mut Outcome| outcome.vm.group_in(&"bcdfgh".into()).as_ref() == Some(name);
        let outcomes: Vec<_> = process.arrived.extract_if(.., is_its).collect();
        outcomes.iter().for_each(|outcome| _ = process.busy.remove(&outcome.vm));
        let copy = process.copies.remove(name).unwrap_or_default();
        let Some(committed) = process.reconciler.pass(name, copy, &outcomes, &process.busy).await.unwrap()
        else {
            process.wake_at.remove(name);
            self.groups.remove(name);
            return self.records.retain(|_, vm| vm.group != *name);
        };
        process.wake_at.insert(name.clone(), committed.plan.wake_at);
        for vm in &committed.copy.vms {
            let Some(action) = committed.plan.actions.get(&vm.name) else { continue };
            assert!(process.busy.insert(vm.name.clone()), "{} has two calls in flight", vm.name);
            process.calls.push(Call {
                group: committed.group.definition.clone(),
                vm: vm.clone(),
                action: action.clone(),
            });
        }
        committed.plan.events.iter().for_each(|event| {
            self.note(format_args!("  {:?} {}: {}", event.vm, event.reason, event.message))
        });
        self.check_pass(&committed.group, &committed.copy.vms);
        self.records.retain(|_, vm| vm.group != *name);
        let live = committed.copy.vms.iter().filter(|vm| vm.phase != Phase::Deleted);
        self.records.extend(live.map(|vm| (vm.name.clone(), vm.clone())));
        self.process.copies.insert(name.clone(), committed.copy);
        self.groups.insert(name.clone(), committed.group);
    }

    pub async fn carry_out(&mut self, Call { group, vm, action }: &Call) -> Outcome {
        self.note(format_args!("{action} on {}", vm.name));
        Outcome {
            vm: vm.name.clone(),
            action: action.clone(),
            result: self.process.reconciler.call(group, vm, action).await,
        }
    }

    /// Begins a listing, or ends the one under way.
    pub async fn list(&mut self, zone: &ZoneName) {
        let process = &mut self.process;
        let Some(listing) = process.listings.remove(zone) else {
            let listing =
                process.reconciler.list(zone, process.accepted.entry(zone.clone()).or_default()).await;
            process.listings.insert(zone.clone(), listing);
            return self.note(format_args!("zone {zone} is listed"));
        };
        let before: Vec<_> = self.world.get().guests.keys().cloned().collect();
        for orphan in process.reconciler.take_listing(zone, listing).await {
            process.reconciler.delete_orphan(zone, &orphan).await;
        }
        self.note(format_args!("the listing of zone {zone} arrives"));
        let swept: Vec<_> =
            before.into_iter().filter(|name| !self.world.get().guests.contains_key(name)).collect();
        for name in swept {
            assert!(
                !self.stored(&name).await.is_some_and(|vm| vm.holds_machine),
                "rule 2: {name} was swept, and has a record"
            );
        }
    }

    /// Delivers up to `count` changes of each watch, or finds the cluster gone or back.
    pub async fn watch(&mut self, count: usize) {
        let reconciler = &self.process.reconciler;
        reconciler.observed.update(View::now);
        let (was_up, is_down) =
            (reconciler.observed.read().cluster.reach.is_up(), self.world.get().is_cluster_down);
        if was_up && !is_down {
            let mut world = self.world.get();
            let (nodes, contents) = (count.min(world.watch.len()), count.min(world.tenants.watch.len()));
            world.tenants.watch.drain(..contents).for_each(|change| reconciler.take_content_change(change));
            return world.watch.drain(..nodes).for_each(|change| reconciler.take_node_change(change));
        }
        let reach = reconciler.probe(None).await.map_or_else(Reach::Down, |_| {
            let mut world = self.world.get();
            world.watch.clear();
            reconciler.take_node_change(Change::All(world.nodes.values().cloned().collect()));
            world.tenants.list_anew().into_iter().for_each(|change| reconciler.take_content_change(change));
            Reach::Up
        });
        reconciler.set_cluster_reach(reach).await;
    }
}
