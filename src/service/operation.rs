//! Running nodeherd itself: readiness, metrics and backups.

use std::{fs::File, path::Path, time::Duration};

use tokio::{sync::Mutex, time::Instant};

use super::{Error, Paging, Request, Result, Service};
use crate::{
    model::{Caller, ConditionType, Event, EventReason, Role},
    system::clock,
    telemetry::metrics::Gauges,
};

/// Anyone may ask whether nodeherd is ready, so they must not be able to keep its disk busy.
const PROBE_KEPT: Duration = Duration::from_secs(1);

/// When the database was last tried, and why that failed.
pub(super) type LastProbe = Mutex<Option<(Instant, Option<String>)>>;

impl Service {
    /// Succeeds if a change can be recorded and the cluster answers. One zone's outage leaves the others at work.
    pub async fn check_ready(&self) -> Result<()> {
        if let Some(why) = self.database_fault().await {
            return Err(Error::DatabaseUnavailable(why));
        }
        let verdict = self.observed.read().cluster.reach.verdict();
        verdict.is_true().then_some(()).ok_or(Error::ClusterUnavailable(verdict.reason.into()))
    }

    async fn database_fault(&self) -> Option<String> {
        let mut last = self.last_probe.lock().await;
        if last.as_ref().is_none_or(|(at, _)| at.elapsed() > PROBE_KEPT) {
            let probe = async {
                let mut tx = self.store.write().await?;
                tx.probe(clock::now()).await?;
                tx.commit().await
            };
            let fault = probe.await.err().map(|error| error.to_string());
            *last = Some((Instant::now(), fault));
        }
        last.as_ref().and_then(|(_, fault)| fault.clone())
    }

    pub async fn gauges(&self) -> Result<Gauges> {
        let mut gauges = Gauges::default();
        gauges.set("leader", [], true);
        gauges.set("database_writable", [], self.database_fault().await.is_none());
        gauges.set("cluster_reachable", [], self.observed.read().cluster.reach.is_up());
        let is_failing =
            self.observed.read().cluster.conditions.of(ConditionType::NotificationsDelivered).is_some();
        gauges.set("notifications_failing", [], is_failing);
        for zone in self.zones(&Paging::first(u32::MAX)).await?.items {
            let labels = [("zone", zone.name.as_str())];
            gauges.set("zone_reachable", labels, self.zone_answers(&zone.name));
            gauges.set("zone_orphans", labels, zone.orphans.len() as u32);
            gauges.set("zone_foreign_machines", labels, zone.foreign.len() as u32);
        }
        let mut tx = self.store.read().await?;
        gauges.set(
            "repair_paused",
            [],
            self.catalog().policy.repair_pause(tx.fleet().await?.health).is_some(),
        );
        gauges.set("sweep_paused", [], tx.is_sweep_paused().await?);
        for group in tx.all_groups().await? {
            let name = ("group", group.name().as_str());
            gauges.set("group_target", [name], group.target);
            gauges.set("group_ready", [name], group.ready);
            gauges.set("group_min_size", [name], group.min_size());
            gauges.set("group_max_size", [name], group.definition.max_size);
            gauges.set("group_paused", [name], group.paused);
            gauges.set("group_failing", [name], group.is_failing());
            gauges.set("group_blocked_pods", [name], group.blocked_pods);
            for count in tx.headcounts(group.name()).await? {
                gauges.set(
                    "vms",
                    [name, ("zone", count.zone.as_str()), ("phase", &count.phase.to_string())],
                    count.vms,
                );
            }
        }
        for (group, zone, held) in tx.holdings().await? {
            let labels = [("group", group.as_str()), ("zone", zone.as_str())];
            gauges.set("group_held_cpus", labels, held.cpus.cast_signed());
            gauges.set("group_held_memory_bytes", labels, held.memory.0.cast_signed());
        }
        for count in tx.trouble_counts(clock::now()).await? {
            gauges.set(
                "troubled_vms",
                [("group", count.group.as_str()), ("reason", &count.trouble)],
                count.live,
            );
        }
        Ok(gauges)
    }

    /// For an event that goes with no change. If it cannot be stored, it is still logged.
    pub(crate) async fn record(&self, event: &Event) {
        let recorded = async {
            let mut tx = self.store.write().await?;
            tx.add_events(std::slice::from_ref(event)).await?;
            tx.commit().await
        };
        if let Err(error) = recorded.await {
            tracing::error!(%error, "cannot record {}: {}", event.reason, event.message);
        }
    }

    /// Gives a file that has no name, made in `folder`, and its size.
    pub async fn back_up(&self, caller: &Caller, folder: &Path) -> Result<(File, u64)> {
        if !caller.is(Role::Admin) {
            return Err(Error::needs(Role::Admin, "a backup"));
        }
        let file = self.store.unnamed_backup(folder).await?;
        let size = file.metadata().map_err(|error| Error::Internal(error.to_string()))?.len();
        Ok((file, size))
    }

    pub async fn resume_sweep(&self, request: &Request) -> Result<()> {
        // That check would undo a resume that came before it.
        self.observed.counter_checked().await;
        self.change(request, Role::Admin, async |change| {
            if change.tx.is_sweep_paused().await? {
                change.tx.set_sweep_paused(false).await?;
                change.record(
                    change.event(
                        EventReason::SweepResumed,
                        "marked machines without a record are deleted again",
                    ),
                );
            }
            Ok(())
        })
        .await
    }
}
