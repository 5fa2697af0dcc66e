//! Machines, guests and a cluster that move only when the simulation says so, and that object to harm.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
};

use async_trait::async_trait;
use jiff::Timestamp;

use super::tenants::{PodKind, Tenants, pod_on};
use crate::{
    cluster::{Change, Changes, Cluster, Updates, pods::Pod},
    model::{
        ClusterInfo, DrainMode, DrainProgress, FailureCode, FailureCode::*, FreshNode, FreshPod, Inventory,
        JoinTarget, JoinToken, KubernetesVersion, LocalVolumes, Machine, Node, NodeEdit, PARKING, Power,
        Quiesced, Registration, Verdict, VmName, Workload, ZoneName,
    },
    provider::{Launch, Provider, Result},
    system::clock,
};

pub struct Guest {
    pub zone: ZoneName,
    pub is_on: bool,
    /// Its kubelet never gets Ready.
    pub is_sick: bool,
    registration: Registration,
    boots: u32,
    /// A kubelet registers only when it starts.
    is_starting: bool,
    has_certificate: bool,
    is_quiet: bool,
}

#[derive(Default)]
pub struct World {
    pub guests: BTreeMap<VmName, Guest>,
    pub nodes: BTreeMap<VmName, Node>,
    pub tokens: BTreeMap<VmName, Timestamp>,
    pub tenants: Tenants,
    pub watch: VecDeque<Change<Node>>,
    pub is_cluster_down: bool,
    pub down_zones: BTreeSet<ZoneName>,
    /// What each VM has really suffered, as the failures that this would justify.
    pub suffered: BTreeMap<VmName, Vec<FailureCode>>,
    /// An admin has asked for their removal by force.
    pub forced: BTreeSet<VmName>,
    pub provider_calls: u64,
}

impl World {
    pub fn suffer(&mut self, name: &VmName, codes: &[FailureCode]) {
        self.suffered.entry(name.clone()).or_default().extend(codes);
    }

    fn edit_node(&mut self, name: &VmName, edit: impl FnOnce(&mut Node)) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        let before = node.clone();
        edit(node);
        if *node != before {
            self.watch.push_back(Change::Put(node.clone()));
        }
    }

    fn add_node(&mut self, name: &VmName, registration: &Registration) {
        if !self.nodes.contains_key(name) {
            self.nodes.insert(name.clone(), Node::awaiting_kubelet(name, registration));
            self.watch.push_back(Change::Put(self.nodes[name].clone()));
        }
    }

    pub fn remove_node(&mut self, name: &VmName) {
        self.tenants.end_pod(name);
        self.watch.extend(self.nodes.remove(name).map(Change::Gone));
    }

    pub fn switch(&mut self, name: &VmName, on: bool) {
        let Some(guest) = self.guests.get_mut(name).filter(|guest| guest.is_on != on) else { return };
        (guest.is_on, guest.is_starting, guest.boots) = (on, on, guest.boots + 1);
        self.tenants.end_pod(name);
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
        if std::mem::take(&mut guest.is_starting) {
            let registration = guest.registration.clone();
            self.add_node(name, &registration);
        }
        self.edit_node(name, |node| (node.ready, node.boot_id, node.quiesced) = (ready, boot_id, quiesced));
    }

    pub fn takes_pods(&self, name: &VmName) -> bool {
        self.guests.get(name).is_some_and(|guest| guest.is_on)
            && self
                .nodes
                .get(name)
                .is_some_and(|node| node.ready.is_true() && !node.cordoned && node.taints.is_empty())
    }

    /// The pods of a dead node hold nothing, and force skips every rule.
    fn protects_pods(&self, name: &VmName) -> bool {
        self.nodes.get(name).is_some_and(|node| node.ready.is_true()) && !self.forced.contains(name)
    }

    fn check_drained(&self, name: &VmName, what: &str) {
        assert!(
            !(self.tenants.pods.contains_key(name) && self.protects_pods(name)),
            "rule 6: {name} was {what} with a pod on it"
        );
    }
}

#[derive(Clone, Default)]
pub struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub fn get(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }

    fn cluster(&self) -> Result<MutexGuard<'_, World>> {
        Some(self.get())
            .filter(|world| !world.is_cluster_down)
            .ok_or(ClusterUnreachable.because("it is down"))
    }
}

pub struct Host(pub Shared, pub ZoneName);

impl Host {
    fn reach(&self) -> Result<MutexGuard<'_, World>> {
        let mut world = self.0.get();
        world.provider_calls += 1;
        Some(world)
            .filter(|world| !world.down_zones.contains(&self.1))
            .ok_or(ZoneUnreachable.because("it is down"))
    }

    fn switch(&self, name: &VmName, on: bool) -> Result<bool> {
        let mut world = self.reach()?;
        if !on {
            world.check_drained(name, "switched off");
        }
        world.switch(name, on);
        Ok(world.guests.contains_key(name))
    }
}

#[async_trait]
impl Provider for Host {
    async fn list(&self) -> Result<Inventory> {
        let machine = |guest: &Guest| Machine {
            power: if guest.is_on { Power::Running } else { Power::Off },
            address: None,
        };
        let world = self.reach()?;
        let here = world.guests.iter().filter(|(_, guest)| guest.zone == self.1);
        let machines = here.map(|(name, guest)| (name.clone(), machine(guest))).collect();
        Ok(Inventory { identity: self.1.to_string(), machines, ..Inventory::default() })
    }

