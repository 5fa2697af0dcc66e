//! What a zone's provider last showed.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{
    Bytes, ConditionReason, ConditionType, Conditions, Event, Failure, HostName, HostState, StoredImage,
    Verdict, Vm, VmName,
};

/// Whether a zone or the cluster answers.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Reach {
    /// Not asked since nodeherd started.
    #[default]
    Unknown,
    Up,
    Down(Failure),
}

impl Reach {
    pub fn is_up(&self) -> bool {
        *self == Self::Up
    }

    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Unknown => ConditionReason::Connecting.unknown("no answer yet"),
            Self::Up => ConditionReason::Reachable.holds(),
            Self::Down(failure) => failure.verdict(),
        }
    }

    /// The event for `what` going down or coming back.
    pub fn change_from(&self, before: &Self, what: &str, now: Timestamp) -> Option<Event> {
        match (before, self) {
            (Self::Down(_), Self::Up) => {
                Some(Event::new(now, format!("{what}Reachable"), "it answers again"))
            }
            (Self::Down(old), Self::Down(new)) if old.code == new.code => None,
            (_, Self::Down(failure)) => Some(Event::new(now, failure.code, &failure.message).warning()),
            _ => None,
        }
    }
}

impl Failure {
    pub fn verdict(&self) -> Verdict {
        Verdict::fails(self.code, format!("{}. {}", self.message.trim_end_matches('.'), self.hint))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Power {
    Running,
    Off,
    /// Paused, changing, or a state that we do not know: proof of nothing.
    Unsettled,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub power: Power,
    pub address: Option<IpAddr>,
    /// The host that runs it, if the provider tells.
    pub host: Option<HostName>,
    /// What the provider calls it, such as a UUID or a VMID.
    pub id: Option<String>,
}

impl Machine {
    pub fn new(power: Power) -> Self {
        Self { power, address: None, host: None, id: None }
    }
}

/// One complete listing of a zone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    /// Stays the same for as long as this is the same place.
    pub identity: String,
    /// Only machines with this installation's name and mark.
    pub machines: BTreeMap<VmName, Machine>,
    /// Those with the name and mark of another installation, adopted or not.
    pub foreign: BTreeMap<VmName, Machine>,
    pub free_memory: Option<Bytes>,
    pub network_fault: Option<Failure>,
    pub storage_fault: Option<Failure>,
    /// Empty where the provider does not tell.
    pub hosts: BTreeMap<HostName, HostState>,
    /// The zone's own templates or volumes that have the name of a published image. They stand for that name.
    pub own_images: BTreeSet<String>,
}

impl Inventory {
    pub(crate) fn only_host(&self) -> Option<&HostName> {
        self.hosts.keys().next().filter(|_| self.hosts.len() == 1)
    }

    /// For a zone that is one host. Each machine's ID comes from its name.
    pub(crate) fn on_one_host(
        mut self,
        host: Option<HostName>,
        state: HostState,
        mut id: impl FnMut(&VmName) -> String,
    ) -> Self {
        for (name, machine) in self.machines.iter_mut().chain(&mut self.foreign) {
            machine.host.clone_from(&host);
            machine.id = Some(id(name));
        }
        self.hosts = host.map(|host| (host, state)).into_iter().collect();
        self
    }

    pub(crate) fn machine(&self, name: &VmName) -> Option<&Machine> {
        self.machines.get(name).or_else(|| self.foreign.get(name))
    }
}

/// What the zone's listing proves about a VM's machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MachineState {
    Running,
    Off,
    Gone,
    Unknown,
}

impl MachineState {
    pub fn of(vm: &Vm, zones: &BTreeMap<crate::model::ZoneName, ZoneState>) -> Self {
        let is_fresh =
            |zone: &&ZoneState| zone.reach.is_up() && vm.powered_at.is_some_and(|at| zone.listed_at > at);
        let Some(zone) = zones.get(&vm.zone).filter(is_fresh) else { return Self::Unknown };
        match zone.inventory.machine(&vm.name).map(|machine| machine.power) {
            Some(Power::Running) => Self::Running,
            Some(Power::Off) => Self::Off,
            Some(Power::Unsettled) => Self::Unknown,
            None => Self::Gone,
        }
    }

    /// A machine whose state is unknown may still run, so it is not down.
    pub fn is_down(self) -> bool {
        matches!(self, Self::Off | Self::Gone)
    }
}

