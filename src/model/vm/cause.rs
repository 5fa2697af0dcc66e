//! Why a node leaves, and the one table that gives each cause's rules.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::Vm;

/// Why a VM is leaving. Of the causes that replace a VM, the one that is listed first counts.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumIter,
)]
#[schema(as = DepartureCause)]
pub enum Cause {
    ReplacementAsked,
    ZoneUnreachable,
    HostDrained,
    ZoneRemoved,
    ZoneDrained,
    RolledAll,
    Edited,
    Rolled,
    Expired,
    Resized,
    ScheduleEnded,
    Surplus,
    DeletionAsked,
    GroupDeleted,
    Cancelled,
    LeftWarmPool,
    Forgotten,
    Unneeded,
    Consolidated,
    Outgrown,
    Tainted,
    Stopped,
    Restarted,
    Unhealthy,
    LaunchFailed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rules {
    pub kind: Kind,
    pub ending: Ending,
    /// The group's `disruption` says when it may begin, and it counts against that budget.
    pub is_budgeted: bool,
    /// A stopped VM goes too, and does not wait for its start.
    pub takes_stopped_vm: bool,
    /// This completes "the VM leaves because".
    words: &'static str,
}

/// How a departure begins, and what can call it off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A successor comes first. The departure is called off when nothing proposes it any more.
    Replacement,
    /// The group has more VMs than its target. The node is taken back if the group grows while it waits.
    Surplus,
    /// The autoscaler has picked the node, and gives up if anything on it objects.
    ScaleDown,
    /// The departure begins at once, and only a person calls it off.
    Immediate,
    /// The node is dead, so its pods hold nothing.
    Repair,
}

/// What becomes of the node once it is drained.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Delete,
    PowerOff,
    /// The node gets its group's new `NoExecute` taints, and serves again.
    Taint,
}

impl Rules {
    const fn new(kind: Kind, words: &'static str) -> Self {
        Self { kind, ending: Ending::Delete, is_budgeted: false, takes_stopped_vm: false, words }
    }

    const fn budgeted(self) -> Self {
        Self { is_budgeted: true, ..self }
    }

    const fn even_if_stopped(self) -> Self {
        Self { takes_stopped_vm: true, ..self }
    }

    const fn ending_in(self, ending: Ending) -> Self {
        Self { ending, ..self }
    }
}

impl Cause {
    pub(crate) const DRAINS: [Self; 3] = [Self::HostDrained, Self::ZoneRemoved, Self::ZoneDrained];

    #[rustfmt::skip]
    pub(crate) const fn rules(self) -> Rules {
        use {Ending::*, Kind::*};
        let rules = Rules::new;
        match self {
            Self::ReplacementAsked => rules(Replacement, "its replacement was asked for").even_if_stopped(),
            Self::ZoneUnreachable => rules(Replacement, "its zone {zone} has been unreachable"),
            Self::HostDrained => rules(Replacement, "its host {host} is being drained").even_if_stopped(),
            Self::ZoneRemoved => rules(Replacement, "its zone {zone} is no longer one of the group's").even_if_stopped(),
            Self::ZoneDrained => rules(Replacement, "its zone is being drained").even_if_stopped(),
            Self::RolledAll => rules(Replacement, "a roll of all VMs was asked for").budgeted(),
            Self::Edited => rules(Replacement, "the group was edited").budgeted(),
            Self::Rolled => rules(Replacement, "it is out of date, and a roll was asked for").budgeted(),
            Self::Expired => rules(Replacement, "it has reached the group's maxAge").budgeted(),
            Self::Resized => rules(Surplus, "the group's target was lowered"),
            Self::ScheduleEnded => rules(Surplus, "a schedule has ended"),
            Self::Surplus => rules(Surplus, "the group has more VMs than its target"),
            Self::DeletionAsked => rules(Immediate, "its deletion was asked for"),
            Self::GroupDeleted => rules(Immediate, "its group is being deleted"),
            Self::Cancelled => rules(Immediate, "it is no longer wanted"),
            Self::LeftWarmPool => rules(Immediate, "it leaves the warm pool"),
            Self::Forgotten => rules(Immediate, "its machine is taken as gone"),
            Self::Unneeded => rules(ScaleDown, "it is underused, and its pods fit elsewhere").budgeted(),
            Self::Consolidated => rules(ScaleDown, "its pods move to a VM that costs less").budgeted(),
            Self::Outgrown => rules(ScaleDown, "a DaemonSet's pod needs a larger VM").budgeted(),
            Self::Tainted => rules(Immediate, "its group has a new NoExecute taint").ending_in(Taint),
            Self::Stopped => rules(Immediate, "its stop was asked for").ending_in(PowerOff),
            Self::Restarted => rules(Repair, "repair restarts it").ending_in(PowerOff),
            Self::Unhealthy => rules(Repair, "it has failed with {code}"),
            Self::LaunchFailed => rules(Repair, "it has failed with {code}"),
        }
    }

    pub(crate) fn is(self, kind: Kind) -> bool {
        self.rules().kind == kind
    }

    /// The autoscaler launches one VM, and then moves the pods of all nodes with this cause to it.
    pub(crate) fn is_consolidation(self) -> bool {
        matches!(self, Self::Consolidated | Self::Outgrown)
    }

    /// The words complete "the VM leaves because".
    pub(crate) fn describe(self, vm: &Vm) -> String {
        let failure = vm.failure.as_ref().or(vm.departure().and_then(|it| it.failure.as_deref()));
        let code = failure.map(|failure| failure.code.to_string()).unwrap_or_default();
        let host = vm.host.as_ref().map_or("", |host| host.as_str());
        self.rules()
            .words
            .replace("{code}", &code)
            .replace("{zone}", vm.zone.as_str())
            .replace("{host}", host)
    }
}

/// A set of causes. It is stored as a list of their names.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Cause>", into = "Vec<Cause>")]
pub struct Causes(u32);

impl Causes {
    pub(crate) fn has(self, cause: Cause) -> bool {
        self.0 & (1 << cause as u32) != 0
    }

    pub(crate) fn set(&mut self, cause: Cause, is_member: bool) {
        self.0 &= !(1 << cause as u32);
        self.0 |= u32::from(is_member) << cause as u32;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0 == 0
    }

    /// The strongest comes first.
    pub(crate) fn iter(self) -> impl Iterator<Item = Cause> {
        let all = <Cause as strum::IntoEnumIterator>::iter();
        all.take_while(move |cause| self.0 >> *cause as u32 != 0).filter(move |cause| self.has(*cause))
    }
}

impl From<Vec<Cause>> for Causes {
    fn from(causes: Vec<Cause>) -> Self {
        Self(causes.into_iter().fold(0, |all, cause| all | 1 << cause as u32))
    }
}

impl From<Causes> for Vec<Cause> {
    fn from(causes: Causes) -> Self {
        causes.iter().collect()
    }
}

impl std::fmt::Debug for Causes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

#[test]
fn a_set_holds_every_cause() {
    let all: Vec<_> = <Cause as strum::IntoEnumIterator>::iter().collect();
    assert_eq!(Vec::from(Causes::from(all.clone())), all);
}
