//! What to do about marked machines that no VM record accounts for.

use std::{collections::HashMap, net::IpAddr, time::Duration};

use jiff::Timestamp;

use crate::model::{
    ClusterState, Errand, Event, EventReason, InstallationId, Inventory, LocalVolume, Machine, Orphan, Power,
    VmName,
};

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
    let known: HashMap<_, _> = known.iter().map(|orphan| (&orphan.name, orphan)).collect();
    for (name, machine) in unclaimed {
        let earlier = known.get(&name).copied();
        let mut orphan = look_at(name, &machine, earlier, cluster, now);
        let hold = cluster.contents.volumes.only_on(&orphan.name, &[], None, &cluster.nodes).pop();
        if cluster.reach.is_up() {
            orphan.deadline = (!orphan.has_node && !is_paused && hold.is_none())
                .then(|| orphan.deadline.unwrap_or(now + grace));
            if orphan.deadline.is_some_and(|deadline| now >= deadline) {
                sweep.delete.push(orphan.name.clone());
            }
        }
        if earlier.is_none_or(|earlier| earlier.has_node != orphan.has_node) {
            let fate = match hold {
                _ if orphan.has_node => {
                    "it has a Node, so it is left alone; adopt it, or drain and delete the Node".to_owned()
                }
                Some(LocalVolume { claim, .. }) => {
                    format!("it is left alone for as long as it has the data of claim {claim}")
                }
                _ if is_paused => "it is left alone until the sweep is resumed".into(),
                _ => format!("it will be deleted in {}", humantime::format_duration(grace)),
            };
            let message = format!("machine {} has our mark but no record; {fate}", orphan.name);
            sweep.events.push(Event::new(now, EventReason::OrphanFound, message).warning());
        }
        sweep.orphans.push(orphan);
    }
    sweep
}

/// The machines of other installations are only reported. Those of the errands of `service` are no news.
pub(crate) fn note_foreign(
    service: &InstallationId,
    known: &[Orphan],
    unclaimed: Vec<(VmName, Machine)>,
    cluster: &ClusterState,
    now: Timestamp,
) -> (Vec<Orphan>, Option<Event>) {
    let known: HashMap<_, _> = known.iter().map(|machine| (&machine.name, machine)).collect();
    let look = |(name, machine): (VmName, Machine)| {
        let earlier = known.get(&name).copied();
        look_at(name, &machine, earlier, cluster, now)
    };
    let foreign: Vec<_> = unclaimed.into_iter().map(look).collect();
    let is_news = |it: &&Orphan| !known.contains_key(&it.name) && Errand::of(&it.name, service).is_none();
    let new: Vec<_> = foreign.iter().filter(is_news).map(|it| it.name.to_string()).collect();
    let is_of_bake = |name: &String| {
        VmName::from(name.as_str()).origin().is_some_and(|(group, _)| group.as_str() == "bake")
    };
    let event = (!new.is_empty()).then(|| {
        let names = super::drain::first_few(&new, ", ");
        let message = match new.iter().all(is_of_bake) {
            true => format!("`nodeherd bake` has launched {names}; if that bake is killed, the next one removes it"),
            false => format!(
                "machines with another installation's mark are left alone: {names}; if its database is lost, adopt them"
            ),
        };
        Event::new(now, EventReason::ForeignMachinesFound, message).warning()
    });
    (foreign, event)
}

/// The addresses that several running machines have, and an event for each that is not `known`.
pub(crate) fn shared_addresses(
    known: &[IpAddr],
    inventory: &Inventory,
    cluster: &ClusterState,
    now: Timestamp,
) -> (Vec<IpAddr>, Vec<Event>) {
    let running = inventory.machines.iter().filter(|(_, machine)| machine.power == Power::Running);
    let of_node = |name| cluster.nodes.get(name).filter(|node| node.ready.is_true())?.address;
    let mut all: Vec<_> =
        running.filter_map(|(name, machine)| Some((of_node(name).or(machine.address)?, name))).collect();
    all.sort_unstable();
    let shared = all.chunk_by(|a, b| a.0 == b.0).filter(|users| users.len() > 1);
    let warn = |users: &[(IpAddr, &VmName)]| {
        let names: Vec<_> = users.iter().map(|(_, name)| name.to_string()).collect();
        let message = format!(
            "{} have the same address, {}; check the network's DHCP server, and that the image has an empty /etc/machine-id",
            super::drain::first_few(&names, ", "),
            users[0].0
        );
        Event::new(now, EventReason::AddressShared, message).warning()
    };
    let events = shared.clone().filter(|users| !known.contains(&users[0].0)).map(warn).collect();
    (shared.map(|users| users[0].0).collect(), events)
}

fn look_at(
    name: VmName,
    machine: &Machine,
    earlier: Option<&Orphan>,
    cluster: &ClusterState,
    now: Timestamp,
) -> Orphan {
    let node = cluster.nodes.get(&name);
    let mut orphan = earlier.cloned().unwrap_or(Orphan {
        name,
        since: now,
        deadline: None,
        has_node: false,
        address: None,
    });
    orphan.address = node.and_then(|node| node.address).or(machine.address).or(orphan.address);
    if cluster.reach.is_up() {
        orphan.has_node = node.is_some();
    }
    orphan
}
