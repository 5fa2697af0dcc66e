//! The pods of a manifest as the scheduler would meet them: admitted, and each with its own claims.

use k8s_openapi::api::core::v1 as core;

use super::{Manifests, View, manifests::Workload};
use crate::{
    cluster::pods::LOWEST_PRIORITY,
    fit::{Admission, Batch, SharedShape, Storage, symbol},
};

pub(super) struct Arrival {
    pub shape: SharedShape,
    pub batches: Vec<Batch>,
    /// Why the rest of its pods, which are in no batch, would not run.
    pub why_left_out: Option<String>,
    /// Its priority is too low to add a node.
    pub is_expendable: bool,
}

/// Puts the manifest's objects in the view, and gives an arrival for each workload.
pub(super) fn arrive(manifests: &mut Manifests, view: &mut View) -> Vec<Arrival> {
    let (own, known) = (std::mem::take(&mut manifests.surroundings), &mut view.surroundings);
    known.namespaces.extend(own.namespaces);
    known.storage.classes.extend(own.storage.classes);
    // One that exists may be bound, which applying the file does not undo.
    own.storage
        .volumes
        .into_iter()
        .for_each(|(name, volume)| _ = known.storage.volumes.entry(name).or_insert(volume));
    manifests
        .claims
        .drain(..)
        .for_each(|(name, claim)| _ = known.storage.claims.entry(name).or_insert(claim));

    let mut arrivals = Vec::new();
    for workload in &manifests.workloads {
        let mut arrival = admit(workload, &manifests.admission);
        if workload.is_daemon_set() && arrival.why_left_out.is_none() {
            view.daemon_sets
                .insert(format!("{}/{}", workload.namespace(), workload.name), arrival.shape.clone());
        }
        give_claims(workload, &mut arrival, &mut view.surroundings.storage);
        arrivals.push(arrival);
    }
    arrivals
}

fn admit(workload: &Workload, admission: &Admission) -> Arrival {
    let mut pod = workload.pod.clone();
    let spec = pod.spec.get_or_insert_default();
    let refusal = admission.admit(workload.namespace(), spec).err();
    let is_expendable = spec.priority.is_some_and(|priority| priority < LOWEST_PRIORITY);
    if let Some(node) = spec.node_name.take().filter(|name| !name.is_empty()) {
        pin(spec, node);
    }
    let shape = Workload::shape_of(&workload.kind, pod);
    let count = if refusal.is_some() { 0 } else { workload.pods };
    Arrival {
        batches: vec![Batch { shape: shape.clone(), count }],
        shape,
        why_left_out: refusal.map(|why| format!("the API server would refuse the pod: {why}")),
        is_expendable,
    }
}

/// A pod with a `nodeName` goes there or nowhere, and only a `NoExecute` taint keeps it off.
fn pin(spec: &mut core::PodSpec, node: String) {
    let name = core::NodeSelectorRequirement {
        key: "metadata.name".into(),
        operator: "In".into(),
        values: Some(vec![node]),
    };
    let term = core::NodeSelectorTerm { match_fields: Some(vec![name]), ..Default::default() };
    let nodes = spec.affinity.get_or_insert_default().node_affinity.get_or_insert_default();
    nodes.required_during_scheduling_ignored_during_execution =
        Some(core::NodeSelector { node_selector_terms: vec![term] });
    let any = core::Toleration {
        operator: Some("Exists".into()),
        effect: Some("NoSchedule".into()),
        ..Default::default()
    };
    spec.tolerations.get_or_insert_default().push(any);
}

/// A replica whose claims are left from before gets a batch of its own. The others share one stand-in for each claim.
fn give_claims(workload: &Workload, arrival: &mut Arrival, storage: &mut Storage) {
    let key = |name: &str| format!("{}/{name}", workload.namespace());
    let mut shape = (*arrival.shape).clone();
    // No real claim has such a name.
    let stand_in = |name: &str| format!("{name}-N");
    for claim in &mut shape.claims {
        if let Some((name, template)) = workload.own_claims.iter().find(|(name, _)| name == claim.as_str()) {
            storage.claims.insert(key(&stand_in(name)), template.clone());
            *claim = symbol(&stand_in(name));
        }
    }
    let mut new_pods = arrival.batches[0].count;
    arrival.batches.clear();
    let ordinals = workload.first_ordinal..workload.first_ordinal.saturating_add(new_pods);
    for ordinal in ordinals.filter(|_| workload.kind == "StatefulSet") {
        let mut own = None;
        for (index, claim) in shape.claims.iter().enumerate() {
            let real = claim.strip_suffix("-N").map(|name| format!("{name}-{ordinal}"));
            if let Some(real) = real.filter(|real| storage.claims.contains_key(&key(real))) {
                own.get_or_insert_with(|| shape.clone()).claims[index] = symbol(&real);
            }
        }
        new_pods -= u32::from(own.is_some());
        arrival.batches.extend(own.map(|shape| Batch { shape: shape.into(), count: 1 }));
    }
    let supplies =
        workload.own_claims.iter().filter_map(|(name, claim)| Some((storage.volumes_for(claim)?, name)));
    if let Some((volumes, name)) = supplies.min().filter(|(volumes, _)| *volumes < new_pods) {
        new_pods = volumes;
        arrival.why_left_out = Some(format!(
            "each pod needs a volume for its claim {}, and only {volumes} are free",
            stand_in(name)
        ));
    }
    arrival.shape = shape.into();
    arrival.batches.push(Batch { shape: arrival.shape.clone(), count: new_pods });
}
