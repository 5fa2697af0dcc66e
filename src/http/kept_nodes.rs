//! Why each node stays: the autoscaler's reasons, and those of every removal that is held up.

use std::collections::BTreeMap;

use super::Site;
use crate::{
    api::KeptNodeView,
    autoscale::{NodeNote, Report, UnremovableReason},
    service::Result,
};

pub(super) fn view_of(note: &NodeNote, report: &Report) -> KeptNodeView {
    let mut node = KeptNodeView::from(note);
    node.holds = report.holds.get(&note.vm).cloned().unwrap_or_default();
    if let Some(hold) = node.holds.first() {
        node.reason = hold.reason.clone();
        node.message = match &note.keep {
            keep @ UnremovableReason::AwaitsJobs { .. } => format!("{}; {keep}", hold.message),
            _ => hold.message.clone(),
        };
    }
    node
}

/// By name, each with whether it is about to go.
pub(super) async fn list(site: &Site, report: &Report) -> Result<Vec<(KeptNodeView, bool)>> {
    let mut all = BTreeMap::new();
    for note in &report.nodes {
        all.insert(note.vm.clone(), (view_of(note, report), note.keep.is_unneeded()));
    }
    let held = site.service.held_vms().await?;
    let utilizations = site.autoscaler.utilizations(held.iter().map(|(vm, _)| &vm.name)).await;
    for ((vm, holds), utilization) in held.into_iter().zip(utilizations) {
        // A scale-down that is held up is soon called off, and the autoscaler has said what it knows of it.
        let Some(wait) = vm.wait.clone().filter(|_| !vm.is_scaling_down()) else { continue };
        let reason = holds.first().map_or(wait.reason.to_string(), |hold| hold.reason.clone());
        let node = KeptNodeView {
            name: vm.name.clone(),
            group: vm.group,
            utilization,
            reason,
            message: wait.message,
            holds,
        };
        all.insert(vm.name, (node, false));
    }
    Ok(all.into_values().collect())
}
