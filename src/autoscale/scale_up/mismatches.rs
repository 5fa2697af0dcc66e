//! Stops launching for pods that new nodes do not take, whatever the cause, and says what differed.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::json;

use crate::{
    autoscale::{
        facts::{Facts, new_nodes::is_young},
        snapshot::{ClusterSnapshot, Member, hosts},
    },
    cluster::pods::{Pod, PodRole},
    fit::{Batch, NodeId, Predicate, Refusal, Resources, Shape, Simulation, Template},
    model::{Group, KNOWN_CONTROLLERS, Mismatch, Phase, ScaledBy, StepName, Vm, fingerprint},
};

/// Of a group's newest nodes, so many are looked at.
const NEWEST: usize = 16;
/// Weak evidence can be chance, so it takes this many nodes in a row.
const IN_A_ROW: usize = 3;
/// What goes wrong with a node later than this says nothing of new ones.
const NEW_FOR: Duration = Duration::from_mins(30);
const RETRY_AFTER: Duration = Duration::from_hours(1);
/// Its owner takes such a taint off again, and new nodes are not expected to have it.
const STATUS_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/";

/// What a node that was launched for pending pods makes of one of them.
enum Finding {
    /// It would take the pod, were it not for the workloads that it runs.
    WouldTake,
    /// It says nothing of new nodes.
    Nothing,
    /// Later pods have taken the room, or the pod is later than the node.
    Weak(Mismatch),
    /// The pod was waiting before the node was asked for, and the node is not what was expected.
    Strong(Mismatch),
}

/// A fingerprint of what the pod asks of a node, apart from room.
fn needs(pod: &Shape) -> String {
    let tolerations: Vec<_> =
        pod.tolerations.0.iter().map(|it| json!([it.key, it.value, it.effect])).collect();
    let ports: Vec<_> = pod.ports.iter().map(|it| it.port).collect();
    fingerprint(&json!([pod.node_rules.to_string(), tolerations, ports, pod.claims.is_empty()]))
}

impl Mismatch {
    fn covers(&self, pod: &Shape) -> bool {
        self.requests.is_none_or(|least| pod.requests.holds(&Resources::offered(&least, &Default::default())))
            && self.needs == needs(pod)
    }

    /// A node that is at least as new runs such a pod.
    fn is_refuted_by(&self, members: &[Member], nodes: &[NodeId]) -> bool {
        nodes.iter().map(|node| &members[*node]).any(|member| {
            member.vm.is_some_and(|(_, vm)| requested_at(vm) >= self.node_requested_at)
                && member.pods.iter().any(|pod| pod.role == PodRole::Workload && self.covers(&pod.shape))
        })
    }
}

fn requested_at(vm: &Vm) -> Timestamp {
    vm.request.made_at.unwrap_or(vm.created_at)
}

/// Brings each group's mismatches up to date. `pods` has the pods of each batch, oldest first.
pub(crate) fn judge(snapshot: &mut ClusterSnapshot, batches: &[Batch], pods: &[Vec<Arc<Pod>>]) {
    let facts = snapshot.facts;
    for (group, vms) in
        facts.records.groups.iter().filter(|(it, _)| it.definition.scaled_by == ScaledBy::PendingPods)
    {
        let mut mismatches =
            snapshot.templates.corrections(group).map(|it| it.mismatches.clone()).unwrap_or_default();
        if batches.is_empty() && mismatches.is_empty() {
            continue;
        }
        for mismatch in
            mismatches.iter_mut().filter(|mismatch| !vms.iter().any(|vm| vm.name == mismatch.node))
        {
            mismatch.retry_at.get_or_insert(facts.now + RETRY_AFTER);
        }
        let nodes = newest_nodes(&snapshot.members, group);
        let templates = snapshot.templates.of(group, vms);
        let oldest: Vec<_> = pods.iter().map(|pods| &*pods[0]).collect();
        // An agent comes with every node, so one that has settled without it shows that it is none.
        let is_on_every_node = |agent: &Pod| {
            nodes.iter().map(|node| &snapshot.members[*node]).all(|member| {
                member.vm.is_some_and(|(_, vm)| vm.phase() != Phase::Ready || is_young(vm, facts.now))
                    || member.pods.iter().any(|pod| pod.traits.owner_kind == agent.traits.owner_kind)
            })
        };
        let findings: Vec<_> = nodes
            .iter()
            .map(|node| {
                let sized = snapshot.members[*node].vm.filter(|(_, vm)| vm.request.size.is_some());
                let own = sized.and_then(|(_, vm)| {
                    Some(snapshot.templates.of_machine(
                        group,
                        vms,
                        &vm.machine_type,
                        &vm.build.as_ref()?.machine,
                    ))
                });
                examine(
                    &mut snapshot.packer.simulation,
                    &snapshot.members[*node],
                    *node,
                    own.as_ref().unwrap_or(&templates),
                    &oldest,
                    &is_on_every_node,
                    facts,
                )
            })
            .collect();
        for (index, pod) in oldest.iter().enumerate() {
            let by_node = || {
                nodes
                    .iter()
                    .zip(&findings)
                    .map(|(node, findings)| (&snapshot.members[*node], &findings[index]))
            };
            let strong = by_node()
                .find_map(|(_, it)| if let Finding::Strong(mismatch) = it { Some(mismatch) } else { None });
            let weak = by_node()
                .map_while(|(_, it)| if let Finding::Weak(mismatch) = it { Some(mismatch) } else { None });
            match strong.or(weak.clone().next().filter(|_| weak.count() >= IN_A_ROW)) {
                Some(_) if mismatches.iter().any(|mismatch| mismatch.covers(&pod.shape)) => {}
                Some(mismatch) => mismatches.push(mismatch.clone()),
                None => mismatches.retain(|mismatch| {
                    let is_mended = |(member, finding): (&Member, &Finding)| {
                        matches!(finding, Finding::WouldTake)
                            && member.vm.is_some_and(|(_, vm)| vm.name == mismatch.node)
                    };
                    !(mismatch.covers(&pod.shape) && by_node().any(is_mended))
                }),
            }
        }
        mismatches.retain(|mismatch| {
            mismatch.retry_at.is_none_or(|at| facts.now < at)
                && !mismatch.is_refuted_by(&snapshot.members, &nodes)
        });
        snapshot.templates.set_mismatches(group, mismatches);
    }
}

