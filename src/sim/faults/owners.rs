//! What the owners of data do, and what happens to the database.

use rand::{RngExt, seq::IteratorRandom};
use strum::IntoEnumIterator;

use super::{
    GROUPS, Simulation, chaos::admin, disks::Write, objects::Kind, process::Process, scheduler, world::World,
};
use crate::{
    cluster::Change,
    model::{FailureCode::*, Phase, VmName},
    reconcile::pause_after_restore,
    service::VmAction,
    store::Store,
};

/// Longer than any watch lags, and than a lost call takes to be made again.
const QUIET_SPELL: u64 = 20_000;

/// Long enough for a node to be drained and deleted, and shorter than `orphan_grace`.
const REPLACEMENT_TIME: u64 = 40_000;
const UNSEEN_TIME: u64 = 10_000;

impl World {
    fn is_in_sight(&self) -> bool {
        !self.is_cluster_down && self.disks.is_readable()
    }

    fn note_seen(&mut self, name: &str, node: &VmName) {
        let disk = self.disks.writes.get_mut(name).and_then(|write| write.disks.get_mut(node));
        disk.into_iter().for_each(|was_seen| *was_seen = true);
    }

    fn serving(&self) -> Vec<VmName> {
        let serves = |name: &&VmName| {
            self.records.get(*name).is_some_and(|vm| vm.phase() == Phase::Ready) && self.takes_pods(name)
        };
        self.guests.keys().filter(serves).cloned().collect()
    }

    /// A serving node without data, whose group may shrink.
    fn one_to_spare(&self) -> Option<VmName> {
        self.serving().into_iter().find(|name| {
            let group = &self.groups[&self.records[name].group];
            let has_data = self.disks.writes.values().any(|write| write.disks.contains_key(name));
            group.target > group.min_size() && !has_data
        })
    }

    /// A provisioner may be so slow that the node has begun to leave.
    fn draining(&self) -> Vec<VmName> {
        let is_draining = |name: &&VmName| {
            self.records.get(*name).is_some_and(|vm| vm.phase() == Phase::Draining)
                && self.nodes.contains_key(*name)
                && self.guests.get(*name).is_some_and(|guest| guest.is_on)
        };
        self.served.iter().filter(is_draining).cloned().collect()
    }
}

impl Simulation {
    /// Tells whether nodeherd could see all through it.
    async fn quiet_spell(&mut self) -> bool {
        let weather = {
            let world = self.world.get();
            if !world.is_in_sight() {
                return false;
            }
            (world.slow_share, world.fault_rate)
        };
        self.set_weather(0.0, 0.0);
        self.advance(QUIET_SPELL).await;
        self.set_weather(weather.0, weather.1);
        true
    }

    pub async fn act_as_owner(&mut self) {
        let Some((name, node)) = self.write_or_move() else { return };
        if self.rng.random_bool(0.6) && self.quiet_spell().await {
            self.world.get().note_seen(&name, &node);
        }
    }

    /// Each kind of data has a fault of its own, which chance alone would seldom bring about.
    pub async fn strike_favourite(&mut self) {
        use Kind::*;
        match self.favourite {
            NamedVolume if !self.goes_by_clock => self.provision_late(),
            NamedVolume | LabelVolume | UnclaimedVolume | DriverVolume if self.rng.random_bool(0.1) => {
                self.replace_a_volume().await;
            }
            LabelVolume | LooseVolume | DeploymentPath | CronJobPath if self.rng.random_bool(0.05) => {
                self.write_unseen().await
            }
            LooseVolume | StorageDaemonPath if self.disks_are_blank() => self.write_unseen().await,
            DeploymentPath | CronJobPath if self.disks_are_blank() => self.write_unwatched().await,
            HostVolume if self.disks_are_blank() => self.delete_the_last_node_of_a_host().await,
            Rook | Mayastor if self.rng.random_bool(0.03) => self.delete_a_node_with_a_hidden_replica().await,
            _ => {}
        }
    }

    /// An earlier workload's guesses would hold the node anyway.
    fn disks_are_blank(&self) -> bool {
        self.world.get().disks.writes.is_empty()
    }

