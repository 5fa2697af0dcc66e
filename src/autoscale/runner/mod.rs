//! The loop: follows the cluster, decides, and acts on each decision.

mod act;
mod burst;
mod explains;
pub(super) mod movable;
mod notices;

use std::{
    collections::{BTreeMap, HashSet},
    convert::Infallible,
    mem::discriminant,
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, StreamExt};
use strum::EnumCount;
use tokio::{
    sync::{Mutex, Notify, watch},
    time::{Instant, sleep, sleep_until, timeout},
};

use self::{
    burst::Burst,
    explains::{ExplainQueue, off_thread},
};
use crate::{
    autoscale::{
        decide,
        decision::{
            memory::{Memory, record_interval},
            report::Report,
        },
        facts::{
            Facts,
            view::{NodeFacts, View},
            workloads::utilization,
        },
    },
    cluster::{Change, Cluster, Update},
    model::{DrainRules, Event, EventReason, GroupsSnapshot, Reach, ScaledBy, VmName},
    reconcile::observed::Observed,
    service::{Error, Result, Service},
    system::clock,
    telemetry::metrics,
};

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// Two decisions are at least this far apart.
const SHORTEST_REST: Duration = Duration::from_millis(50);
const RESYNC: Duration = Duration::from_secs(60);
const RECONNECT_PAUSE: Duration = Duration::from_secs(2);
const FIRST_ANSWER_LIMIT: Duration = Duration::from_secs(20);
/// While no pod waits, deciding takes at most one part in this many of the time.
const IDLE_FACTOR: u32 = 10;
const UPDATES_AT_ONCE: usize = 10_000;

pub struct Autoscaler {
    service: Arc<Service>,
    observed: Arc<Observed>,
    cluster: Arc<dyn Cluster>,
    inputs: Arc<Mutex<Inputs>>,
    state: watch::Sender<State>,
    /// Someone has asked. Until then, and without a group to scale, no pod is watched.
    wanted: Notify,
    explains: ExplainQueue,
}

#[derive(Default)]
struct Inputs {
    view: View,
    records: Arc<GroupsSnapshot>,
    /// The store's version that `records` is of.
    version: Option<u64>,
    memory: Memory,
    /// When `view` was last known to be whole and current.
    seen_at: jiff::Timestamp,
}

#[derive(Clone)]
enum State {
    Loading,
    Down(String),
    Live { report: Arc<Report>, is_scaling: bool },
}

impl Autoscaler {
    pub fn new(service: Arc<Service>, observed: Arc<Observed>, cluster: Arc<dyn Cluster>) -> Self {
        Self {
            service,
            observed,
            cluster,
            inputs: Arc::default(),
            state: watch::Sender::new(State::Loading),
            wanted: Notify::new(),
            explains: ExplainQueue::default(),
        }
    }

    /// What the last decision said.
    pub async fn report(&self) -> Result<Arc<Report>> {
        self.wanted.notify_one();
        let mut states = self.state.subscribe();
        timeout(FIRST_ANSWER_LIMIT, states.wait_for(|state| !matches!(state, State::Loading))).await.ok();
        match self.state.borrow().clone() {
            State::Live { report, .. } => Ok(report),
            State::Down(why) => Err(Error::ClusterUnavailable(why)),
            State::Loading => {
                Err(Error::ClusterUnavailable("its pods are still being read; try again".into()))
            }
        }
    }

    /// As [`Self::report`], if there is one. It neither waits nor starts a watch.
    pub(crate) fn last_report(&self) -> Option<Arc<Report>> {
        match &*self.state.borrow() {
            State::Live { report, .. } => Some(report.clone()),
            _ => None,
        }
    }

    /// The utilization of nodes that the report does not cover.
    pub(crate) async fn utilizations(&self, nodes: impl Iterator<Item = &VmName>) -> Vec<f64> {
        let view = &self.inputs.lock().await.view;
        let rules = DrainRules::default();
        let of = |node: &NodeFacts| utilization(node, view.pods_on(&node.host.name), &rules);
        nodes.map(|name| view.node(name).map_or(0.0, of)).collect()
    }

