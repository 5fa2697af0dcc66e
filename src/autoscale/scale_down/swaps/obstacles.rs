//! Says why a node is not replaced.

use super::{LEAST_SAVING, Opening, Search, Swap, room_for};
use crate::{
    autoscale::{scale_up::sizes, snapshot::ClusterSnapshot},
    display::percent,
    fit::Packer,
};

impl Search<'_, '_> {
    /// For each site, the VM that this node's pods would get there if no limit were in the way.
    fn unlimited(&self, snapshot: &ClusterSnapshot, at: usize) -> Vec<Swap> {
        let offers = &snapshot.packer.offers;
        let openings = self.offers.iter().copied().flat_map(|offer| {
            let sites = offers[offer].sites.iter().enumerate();
            sites.map(move |(site, place)| Opening {
                offer,
                site,
                rank: place.rank,
                most: offers[offer].size,
            })
        });
        openings.filter_map(|opening| self.gather(offers, &opening, &[at], |_| true)).collect()
    }

    /// Why none of these VMs, which would do by their size, replaces the node.
    fn obstacle(&self, snapshot: &ClusterSnapshot, swaps: impl Iterator<Item = Swap>) -> Option<String> {
        let Packer { offers, limits, .. } = &snapshot.packer;
        let mut why = None;
        for Swap { offer, site, size, .. } in swaps {
            let cause = match room_for(snapshot, offer, site, size) {
                Err(limit) => limits.when_used_up(limit),
                Ok(_) if offers[offer].sites[site].is_suspect => "launches have failed lately",
                Ok(_) => {
                    return Some(format!(
                        "a new VM of {size} would not meet the rules or the preferences of all of its pods"
                    ));
                }
            };
            why = Some(format!("a new VM of {size} would have to start beside it, but {cause}"));
        }
        why
    }

    pub fn why_no_larger(&self, snapshot: &ClusterSnapshot, at: usize) -> String {
        let own = self.candidates[at].vm.size_in(self.catalog);
        let larger = self.unlimited(snapshot, at).into_iter().filter(|swap| !own.holds(swap.size));
        let none = || "the group has no larger VM that holds its pods beside the DaemonSets".into();
        self.obstacle(snapshot, larger).unwrap_or_else(none)
    }

    /// Says why a node is in no swap.
    pub fn why_not(&self, snapshot: &ClusterSnapshot, at: usize) -> String {
        let swaps = self.unlimited(snapshot, at);
        let node = &self.nodes[at];
        let would_save_without_floor = swaps.iter().any(|swap| {
            let kind = &snapshot.packer.offers[swap.offer];
            let needed = kind.cut(&kind.sites[swap.site].template, &node.pods, kind.size);
            swap.new_cost * needed.weight() / swap.size.weight() <= node.cost * (1.0 - LEAST_SAVING)
        });
        let floor = sizes::floor(self.catalog, self.group, self.target);
        let is_below_floor = |offer: &usize| {
            let kind = &snapshot.packer.offers[*offer];
            !kind.size.holds(floor) && kind.sites.iter().any(|site| site.template.room.holds(&node.pods))
        };
        let is_unfit = swaps.is_empty();
        if let Some(why) = self.obstacle(snapshot, swaps.into_iter().filter(Swap::is_worthwhile)) {
            return why;
        }
        if would_save_without_floor || self.offers.iter().any(is_below_floor) {
            let name = &self.group.definition.machine_type;
            return format!(
                "a VM that the group keeps for its minSize is no smaller than its machineType {name} ({floor})"
            );
        }
        let grown =
            self.candidates[at].pods.iter().find(|it| it.next.shape.requests != it.pod.shape.requests);
        let because = grown
            .map(|it| format!(", as pod {} would be made anew with {}", it.pod.name, it.next.shape.requests));
        let why = if is_unfit {
            "its pods would fit no new VM of the group".into()
        } else {
            format!("a new VM for its pods would save less than {}", percent(LEAST_SAVING))
        };
        why + &because.unwrap_or_default()
    }
}
