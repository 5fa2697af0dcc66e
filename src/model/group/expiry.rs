//! When each VM of a group with `maxAge` is due to be replaced.

use std::cmp::Reverse;

use jiff::Timestamp;

use crate::model::{Cause, Definition, Vm};

/// Expiries are spread over the last part in so many of `maxAge`.
const SPREAD: u32 = 10;

impl Vm {
    pub(crate) fn ages_from(&self) -> Timestamp {
        self.exemptions.renewed_at.unwrap_or(self.created_at)
    }
}

impl Definition {
    /// With the VM's index, the oldest first. VMs of one age are moved forward, each by its own step.
    pub(crate) fn expiries(&self, vms: &[Vm]) -> Vec<(usize, Timestamp)> {
        let Some(max_age) = self.max_age else { return Vec::new() };
        let is_aging = |vm: &Vm| vm.is_active() && !vm.is_on_its_way();
        let mut all: Vec<_> = (0..vms.len()).filter(|at| is_aging(&vms[*at])).collect();
        all.sort_by_key(|at| Reverse((vms[*at].ages_from(), &vms[*at].name)));
        let (step, mut next) = (max_age / SPREAD / (all.len() as u32).max(1), Timestamp::MAX);
        let expiry = |at: usize| {
            next = (next - step).min(vms[at].ages_from() + max_age);
            (at, next)
        };
        let mut expiries: Vec<_> = all.into_iter().map(expiry).collect();
        expiries.reverse();
        expiries
    }

    /// Proposes to replace the VMs that are due, and gives the next expiry.
    pub(crate) fn propose_expiries(&self, vms: &mut [Vm], now: Timestamp) -> Option<Timestamp> {
        let mut expiries = vec![None; vms.len()];
        for (at, time) in self.expiries(vms) {
            expiries[at] = Some(time);
        }
        for (vm, expiry) in vms.iter_mut().zip(&mut expiries) {
            let at_age = |age| vm.ages_from() + age;
            *expiry = match self.max_age {
                // The steps change as VMs come and go, which must not call a replacement off.
                Some(age) if vm.is_proposed(Cause::Expired) => Some(at_age(age - age / SPREAD)),
                Some(age) if vm.is_in_pool() || vm.is_being_replaced() => Some(at_age(age)),
                _ => *expiry,
            };
            if vm.takes_proposals() {
                vm.propose(Cause::Expired, expiry.is_some_and(|at| at <= now));
            }
        }
        expiries.into_iter().flatten().filter(|at| *at > now).min()
    }
}
