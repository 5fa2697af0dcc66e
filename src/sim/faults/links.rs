//! The world as nodeherd reaches it: through calls that lag, get lost or lose their reply, and watches that are behind.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use rand::{RngExt, rngs::SmallRng};
use tokio::{task, time::Instant};

use super::{
    disks::{Listing, SYSTEMS},
    scheduler::{moment, wait},
    service::with_controller,
    tenants::PodKind,
    world::{HostCall, Order, Shared, World},
};
use crate::{
    cluster::{
        Change, Changes, Cluster, ContentChange, ContentChanges, Entries, EntryChanges, OwnMap, PastPods,
        Update, Updates,
        pods::Pod,
        writers::{WriterSpec, Writers},
    },
    model::{
        BoundPod, ClusterInfo, Controller, DrainMode, DrainProgress,
        FailureCode::{ClusterUnreachable, ProviderTimeout, VmVanished, ZoneUnreachable},
        FreshNode, FreshPod, HookPoint, HostName, HostState, Inventory, JoinTarget, JoinToken,
        KubernetesVersion, Machine, Node, NodeEdit, NodePod, Owner, OwnerState, Power, Registration,
        Replicas, ResourceVersion, Storage, Vm, VmName, ZoneName,
    },
    provider::{Launch, Provider, Result},
};

const VOLUMES: &str = "volumes";

/// Whether a call only reads, and if not, what it does to which VM.
type Effect<'a> = Option<(&'static str, &'a VmName)>;

impl Shared {
    async fn lag(&self, dice: &mut SmallRng, purpose: &'static str) {
        // A volume that nodeherd has not heard of yet is the case for its last look.
        let slow_share = self.get().slow_share * if purpose == VOLUMES { 4.0 } else { 1.0 };
        let longest = if dice.random_bool(slow_share) { 8000 } else { 20 };
        wait(dice.random_range(1..longest), purpose).await;
    }

    /// Gives `None` if the call or its reply was lost.
    ///
    /// A call that follows another of its task at once does not lag, because nothing can guard the gap between a last
    /// look and the call that it allows.
    async fn call<T>(
        &self,
        effect: Effect<'_>,
        work: impl FnOnce(&mut World) -> Result<T>,
    ) -> Option<Result<T>> {
        let mut dice = moment("call").await;
        if self.get().last_calls.get(&task::id()) != Some(&Instant::now()) {
            self.lag(&mut dice, "call").await;
        }
        let fault_rate = self.get().fault_rate;
        let result = (!dice.random_bool(fault_rate)).then(|| {
            let mut world = self.get();
            world.last_calls.insert(task::id(), Instant::now());
            effect.inspect(|(what, name)| world.note(format_args!("{what} {name}")));
            work(&mut world)
        });
        if effect.is_none() {
            return result;
        }
        self.lag(&mut dice, "reply").await;
        result.filter(|_| !dice.random_bool(fault_rate))
    }

    fn watch<T: Send + 'static>(&self, purpose: &'static str, changes: Changes<T>) -> Changes<T> {
        let next = move |(world, mut changes): (Self, Changes<T>)| async move {
            let change = changes.next().await?;
            world.lag(&mut moment(purpose).await, purpose).await;
            let is_down = world.get().is_cluster_down;
            Some((
                if is_down { Err(ClusterUnreachable.because("it is down")) } else { change },
                (world, changes),
            ))
        };
        stream::unfold((self.clone(), changes), next).boxed()
    }
}

pub fn hosts(zone: &ZoneName) -> [HostName; 2] {
    [1, 2].map(|number| format!("{zone}{number}").into())
}

pub struct Host(pub Shared, pub ZoneName);

impl Host {
    async fn call<T>(&self, effect: Effect<'_>, work: impl FnOnce(&mut World) -> T) -> Result<T> {
        let if_up = |world: &mut World| {
            world.provider_calls += 1;
            if world.down_zones.contains(&self.1) {
                Err(ZoneUnreachable.because("it is down"))
            } else {
                Ok(work(world))
            }
        };
        self.0.call(effect, if_up).await.unwrap_or(Err(ProviderTimeout.because("no answer")))
    }

