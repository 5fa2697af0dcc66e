//! The loop of one group: load, plan, commit, then start the calls.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    mem::take,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::watch,
    task::{JoinError, JoinSet},
    time::Instant,
};

use super::{Current, Reconciler, awaited::Awaited};
use crate::{
    model::{Event, EventReason, Group, GroupName, Phase, Vm, VmName, WaitReason, ZoneName},
    plan::{self, Outcome, Plan, Reply, World},
    reconcile::{
        observed::{FROZEN_AFTER, View},
        wake::Wake,
    },
    store::{self, WorkingCopy},
    system::clock,
    telemetry::metrics,
};

/// Covers a wake that was lost.
pub(crate) const RESYNC: Duration = Duration::from_secs(60);
const AFTER_STORE_ERROR: Duration = Duration::from_secs(2);
/// A pass goes through all of a group's VMs, so a large group gathers news for this long between two.
const REST_PER_VM: Duration = Duration::from_micros(40);
/// Calls that began together are taken in together, so that their launch slots go on to one group and not to many.
const REST_PER_CALL: Duration = Duration::from_millis(2);
const LARGE_GROUP: usize = 256;
const TIMER_STEP: Duration = Duration::from_millis(1);

/// A pass that has been committed.
struct Committed {
    group: Group,
    copy: WorkingCopy,
    plan: Plan,
}

impl Reconciler {
    /// Ends when the group is gone, and hands its alarm back.
    pub(super) async fn keep_group(
        current: Current,
        name: GroupName,
        mut woken: watch::Receiver<()>,
        mut waiting: watch::Receiver<()>,
    ) -> Result<(GroupName, watch::Receiver<()>), JoinError> {
        let mut calls: JoinSet<Outcome> = JoinSet::new();
        let mut busy = HashSet::new();
        let mut outcomes: Vec<Outcome> = Vec::new();
        let mut room = current.borrow().waker.watch_room();
        let mut in_line = BTreeSet::new();
        let mut copy = WorkingCopy::default();
        loop {
            [&mut woken, &mut waiting, &mut room].into_iter().for_each(watch::Receiver::mark_unchanged);
            while let Some(outcome) = calls.try_join_next() {
                outcomes.push(outcome?);
            }
            outcomes.iter().for_each(|outcome| _ = busy.remove(&outcome.vm));

            let store = current.borrow().store.clone();
            // A reload comes only between two writing transactions.
            let tx = store.write().await;
            let this = current.borrow().clone();
            let (pause, rest, awaited) =
                match async { this.pass(tx?, &name, take(&mut copy), &outcomes, &busy).await }.await {
                    Ok(None) => {
                        metrics::forget_group(&name);
                        this.offer_slots(&in_line);
                        return Ok((name, woken));
                    }
                    Ok(Some(committed)) => {
                        outcomes.clear();
                        let until = committed.plan.wake_at.map(|at| at.duration_since(clock::now()));
                        let pause = until
                            .map_or(RESYNC, |until| until.try_into().unwrap_or(Duration::ZERO).min(RESYNC));
                        let awaited = Awaited::after(&committed.plan, &committed.copy.vms);
                        let rest = REST_PER_VM * committed.copy.vms.len() as u32;
                        let used = this.start_calls(committed, &mut calls, &mut busy);
                        metrics::note_pass(&name);
                        // An idle group would only double its memory.
                        if !calls.is_empty() {
                            copy = used;
                        }
                        let rest = rest.max(REST_PER_CALL * calls.len().min(100) as u32);
                        (pause, rest, awaited)
                    }
                    Err(error) => {
                        tracing::error!(group = %name, %error, "cannot record a pass, so nothing is done");
                        (AFTER_STORE_ERROR, Duration::ZERO, Awaited::default())
                    }
                };
            let rested_at = Instant::now() + rest;
            // It may have left slots over, so whoever leaves a line wakes the next in it.
            this.offer_slots(in_line.difference(&awaited.slots));
            in_line = awaited.slots;
            let zones = in_line.iter().filter_map(|zone| this.zones.get(zone));
            let mut slots: FuturesUnordered<_> = zones.map(|zone| zone.free_slot.notified()).collect();
            tokio::select! {
                // Each branch leads to a pass, so none can starve, and a fixed order lets a simulation be replayed.
                biased;
                Ok(()) = woken.changed() => {}
                Ok(()) = waiting.changed(), if awaited.news => {}
                Ok(()) = room.changed(), if awaited.room => {}
                Some(()) = slots.next() => {}
                Some(outcome) = calls.join_next() => outcomes.push(outcome?),
                () = tokio::time::sleep(pause) => {}
            }
            // Unless every call has answered, more news is likely to follow.
            while rested_at > Instant::now() + TIMER_STEP && (outcomes.is_empty() || !calls.is_empty()) {
                tokio::select! {
                    biased;
                    Some(outcome) = calls.join_next() => outcomes.push(outcome?),
                    () = tokio::time::sleep_until(rested_at) => {}
                }
            }
        }
    }

