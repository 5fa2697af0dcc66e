//! Prices by the hour, from the machine types.

use tonic::Status;

use super::wire::{Pod, Time};
use crate::model::{Allocatable, Catalog, MachineType, MachineTypeName, quantity};

pub fn hours(start: Option<Time>, end: Option<Time>) -> Result<f64, Status> {
    let (start, end) =
        start.zip(end).ok_or_else(|| Status::invalid_argument("a price needs a start and an end"))?;
    Ok((end.seconds as f64 - start.seconds as f64).max(0.0) / 3600.0)
}

pub fn of_node(catalog: &Catalog, machine_type: Option<&MachineTypeName>) -> Result<f64, Status> {
    let price = machine_type.and_then(|name| catalog.machine_types.get(name)?.price_per_hour);
    price.ok_or_else(|| Status::unimplemented("the node is not of a machine type with a price_per_hour"))
}

/// Its share of the machine on which that is cheapest, by the resource of which it takes most.
pub fn of_pod(catalog: &Catalog, pod: &Pod) -> Result<f64, Status> {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let requests: Vec<_> = containers
        .filter_map(|container| container.resources.as_ref())
        .flat_map(|wanted| &wanted.requests)
        .collect();
    let total = |resource: &str| -> f64 {
        requests
            .iter()
            .filter(|(name, _)| *name == resource)
            .filter_map(|(_, amount)| quantity(&amount.text))
            .sum()
    };
    let cost = |machine: &MachineType| {
        let has = |name: &str| {
            Allocatable::capacity(machine)
                .get(name)
                .or(machine.resources.get(name).map(|amount| *amount as f64))
        };
        let shares =
            requests.iter().map(|(name, _)| has(name).map_or(f64::INFINITY, |whole| total(name) / whole));
        Some(machine.price_per_hour? * shares.fold(0.0, f64::max)).filter(|cost| cost.is_finite())
    };
    let cheapest = catalog.machine_types.values().filter_map(cost).min_by(f64::total_cmp);
    cheapest.ok_or_else(|| {
        Status::unimplemented("no machine type with a price_per_hour has what the pod requests")
    })
}