    /// For the calls that may still land after nodeherd has given up on them. Tells whether the machine exists.
    async fn send(&self, what: &'static str, name: &VmName, call: HostCall) -> Result<bool> {
        self.0.get().sent_calls.insert(name.clone(), call.clone());
        let land = |world: &mut World| {
            world.sent_calls.remove(name);
            world.carry_out(name, call)
        };
        let result = self.call(Some((what, name)), land).await;
        let mut world = self.0.get();
        let unheard = world.sent_calls.remove_entry(name);
        world
            .late_calls
            .extend(unheard.filter(|_| result.as_ref().is_err_and(|error| error.code == ProviderTimeout)));
        result
    }

    async fn switch_off(&self, what: &'static str, name: &VmName, is_forced: bool) -> Result<bool> {
        let switch = |world: &mut World| {
            if is_forced || !world.guests.get(name).is_some_and(|guest| guest.is_sick) {
                world.check_drained(name, "switched off");
                world.switch(name, false);
            }
            world.guests.contains_key(name)
        };
        self.call(Some((what, name)), switch).await
    }
}

fn must_exist(exists: bool) -> Result<()> {
    exists.then_some(()).ok_or(VmVanished.because("it is gone"))
}

#[async_trait]
impl Provider for Host {
    async fn list(&self) -> Result<Inventory> {
        let mut dice = moment("listing").await;
        let listing = {
            let mut world = self.0.get();
            if !world.looking_tasks.contains(&task::id()) {
                world.zone_tasks.insert(task::id());
            }
            let here = world.guests.iter().filter(|(_, guest)| guest.zone == self.1);
            let machines = here.map(|(name, guest)| {
                let power = if guest.is_on { Power::Running } else { Power::Off };
                (
                    name.clone(),
                    Machine {
                        host: Some(guest.host.clone()),
                        id: Some(name.to_string()),
                        ..Machine::new(power)
                    },
                )
            });
            let inventory = Inventory {
                identity: self.1.to_string(),
                machines: machines.collect(),
                hosts: hosts(&self.1).map(|host| (host, HostState::default())).into(),
                ..Inventory::default()
            };
            if world.down_zones.contains(&self.1) {
                Err(ZoneUnreachable.because("it is down"))
            } else {
                Ok(inventory)
            }
        };
        self.0.lag(&mut dice, "listing").await;
        listing
    }

    async fn launch(&self, launch: &Launch) -> Result<()> {
        let Launch { name, registration, machine, .. } = launch;
        super::rules::check_launch(&self.0, name, machine.size()).await;
        let load = |host: &HostName| self.0.get().guests.values().filter(|guest| guest.host == *host).count();
        let emptiest =
            hosts(&self.1).into_iter().min_by_key(|host| (launch.closed_hosts.contains(host), load(host)));
        let order = Order {
            zone: self.1.clone(),
            host: launch.host.clone().or(emptiest).unwrap(),
            registration: registration.clone(),
            size: machine.size(),
            has_data_disks: !machine.data_disks.is_empty(),
        };
        self.send("launch", name, HostCall::Launch(order)).await.map(drop)
    }

    async fn park(&self, name: &VmName) -> Result<()> {
        must_exist(self.switch_off("park", name, true).await?)
    }

    async fn start(&self, name: &VmName) -> Result<()> {
        must_exist(self.send("start", name, HostCall::Start).await?)
    }

    async fn shut_down(&self, name: &VmName) -> Result<()> {
        self.switch_off("shut down", name, false).await.map(drop)
    }

    async fn power_off(&self, name: &VmName) -> Result<()> {
        self.switch_off("power off", name, true).await.map(drop)
    }

    async fn delete(&self, name: &VmName) -> Result<()> {
        self.0.get().check_delete(name);
        self.send("delete", name, HostCall::Delete).await.map(drop)
    }