    /// Runs `work` on fresh facts, off the threads that serve.
    async fn with_facts<T: Send + 'static>(
        &self,
        work: impl FnOnce(Facts, &mut Memory, &Arc<GroupsSnapshot>) -> T + Send + 'static,
    ) -> Result<T> {
        let mut inputs = self.inputs.clone().lock_owned().await;
        let version = Some(*self.service.watch_changes().borrow());
        if inputs.version != version {
            inputs.records = self.service.groups_snapshot().await?.into();
            inputs.version = version;
        }
        let service = self.service.clone();
        let observed = self.observed.clone();
        let run = move || {
            let Inputs { view, records, memory, .. } = &mut *inputs;
            let (zones, cluster) = {
                let seen = observed.read();
                view.take_nodes(&seen.cluster);
                let zones = seen.zones.iter().map(|(name, zone)| (name.clone(), zone.without_machines()));
                (zones.collect::<BTreeMap<_, _>>(), seen.cluster.info.clone())
            };
            let now = clock::now();
            let catalog = &service.catalog();
            work(
                Facts { now, catalog, view, records, zones: &zones, cluster: cluster.as_ref() },
                memory,
                records,
            )
        };
        off_thread(run).await
    }

    /// Runs until dropped.
    pub async fn run(self: Arc<Self>) -> anyhow::Result<()> {
        tokio::select! {
            () = self.wanted.notified() => {}
            () = self.until_needed() => {}
        }
        match self.service.scale_down_waits().await {
            Ok(waits) => self.inputs.lock().await.memory = Memory::recall(waits),
            Err(error) => tracing::error!(%error, "cannot read the scale-down waits, so they start anew"),
        }
        let follow = async {
            loop {
                let mut freezes = self.observed.read().watch_freezes();
                // After a freeze, the pods that it knows are void.
                let failure = tokio::select! {
                    biased;
                    _ = freezes.changed() => None,
                    Err(why) = self.follow() => Some(why),
                };
                self.lose_sight().await;
                let Some(why) = failure else { continue };
                if !matches!(self.state.send_replace(State::Down(why.clone())), State::Down(before) if before == why)
                {
                    self.note_halt(&why).await;
                }
                sleep(RECONNECT_PAUSE).await;
            }
        };
        tokio::select! {
            biased;
            never = follow => never,
            () = self.tell_pods() => Ok(()),
            () = self.record_waits() => Ok(()),
        }
    }

    async fn record_waits(&self) {
        let mut states = self.state.subscribe();
        let mut had_waits = true;
        loop {
            let (waits, shortest) = {
                let inputs = self.inputs.lock().await;
                let ours = inputs
                    .records
                    .groups
                    .iter()
                    .filter(|(it, _)| it.definition.scaled_by == ScaledBy::PendingPods);
                (
                    inputs.memory.waits(inputs.seen_at),
                    ours.map(|(it, _)| it.definition.scale_down.after).min(),
                )
            };
            let has_waits = !waits.is_empty();
            if (std::mem::replace(&mut had_waits, has_waits) || has_waits)
                && let Err(error) = self.service.note_scale_down_waits(&waits).await
            {
                tracing::error!(%error, "cannot record the scale-down waits");
            }
            if has_waits {
                sleep(record_interval(shortest.unwrap_or_default())).await;
            } else {
                _ = states.changed().await;
            }
        }
    }

    async fn until_needed(&self) {
        let mut changes = self.service.watch_changes();
        while self.service.catalog().autoscale.provision.is_none() {
            match self.service.has_pending_pods_group().await {
                Ok(true) => return,
                Ok(false) => {
                    sleep(LOOK_INTERVAL).await;
                    changes.changed().await.ok();
                }
                Err(error) => {
                    tracing::error!(%error, "cannot read the groups; trying again");
                    sleep(RECONNECT_PAUSE).await;
                }
            }
        }
    }

    async fn lose_sight(&self) {
        let mut inputs = self.inputs.lock().await;
        let mut memory = std::mem::take(&mut inputs.memory);
        memory.pause(inputs.seen_at);
        *inputs = Inputs { memory, seen_at: inputs.seen_at, ..Inputs::default() };
    }

    /// An outage of the whole cluster has its own event.
    async fn note_halt(&self, why: &str) {
        let is_ours_alone = self.observed.read().cluster.reach.is_up();
        let event = Event::new(clock::now(), EventReason::AutoscalingHalted, why).warning();
        if is_ours_alone && let Err(error) = self.service.note(&[event]).await {
            tracing::error!(%error, "cannot record an event");
        }
    }

    /// Decides only from full listings, and only while the cluster answers.
    async fn follow(&self) -> std::result::Result<Infallible, String> {
        let mut updates = self.cluster.watch_scheduling().ready_chunks(UPDATES_AT_ONCE);
        let mut listed = HashSet::new();
        let mut said = HashSet::new();
        let mut is_urgent = true;
        let mut is_dirty = true;
        let mut burst = Burst::default();
        let [mut look_at, mut rested_at, mut due] = [Instant::now(); 3];
        loop {
            let mut chunk = tokio::select! {
                biased;
                chunk = updates.next() => Some(chunk),
                () = sleep_until(look_at) => None,
            };
            // All that has come is taken in first, so that no decision is made on a view that lags.
            while let Some(arrived) = chunk {
                let view = &mut self.inputs.lock().await.view;
                for update in arrived.ok_or("the watch has ended")? {
                    let update = update.map_err(|failure| failure.verdict().message)?;
                    listed.extend(update.is_listing().then(|| discriminant(&update)));
                    match &update {
                        Update::Pods(Change::Put(pod)) => {
                            burst.note(view.pod(&pod.name), pod, Instant::now())
                        }
                        Update::Pods(Change::Gone(pod)) => burst.forget(&pod.name),
                        _ => {}
                    }
                    is_urgent |= view.apply(update);
                    is_dirty = true;
                }
                chunk = updates.next().now_or_never();
            }
            let started = Instant::now();
            if is_urgent {
                look_at = look_at.min(rested_at);
            }
            if started < look_at {
                continue;
            }
            look_at = started + LOOK_INTERVAL;
            let (now, reach) = self.observed.update(|view| (view.now(), view.cluster.reach.clone()));
            if let Reach::Down(failure) = reach {
                return Err(failure.message);
            }
            if !(reach.is_up() && listed.len() == Update::COUNT) {
                continue;
            }
            self.inputs.lock().await.seen_at = now;
            if !(is_dirty || started >= due || self.has_news().await) {
                continue;
            }
            if let Some(end) = burst.holds_until(started) {
                look_at = look_at.min(end);
                rested_at = end.min(started + SHORTEST_REST);
                continue;
            }
            let decision = self
                .with_facts(|facts, memory, _| decide(facts, memory))
                .await
                .map_err(|error| error.to_string())?;
            let took = started.elapsed();
            let ended = Instant::now();
            let wait = decision
                .wake_at
                .map(|at| at.duration_since(clock::now()).try_into().unwrap_or(Duration::ZERO));
            let patience = if self.act(decision, &mut said).await { RESYNC } else { RECONNECT_PAUSE };
            metrics::note_decision();
            due = ended + wait.unwrap_or(patience).min(patience);
            rested_at = ended + took.max(SHORTEST_REST);
            look_at = look_at.max(ended + took * IDLE_FACTOR);
            is_urgent = false;
            is_dirty = false;
        }
    }

    async fn has_news(&self) -> bool {
        let inputs = self.inputs.lock().await;
        inputs.version != Some(*self.service.watch_changes().borrow())
            || !inputs.view.has_nodes_of(&self.observed.read().cluster)
    }
}