#[derive(Clone, Debug, Default)]
pub struct ZoneState {
    pub reach: Reach,
    /// The last good listing; to be believed only while `reach` is up.
    pub inventory: Inventory,
    /// When that listing began. It says nothing of what happened later.
    pub listed_at: Timestamp,
    /// When the listing that is under way began.
    pub listing_since: Timestamp,
    pub conditions: Conditions,
    /// Its orphans are not on record yet, so any static address may be one of theirs.
    pub awaits_sweep: bool,
    /// Each is that of several running machines, and has been reported.
    pub shared_addresses: Vec<IpAddr>,
    pub stored_images: Vec<StoredImage>,
}

impl ZoneState {
    pub(crate) fn unseen() -> Self {
        Self { awaits_sweep: true, ..Self::default() }
    }

    /// A cheap copy, for whoever asks only how much room there is.
    pub fn without_machines(&self) -> Self {
        let Inventory { free_memory, network_fault, storage_fault, hosts, .. } = &self.inventory;
        let inventory = Inventory {
            free_memory: *free_memory,
            network_fault: network_fault.clone(),
            storage_fault: storage_fault.clone(),
            hosts: hosts.clone(),
            ..Inventory::default()
        };
        Self { reach: self.reach.clone(), inventory, listed_at: self.listed_at, ..Self::default() }
    }

    /// Gives the machines that have gone, have been switched on or off, or are on another host.
    pub fn take_listing(&mut self, listing: Result<Inventory, Failure>, now: Timestamp) -> Vec<VmName> {
        let reach = listing.as_ref().map_or_else(|failure| Reach::Down(failure.clone()), |_| Reach::Up);
        let mut changed = Vec::new();
        self.conditions.report(ConditionType::Reachable, reach.verdict(), now);
        self.reach = reach;
        if let Ok(inventory) = listing {
            let has_changed = |(name, was): &(&VmName, &Machine)| {
                inventory.machine(name).is_none_or(|now| now.power != was.power)
            };
            let before = self.inventory.machines.iter().chain(&self.inventory.foreign);
            changed.extend(before.filter(has_changed).map(|(name, _)| name.clone()));
            let has_moved = |(name, now): &(&VmName, &Machine)| {
                now.host.is_some()
                    && self.inventory.machine(name).is_none_or(|was| was.host != now.host || was.id != now.id)
            };
            let after = inventory.machines.iter().chain(&inventory.foreign);
            changed.extend(after.filter(has_moved).map(|(name, _)| name.clone()));
            self.inventory = inventory;
            self.listed_at = self.listing_since;
        }
        for (kind, fault) in [
            (ConditionType::NetworkReady, &self.inventory.network_fault),
            (ConditionType::DisksReady, &self.inventory.storage_fault),
        ] {
            let verdict = match self.reach {
                Reach::Up => fault.as_ref().map_or(ConditionReason::Ready.holds(), Failure::verdict),
                _ => ConditionReason::ZoneUnreachable.unknown("the zone cannot be asked"),
            };
            self.conditions.report(kind, verdict, now);
        }
        changed
    }
}

/// A machine of ours that no VM record accounts for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Orphan {
    pub name: VmName,
    pub since: Timestamp,
    /// When it will be deleted. There is none while the sweep leaves it alone.
    pub deadline: Option<Timestamp>,
    pub has_node: bool,
    /// A Node of it has been seen since it was found.
    #[serde(default)]
    pub has_joined: bool,
    /// The data that it may have, in words. The sweep leaves such a machine alone.
    #[serde(default)]
    pub kept_for: Option<String>,
    /// An admin has asked for its deletion, whatever is on it.
    #[serde(default)]
    pub is_forced: bool,
    /// The last that its Node or its host gave. No new VM gets it.
    #[schema(value_type = Option<String>)]
    pub address: Option<IpAddr>,
}

/// Where a zone or the cluster is, as remembered from run to run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// What the configuration said.
    pub location: String,
    /// What was found there.
    pub identity: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ZoneRecord {
    pub place: Option<Place>,
    pub orphans: Vec<Orphan>,
    /// Machines of another installation that have not been adopted. Only an errand's has a deadline.
    pub foreign: Vec<Orphan>,
    pub mode: ZoneMode,
    /// Every host that the zone has, and any that it had while that was not open.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub hosts: BTreeMap<HostName, ZoneMode>,
    /// The time out of sight of the cluster up to here has been added to its orphans' deadlines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadlines_moved_at: Option<Timestamp>,
}

impl ZoneRecord {
    pub(crate) fn note_hosts(&mut self, listed: &[HostName]) {
        self.hosts.retain(|host, mode| *mode != ZoneMode::Open || listed.contains(host));
        for host in listed {
            self.hosts.entry(host.clone()).or_default();
        }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
)]
pub enum ZoneMode {
    #[default]
    Open,
    /// Nothing is launched there.
    Cordoned,
    /// As `Cordoned`, and its VMs are replaced by ones elsewhere.
    Draining,
}