    async fn check_image(&self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn guest_log(&self, _: &VmName) -> Result<String> {
        self.call(None, |_| "nodeherd-step: Packages".into()).await
    }
}

pub struct ApiServer(pub Shared);

impl ApiServer {
    async fn call<T>(&self, effect: Effect<'_>, work: impl FnOnce(&mut World) -> T) -> Result<T> {
        let if_up = |world: &mut World| {
            if world.is_cluster_down {
                Err(ClusterUnreachable.because("it is down"))
            } else {
                Ok(work(world))
            }
        };
        self.0.call(effect, if_up).await.unwrap_or(Err(ClusterUnreachable.because("no answer")))
    }
}

#[async_trait]
impl Cluster for ApiServer {
    fn location(&self) -> String {
        "the simulation".into()
    }

    async fn describe(&self) -> Result<ClusterInfo> {
        wait(1, "probe").await;
        let version = KubernetesVersion { minor: 34, patch: Some(0) };
        let info = ClusterInfo { identity: self.location(), version, join: Ok(JoinTarget::default()) };
        if self.0.get().is_cluster_down { Err(ClusterUnreachable.because("it is down")) } else { Ok(info) }
    }

    fn watch_nodes(&self) -> Changes<Node> {
        let world = &mut *self.0.get();
        self.0.watch("nodes", world.watch.add(world.nodes.values().cloned().collect()))
    }

    async fn read_replicas(&self, _: &Controller) -> Result<Replicas> {
        self.call(None, |world| world.replicas()).await
    }

    fn watch_contents(&self) -> Vec<ContentChanges> {
        let world = &mut *self.0.get();
        let pods = world.pods().collect();
        let mut watches = vec![
            self.0.watch("pods", world.tenants.node_pod_watch.add(pods)).map_ok(ContentChange::Pods).boxed(),
            self.0.watch(VOLUMES, world.disks.watch_volumes()).map_ok(ContentChange::Volumes).boxed(),
        ];
        for (kind, purpose) in SYSTEMS.into_iter().zip(["Longhorn", "Rook", "Mayastor", "LINSTOR"]) {
            let relist = move |change| {
                let listing = match change {
                    Change::All(mut first) => first.remove(0),
                    Change::Put(listing) | Change::Gone(listing) => listing,
                };
                ContentChange::Storage(kind, Listing::map(listing, Change::All))
            };
            watches.push(self.0.watch(purpose, world.disks.watch_system(kind)).map_ok(relist).boxed());
        }
        watches
    }

    fn watch_scheduling(&self) -> Updates {
        let replicas = self.0.get().service.scheduled_pods().collect();
        let pods = self.0.watch("all pods", self.0.get().tenants.watch_all_pods(replicas));
        crate::sim::cluster::empty_listings().chain(pods.map_ok(Update::Pods)).boxed()
    }

    async fn tell_pod(&self, _: &Pod, _: &str, _: &str) -> Result<()> {
        Ok(())
    }

    async fn create_token(&self, vm: &VmName, _: &JoinToken, expires_at: Timestamp) -> Result<()> {
        self.call(Some(("create the token of", vm)), |world| _ = world.tokens.insert(vm.clone(), expires_at))
            .await
    }

    async fn delete_token(&self, vm: &VmName, _: &JoinToken) -> Result<()> {
        self.call(Some(("delete the token of", vm)), |world| _ = world.tokens.remove(vm)).await
    }

    async fn create_node(&self, name: &VmName, registration: &Registration) -> Result<()> {
        self.call(Some(("create Node", name)), |world| world.add_node(name, registration)).await
    }

    async fn edit_node(&self, name: &VmName, edit: &NodeEdit) -> Result<()> {
        let apply = |world: &mut World| {
            world.check_taints(name, edit);
            world.edit_node(name, |node| edit.apply(node));
        };
        self.call(Some(("edit Node", name)), apply).await
    }

