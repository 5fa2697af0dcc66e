//! Why a pod gets no node.

use std::collections::BTreeMap;

use crate::{
    api::Outcome,
    autoscale::snapshot::ClusterSnapshot,
    fit::{NodeRules, Predicate, Refusal, RefusalType, ShapeId, SharedShape, Simulation, Template},
    model::{Blocked, Definition, GroupName, ScaledBy, Size},
};

const GROUPS_NAMED: usize = 8;

pub(crate) struct Unplaced {
    pub outcome: Outcome,
    pub message: String,
    /// The groups that it fits.
    pub blocked: BTreeMap<GroupName, Blocked>,
}

/// To go after a refusal for lack of resources.
pub(crate) fn largest_size(group: &Definition) -> String {
    let range = group.size_range();
    range.map(|(_, max)| format!(" on a VM of {max}, the largest that its sizing allows")).unwrap_or_default()
}

/// What the sites of one group make of a pod.
#[derive(Default)]
struct Finding {
    obstacles: Vec<String>,
    blocked: Blocked,
    refusals: Vec<Refusal>,
    /// The smallest VM that would take it.
    fits: Option<Size>,
}

pub(crate) fn why_unplaced(snapshot: &mut ClusterSnapshot, shape: &SharedShape) -> Unplaced {
    why_unplaced_in(snapshot, shape, None)
}

/// With `only`, the message speaks of that group alone, and is empty if nothing speaks against it.
pub(super) fn why_unplaced_in(
    snapshot: &mut ClusterSnapshot,
    pod: &SharedShape,
    only: Option<&GroupName>,
) -> Unplaced {
    let shape = snapshot.packer.simulation.prepare(pod);
    let mut blocked = BTreeMap::new();
    if let Some(refusal) = snapshot.packer.simulation.refusal_everywhere(shape) {
        let outcome =
            if refusal.kind == RefusalType::Internal { Outcome::CannotTell } else { Outcome::NoGroupFits };
        return Unplaced { outcome, message: refusal.message.clone(), blocked };
    }
    let selects = |template: &Template| pod.node_rules.matches(&template.host);
    let mut hindered = Vec::new();
    let mut refused = Vec::new();
    let mut offers: Vec<_> =
        (0..snapshot.sources.len()).map(|it| (snapshot.packer.offers[it].family, it)).collect();
    offers.retain(|(_, at)| only.is_none_or(|name| snapshot.sources[*at].group.name() == name));
    for offers in offers.chunk_by_mut(|a, b| a.0 == b.0) {
        // Of equal refusals the first is shown, and that of the largest node says most.
        offers.sort_by_key(|(_, offer)| std::cmp::Reverse(snapshot.packer.offers[*offer].size));
        let mut finding = Finding::default();
        offers.iter().for_each(|(_, offer)| finding.examine(snapshot, shape, *offer));
        let source = &snapshot.sources[offers[0].1];
        let name = format!("{}group {}", if source.exists { "" } else { "new " }, source.group.name());
        if !finding.obstacles.is_empty() {
            let size = finding.fits.filter(|_| source.group.definition.sizing.is_some());
            let size = size.map(|size| format!(" with a VM of {size}")).unwrap_or_default();
            hindered.push(format!("{name} fits{size}, but {}", finding.obstacles.join(", and ")));
            finding.blocked.causes.extend(finding.obstacles);
            blocked.extend(source.exists.then(|| (source.group.name().clone(), finding.blocked)));
        } else if finding.fits.is_none() {
            let mut sites = offers.iter().flat_map(|(_, offer)| &snapshot.packer.offers[*offer].sites);
            let is_selected = sites.any(|site| selects(&site.template));
            let refusal = closest_refusal(finding.refusals).filter(|_| is_selected || only.is_some());
            refused.extend(
                refusal.map(|refusal| (refusal.predicate as u8, format!("{name}: {}", refusal.message))),
            );
        }
    }
    for (group, templates) in snapshot.unscaled.iter().filter(|_| only.is_none()) {
        if templates.iter().any(selects) {
            refused.extend(of_unscaled_group(
                &mut snapshot.packer.simulation,
                shape,
                &group.definition,
                templates,
            ));
        }
    }
    // The groups that came nearest say most.
    refused.sort_by_key(|(predicate, _)| std::cmp::Reverse(*predicate));
    let (outcome, mut reasons) = if hindered.is_empty() {
        (Outcome::NoGroupFits, refused.into_iter().map(|(_, why)| why).collect())
    } else {
        (Outcome::ScaleUpBlocked, hindered)
    };
    match reasons.len() {
        0 if only.is_none() && pod.node_rules != NodeRules::default() => {
            reasons
                .push(format!("the pod needs a node with {}, and no group makes such nodes", pod.node_rules));
        }
        0 if only.is_none() => reasons.push("no group has scaledBy: pendingPods".into()),
        all if all > GROUPS_NAMED => {
            _ = reasons.splice(GROUPS_NAMED.., [format!("and {} more groups", all - GROUPS_NAMED)])
        }
        _ => {}
    }
    Unplaced { outcome, message: reasons.join("; "), blocked }
}

