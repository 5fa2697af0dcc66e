//! Keeps the time during which nodeherd could not see out of every deadline.

use crate::model::*;

pub(super) fn skip_blind_time(group: &mut Group, vms: &mut [Vm], cluster: &ClusterState) {
    let (blind, moved_at) = (&cluster.blind, group.deadlines_moved_at.unwrap_or_default());
    if blind.last_end() <= moved_at {
        return;
    }
    let mut has_moved = false;
    let mut skip = |start: jiff::Timestamp| {
        let time = blind.after(start.max(moved_at));
        has_moved |= time.is_positive();
        time
    };
    for vm in vms {
        if let Some(wait) = vm.wait.as_mut().filter(|wait| !wait.overdue && !follows_the_clock(wait.reason)) {
            wait.deadline += skip(wait.since);
        }
        for since in vm.finishing_since.iter_mut().chain(vm.reclaim.iter_mut().map(|it| &mut it.since)) {
            *since += skip(*since);
        }
    }
    if has_moved {
        group.deadlines_moved_at = Some(blind.last_end());
    }
}

/// Waits whose end is no verdict on what nodeherd has seen.
fn follows_the_clock(reason: WaitReason) -> bool {
    matches!(reason, WaitReason::BackingOff | WaitReason::FailureOnShow | WaitReason::KeptForDebugging)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_freeze_moves_a_drains_deadline_once() {
        let at = |second| jiff::Timestamp::from_second(second).unwrap();
        let (mut group, mut cluster) = (Group::new(Definition::default(), at(0)), ClusterState::default());
        let mut vms =
            [Vm { finishing_since: Some(at(10)), ..Vm::requested("a".into(), &group.definition, at(0)) }];
        cluster.blind.begin(at(20));
        cluster.blind.end(at(80));
        for _ in 0..2 {
            skip_blind_time(&mut group, &mut vms, &cluster);
            assert_eq!(vms[0].finishing_since, Some(at(70)));
        }
    }
}