    fn offer_slots<'a>(&self, zones: impl IntoIterator<Item = &'a ZoneName>) {
        zones
            .into_iter()
            .filter_map(|zone| self.zones.get(zone))
            .for_each(|zone| zone.free_slot.notify_one());
    }

    /// Reads, plans and writes in one transaction, so no caller's change can slip in between.
    #[tracing::instrument(level = "debug", skip_all, fields(group = %name, replies = outcomes.len()))]
    async fn pass(
        &self,
        mut tx: store::Tx,
        name: &GroupName,
        mut copy: WorkingCopy,
        outcomes: &[Outcome],
        busy: &HashSet<VmName>,
    ) -> store::Result<Option<Committed>> {
        let Some(stored_group) = tx.group(name).await? else { return Ok(None) };
        let stored_vms = tx.live_vms(name).await?;
        // Counting who else waits grows with the whole fleet. A warm pool must know, and a large group saves passes by it.
        let has_pool =
            stored_group.definition.largest_warm_pool() > 0 || stored_vms.iter().any(|vm| vm.is_of_pool());
        let fleet = if has_pool || stored_vms.iter().len() > LARGE_GROUP {
            tx.fleet().await?
        } else {
            tx.fleet_without_queues().await?
        };

        copy.refresh(&stored_vms);
        let mut group = stored_group.clone();
        let vms = &mut copy.vms;
        let now = self.observed.update(View::now);
        let mut plan = {
            let view = self.observed.read();
            let world =
                World { now, catalog: &self.catalog, cluster: &view.cluster, zones: &view.zones, busy };
            let mut new_name =
                || VmName::generate(name, &self.bootstrap.installation().id, crate::system::entropy::draw());
            plan::plan_group(&world, fleet, &mut group, vms, outcomes, &mut new_name)
        };

        // The next group's pass must know of them, and it can begin as soon as this one commits.
        let has_new_leavers =
            self.observed.update(|view| view.cluster.note_leaving(name, group.leaving_together(vms)));
        tx.save_vms(stored_vms.iter(), vms).await?;
        for outcome in outcomes {
            if let Ok(Reply::Log(report)) = &outcome.result {
                tx.save_log(&outcome.vm, &report.log).await?;
            }
        }
        let is_gone = group.deleting && vms.iter().all(|vm| vm.phase() == Phase::Deleted);
        if is_gone {
            tx.delete_group(name).await?;
            plan.events.push(
                Event::new(now, EventReason::GroupDeleted, "the group and all of its VMs are gone")
                    .on_group(name),
            );
        } else if group != stored_group {
            tx.save_group_over(Some(&stored_group), &group).await?;
        }
        tx.add_events(&plan.events).await?;
        for key in &plan.wanted_images {
            tx.edit_images(|ledger| {
                _ = ledger.entry(key.clone()).or_default().download.get_or_insert_default()
            })
            .await?;
        }
        if vms.iter().any(|vm| vm.wait.as_ref().is_some_and(|wait| !wait.overdue)) && self.is_sight_due(now) {
            tx.save_last_sight(now).await?;
        }
        tx.commit().await?;
        // Nobody is woken before the commit, because the database's speed would then decide how many passes follow.
        if has_new_leavers {
            self.waker.wake(Wake::Waiting);
        }
        self.observed.update(|view| {
            if view.cluster.remember_data_disks(vms) {
                view.data_news.send_replace(());
            }
        });
        stored_vms.iter().zip(&*vms).for_each(|(before, after)| metrics::note_change(before, after));

        tracing::debug!(vms = vms.len(), calls = plan.actions.len(), "pass ends");
        #[cfg(test)]
        crate::sim::faults::rules::check_pass(&self.observed.read(), &group, vms, &plan, busy);
        self.wake_others(&stored_vms, vms);
        let touches_image = |(before, after): (&Vm, &Vm)| {
            let has_launched = before.phase() == Phase::Launching && after.phase() != Phase::Launching;
            after.image_build().is_some() && (has_launched || before.holds_machine != after.holds_machine)
        };
        if is_gone || !plan.wanted_images.is_empty() || stored_vms.iter().zip(&*vms).any(touches_image) {
            self.waker.note_images();
        }
        Ok((!is_gone).then_some(Committed { group, copy, plan }))
    }

    /// Other groups may be waiting for what these VMs have given up.
    fn wake_others(&self, stored: &store::LiveVms, vms: &[Vm]) {
        let shared = |vm: &Vm| {
            (vm.phase() == Phase::Launching, vm.holds_machine, vm.static_address.is_some(), vm.totals())
        };
        let has_given_up = |(before, after): &(&Vm, &Vm)| {
            before.phase() != Phase::Pending && shared(before) != shared(after)
        };
        let zones: BTreeSet<_> =
            stored.iter().zip(vms).filter(has_given_up).map(|(before, _)| &before.zone).collect();
        if !zones.is_empty() {
            self.waker.note_room();
        }
        self.offer_slots(zones);
        let awaits_pools = |vm: &&Vm| {
            vm.wait.as_ref().is_some_and(|wait| {
                matches!(wait.reason, WaitReason::PoolHoldsQuota | WaitReason::PoolHoldsRoom)
            })
        };
        if vms.iter().filter(awaits_pools).count() > stored.iter().filter(awaits_pools).count() {
            self.waker.wake(Wake::All);
        }
    }

    /// The next start takes the time since the last record of sight as blind.
    fn is_sight_due(&self, now: jiff::Timestamp) -> bool {
        self.observed.update(|view| {
            let is_due = view.cluster.reach.is_up()
                && now.duration_since(view.sight_recorded_at).unsigned_abs() > FROZEN_AFTER;
            if is_due {
                view.sight_recorded_at = now;
            }
            is_due
        })
    }

    fn start_calls(
        self: &Arc<Self>,
        committed: Committed,
        calls: &mut JoinSet<Outcome>,
        busy: &mut HashSet<VmName>,
    ) -> WorkingCopy {
        let Committed { group, copy, plan } = committed;
        plan.watched_zones
            .iter()
            .filter_map(|zone| self.zones.get(zone))
            .for_each(|zone| zone.hurry.notify_one());
        let definition = Arc::new(group.definition);
        let mut actions = HashMap::<_, _>::from_iter(plan.actions);
        for vm in &copy.vms {
            let Some(action) = actions.remove(&vm.name) else { continue };
            busy.insert(vm.name.clone());
            let reconciler = self.clone();
            let definition = definition.clone();
            let vm = vm.clone();
            calls.spawn(async move {
                let result =
                    reconciler.store.while_leading(pin!(reconciler.call(&definition, &vm, &action))).await;
                Outcome { vm: vm.name, action, result }
            });
        }
        copy
    }
}
