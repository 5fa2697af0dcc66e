//! Packing onto nodes of fixed sizes, for callers outside the autoscaler.

use std::mem::{replace, take};

use super::{Added, Batch, Limits, Offer, Packing, Placed, Simulation, Terms, Wishes};

pub struct Packer<'a> {
    pub simulation: Simulation<'a>,
    pub offers: Vec<Offer>,
    pub limits: Limits,
    pub added: Vec<Added>,
}

impl<'a> Packer<'a> {
    pub fn new(simulation: Simulation<'a>, offers: Vec<Offer>, limits: Limits) -> Self {
        Self { simulation, offers, limits, added: Vec::new() }
    }

    /// Gives one result for each batch.
    pub fn pack(&mut self, batches: &[Batch]) -> Vec<Placed> {
        let (empty, terms) =
            (Simulation::new(self.simulation.surroundings), vec![Terms::default(); self.offers.len()]);
        let simulation = replace(&mut self.simulation, empty);
        let mut packing = Packing::new(simulation, take(&mut self.offers), terms, take(&mut self.limits));
        let placed = packing.pack_while(batches, &Wishes::default(), true, &|| true);
        (self.simulation, self.offers, self.limits) = (packing.simulation, packing.offers, packing.limits);
        self.added.extend(packing.added);
        placed
    }
}