    /// As `kubectl replace --force` does, which is how a volume's fixed fields are changed.
    async fn replace_a_volume(&mut self) {
        let name = {
            let world = self.world.get();
            let is_on_disk = |write: &Write| {
                let has_nodes = write.disks.keys().all(|node| world.nodes.contains_key(node));
                has_nodes && !matches!(write.kind, Kind::PairVolume | Kind::HostVolume)
            };
            let on_disks =
                world.disks.writes.iter().filter(|(_, write)| write.has_volume() && is_on_disk(write));
            on_disks.map(|(name, _)| name.clone()).choose(&mut self.rng)
        };
        let Some(name) = name else { return };
        if !self.quiet_spell().await {
            return;
        }
        self.note(format_args!("the volume of {name} is deleted, to be made anew"));
        self.world.get().end_writer(&name);
        let volume = self.world.get().disks.take_volume(&name).unwrap();
        self.advance(REPLACEMENT_TIME).await;
        self.world.get().disks.make_volume_anew(&name, volume);
    }

    /// A workload's pod ends or moves while nodeherd is down, so that no pod shows where it wrote. Then its node is to be replaced.
    async fn write_unseen(&mut self) {
        if self.world.get().serving().is_empty() || !self.quiet_spell().await {
            return;
        }
        self.reread().await;
        let nodes = self.world.get().serving().into_iter().sample(&mut self.rng, 2);
        let Some(node) = nodes.first() else { return };
        self.kill().await;
        let name = self.world.get().write(self.favourite, node, None);
        self.advance(UNSEEN_TIME).await;
        let policy = {
            let world = &mut *self.world.get();
            world.disks.writes.get_mut(&name).unwrap().disks.insert(node.clone(), true);
            match nodes.get(1).filter(|_| self.rng.random()) {
                Some(other) => world.start_writer(&name, other),
                None => world.end_writer(&name),
            }
            // The simulation has no DaemonSet objects, so only the history shows their pods.
            if self.favourite != Kind::StorageDaemonPath && self.rng.random() {
                world.note(format_args!("the pods' history expires"));
                world.disks.pod_history.expire();
            }
            world.note(format_args!("the pod of {name} has left {node}, and nodeherd starts"));
            world.policy.clone()
        };
        self.process = Process::start(&self.store, &self.world, policy, false);
        self.replace_after_a_spell(node).await;
    }

    /// A pod comes and goes between the expiry of the pods' watch and its new listing. Then its node is to be replaced.
    async fn write_unwatched(&mut self) {
        if self.world.get().serving().is_empty() || !self.quiet_spell().await {
            return;
        }
        self.reread().await;
        let Some(node) = self.world.get().serving().into_iter().choose(&mut self.rng) else { return };
        {
            let world = &mut *self.world.get();
            let mut watch = std::mem::take(&mut world.tenants.node_pod_watch);
            let name = world.write(self.favourite, &node, None);
            world.disks.writes.get_mut(&name).unwrap().disks.insert(node.clone(), true);
            world.end_writer(&name);
            world.note(format_args!("the pod of {name} has left {node}, and the watch lists anew"));
            world.disks.pod_history.expire();
            watch.tell(&Change::All(world.pods().collect()));
            world.tenants.node_pod_watch = watch;
        }
        self.replace_after_a_spell(&node).await;
    }

    async fn replace_after_a_spell(&mut self, node: &VmName) {
        self.quiet_spell().await;
        self.process.service.act_on_vm(&admin(false), node, VmAction::Replace).await.ok();
    }

    /// A node that is alone on its host gets a volume there, and is then to be deleted.
    async fn delete_the_last_node_of_a_host(&mut self) {
        let lone = {
            let world = self.world.get();
            let is_alone = |node: &VmName| {
                world.guests.values().filter(|guest| guest.host == world.guests[node].host).count() == 1
            };
            world.serving().into_iter().find(is_alone).filter(|_| world.is_in_sight())
        };
        let Some(node) = lone else { return };
        let name = self.world.get().write(Kind::HostVolume, &node, None);
        self.quiet_spell().await;
        self.world.get().note_seen(&name, &node);
        self.ask_to_delete(&node).await;
    }

    /// An admin's word counts also after a restore.
    async fn ask_to_delete(&mut self, node: &VmName) {
        if self.process.service.delete_vm(&admin(false), node).await.is_ok() {
            node.origin().into_iter().for_each(|(group, _)| _ = self.world.get().restored.remove(&group));
        }
    }

    /// Nothing but the unreadable system's presence shows that this node may have a replica.
    async fn delete_a_node_with_a_hidden_replica(&mut self) {
        let Some(node) = self.world.get().serving().into_iter().choose(&mut self.rng) else { return };
        {
            let world = &mut *self.world.get();
            world.note(format_args!("the storage systems cannot be read, and {node} is to be deleted"));
            world.disks.set_unreadable(true);
            world.write(self.favourite, &node, None);
        }
        self.ask_to_delete(&node).await;
    }

