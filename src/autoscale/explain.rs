//! For workloads that are not in the cluster yet: which groups fit, and how many nodes would be added.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Decision, Facts, Manifests, misses, scene::Scene, up};
use crate::{
    fit::{Batch, Refusal, ShapeId, Simulation, Template},
    model::*,
};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    pub workloads: Vec<WorkloadVerdict>,
    /// The nodes that autoscaled groups would add, after those for the pods that are pending now.
    pub plan: Vec<PlanStep>,
    /// Pods that would stay pending.
    pub unplaced: u32,
    /// Objects that hold no pods, as `Kind/name`.
    pub skipped: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadVerdict {
    pub name: String,
    pub kind: String,
    pub pods: u32,
    /// How many of them fit on nodes that are there or on their way.
    pub on_existing_nodes: u32,
    pub unplaced: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why_unplaced: Option<String>,
    pub groups: Vec<GroupVerdict>,
}

/// Whether one pod fits a new node of the group, in any of its zones.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct GroupVerdict {
    pub group: GroupName,
    pub fits: bool,
    #[serde(flatten)]
    pub refusal: Option<Refusal>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PlanStep {
    pub group: GroupName,
    pub add: u32,
    /// Auto-provisioning would make the group first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub create: bool,
}

/// Of a group's refusals in its zones, the one that got furthest through the filters.
pub(super) fn nearest_miss(refusals: Vec<Refusal>) -> Option<Refusal> {
    refusals.into_iter().rev().max_by_key(|refusal| refusal.predicate as u8)
}

fn refusal_in_all(
    simulation: &mut Simulation,
    shape: ShapeId,
    zones: &[Template],
    verbose: bool,
) -> Option<Refusal> {
    nearest_miss(
        zones.iter().map(|zone| simulation.refusal_on_new(shape, zone, verbose)).collect::<Option<_>>()?,
    )
}

pub fn explain(facts: Facts, manifests: Manifests, verbose: bool) -> Explanation {
    let Manifests { workloads, claims, skipped } = manifests;
    let mut surroundings = facts.view.surroundings.clone();
    claims.into_iter().for_each(|(name, claim)| _ = surroundings.storage.claims.entry(name).or_insert(claim));
    let mut scene = Scene::new(facts, &surroundings, |scaled_by| scaled_by != ScaledBy::Api);
    let (pending, _) = up::gather(&scene, &mut Decision::default());
    misses::bar(&mut scene, &pending);
    scene.packer.pack(&pending);
    let (nodes_before, added_before) = (scene.packer.simulation.node_count(), scene.packer.added.len());

    let groups = facts.standing.groups.iter();
    let groups: Vec<_> = groups.map(|(group, vms)| (group.name(), scene.templates.of(group, vms))).collect();
    let mut verdicts = Vec::new();
    for workload in &workloads {
        let simulation = &mut scene.packer.simulation;
        let shape = simulation.prepare(&workload.shape);
        let verdict = |(group, zones): &(&GroupName, Vec<Template>)| {
            let refusal = refusal_in_all(simulation, shape, zones, verbose);
            GroupVerdict { group: (*group).clone(), fits: refusal.is_none(), refusal }
        };
        verdicts.push(groups.iter().map(verdict).collect::<Vec<_>>());
    }

    let batches: Vec<_> =
        workloads.iter().map(|it| Batch { shape: it.shape.clone(), count: it.pods }).collect();
    misses::bar(&mut scene, &batches);
    let placed = scene.packer.pack(&batches);
    let mut added: BTreeMap<usize, u32> = BTreeMap::new();
    scene.packer.added[added_before..].iter().for_each(|node| *added.entry(node.offer).or_default() += 1);
    let step = |(offer, add): (usize, u32)| {
        let source = &scene.sources[offer];
        PlanStep { group: source.group.name().clone(), add, create: !source.exists }
    };
    let plan = added.into_iter().map(step).collect();
    let judged = workloads.into_iter().zip(verdicts).zip(&placed).map(|((workload, groups), placed)| {
        WorkloadVerdict {
            name: workload.name,
            kind: workload.kind,
            pods: workload.pods,
            on_existing_nodes: placed
                .nodes
                .iter()
                .filter(|(node, _)| *node < nodes_before)
                .map(|(_, count)| count)
                .sum(),
            unplaced: placed.left,
            why_unplaced: (placed.left > 0).then(|| {
                let is_unscaled = |verdict: &&GroupVerdict| {
                    verdict.fits && !scene.sources.iter().any(|source| *source.group.name() == verdict.group)
                };
                let unscaled = groups
                    .iter()
                    .find(is_unscaled)
                    .map(|verdict| format!("group {} fits, but no autoscaler scales it; ", verdict.group));
                unscaled.unwrap_or_default() + &up::why_unplaced(&mut scene, &workload.shape).1
            }),
            groups,
        }
    });
    Explanation {
        workloads: judged.collect(),
        plan,
        unplaced: placed.iter().map(|placed| placed.left).sum(),
        skipped,
    }
}
