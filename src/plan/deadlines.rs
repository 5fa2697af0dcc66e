//! Keeps the time during which nodeherd could not see out of every deadline.

use jiff::Timestamp;

use super::World;
use crate::model::{ClusterState, Group, PausedWait, Vm, Wait, WaitReason, ZoneRecord};

pub(super) fn skip_blind_time(group: &mut Group, vms: &mut [Vm], cluster: &ClusterState, now: Timestamp) {
    // Once the clock has gone back, new blind time would look as if it had been counted.
    group.deadlines_moved_at = group.deadlines_moved_at.min(Some(now));
    let (blind, moved_at) = (&cluster.blind, group.deadlines_moved_at.unwrap_or_default());
    if blind.last_end() <= moved_at {
        return;
    }
    // A paused wait gets this time back when it resumes.
    let mut has_moved = vms.iter().any(|vm| vm.paused_wait.is_some());
    let mut skip = |start: Timestamp| {
        let time = blind.after(start.max(moved_at));
        has_moved |= time.is_positive();
        time
    };
    for vm in vms {
        if let Some(wait) = vm.wait.as_mut().filter(|wait| !wait.overdue && !follows_the_clock(wait.reason)) {
            wait.deadline += skip(wait.since);
        }
        vm.postpone_departure(&mut skip);
    }
    if has_moved {
        group.deadlines_moved_at = Some(blind.last_end());
    }
}

/// Sets the VM's wait aside, for one on the cluster or its zone to take its place.
pub(super) fn pause(vm: &mut Vm, world: &World) {
    let is_outage = |reason| matches!(reason, WaitReason::ClusterUnreachable | WaitReason::ZoneUnreachable);
    if let Some(wait) = vm.wait.take_if(|wait| !is_outage(wait.reason) && !follows_the_clock(wait.reason)) {
        let at = world.cluster.blind.since().unwrap_or(world.now).max(wait.since).min(world.now);
        vm.paused_wait = Some(PausedWait { wait, at }.into());
    }
}

pub(super) fn resume(vm: &mut Vm, world: &World) {
    let Some(paused) = vm.paused_wait.take() else { return };
    let is_over = match vm.wait.as_ref().map(|wait| wait.reason) {
        Some(WaitReason::ClusterUnreachable) => world.cluster.reach.is_up(),
        Some(WaitReason::ZoneUnreachable) => world.zones.get(&vm.zone).is_some_and(|zone| zone.reach.is_up()),
        // The VM has moved on to something else.
        _ => return,
    };
    if !is_over {
        vm.paused_wait = Some(paused);
    } else if paused.wait.since >= vm.phase_since {
        let deadline = paused.wait.deadline + world.now.duration_since(paused.at).max(Default::default());
        vm.wait = Some(Wait { deadline, ..paused.wait });
    }
}

/// No orphan gets more time than it would if it were found anew, which is until `latest`.
pub(crate) fn postpone_orphans(zone: &mut ZoneRecord, cluster: &ClusterState, latest: Timestamp) {
    let moved_at = zone.deadlines_moved_at.unwrap_or_default();
    for orphan in &mut zone.orphans {
        let lost = cluster.blind.after(orphan.since.max(moved_at));
        if let Some(deadline) = orphan.deadline.as_mut().filter(|_| lost.is_positive()) {
            *deadline = latest.min(*deadline + lost);
            zone.deadlines_moved_at = Some(cluster.blind.last_end());
        }
    }
}

/// Waits whose end is no verdict on what nodeherd has seen.
fn follows_the_clock(reason: WaitReason) -> bool {
    matches!(reason, WaitReason::BackingOff | WaitReason::FailureOnShow | WaitReason::KeptForDebugging)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Cause, Definition, Orphan};

    fn finishing_since(group: &Group, time: Timestamp) -> Vm {
        let mut vm = Vm::requested("a".into(), &group.definition, time);
        vm.propose(Cause::Edited, true);
        vm.follow_proposals(time);
        vm.let_pods_finish(time);
        vm
    }

    #[test]
    fn a_freeze_moves_a_drains_deadline_once() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let (mut group, mut cluster) = (Group::new(Definition::default(), at(0)), ClusterState::default());
        let mut vms = [finishing_since(&group, at(10))];
        cluster.blind.begin(at(20));
        cluster.blind.end(at(80));
        for _ in 0..2 {
            skip_blind_time(&mut group, &mut vms, &cluster, at(80));
            assert_eq!(vms[0].departure().unwrap().waiting_since, Some(at(70)));
        }
    }

    #[test]
    fn a_freeze_counts_after_the_clock_has_gone_back() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let (mut group, mut cluster) = (Group::new(Definition::default(), at(0)), ClusterState::default());
        group.deadlines_moved_at = Some(at(400));
        let mut vms = [finishing_since(&group, at(10))];
        skip_blind_time(&mut group, &mut vms, &cluster, at(10));
        cluster.blind.begin(at(20));
        cluster.blind.end(at(80));
        skip_blind_time(&mut group, &mut vms, &cluster, at(80));
        assert_eq!(vms[0].departure().unwrap().waiting_since, Some(at(70)));
    }

    #[test]
    fn an_outage_pauses_an_orphans_grace() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let orphan = Orphan {
            name: "a".into(),
            since: at(0),
            deadline: Some(at(300)),
            has_node: false,
            has_joined: false,
            kept_for: None,
            is_forced: false,
            address: None,
        };
        let (mut zone, mut cluster) =
            (ZoneRecord { orphans: vec![orphan], ..Default::default() }, ClusterState::default());
        cluster.blind.begin(at(200));
        cluster.blind.end(at(210));
        for _ in 0..2 {
            postpone_orphans(&mut zone, &cluster, at(510));
            assert_eq!(zone.orphans[0].deadline, Some(at(310)));
        }
    }
}