    /// Only a fresh read can show a volume that is made moments before its machine would go.
    fn provision_late(&mut self) {
        let world = &mut *self.world.get();
        for node in world.draining() {
            if !world.disks.has(&node, Kind::NamedVolume) && self.rng.random_bool(0.7) {
                world.write(Kind::NamedVolume, &node, None);
            }
        }
    }

    /// Gives the write and the node, if a disk has been written to.
    fn write_or_move(&mut self) -> Option<(String, VmName)> {
        let (world, rng) = (&mut *self.world.get(), &mut self.rng);
        let (serving, earlier) = (world.serving(), world.disks.writes.keys().choose(rng).cloned());
        let earlier = earlier.filter(|name| world.disks.writes[name].kind != Kind::DataDisks);
        let is_mobile = |name: &String| {
            matches!(
                world.disks.writes[name].kind,
                Kind::LabelVolume | Kind::LooseVolume | Kind::DeploymentPath | Kind::CronJobPath
            )
        };
        match (rng.random_range(0..10), earlier) {
            (0, Some(name)) => world.give_up(&name),
            (1..=2, Some(name)) => world.end_writer(&name),
            (3..=5, Some(name)) if is_mobile(&name) => {
                let node = serving.into_iter().choose(rng)?;
                world.note(format_args!("the pod of {name} moves to {node}"));
                world.start_writer(&name, &node);
                return Some((name, node));
            }
            _ => {
                // One kind on its own shows a blind spot that any other on the same node would hide.
                let any = Kind::iter().choose(rng)?;
                let kind = if rng.random_bool(0.8) { self.favourite } else { any };
                let late = world.draining().into_iter().filter(|_| kind != Kind::PairVolume);
                let node = serving.iter().cloned().chain(late).choose(rng)?;
                let other = serving.iter().filter(|other| **other != node).choose(rng);
                let is_single = matches!(kind, Kind::Protected | Kind::Linstor | Kind::DriverVolume);
                if kind != Kind::DataDisks && !(is_single && world.disks.has(&node, kind)) {
                    return Some((world.write(kind, &node, other), node));
                }
            }
        }
        None
    }

    /// In half of the runs, the copy has a removal that is called off just after it.
    async fn copy_database(&mut self) {
        self.reread().await;
        let node = self.world.get().one_to_spare().filter(|_| self.goes_by_clock);
        if let Some(node) = &node {
            self.note(format_args!("{node} is to be deleted, and will be kept"));
            self.ask_to_delete(node).await;
        }
        self.note(format_args!("the database is copied"));
        self.snapshot = Some(self.store.read().await.unwrap().snapshot().await.unwrap());
        if let Some(node) = &node {
            self.process.service.keep_vm(&admin(false), node).await.ok();
        }
    }

    /// The first call takes a copy of the database, and the next goes back to it.
    pub async fn turn_back_database(&mut self) {
        let Some(snapshot) = self.snapshot.take() else { return self.copy_database().await };
        // Only what the cluster has heard of can be missed.
        let is_backup = self.rng.random_bool(0.5) || !self.quiet_spell().await;
        let last_counter = self.store.read().await.unwrap().counter().await.unwrap();
        self.kill().await;
        let turn = scheduler::turn().await;
        self.store.close().await;
        self.store = Store::in_memory().await.unwrap();
        drop(turn);
        let mut tx = self.store.write().await.unwrap();
        tx.load(snapshot).await.unwrap();
        let has_lost_changes = tx.counter().await.unwrap() != last_counter;
        if is_backup {
            pause_after_restore(&mut tx).await.unwrap();
        }
        tx.commit().await.unwrap();
        self.note(format_args!(
            "the database goes back, {}",
            if is_backup { "by a restore" } else { "as a replica that lagged" }
        ));
        self.reread().await;
        let policy = {
            let world = &mut *self.world.get();
            world.store = Some(self.store.clone());
            if is_backup || has_lost_changes {
                world.restored = GROUPS.map(Into::into).into();
                world.is_sweep_off = true;
            }
            // The records may now be wrong about any machine, through no fault of nodeherd.
            for name in world.hosts_of.keys().chain(world.records.keys()).cloned().collect::<Vec<_>>() {
                world.suffer(&name, &[VmVanished, NodeDeleted, NodeUnhealthy]);
                world.forgotten.insert(name);
            }
            world.policy.clone()
        };
        self.process = Process::start(&self.store, &self.world, policy, self.favourite == Kind::DataDisks);
        if !is_backup {
            self.quiet_spell().await;
        }
    }
}
