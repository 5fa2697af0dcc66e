//! Machines, guests and a cluster that move only when the simulation says so, and that object to harm.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fmt::Write,
    sync::{Arc, Mutex, MutexGuard},
};

use jiff::Timestamp;

use super::{
    disks::{Disks, node_pod},
    objects::{Kind, log_agent},
    service::Service,
    tenants::Tenants,
};
use crate::{
    cluster::Change,
    model::{
        Allocatable, FailureCode, FailureCode::*, Group, GroupName, HostName, Node, NodePod, PARKING, Phase,
        Policy, Quiesced, Registration, Size, TaintEffect, Verdict, Vm, VmName, ZoneName,
    },
    sim::{cluster::OwnMaps, watchers::Watchers},
    store::Store,
    system::clock,
};

pub struct Guest {
    pub zone: ZoneName,
    pub host: HostName,
    pub has_data_disks: bool,
    pub is_on: bool,
    pub on_since: tokio::time::Instant,
    /// Its kubelet never gets Ready.
    pub is_sick: bool,
    registration: Registration,
    size: Size,
    boots: u32,
    /// A kubelet registers only when it starts.
    is_starting: bool,
    has_certificate: bool,
    is_quiet: bool,
}

#[derive(Clone)]
pub struct Order {
    pub zone: ZoneName,
    pub host: HostName,
    pub registration: Registration,
    pub size: Size,
    pub has_data_disks: bool,
}

#[derive(Clone)]
pub enum HostCall {
    Launch(Order),
    Start,
    Delete,
}

#[derive(Default)]
pub struct World {
    pub guests: BTreeMap<VmName, Guest>,
    pub nodes: BTreeMap<VmName, Node>,
    pub tokens: BTreeMap<VmName, Timestamp>,
    pub tenants: Tenants,
    pub service: Service,
    pub disks: Disks,
    pub maps: OwnMaps,
    /// The host of each machine that there has been.
    pub hosts_of: BTreeMap<VmName, HostName>,
    /// When each machine that has gone went.
    pub gone_at: BTreeMap<VmName, tokio::time::Instant>,
    /// They have been Ready as nodes of their group.
    pub served: BTreeSet<VmName>,
    /// Their records have gone back in time, and nobody has asked anything of them since.
    pub restored: BTreeSet<GroupName>,
    pub is_sweep_off: bool,
    pub nodes_made: u64,
    pub watch: Watchers<Node>,
    pub is_cluster_down: bool,
    pub down_zones: BTreeSet<ZoneName>,
    /// What each VM has really suffered, as the failures that this would justify.
    pub suffered: BTreeMap<VmName, Vec<FailureCode>>,
    /// An admin has asked for their removal by force.
    pub forced: BTreeSet<VmName>,
    pub provider_calls: u64,
    pub launches_and_evictions: u64,
    /// The share of calls and watch events that take seconds.
    pub slow_share: f64,
    /// The share of calls that are lost, and also of the replies.
    pub fault_rate: f64,
    /// When each task last made a call.
    pub last_calls: HashMap<tokio::task::Id, tokio::time::Instant>,
    /// The tasks that list a zone before they read any volume. Their deletes are the sweep's.
    pub zone_tasks: HashSet<tokio::task::Id>,
    /// The tasks that have read the volumes, as each does before it deletes a machine.
    pub looking_tasks: HashSet<tokio::task::Id>,
    /// On their way to the hypervisor.
    pub sent_calls: BTreeMap<VmName, HostCall>,
    /// Calls that nodeherd has given up on, and that the hypervisor still carries out.
    pub late_calls: Vec<(VmName, HostCall)>,
    /// Such a machine can outlast its VM, and is then an orphan.
    pub launched_late: BTreeSet<VmName>,
    pub forgotten: BTreeSet<VmName>,
    pub policy: Policy,
    pub store: Option<Store>,
    /// As last committed.
    pub groups: BTreeMap<GroupName, Group>,
    pub records: BTreeMap<VmName, Vm>,
    /// When each group's loop was to wake at the latest, if only the resync was to wake it.
    pub resyncs: BTreeMap<GroupName, tokio::time::Instant>,
    pub story: String,
}

impl World {
    pub fn note(&mut self, what: std::fmt::Arguments) {
        writeln!(self.story, "{} {what}", clock::now().strftime("%T%.3f")).unwrap();
    }