/// What a group that is not scaled for pending pods makes of one, with how far that is through the filters.
fn of_unscaled_group(
    simulation: &mut Simulation,
    shape: ShapeId,
    group: &Definition,
    templates: &[Template],
) -> Option<(u8, String)> {
    let name = &group.name;
    let refusals = templates.iter().map(|template| simulation.refusal_on_new(shape, template, false));
    Some(match (refusals.collect::<Option<Vec<_>>>(), group.scaled_by) {
        (Some(refusals), _) => {
            let Refusal { predicate, message, .. } = closest_refusal(refusals)?;
            (predicate as u8, format!("group {name}: {message}"))
        }
        (None, ScaledBy::ClusterAutoscaler) => {
            (u8::MAX, format!("group {name} fits, but Cluster Autoscaler scales it"))
        }
        (None, _) => {
            (u8::MAX, format!("group {name} fits, but no autoscaler scales it, as it is scaledBy: api"))
        }
    })
}

impl Finding {
    fn examine(&mut self, snapshot: &mut ClusterSnapshot, shape: ShapeId, offer: usize) {
        let packer = &mut snapshot.packer;
        let source = &snapshot.sources[offer];
        for (site, (zone, _)) in source.places.iter().enumerate() {
            let template = &packer.offers[offer].sites[site].template;
            if let Some(mut refusal) = packer.simulation.refusal_on_new(shape, template, false) {
                if refusal.predicate == Predicate::NodeResourcesFit {
                    refusal.message += &largest_size(&source.group.definition);
                    let surprises = snapshot.templates.surprises(&source.group, zone, template);
                    surprises.iter().for_each(|surprise| refusal.message += &format!("; {surprise}"));
                }
                self.refusals.push(refusal);
                continue;
            }
            self.fits = self.fits.into_iter().chain([packer.least_size(shape, offer, site)]).min();
            let limit = packer.used_up(shape, offer, site);
            let bar = packer.simulation.why_barred(shape, template);
            let obstacle = bar.or(limit.map(|limit| packer.limits.when_used_up(limit))).map(String::from);
            self.obstacles.extend(obstacle.filter(|obstacle| !self.obstacles.contains(obstacle)));
            let limits = limit.into_iter().chain(packer.too_small(shape, offer, site));
            self.blocked
                .scarcities
                .extend(limits.filter_map(|limit| snapshot.scarcities.get(&limit)).cloned());
        }
    }
}

/// Of a group's refusals in its zones, the one that got furthest through the filters.
pub(crate) fn closest_refusal(refusals: Vec<Refusal>) -> Option<Refusal> {
    refusals.into_iter().rev().max_by_key(|refusal| refusal.predicate as u8)
}
