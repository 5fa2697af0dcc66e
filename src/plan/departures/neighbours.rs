//! Puts a successor beside each VM that is being replaced, if no other can reach a volume of its zone or its host.

use crate::model::{
    Assessment, Data, Effect, Fleet, Group, Hold, HostName, Phase, ScaledBy, Tie, Vm, ZoneMode, ZoneName,
};
use crate::plan::pass::Pass;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::plan) struct Spot {
    zone: ZoneName,
    host: Option<HostName>,
}

impl Spot {
    fn has(&self, vm: &Vm) -> bool {
        let zone = if vm.phase() == Phase::Pending { vm.request.zone.as_ref() } else { Some(&vm.zone) };
        let host = vm.host.as_ref().or(vm.request.host.as_ref());
        zone == Some(&self.zone) && (self.host.is_none() || host == self.host.as_ref())
    }
}

/// Where a new VM would end all that makes this one stay, if one can be launched there before this one goes.
pub(super) fn spot_for_successor(group: &Group, vm: &Vm, answer: &Assessment, fleet: &Fleet) -> Option<Spot> {
    let mut stays = answer.holds.iter().filter(|hold| hold.effect() == Effect::Stays).peekable();
    stays.peek()?;
    let mut host = None;
    for hold in stays {
        match hold {
            Hold::Data(Data::Volume { tie: Tie::Zone, .. }) => {}
            Hold::Data(Data::Volume { tie: Tie::Host, .. }) => host = Some(vm.host.clone()?),
            _ => return None,
        }
    }
    let is_open = fleet.mode(&vm.zone) == ZoneMode::Open
        && host.as_ref().is_none_or(|host| fleet.host_mode(&vm.zone, host) == ZoneMode::Open);
    let may_launch = vm.is_active() && group.surge() > 0 && group.definition.zones.contains(&vm.zone);
    (is_open && may_launch).then(|| Spot { zone: vm.zone.clone(), host })
}

impl Pass<'_> {
    pub(in crate::plan) fn place_successors<'s>(
        &self,
        vms: &mut [Vm],
        spots: impl Iterator<Item = &'s Spot>,
    ) {
        // Only the autoscaler's wishes last. A spot may have been closed since the last pass.
        if self.group.definition.scaled_by != ScaledBy::PendingPods {
            for vm in vms.iter_mut().filter(|vm| vm.phase() == Phase::Pending) {
                vm.request.zone = None;
                vm.request.host = None;
            }
        }
        for spot in spots {
            if vms
                .iter()
                .any(|vm| vm.is_active() && vm.proposal().is_none() && vm.is_on_its_way() && spot.has(vm))
            {
                continue;
            }
            let Some(vm) =
                vms.iter_mut().find(|vm| vm.phase() == Phase::Pending && vm.request.zone.is_none())
            else {
                return;
            };
            vm.request.zone = Some(spot.zone.clone());
            vm.request.host.clone_from(&spot.host);
        }
    }
}
