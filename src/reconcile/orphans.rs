//! Keeps a record of the marked machines that no VM accounts for, and deletes those whose time is up.

use std::collections::{BTreeSet, HashMap, HashSet};

use tokio::sync::watch;

use super::{
    Reconciler,
    calls::{CLUSTER_CALL_LIMIT, on_cluster},
};
use crate::{
    model::{
        Errand, Event, EventReason, Failure, Machine, Reach, Vm, VmName, ZoneName, ZoneRecord, ZoneState,
    },
    plan::{self, Past},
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
        // Just after a start, each would be reported as a machine without a Node.
        if self.observed.read().cluster.reach == Reach::Unknown
            && !(unclaimed.is_empty() && foreign.is_empty())
        {
            return Ok(Vec::new());
        }
        let stored = tx.zone(name).await?;
        let is_paused = tx.is_sweep_paused().await?;
        let mut pasts = HashMap::new();
        for (orphan, _) in &unclaimed {
            pasts.insert(orphan.clone(), self.past_of(&mut tx, orphan).await?);
        }
        drop(tx);
        let grace = self.catalog.timeouts.orphan_grace;
        let now = self.observed.update(View::now);
        // The clock may have gone back.
        let mut record =
            ZoneRecord { deadlines_moved_at: stored.deadlines_moved_at.min(Some(now)), ..stored.clone() };
        let (sweep, (foreign, found), knows_nodes) = {
            let cluster = &self.observed.read().cluster;
            plan::postpone_orphans(&mut record, cluster, now + grace);
            let past_of = |orphan: &VmName| pasts[orphan];
            let mut sweep = plan::sweep(&record.orphans, unclaimed, past_of, cluster, grace, is_paused, now);
            let id = &self.bootstrap.installation().id;
            let (mut foreign, found) = plan::note_foreign(id, &record.foreign, foreign, cluster, now);
            let timeouts = &self.catalog.timeouts;
            sweep.delete.extend(plan::sweep_leftovers(&mut foreign, id, cluster, timeouts, is_paused, now));
            (sweep, (foreign, found), cluster.reach.is_up())
        };
        record.orphans = sweep.orphans;
        record.foreign = foreign;
        let hosts: Vec<_> = self.observed.read().zones[name].inventory.hosts.keys().cloned().collect();
        record.note_hosts(&hosts);
        let forced = record.orphans.iter().chain(&record.foreign).filter(|machine| machine.is_forced);
        let due: BTreeSet<_> = forced.map(|machine| machine.name.clone()).chain(sweep.delete).collect();
        let has_changed = record != stored;
        if has_changed {
            let mut tx = self.store.write().await?;
            let mut latest = tx.zone(name).await?;
            // An admin has adopted or deleted one meanwhile. The next listing starts from that.
            if latest.orphans != stored.orphans || latest.foreign != stored.foreign {
                return Ok(Vec::new());
            }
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
        Ok(Vec::from_iter(due))
    }

    async fn past_of(&self, tx: &mut store::Tx, orphan: &VmName) -> store::Result<Past> {
        let any_has_data_disks = || self.catalog.machine_types.values().any(|it| !it.data_disks.is_empty());
        let record = tx.vm(orphan).await?;
        let launched = record.as_ref().filter(|vm| vm.build.is_some());
        Ok(Past {
            may_have_joined: record.as_ref().is_none_or(|vm| vm.joined),
            may_have_data_disks: launched.map_or_else(any_has_data_disks, Vm::has_data_disks),
        })
    }

    /// Whether a machine is as unused as the watches say, and still has no record.
    async fn is_abandoned(&self, zone: &ZoneName, name: &VmName) -> Result<bool, Failure> {
        let mut tx = self.store.read().await?;
        let record = tx.zone(zone).await?;
        let past = self.past_of(&mut tx, name).await?;
        let is_paused = tx.is_sweep_paused().await?;
        drop(tx);
        let Some(machine) = record.orphans.iter().chain(&record.foreign).find(|it| it.name == *name) else {
            return Ok(false);
        };
        let storage = self.cluster.read_storage().await?;
        self.check_owners(name).await?;
        let has_node = self.cluster.read_node(name).await?.is_some();
        let has_data =
            !plan::data_of_orphan(machine, past, &self.observed.read().cluster, &storage).is_empty();
        Ok(!has_node && (machine.is_forced || !(has_data || is_paused)))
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
        let mut ours = Vec::new();
        let mut foreign = Vec::new();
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
                    let message = format!("deleted machine {orphan}, which had no record");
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
            let is_of_errand = Errand::of(orphan, &self.bootstrap.installation().id).is_some();
            if is_of_errand && self.delete_leftover(zone, orphan).await? {
                return Ok(true);
            }
            let is_abandoned = on_cluster(CLUSTER_CALL_LIMIT, self.is_abandoned(zone, orphan)).await?;
            if is_abandoned {
                // Another installation's machine comes this far only by an admin's force.
                self.zones[zone].provider.adopt(orphan);
                self.zones[zone].provider.delete(orphan).await?;
            }
            Ok::<_, Failure>(is_abandoned)
        };
        let warn =
            |failure: &Failure| tracing::warn!(%zone, %orphan, %failure, "cannot delete an orphan yet");
        self.store.while_leading(std::pin::pin!(deletion)).await.inspect_err(warn).unwrap_or(false)
    }
}