    async fn launch(&self, launch: &Launch) -> Result<()> {
        let guest = Guest {
            zone: self.1.clone(),
            is_on: true,
            is_sick: false,
            registration: launch.registration.clone(),
            boots: 0,
            is_starting: true,
            has_certificate: false,
            is_quiet: false,
        };
        self.reach()?.guests.entry(launch.name.clone()).or_insert(guest);
        self.start(&launch.name).await
    }

    async fn park(&self, name: &VmName) -> Result<()> {
        self.switch(name, false)?.then_some(()).ok_or(VmVanished.because("it is gone"))
    }

    async fn start(&self, name: &VmName) -> Result<()> {
        self.switch(name, true)?.then_some(()).ok_or(VmVanished.because("it is gone"))
    }

    async fn shut_down(&self, name: &VmName) -> Result<()> {
        let ignores_it = self.0.get().guests.get(name).is_some_and(|guest| guest.is_sick);
        if ignores_it { Ok(()) } else { self.power_off(name).await }
    }

    async fn power_off(&self, name: &VmName) -> Result<()> {
        self.switch(name, false).map(drop)
    }

    async fn delete(&self, name: &VmName) -> Result<()> {
        if self.switch(name, false)? {
            let mut world = self.0.get();
            world.tenants.check_disk_may_go(name);
            world.guests.remove(name);
        }
        Ok(())
    }

    async fn check_image(&self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn guest_log(&self, _: &VmName) -> Result<String> {
        self.reach().map(|_| "nodeherd-step: Packages".into())
    }
}

#[async_trait]
impl Cluster for Shared {
    fn location(&self) -> String {
        "the simulation".into()
    }

    async fn describe(&self) -> Result<ClusterInfo> {
        let version = KubernetesVersion { minor: 34, patch: Some(0) };
        self.cluster().map(|_| ClusterInfo {
            identity: self.location(),
            version,
            join: Ok(JoinTarget::default()),
        })
    }

    fn watch_nodes(&self) -> Changes<Node> {
        unreachable!("the simulation delivers each change itself")
    }

    fn watch_workloads(&self) -> Changes<Workload> {
        unreachable!("the simulation delivers each change itself")
    }

    fn watch_scheduling(&self) -> Updates {
        unreachable!("no autoscaler runs")
    }

    async fn tell_pod(&self, _: &Pod, _: &str, _: &str) -> Result<()> {
        unreachable!("no autoscaler runs")
    }

    async fn create_token(&self, vm: &VmName, _: &JoinToken, expires_at: Timestamp) -> Result<()> {
        self.cluster().map(|mut world| _ = world.tokens.insert(vm.clone(), expires_at))
    }

    async fn delete_token(&self, vm: &VmName, _: &JoinToken) -> Result<()> {
        self.cluster().map(|mut world| _ = world.tokens.remove(vm))
    }

    async fn create_node(&self, name: &VmName, registration: &Registration) -> Result<()> {
        self.cluster().map(|mut world| world.add_node(name, registration))
    }

    async fn edit_node(&self, name: &VmName, edit: &NodeEdit) -> Result<()> {
        self.cluster().map(|mut world| world.edit_node(name, |node| edit.apply(node)))
    }

    async fn read_node(&self, name: &VmName) -> Result<Option<FreshNode>> {
        let world = self.cluster()?;
        let pods = Vec::from_iter(world.tenants.pods.get(name).map(|kind| pod_on(name, *kind).into()));
        Ok(world.nodes.get(name).cloned().map(|node| FreshNode { node, pods, attached_volumes: Vec::new() }))
    }

    async fn read_volumes(&self) -> Result<Arc<LocalVolumes>> {
        self.cluster().map(|world| world.tenants.local_volumes().into())
    }

    async fn evict(
        &self,
        name: &VmName,
        pods: &[FreshPod],
        mode: DrainMode,
        _: &str,
    ) -> Result<DrainProgress> {
        let mut world = self.cluster()?;
        assert!(
            mode != DrainMode::Force || world.forced.contains(name),
            "rule 6: nobody asked to force {name}"
        );
        if world.tenants.pods.get(name) == Some(&PodKind::Guarded) && mode != DrainMode::Force {
            return Ok(DrainProgress {
                blocked: vec!["a pod and its budget".into()],
                ..DrainProgress::default()
            });
        }
        if world.protects_pods(name) {
            world.tenants.check_pod_may_go(name);
        }
        world.tenants.end_pod(name);
        let evicted: Vec<_> = pods.iter().map(|pod| pod.name.clone()).collect();
        Ok(DrainProgress { leaving: evicted.clone(), evicted, ..DrainProgress::default() })
    }

    async fn drain(&self, _: &VmName, _: DrainMode) -> Result<DrainProgress> {
        unreachable!("the reconciler picks the pods")
    }

    async fn delete_node(&self, name: &VmName) -> Result<()> {
        let mut world = self.cluster()?;
        world.check_drained(name, "taken out of the cluster");
        world.remove_node(name);
        Ok(())
    }
}
