//! What to do about marked machines that no VM record accounts for.

use std::{collections::HashMap, net::IpAddr, time::Duration};

use jiff::Timestamp;

use crate::model::{
    ClusterState, Data, Disks, Errand, Event, EventReason, Evidence, InstallationId, Inventory, Machine,
    Orphan, Power, Storage, Together, VmName,
};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Sweep {
    pub orphans: Vec<Orphan>,
    pub delete: Vec<VmName>,
    pub events: Vec<Event>,
}

/// What is known of an orphan from before it became one.
#[derive(Clone, Copy)]
pub(crate) struct Past {
    /// Only a record can tell that it has not.
    pub may_have_joined: bool,
    pub may_have_data_disks: bool,
}

/// The group's `discard` does not count, because the group may have been another when the machine was launched.
pub(crate) fn data_of_orphan(
    orphan: &Orphan,
    past: Past,
    cluster: &ClusterState,
    storage: &Storage,
) -> Vec<Data> {
    let has_served = past.may_have_joined || orphan.has_joined;
    let mut data = data_only_on(Disks { has_served, ..Disks::of_node(&orphan.name) }, cluster, storage);
    data.extend((has_served && past.may_have_data_disks).then_some(Data::PossibleExtraDisks));
    data
}

pub(super) fn data_only_on(disks: Disks, cluster: &ClusterState, storage: &Storage) -> Vec<Data> {
    let evidence = Evidence { storage, ..cluster.evidence(disks.name) };
    let mut data = cluster.data_on(disks, &evidence, &Together::new());
    data.retain(|data| !data.is_elsewhere());
    data
}

/// `unclaimed` are the machines of a good listing for which no record in any zone holds a machine.
pub(crate) fn sweep(
    known: &[Orphan],
    unclaimed: Vec<(VmName, Machine)>,
    past_of: impl Fn(&VmName) -> Past,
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
        if cluster.reach.is_up() {
            let data = data_of_orphan(&orphan, past_of(&orphan.name), cluster, &cluster.contents.storage);
            orphan.kept_for = data.first().map(Data::finding);
            orphan.deadline = (!orphan.has_node && !is_paused && data.is_empty())
                .then(|| orphan.deadline.unwrap_or(now + grace));
            if orphan.deadline.is_some_and(|deadline| now >= deadline) {
                sweep.delete.push(orphan.name.clone());
            }
        }
        let course = |orphan: &Orphan| (orphan.has_node, !orphan.has_node && orphan.kept_for.is_some());
        if earlier.is_none_or(|earlier| course(earlier) != course(&orphan)) {
            let name = &orphan.name;
            let fate = match &orphan.kept_for {
                _ if orphan.has_node => {
                    "it has a Node, so it is left alone; adopt it, or drain and delete the Node".to_owned()
                }
                Some(data) => format!(
                    "it is kept, as {data}; power it on and adopt it, or run `nodeherd delete {name} --force`"
                ),
                _ if is_paused => "it is left alone until the sweep is resumed".into(),
                _ if !cluster.reach.is_up() => "it is left alone while the cluster cannot be read".into(),
                _ => format!("it will be deleted in {}", humantime::format_duration(grace)),
            };
            let message = format!("machine {name} has our mark but no record; {fate}");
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
        VmName::from(name.as_str()).origin().is_some_and(|(group, _)| group.as_str() == Errand::Bake.group())
    };
    let event = (!new.is_empty()).then(|| {
        let names = super::departures::first_few(&new, ", ");
        let message = if new.iter().all(is_of_bake) {
format!("`nodeherd bake` has launched {names}; if that bake is killed, the next one removes it")
} else {
format!(
                "machines with another installation's mark are left alone: {names}; if its database is lost, adopt them"
            )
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
            super::departures::first_few(&names, ", "),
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
        has_joined: false,
        kept_for: None,
        is_forced: false,
        address: None,
    });
    orphan.address = node.and_then(|node| node.address).or(machine.address).or(orphan.address);
    if cluster.reach.is_up() {
        orphan.has_node = node.is_some();
        orphan.has_joined |= orphan.has_node;
        // Force was given for a machine that served no pods.
        orphan.is_forced &= !orphan.has_node;
    }
    orphan
}