    /// Tells whether the machine exists afterwards.
    pub fn carry_out(&mut self, name: &VmName, call: HostCall) -> bool {
        match call {
            HostCall::Launch(Order { zone, host, registration, size, has_data_disks }) => {
                self.launches_and_evictions += 1;
                self.hosts_of.entry(name.clone()).or_insert(host.clone());
                let guest = Guest {
                    zone,
                    host,
                    has_data_disks,
                    is_on: true,
                    on_since: tokio::time::Instant::now(),
                    is_sick: false,
                    registration,
                    size,
                    boots: 0,
                    is_starting: true,
                    has_certificate: false,
                    is_quiet: false,
                };
                self.guests.entry(name.clone()).or_insert(guest);
                self.switch(name, true);
            }
            HostCall::Start => self.switch(name, true),
            HostCall::Delete => {
                self.check_drained(name, "deleted");
                self.check_disk_may_go(name);
                self.remove_machine(name);
            }
        }
        self.guests.contains_key(name)
    }

    pub fn remove_machine(&mut self, name: &VmName) {
        self.switch(name, false);
        self.lose_disk(name);
        self.guests.remove(name);
        self.gone_at.insert(name.clone(), tokio::time::Instant::now());
    }

    pub fn was_here_lately(&self, name: &VmName) -> bool {
        self.guests.contains_key(name)
            || self.nodes.contains_key(name)
            || self.gone_at.get(name).is_some_and(|at| at.elapsed().as_secs() < 60)
    }

    pub fn pods(&self) -> impl Iterator<Item = NodePod> {
        let agents = self.nodes.keys().map(|node| node_pod(&log_agent(node)));
        self.tenants
            .bound_pods()
            .chain(self.service.bound_pods())
            .map(NodePod::from)
            .chain(self.disks.pods())
            .chain(agents)
    }

    pub fn land_late_call(&mut self) {
        let Some((name, call)) = self.late_calls.pop() else { return };
        if matches!(call, HostCall::Delete) {
            let is_wanted = self.records.get(&name).is_some_and(|vm| !vm.is_leaving());
            assert!(
                !is_wanted || self.forgotten.contains(&name),
                "rule 2: {name} was called back while its delete was on its way"
            );
            // Nobody can guard what comes onto a node after its delete was sent.
            self.end_pods(&name);
            self.lose_disk(&name);
        }
        self.note(format_args!("a late call lands on {name}"));
        let is_launch = matches!(call, HostCall::Launch(..));
        self.carry_out(&name, call);
        if is_launch {
            self.launched_late.insert(name);
        }
    }

    fn end_pods(&mut self, name: &VmName) {
        self.tenants.end_pod(name);
        self.end_replicas(name, |_| true);
    }

