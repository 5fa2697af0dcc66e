//! A world in memory for the planner: a clock, machines, Nodes, and calls that take one tick.

use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
    time::Duration,
};

use jiff::Timestamp;

use crate::{
    config::Config,
    model::{
        Catalog, ClusterInfo, ClusterState, Definition, DrainMode, DrainProgress, Event, FailureCode, Fleet,
        Group, GuestReport, JoinTarget, Machine, Node, PARKING, Phase, Power, Quiesced, Reach, Verdict, Vm,
        VmName, WaitReason, ZoneMode, ZoneName, ZoneState, count,
    },
    plan::*,
};

pub struct Rig {
    pub now: Timestamp,
    /// The length of a tick.
    pub step: Duration,
    pub modes: BTreeMap<ZoneName, ZoneMode>,
    pub catalog: Catalog,
    pub cluster: ClusterState,
    pub zones: BTreeMap<ZoneName, ZoneState>,
    pub group: Group,
    pub vms: Vec<Vm>,
    pub events: Vec<Event>,
    /// Every call so far.
    pub calls: Vec<(VmName, Action)>,
    /// Guests that are switched on do not register.
    pub joins_hang: bool,
    pub drains_blocked: bool,
    pub drain_fault: Option<FailureCode>,
    pub certificate_ends: Option<Timestamp>,
    /// Of launches and starts.
    pub launch_fault: Option<FailureCode>,
    /// Of deleting a join token.
    pub token_fault: Option<FailureCode>,
    /// Other groups' VMs in line for zone a.
    pub others_queued: u64,
    /// What the last plan said.
    pub is_waiting: bool,
    pub outcomes: Vec<Outcome>,
    names_given: u128,
}

impl Rig {
    pub fn new(zones: &[&str], target: u32) -> Self {
        let tables: String = zones
            .iter()
            .map(|zone| format!("zones.{zone} = {{provider = 'sim', max_launches = 2}}\n"))
            .collect();
        let text = format!("machine_types.small = {{cpus = 1, memory = '1Gi', disk = '1Gi'}}\n{tables}");
        let now = Timestamp::from_second(1_000_000).unwrap();
        let definition = Definition {
            name: "web".into(),
            machine_type: "small".into(),
            zones: zones.iter().map(|zone| (*zone).into()).collect(),
            max_size: 100,
            ..Definition::default()
        };
        let join = Ok(JoinTarget { endpoint: "api:6443".into(), ..JoinTarget::default() });
        let info = ClusterInfo { identity: "cluster".into(), version: "1.34.0".parse().unwrap(), join };
        Self {
            now,
            step: Duration::from_secs(1),
            modes: BTreeMap::new(),
            catalog: Config::parse(&text, Path::new("/")).unwrap().catalog,
            cluster: ClusterState { reach: Reach::Up, info: Some(info), ..ClusterState::default() },
            zones: zones
                .iter()
                .map(|zone| ((*zone).into(), ZoneState { reach: Reach::Up, ..ZoneState::default() }))
                .collect(),
            group: Group { target, ..Group::new(definition, now) },
            vms: vec![],
            events: vec![],
            calls: vec![],
            joins_hang: false,
            drains_blocked: false,
            drain_fault: None,
            certificate_ends: None,
            launch_fault: None,
            token_fault: None,
            others_queued: 0,
            is_waiting: false,
            outcomes: vec![],
            names_given: 0,
        }
    }

    pub fn ready(zones: &[&str], target: u32) -> Self {
        let mut rig = Self::new(zones, target);
        rig.run(60);
        assert_eq!(rig.in_phase(Phase::Ready), target);
        rig.calls.clear();
        rig
    }

    pub fn run(&mut self, seconds: u32) {
        (0..seconds).for_each(|_| self.tick());
    }

    pub fn tick(&mut self) {
        self.now += self.step;
        self.zones.values_mut().filter(|zone| zone.reach.is_up()).for_each(|zone| zone.listed_at = self.now);
        let mut fleet = Fleet { modes: self.modes.clone(), ..Fleet::default() };
        for vm in self.vms.iter().filter(|vm| vm.holds_machine) {
            let add = if vm.is_of_pool() { Fleet::add_warm } else { Fleet::add };
            add(&mut fleet, vm.zone.clone(), vm.phase(), vm.totals());
            fleet.static_addresses.extend(vm.static_address);
            fleet.warm_addresses.extend(vm.static_address.filter(|_| vm.is_of_pool()));
        }
        for vm in self.vms.iter().filter(|vm| vm.phase() == Phase::Pending) {
            vm.wait.iter().for_each(|wait| fleet.add_waiting(vm.zone.clone(), wait.reason, 1));
        }
        fleet.add_waiting("a".into(), WaitReason::LaunchQueued, self.others_queued);
        let busy = HashSet::new();
        let world = World {
            now: self.now,
            catalog: &self.catalog,
            cluster: &self.cluster,
            zones: &self.zones,
            busy: &busy,
        };
        let mut new_name = || {
            self.names_given += 1;
            VmName::generate(&"web".into(), &"bcdfgh".into(), self.names_given)
        };
        let plan = plan_group(&world, fleet, &mut self.group, &mut self.vms, &self.outcomes, &mut new_name);
        self.vms.iter().for_each(Vm::check_states);
        self.vms.retain(|vm| vm.phase() != Phase::Deleted);
        self.events.extend(plan.events);
        self.is_waiting = plan.is_waiting;
        self.register_guests();
        self.outcomes = plan.actions.iter().map(|(vm, action)| self.call(vm, action)).collect();
        self.calls.extend(plan.actions);
    }

