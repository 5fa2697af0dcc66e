//! What to do about machines of ours that no VM record accounts for.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::*;

#[derive(Debug, Default, PartialEq)]
pub struct Sweep {
    pub orphans: Vec<Orphan>,
    pub delete: Vec<VmName>,
    pub events: Vec<Event>,
}

/// `unclaimed` are the machines of a good listing for which no record in any zone holds a machine.
pub fn sweep(
    known: &[Orphan],
    unclaimed: Vec<(VmName, Machine)>,
    cluster: &ClusterState,
    grace: Duration,
    is_paused: bool,
    now: Timestamp,
) -> Sweep {
    let mut sweep = Sweep::default();
    for (name, machine) in unclaimed {
        let earlier = known.iter().find(|orphan| orphan.name == name);
        let mut orphan = earlier.cloned().unwrap_or(Orphan {
            name,
            since: now,
            deadline: None,
            has_node: false,
            address: None,
        });
        let node = cluster.nodes.get(&orphan.name);
        orphan.address = node.and_then(|node| node.address).or(machine.address).or(orphan.address);
        if cluster.reach.is_up() {
            orphan.has_node = node.is_some();
            orphan.deadline =
                (!orphan.has_node && !is_paused).then(|| orphan.deadline.unwrap_or(now + grace));
            if orphan.deadline.is_some_and(|deadline| now >= deadline) {
                sweep.delete.push(orphan.name.clone());
            }
        }
        if earlier.is_none_or(|earlier| earlier.has_node != orphan.has_node) {
            let fate = match orphan.has_node {
                true => {
                    "it has a Node, so it is left alone; drain and delete the Node to let it go".to_owned()
                }
                false if is_paused => "it is left alone until the sweep is resumed".into(),
                false => format!("it will be deleted in {}", humantime::format_duration(grace)),
            };
            let message = format!("machine {} has our mark but no record; {fate}", orphan.name);
            sweep.events.push(Event::new(now, "OrphanFound", message).warning());
        }
        sweep.orphans.push(orphan);
    }
    sweep
}