    /// Its machines go off, and nobody can ask about them.
    pub fn kill_zone(&mut self, zone: &ZoneName) {
        self.down_zones.insert(zone.clone());
        let here = self.guests.iter().filter(|(_, guest)| guest.zone == *zone);
        for name in here.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.switch(&name, false);
        }
    }

    pub fn end_outages(&mut self) {
        self.is_cluster_down = false;
        self.down_zones.clear();
        self.disks.set_unreadable(false);
    }

    pub fn suffer(&mut self, name: &VmName, codes: &[FailureCode]) {
        self.suffered.entry(name.clone()).or_default().extend(codes);
    }

    pub fn edit_node(&mut self, name: &VmName, edit: impl FnOnce(&mut Node)) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        let before = node.clone();
        edit(node);
        if *node != before {
            self.watch.tell(&Change::Put(node.clone()));
        }
    }

    pub fn add_node(&mut self, name: &VmName, registration: &Registration) {
        if !self.nodes.contains_key(name) {
            self.nodes_made += 1;
            let node =
                Node { uid: self.nodes_made.to_string(), ..Node::awaiting_kubelet(name, registration) };
            self.nodes.insert(name.clone(), node);
            self.set_satellites(name, true);
            self.watch.tell(&Change::Put(self.nodes[name].clone()));
        }
    }

    pub fn remove_node(&mut self, name: &VmName) {
        self.end_pods(name);
        self.lose_signs_on(name);
        self.nodes.remove(name).into_iter().for_each(|node| self.watch.tell(&Change::Gone(node)));
    }

    pub fn switch(&mut self, name: &VmName, on: bool) {
        let Some(guest) = self.guests.get_mut(name).filter(|guest| guest.is_on != on) else { return };
        guest.is_on = on;
        guest.is_starting = on;
        guest.boots += 1;
        guest.on_since = tokio::time::Instant::now();
        self.end_pods(name);
        self.suffer(name, &[VmStopped, NodeUnhealthy]);
    }

    /// One step of a guest, or of the controller that marks silent Nodes.
    pub fn live(&mut self, name: &VmName) {
        if self.is_cluster_down {
            return;
        }
        let Some(guest) = self.guests.get_mut(name).filter(|guest| guest.is_on) else {
            return self
                .edit_node(name, |node| node.ready = Verdict::unknown("NodeStatusUnknown", "it is silent"));
        };
        let node = self.nodes.get(name);
        guest.is_quiet &= !(guest.is_starting && node.is_some_and(|node| node.quiesced.is_none()));
        guest.has_certificate |= self.tokens.get(name).is_some_and(|expiry| *expiry > clock::now());
        if guest.is_quiet || !guest.has_certificate {
            return;
        }
        guest.is_quiet = node.is_some_and(|node| node.taints.iter().any(|taint| taint.value == PARKING));
        let ready = if guest.is_sick {
            Verdict::fails("KubeletNotReady", "it is sick")
        } else {
            Verdict::holds("KubeletReady")
        };
        let (boot_id, quiesced) = (guest.boots.to_string(), guest.is_quiet.then(Quiesced::default));
        let size = guest.size;
        if std::mem::take(&mut guest.is_starting) {
            let registration = guest.registration.clone();
            self.add_node(name, &registration);
        }
        self.edit_node(name, |node| {
            node.ready = ready;
            node.boot_id = boot_id;
            node.quiesced = quiesced;
            node.allocatable = Allocatable {
                cpu: Some(size.cpus.into()),
                memory: Some(size.memory.0 as f64 - 1e8),
                ephemeral_storage: Some(1e9),
                pods: Some(110.0),
            };
        });
    }

    /// Each machine and each Node.
    pub fn names(&self) -> BTreeSet<VmName> {
        self.guests.keys().chain(self.nodes.keys()).cloned().collect()
    }

    /// Tells whether it is one of its group's nodes, and takes pods.
    pub fn live_and_serve(&mut self, name: &VmName, takes_step: bool) -> bool {
        if takes_step {
            self.live(name);
        }
        let serves =
            self.records.get(name).is_some_and(|vm| vm.phase() == Phase::Ready) && self.takes_pods(name);
        if serves && self.served.insert(name.clone()) && self.guests[name].has_data_disks {
            self.write(Kind::DataDisks, name, None);
        }
        serves
    }

    pub fn outlive_freeze(&mut self, length: std::time::Duration) {
        self.resyncs.clear();
        for name in self.guests.keys().cloned().collect::<Vec<_>>() {
            self.guests.get_mut(&name).unwrap().is_sick = false;
            self.live(&name);
            if self.tenants.due_since.contains_key(&name) {
                *self.tenants.frozen_for.entry(name).or_default() += length;
            }
        }
    }

    pub fn takes_pods(&self, name: &VmName) -> bool {
        let is_open =
            |node: &Node| node.taints.iter().all(|taint| taint.effect == TaintEffect::PreferNoSchedule);
        self.guests.get(name).is_some_and(|guest| guest.is_on)
            && self
                .nodes
                .get(name)
                .is_some_and(|node| node.ready.is_true() && !node.cordoned && is_open(node))
    }

    /// The pods of a dead node hold nothing, and force skips every rule.
    pub fn protects_pods(&self, name: &VmName) -> bool {
        self.nodes.get(name).is_some_and(|node| node.ready.is_true()) && !self.forced.contains(name)
    }

    pub fn check_drained(&self, name: &VmName, what: &str) {
        let has_pods = self.tenants.pods.contains_key(name) || self.service.runs_on(name);
        assert!(!(has_pods && self.protects_pods(name)), "rule 6: {name} was {what} with a pod on it");
    }
}

#[derive(Clone, Default)]
pub struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub fn get(&self) -> MutexGuard<'_, World> {
        self.0.lock().expect("a rule was broken")
    }

    pub fn into_story(self) -> String {
        std::mem::take(&mut self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner).story)
    }
}