/// Keeps the packer from adding nodes of a group for the pods that its mismatches cover.
pub(crate) fn bar(snapshot: &mut ClusterSnapshot, batches: &[Batch]) {
    for (source, offer) in snapshot.sources.iter().zip(&snapshot.packer.offers) {
        let mismatches = snapshot
            .templates
            .corrections(&source.group)
            .map_or(&[][..], |corrections| &corrections.mismatches);
        for Batch { shape, .. } in batches {
            let Some(mismatch) = mismatches.iter().find(|mismatch| mismatch.covers(shape)) else { continue };
            let end = match mismatch.retry_at {
                Some(at) => format!("until {at:.0}, or until the group is edited"),
                None => "until that is mended, or that VM is deleted".into(),
            };
            let why = format!("{}; no more are launched for such pods {end}", mismatch.why);
            offer
                .sites
                .iter()
                .for_each(|site| snapshot.packer.simulation.bar(shape, &site.template, why.clone()));
        }
    }
}

/// The group's nodes that are made as a new one would be, newest first.
fn newest_nodes(members: &[Member], group: &Group) -> Vec<NodeId> {
    let vm_of = |node: &NodeId| {
        let member = &members[*node];
        let (owner, vm) = members[*node].vm?;
        // Pods that tolerate its startup taints can fill a node before it is Ready.
        let has_shown_itself = match vm.phase() {
            Phase::Joining => !member.pods.is_empty(),
            phase => matches!(phase, Phase::Ready | Phase::NotReady) && member.node.is_some(),
        };
        let is_like_new = has_shown_itself && vm.drift.is_none() && !vm.owns_cordon;
        (owner.name() == group.name() && is_like_new).then_some(vm)
    };
    let mut nodes: Vec<_> = (0..members.len()).filter(|node| vm_of(node).is_some()).collect();
    nodes.sort_by_key(|node| Reverse(vm_of(node).map(requested_at)));
    nodes.truncate(NEWEST);
    nodes
}