    fn register_guests(&mut self) {
        for node in self
            .cluster
            .nodes
            .values_mut()
            .filter(|node| node.taints.iter().any(|taint| taint.value == PARKING))
        {
            node.quiesced = Some(Quiesced { certificate_ends: self.certificate_ends });
        }
        for vm in self.vms.iter().filter(|vm| vm.phase() == Phase::Booting && !self.joins_hang) {
            if self.zones[&vm.zone]
                .inventory
                .machines
                .get(&vm.name)
                .is_some_and(|machine| machine.power == Power::Running)
            {
                let node = Node {
                    ready: Verdict::holds("KubeletReady"),
                    ..Node::awaiting_kubelet(&vm.name, &vm.registration())
                };
                self.cluster.nodes.insert(vm.name.clone(), node);
            }
        }
    }

    fn call(&mut self, name: &VmName, action: &Action) -> Outcome {
        let mut result = Ok(Reply::Done);
        match action {
            Action::Start | Action::Park | Action::Resume
                if !self.zones.values().any(|zone| zone.inventory.machines.contains_key(name)) =>
            {
                result = Err(FailureCode::VmVanished.because("there is no such machine"));
            }
            Action::Launch | Action::Start => match self.launch_fault {
                Some(code) => result = Err(code.because("as the test asked")),
                None => self.set_power(name, Some(Power::Running)),
            },

            Action::Resume => {
                let registration = self.vms.iter().find(|vm| vm.name == *name).unwrap().registration();
                self.cluster.nodes.entry(name.clone()).or_insert(Node::awaiting_kubelet(name, &registration));
                result = self.call(name, &Action::Start).result;
            }
            Action::ShutDown | Action::PowerOff | Action::Park => self.set_power(name, Some(Power::Off)),
            Action::DeleteMachine => self.set_power(name, None),
            Action::DeleteNode => drop(self.cluster.nodes.remove(name)),
            Action::EditNode(edit) => {
                self.cluster.nodes.get_mut(name).into_iter().for_each(|node| edit.apply(node))
            }
            Action::ReadNode | Action::Drain(..) if let Some(code) = self.drain_fault => {
                result = Err(code.because("as the test asked"))
            }
            Action::ReadNode => result = Ok(Reply::Drain(DrainProgress::default())),
            Action::Drain(mode, _) => {
                self.cluster.nodes.get_mut(name).into_iter().for_each(|node| node.cordoned = true);
                let blocked =
                    (self.drains_blocked && *mode != DrainMode::Force).then(|| "pod a/b is held".to_owned());
                result = Ok(Reply::Drain(DrainProgress {
                    blocked: blocked.into_iter().collect(),
                    ..Default::default()
                }));
            }
            Action::ReadLog => result = Ok(Reply::Log(GuestReport::default())),
            Action::DeleteToken => {
                result = self.token_fault.map_or(result, |code| Err(code.because("as the test asked")))
            }
            Action::CreateToken { .. } => {}
        }
        Outcome { vm: name.clone(), action: action.clone(), result }
    }

    /// `None` removes the machine. The Node follows.
    pub fn set_power(&mut self, name: &VmName, power: Option<Power>) {
        let zone = &self.vms.iter().find(|vm| vm.name == *name).unwrap().zone;
        let machines = &mut self.zones.get_mut(zone).unwrap().inventory.machines;
        match power {
            Some(power) => machines.insert(name.clone(), Machine::new(power)),
            None => machines.remove(name),
        };
        if let Some(node) = self.cluster.nodes.get_mut(name) {
            let runs = power == Some(Power::Running);
            if runs && !node.ready.is_true() {
                node.boot_id = self.now.to_string();
            }
            node.ready = if runs {
                Verdict::holds("KubeletReady")
            } else {
                Verdict::unknown("Silent", "no heartbeat")
            };
        }
    }

    pub fn in_phase(&self, phase: Phase) -> u32 {
        count(&self.vms, |vm| vm.phase() == phase)
    }

    pub fn names(&self) -> Vec<VmName> {
        self.vms.iter().map(|vm| vm.name.clone()).collect()
    }

    pub fn per_zone(&self) -> Vec<usize> {
        self.zones.values().map(|zone| zone.inventory.machines.len()).collect()
    }

    pub fn calls_of(&self, wanted: &Action) -> usize {
        self.calls.iter().filter(|(_, action)| action == wanted).count()
    }

    pub fn waits(&self) -> Vec<WaitReason> {
        self.vms.iter().filter_map(|vm| Some(vm.wait.as_ref()?.reason)).collect()
    }
}
