//! The guests of simulated machines: each registers its Node when it has booted, and keeps it alive.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    cluster::{Cluster, Result},
    model::{
        Allocatable, HOSTNAME_LABEL, LabelSet, Labels, Node, PARKING, Power, Verdict, VmName, WARM_TAINT,
    },
    provider::sim::{Sim, SimFault, SimMachine, SimMachines},
    reconcile::observed::Observed,
    sim::kubelet::SimKubelet,
    system::clock,
};

const CALL_LIMIT: Duration = Duration::from_secs(10);
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
const CALLS_AT_ONCE: usize = 16;
/// A look goes through every machine, so it takes at most one part in this many of the time.
const REST_FACTOR: u32 = 20;

pub struct SimGuests {
    pub sim: Sim,
    pub cluster: Arc<dyn Cluster>,
    pub kubelet: Arc<dyn SimKubelet>,
    pub observed: Arc<Observed>,
}

enum Chore {
    Register(Box<SimMachine>),
    /// With the boot id.
    Report(VmName, Verdict, String),
    RenewLease(VmName),
    Quiesce(VmName),
}

/// The Node that the machine registers.
pub fn node_of(machine: &SimMachine) -> Node {
    let kubelets_own = [
        (HOSTNAME_LABEL, machine.name.as_str()),
        ("kubernetes.io/os", "linux"),
        ("kubernetes.io/arch", "amd64"),
    ];
    let mut labels: Labels = kubelets_own.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    labels.extend(Labels::clone(&machine.registration.labels));
    Node {
        name: machine.name.clone(),
        uid: String::new(),
        provider_id: Some(machine.registration.provider_id.clone()),
        ready: readiness(Some(machine)),
        cordoned: false,
        is_protected: false,
        leaving: None,
        hooks: Vec::new(),
        has_attached_volumes: false,
        quiesced: None,
        boot_id: machine.started_at.to_string(),
        labels: LabelSet::of([&labels]),
        taints: machine.registration.taints.clone(),
        allocatable: Allocatable::without_reserves(&machine.machine),
        resources: machine.machine.resources.clone(),
        address: Some(machine.address),
    }
}

fn is_up(machine: &SimMachine) -> bool {
    machine.power == Power::Running && machine.booted_at <= clock::now()
}

fn readiness(machine: Option<&SimMachine>) -> Verdict {
    match machine.filter(|machine| is_up(machine)) {
        None => Verdict::unknown("NodeStatusUnknown", "the simulated kubelet is not running"),
        Some(machine) if machine.fault == Some(SimFault::Ready) => {
            Verdict::fails("KubeletNotReady", "this simulated machine is set never to become Ready")
        }
        Some(_) => Verdict::holds("KubeletReady"),
    }
}

impl SimGuests {
    pub async fn run(self) {
        let (running, for_pods) = watch::channel(HashSet::new());
        let pods = async {
            loop {
                let failure = self.kubelet.run_pods(for_pods.clone()).await;
                tracing::debug!(%failure, "simulated pods will be looked at again");
                sleep(LOOK_INTERVAL).await;
            }
        };
        tokio::join!(self.keep_nodes(&running), pods);
    }