    async fn read_node(&self, name: &VmName) -> Result<Option<FreshNode>> {
        let read = |world: &mut World| {
            let mut fresh = FreshNode {
                node: world.nodes.get(name)?.clone(),
                pods: Vec::new(),
                mounts: Vec::new(),
                attached_volumes: Vec::new(),
            };
            for NodePod { name, node, traits, mounts, .. } in world.pods().filter(|pod| pod.node == *name) {
                fresh
                    .pods
                    .extend(traits.map(|traits| with_controller(BoundPod { name, node, traits }.into())));
                fresh.mounts.extend(mounts);
            }
            Some(fresh)
        };
        self.call(None, read).await
    }

    async fn read_storage(&self) -> Result<Arc<Storage>> {
        self.0.get().looking_tasks.insert(task::id());
        self.call(None, |world| world.disks.read_storage().into()).await
    }

    async fn read_owner(&self, owner: &Owner) -> Result<OwnerState> {
        self.call(None, |world| {
            if world.disks.has_workload(owner) {
                OwnerState::Exists(Default::default())
            } else {
                OwnerState::Gone
            }
        })
        .await
    }

    fn watch_writers(&self) -> Vec<Changes<WriterSpec>> {
        let changes = self.0.get().disks.watch_writers();
        vec![self.0.watch("workloads", changes)]
    }

    async fn read_past_pods(&self, since: Option<ResourceVersion>, _: ResourceVersion) -> Result<PastPods> {
        self.call(None, |world| world.disks.pod_history.since(since)).await
    }

    async fn read_writers(&self) -> Result<Writers> {
        self.call(None, |world| world.disks.writers()).await
    }

    async fn read_map(&self, map: OwnMap) -> Result<Entries> {
        self.call(None, |world| world.maps.read(map)).await
    }

    async fn patch_map(&self, map: OwnMap, changes: &EntryChanges) -> Result<()> {
        self.call(None, |world| world.maps.patch(map, changes)).await
    }

    async fn evict(
        &self,
        name: &VmName,
        pods: &[FreshPod],
        mode: DrainMode,
        _: &str,
    ) -> Result<DrainProgress> {
        let evict = |world: &mut World| {
            assert!(
                mode != DrainMode::Force || world.forced.contains(name),
                "rule 6: nobody asked to force {name}"
            );
            world.check_hook(name, HookPoint::PreDrain);
            let takes_tenant = pods.iter().any(|pod| pod.name == format!("default/on-{name}"));
            if takes_tenant
                && world.tenants.pods.get(name) == Some(&PodKind::Guarded)
                && mode != DrainMode::Force
            {
                return DrainProgress {
                    blocked: vec!["a pod and its budget".into()],
                    ..DrainProgress::default()
                };
            }
            if world.protects_pods(name) {
                if takes_tenant {
                    world.tenants.check_pod_may_go(name);
                }
                world.check_service_survives(name, pods);
                world.check_not_restored(name, "drained");
                if world.records.get(name).is_some_and(Vm::is_leaving) {
                    world.check_pods_not_stranded(name);
                }
            }
            world.end_writers_on(name, |writer| pods.iter().any(|pod| pod.name == writer.name));
            world.end_replicas(name, |replica| pods.iter().any(|pod| pod.name == replica));
            if takes_tenant {
                world.tenants.end_pod(name);
            }
            world.launches_and_evictions += pods.len() as u64;
            let evicted: Vec<_> = pods.iter().map(|pod| pod.name.clone()).collect();
            DrainProgress { leaving: evicted.clone(), evicted, ..DrainProgress::default() }
        };
        self.call(Some(("evict from", name)), evict).await
    }

    async fn delete_node(&self, name: &VmName) -> Result<()> {
        let delete = |world: &mut World| {
            world.check_drained(name, "taken out of the cluster");
            world.remove_node(name);
        };
        self.call(Some(("delete Node", name)), delete).await
    }
}