/// One finding for each of the `waiting` pods.
fn examine(
    simulation: &mut Simulation,
    member: &Member,
    node: NodeId,
    templates: &[Template],
    waiting: &[&Pod],
    is_on_every_node: &impl Fn(&Pod) -> bool,
    facts: Facts,
) -> Vec<Finding> {
    let template = member.vm.and_then(|(group, vm)| {
        Some((group, vm, templates.get(group.definition.zones.iter().position(|zone| *zone == vm.zone)?)?))
    });
    let Some((group, vm, template)) = template else {
        return waiting.iter().map(|_| Finding::Nothing).collect();
    };
    let on_host = vm.request.host.as_ref().map(|host| hosts::on_host(template, facts, &vm.zone, host));
    let template = on_host.as_ref().unwrap_or(template);
    let now = facts.now;
    let registered_at = vm.steps.started_at(StepName::NodeReady).unwrap_or(vm.created_at);
    // The API server gives whole seconds.
    let is_late = |pod: &Pod| pod.created_at.as_second() >= registered_at.as_second();
    let comes_with_node = |pod: &Pod| {
        let has_usual_owner =
            pod.traits.owner_kind.as_ref().is_some_and(|kind| KNOWN_CONTROLLERS.contains(&kind.as_str()));
        let is_agent = !has_usual_owner || group.definition.drain.ignores(&pod.traits);
        pod.role != PodRole::Workload
            || (is_agent && !pod.traits.runs_to_completion && is_late(pod) && is_on_every_node(pod))
    };
    let (system_pods, workloads): (Vec<&Pod>, Vec<&Pod>) =
        member.pods.iter().map(|pod| &**pod).partition(|pod| comes_with_node(pod));
    let (late, early): (Vec<&Pod>, Vec<&Pod>) = workloads.iter().partition(|pod| is_late(pod));
    let [with_late, bare] =
        [&early, &workloads].map(|without| refusals(simulation, node, without, template, waiting));

    let is_set_aside = simulation.host(node).is_cordoned
        || simulation.host(node).taints.iter().any(|taint| taint.key.starts_with(STATUS_TAINT));
    let has_claims = workloads.iter().any(|pod| !pod.shape.claims.is_empty());
    let finding = |(pod, (with_late, bare)): (&&Pod, (Option<Refusal>, Option<Refusal>))| {
        let mismatch = |refusal: Refusal, crowd: &[&Pod]| mismatch(vm, pod, &refusal, crowd, now);
        let has_waited =
            vm.request.zone.is_some() && pod.created_at <= requested_at(vm) && now < registered_at + NEW_FOR;
        match (bare, with_late) {
            // The room of a volume does not come back when its pod is thought away.
            (Some(refusal), _) if refusal.is_for_lack_of_storage() && has_claims => Finding::Nothing,
            (Some(refusal), _) if has_waited => Finding::Strong(mismatch(refusal, &system_pods)),
            (Some(refusal), _) if vm.request.zone.is_some() && workloads.is_empty() && !is_set_aside => {
                Finding::Weak(mismatch(refusal, &system_pods))
            }
            (Some(_), _) => Finding::Nothing,
            (None, Some(refusal)) if has_waited => Finding::Weak(mismatch(refusal, &late)),
            (None, _) => Finding::WouldTake,
        }
    };
    waiting.iter().zip(with_late.into_iter().zip(bare)).map(finding).collect()
}

/// For each of the `waiting` pods: why the node, `without` some of its pods, refuses it where the template would not.
fn refusals(
    simulation: &mut Simulation,
    node: NodeId,
    without: &[&Pod],
    template: &Template,
    waiting: &[&Pod],
) -> Vec<Option<Refusal>> {
    let lifted: Vec<_> = without.iter().map(|pod| simulation.shape_id(&pod.shape)).collect();
    lifted.iter().for_each(|shape| simulation.unplace(*shape, node, 1));
    let refusal = |pod: &&Pod| {
        let shape = simulation.prepare(&pod.shape);
        // Finding the words takes far longer than the checks.
        let is_surprise = !simulation.fits(shape, node) && simulation.fits_on_new(shape, template);
        is_surprise.then(|| simulation.refusal(shape, node, false)).flatten()
    };
    let refusals = waiting.iter().map(refusal).collect();
    lifted.iter().for_each(|shape| simulation.place(*shape, node, 1));
    refusals
}

/// `crowd` are the pods that may have taken the room.
fn mismatch(vm: &Vm, pod: &Pod, refusal: &Refusal, crowd: &[&Pod], now: Timestamp) -> Mismatch {
    const NAMED: usize = 3;
    let lacks_room = refusal.predicate == Predicate::NodeResourcesFit;
    let mut why = format!("its new node {} did not take pod {}: {}", vm.name, pod.name, refusal.message);
    let mut crowd = crowd.to_vec();
    crowd.sort_by(|a, b| b.shape.requests.weight().total_cmp(&a.shape.requests.weight()));
    if lacks_room && !crowd.is_empty() {
        let largest: Vec<_> =
            crowd.iter().take(NAMED).map(|pod| format!("{} ({})", pod.name, pod.shape.requests)).collect();
        why += &format!(", beside {}", largest.join(" and "));
    }
    Mismatch {
        node: vm.name.clone(),
        node_requested_at: requested_at(vm),
        needs: needs(&pod.shape),
        requests: lacks_room.then(|| pod.shape.requests.to_allocatable()),
        why,
        since: now,
        retry_at: None,
    }
}
