//! When the machine of a bake or a trial must be one that a killed command has left.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::{ClusterState, Disks, Errand, InstallationId, Orphan, Storage, Timeouts, VmName};

/// A trial takes the longest. It launches and joins, stops and starts, and is removed, and it fails at any deadline.
fn longest_errand(timeouts: &Timeouts) -> Duration {
    let joining = timeouts.launch + timeouts.boot + timeouts.join + timeouts.node_ready;
    let stopping = timeouts.stalled + timeouts.shutdown;
    let starting = timeouts.launch + timeouts.node_ready;
    let removal = timeouts.stalled + timeouts.shutdown;
    joining + stopping + starting + removal
}

/// An errand's node is tainted and has no data disk in use, so only what names it counts.
pub(crate) fn leftover_has_data(name: &VmName, cluster: &ClusterState, storage: &Storage) -> bool {
    let disks = Disks { has_served: false, ..Disks::of_node(name) };
    !super::sweep::data_only_on(disks, cluster, storage).is_empty()
}

/// Gives a deadline to each foreign machine that an errand of `service` has launched, and names those that are due.
///
/// No provider tells a machine's age, so it counts from the first listing that showed the machine.
pub(crate) fn sweep_leftovers(
    foreign: &mut [Orphan],
    service: &InstallationId,
    cluster: &ClusterState,
    timeouts: &Timeouts,
    is_paused: bool,
    now: Timestamp,
) -> Vec<VmName> {
    let mut due = Vec::new();
    for machine in foreign.iter_mut().filter(|machine| Errand::of(&machine.name, service).is_some()) {
        let has_data = leftover_has_data(&machine.name, cluster, &cluster.contents.storage);
        let deadline = machine.since + longest_errand(timeouts) + timeouts.orphan_grace;
        machine.deadline = (!is_paused && !has_data).then_some(deadline);
        if cluster.reach.is_up() && machine.deadline.is_some_and(|deadline| now >= deadline) {
            due.push(machine.name.clone());
        }
    }
    due
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Reach;

    fn is_due(minutes: u64, reach: Reach, is_paused: bool) -> bool {
        let service = InstallationId::generate(1);
        let name = VmName::generate(&Errand::Trial.group().into(), &Errand::Trial.installation(&service), 1);
        let since = Timestamp::UNIX_EPOCH;
        let mut foreign = [Orphan {
            name,
            since,
            deadline: None,
            has_node: true,
            has_joined: true,
            kept_for: None,
            is_forced: false,
            address: None,
        }];
        let cluster = ClusterState { reach, ..ClusterState::default() };
        let now = since + Duration::from_mins(minutes);
        !sweep_leftovers(&mut foreign, &service, &cluster, &Timeouts::default(), is_paused, now).is_empty()
    }

    #[test]
    fn a_leftover_goes_after_the_time_that_the_manual_gives() {
        assert!(!is_due(106, Reach::Up, false));
        assert!(is_due(107, Reach::Up, false));
    }

    #[test]
    fn a_leftover_stays_while_the_sweep_is_off_or_the_cluster_is_out_of_sight() {
        assert!(!is_due(107, Reach::Up, true));
        assert!(!is_due(107, Reach::Unknown, false));
    }
}
