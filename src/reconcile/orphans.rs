//! Keeps a record of the marked machines that no VM accounts for, and deletes those whose time is up.

use std::collections::HashSet;

use tokio::sync::watch;

use super::{
    Reconciler,
    calls::{CLUSTER_CALL_LIMIT, on_cluster},
};
use crate::{
    model::{Errand, Event, EventReason, Failure, Machine, VmName, ZoneName, ZoneRecord, ZoneState},
    plan,
    reconcile::{observed::View, wake::Wake},
    store,
    system::clock,
};

type Machines = Vec<(VmName, Machine)>;

impl Reconciler {
    /// Gives the orphans whose time is up.
    pub(super) async fn sweep(&self, name: &ZoneName) -> store::Result<Vec<VmName>> {
        let mut tx = self.store.read().await?;
        let (unclaimed, foreign) = self.unclaimed_machines(&mut tx, name).await?;
        let (stored, is_paused) = (tx.zone(name).await?, tx.is_sweep_paused().await?);
        drop(tx);
        let (grace, now) = (self.catalog.timeouts.orphan_grace, self.observed.update(View::now));
        // The clock may have gone back.
        let mut record =
            ZoneRecord { deadlines_moved_at: stored.deadlines_moved_at.min(Some(now)), ..stored.clone() };
        let (sweep, (foreign, found), knows_nodes) = {
            let cluster = &self.observed.read().cluster;
            plan::postpone_orphans(&mut record, cluster, now + grace);
            let mut sweep = plan::sweep(&record.orphans, unclaimed, cluster, grace, is_paused, now);
            let id = &self.bootstrap.installation().id;
            let (mut foreign, found) = plan::note_foreign(id, &record.foreign, foreign, cluster, now);
            let timeouts = &self.catalog.timeouts;
            sweep.delete.extend(plan::sweep_leftovers(&mut foreign, id, cluster, timeouts, is_paused, now));
            (sweep, (foreign, found), cluster.reach.is_up())
        };
        (record.orphans, record.foreign) = (sweep.orphans, foreign);
        let hosts: Vec<_> = self.observed.read().zones[name].inventory.hosts.keys().cloned().collect();
        record.note_hosts(&hosts);
        let has_changed = record != stored;
        if has_changed {
            let mut tx = self.store.write().await?;
            let mut latest = tx.zone(name).await?;
            latest.note_hosts(&hosts);
            let ZoneRecord { place, mode, hosts, .. } = latest;
            tx.save_zone(name, &ZoneRecord { place, mode, hosts, ..record }).await?;
            let events = sweep.events.into_iter().chain(found).map(|event| event.on_zone(name));
            tx.add_events(&events.collect::<Vec<_>>()).await?;
            tx.commit().await?;
        }
        let end_wait =
            |view: &mut View| std::mem::take(&mut view.zones.entry(name.clone()).or_default().awaits_sweep);
        // A VM may be waiting for this, or for an orphan's address.
        if knows_nodes && self.observed.update(end_wait) {
            self.waker.wake(Wake::All);
        } else if has_changed {
            self.waker.note_room();
        }
        Ok(sweep.delete)
    }

    /// Ours, and those of other installations. `tx` began after the listing: a record is older than its machine.
    async fn unclaimed_machines(
        &self,
        tx: &mut store::Tx,
        zone: &ZoneName,
    ) -> store::Result<(Machines, Machines)> {
        let holders = tx.machine_holders().await?;
        let (machines, listed_at) = {
            let ZoneState { inventory, listed_at, .. } = &self.observed.read().zones[zone];
            let all = inventory.machines.iter().chain(&inventory.foreign);
            let unheld = all.filter(|(vm, _)| !holders.contains(vm));
            (unheld.map(|(vm, machine)| (vm.clone(), machine.clone())).collect::<Vec<_>>(), *listed_at)
        };
        let (mut ours, mut foreign) = (Vec::new(), Vec::new());
        for (name, machine) in machines {
            let record = tx.vm(&name).await?;
            // One that was deleted while the listing ran is no orphan; the next listing tells.
            if record.as_ref().is_none_or(|vm| vm.released_at < Some(listed_at)) {
                let address = machine.address.or(record.and_then(|vm| vm.address));
                let is_ours = name.group_in(&self.bootstrap.installation().id).is_some();
                if is_ours { &mut ours } else { &mut foreign }.push((name, Machine { address, ..machine }));
            }
        }
        Ok((ours, foreign))
    }

    /// Tries each orphan of the latest sweep once, for as long as the sweeps go on naming it.
    pub(super) async fn delete_orphans(&self, zone: &ZoneName, mut due: watch::Receiver<Vec<VmName>>) {
        let mut deleted = HashSet::new();
        while due.changed().await.is_ok() {
            let orphans = due.borrow_and_update().clone();
            deleted.retain(|name| orphans.contains(name));
            for orphan in orphans {
                let is_due = due.borrow().contains(&orphan);
                // A listing that began before the delete still shows the machine.
                if is_due && self.delete_orphan(zone, &orphan).await && deleted.insert(orphan.clone()) {
                    let message = format!("deleted machine {orphan}, which had our mark but no record");
                    self.note([Event::new(clock::now(), EventReason::OrphanDeleted, message)
                        .on_zone(zone)
                        .warning()])
                        .await;
                }
            }
        }
    }

    /// Tells whether it was deleted.
    #[tracing::instrument(name = "call", skip_all, fields(vm = %orphan, %zone, action = "DeleteOrphan"))]
    async fn delete_orphan(&self, zone: &ZoneName, orphan: &VmName) -> bool {
        let deletion = async {
            if Errand::of(orphan, &self.bootstrap.installation().id).is_some() {
                return self.delete_leftover(zone, orphan).await;
            }
            let is_abandoned = on_cluster(CLUSTER_CALL_LIMIT, self.is_abandoned(orphan)).await?;
            if is_abandoned {
                self.zones[zone].provider.delete(orphan).await?;
            }
            Ok::<_, Failure>(is_abandoned)
        };
        let warn =
            |failure: &Failure| tracing::warn!(%zone, %orphan, %failure, "cannot delete an orphan yet");
        self.store.while_leading(std::pin::pin!(deletion)).await.inspect_err(warn).unwrap_or(false)
    }
}