    async fn keep_nodes(&self, running: &watch::Sender<HashSet<VmName>>) {
        let mut changes = self.sim.machines();
        let mut known = HashSet::new();
        let mut leases_due = Instant::now();
        loop {
            let started = clock::now();
            let seen = self.cluster_version();
            let renew = Instant::now() >= leases_due;
            if renew {
                leases_due = Instant::now() + self.kubelet.lease_interval();
            }
            let looked_at = Instant::now();
            let (chores, next_boot) = {
                let machines = changes.borrow_and_update();
                let up: HashSet<_> =
                    machines.values().filter(|m| m.registered && is_up(m)).map(|m| m.name.clone()).collect();
                running.send_if_modified(|running| std::mem::replace(running, up) != *running);
                let next_boot =
                    machines.values().map(|machine| machine.booted_at).filter(|at| *at > started).min();
                (self.chores(&machines, &mut known, renew), next_boot)
            };
            let rested_at = looked_at + looked_at.elapsed() * REST_FACTOR;
            // A chore that failed is tried again at the next look.
            let is_idle = chores.is_empty();
            stream::iter(chores).for_each_concurrent(CALLS_AT_ONCE, |chore| self.attempt(chore)).await;
            let until_boot =
                next_boot.map(|at| at.duration_since(clock::now()).try_into().unwrap_or(Duration::ZERO));
            let cluster_change = async {
                sleep(LOOK_INTERVAL).await;
                while is_idle && self.cluster_version() == seen && Instant::now() < leases_due {
                    sleep(LOOK_INTERVAL).await;
                }
            };
            tokio::select! {
            _ = changes.changed() => {}
            () = sleep(until_boot.unwrap_or(Duration::MAX)) => {}
            () = cluster_change => {}
            }
            sleep_until(rested_at).await;
        }
    }

    fn cluster_version(&self) -> (bool, u64) {
        let cluster = &self.observed.read().cluster;
        (cluster.reach.is_up(), cluster.nodes_version)
    }

    /// `known` remembers machines for as long as their Node outlives them.
    fn chores(&self, machines: &SimMachines, known: &mut HashSet<VmName>, renew: bool) -> Vec<Chore> {
        let cluster = &self.observed.read().cluster;
        known.extend(machines.keys().cloned());
        known.retain(|name| machines.contains_key(name) || cluster.nodes.contains_key(name));
        let mut chores = Vec::new();
        for name in known.iter().filter(|_| cluster.reach.is_up()) {
            let machine = machines.get(name);
            let ready = readiness(machine);
            if let Some(node) = cluster.nodes.get(name) {
                let booted = machine.filter(|machine| is_up(machine));
                let boot_id = booted.map_or(node.boot_id.clone(), |machine| machine.started_at.to_string());
                let is_parking =
                    node.taints.iter().any(|taint| taint.key == WARM_TAINT && taint.value == PARKING);
                if is_parking && node.quiesced.is_none() && booted.is_some() {
                    chores.push(Chore::Quiesce(name.clone()));
                }
                // A Node that was made for a resumed machine gets its first status with the registration.
                if !node.boot_id.is_empty() && (node.ready.status != ready.status || node.boot_id != boot_id)
                {
                    chores.push(Chore::Report(name.clone(), ready, boot_id));
                }
            }
            match machine.filter(|machine| is_up(machine) && machine.fault != Some(SimFault::Join)) {
                Some(machine) if !machine.registered && self.sim.may_touch(name) => {
                    chores.push(Chore::Register(Box::new(machine.clone())))
                }
                Some(_) if renew => chores.push(Chore::RenewLease(name.clone())),
                _ => {}
            }
        }
        chores
    }

    async fn attempt(&self, chore: Chore) {
        let work = async {
            match chore {
                Chore::Register(machine) => self.register(&machine).await,
                Chore::Report(name, ready, boot_id) => {
                    self.kubelet.report_ready(&name, &ready, &boot_id).await
                }
                Chore::Quiesce(name) => self.kubelet.report_quiesced(&name).await,
                Chore::RenewLease(name) => self.kubelet.renew_lease(&name).await,
            }
        };
        if let Ok(Err(failure)) = tokio::time::timeout(CALL_LIMIT, work).await {
            tracing::warn!(%failure, "a simulated kubelet's call failed");
        }
    }

    async fn register(&self, machine: &SimMachine) -> Result<()> {
        self.kubelet.register(&node_of(machine), &machine.machine).await?;
        // A real kubelet dies with its machine; this one may have registered just after.
        if self.sim.update(&machine.name, |machine| machine.registered = true).await? {
            Ok(())
        } else {
            self.cluster.delete_node(&machine.name).await
        }
    }
}
