//! The pods of a manifest as the scheduler would meet them: admitted, and each with its own claims.

use std::collections::{BTreeMap, HashMap, HashSet};

use k8s_openapi::api::core::v1 as core;

use super::manifests::{Manifests, Workload};
use crate::{
    autoscale::facts::view::View,
    cluster::pods::LOWEST_PRIORITY,
    fit::{Admission, Batch, Shape, SharedShape, Storage, symbol},
};

pub(super) struct Arrival {
    pub shape: SharedShape,
    pub batches: Vec<Batch>,
    /// Why the rest of its pods, which are in no batch, would not run.
    pub why_left_out: Option<String>,
    /// Its priority is too low to add a node.
    pub is_expendable: bool,
    pub priority: i32,
    /// The DaemonSet's name in the view, if the workload is one.
    pub daemon_set: Option<String>,
}

/// Puts the manifest's objects in the view, and gives an arrival for each workload.
pub(super) fn arrive(manifests: &mut Manifests, view: &mut View, wanted: &dyn Fn() -> bool) -> Vec<Arrival> {
    let running = view.running_shapes();
    let own = std::mem::take(&mut manifests.surroundings);
    let known = &mut view.surroundings;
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
    let mut claims = Claims::new(&known.storage);
    for workload in manifests.workloads.iter().take_while(|_| wanted()) {
        let mut arrival = admit(workload, &manifests.admission);
        if workload.is_daemon_set() && arrival.why_left_out.is_none() {
            let name = arrival.daemon_set.insert(format!("{}/{}", workload.namespace(), workload.name));
            view.daemon_sets.insert(name.clone(), arrival.shape.clone());
        }
        claims.give(workload, &mut arrival, &mut view.surroundings.storage);
        manifests.notes.extend(doubts(workload, &arrival, &running, &view.surroundings.storage));
        arrivals.push(arrival);
    }
    arrivals
}

/// Where the verdicts and the plan alone would mislead.
fn doubts(
    workload: &Workload,
    arrival: &Arrival,
    running: &HashMap<SharedShape, u32>,
    storage: &Storage,
) -> Vec<String> {
    let kind_and_name = format!("{}/{}", workload.kind, workload.name);
    let shape = &arrival.shape;
    if workload.pods == 0 {
        return arrival.why_left_out.iter().map(|why| format!("for {kind_and_name}, {why}")).collect();
    }
    let labels = workload.pod.metadata.labels.clone().unwrap_or_default();
    let is_like = |other: &Shape| {
        other.namespace == shape.namespace
            && labels.iter().all(|(key, value)| other.labels.value_of(key) == Some(value))
    };
    let alike: u32 = running
        .iter()
        .filter(|(other, _)| !labels.is_empty() && is_like(other))
        .map(|(_, count)| count)
        .sum();
    let shared = storage.unplaced_claim_for_one_node(shape).filter(|_| workload.pods > 1);
    let runs = (alike > 0).then(|| {
        format!(
            "pods like those of {kind_and_name} run already ({alike}), and the plan counts the file's on top"
        )
    });
    let shares = shared.map(|claim| {
        format!("the pods of {kind_and_name} share claim {claim}, which only one node can mount, and the plan does not count that")
    });
    runs.into_iter().chain(shares).collect()
}

fn admit(workload: &Workload, admission: &Admission) -> Arrival {
    let mut pod = workload.pod.clone();
    let spec = pod.spec.get_or_insert_default();
    let refusal = admission.admit(workload.namespace(), spec).err();
    let priority = spec.priority.unwrap_or(0);
    if let Some(node) = spec.node_name.take().filter(|name| !name.is_empty()) {
        pin(spec, node);
    }
    let shape = Workload::shape_of(&workload.kind, pod);
    let count = if refusal.is_some() { 0 } else { workload.pods };
    Arrival {
        batches: vec![Batch { shape: shape.clone(), count }],
        shape,
        why_left_out: refusal.map(|why| format!("the API server would refuse the pod: {why}")),
        is_expendable: priority < LOWEST_PRIORITY,
        priority,
        daemon_set: None,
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

/// No real claim has such a name.
fn placeholder(template: &str) -> String {
    format!("{template}-N")
}

/// What becomes of the claims that controllers make.
struct Claims {
    /// The ordinals of the claims that exist, by `namespace/name` without the ordinal.
    ordinals: HashMap<String, Vec<u32>>,
    /// The free volumes that pods of the manifest have spoken for.
    taken: HashSet<String>,
}

impl Claims {
    fn new(storage: &Storage) -> Self {
        let mut ordinals: HashMap<_, Vec<_>> = HashMap::new();
        for (stem, ordinal) in storage.claims.keys().filter_map(|name| name.rsplit_once('-')) {
            ordinals.entry(stem.to_owned()).or_default().extend(ordinal.parse::<u32>().ok());
        }
        Self { ordinals, taken: HashSet::new() }
    }

    /// A replica whose claims are left from before gets a batch of its own. The others share a placeholder for each claim.
    fn give(&mut self, workload: &Workload, arrival: &mut Arrival, storage: &mut Storage) {
        let key = |name: &str| format!("{}/{name}", workload.namespace());
        let mut shape = (*arrival.shape).clone();
        let pods = arrival.batches[0].count;
        let replicas = workload.first_ordinal..workload.first_ordinal.saturating_add(pods);
        let mut left_over: BTreeMap<u32, Vec<_>> = BTreeMap::new();
        for (name, template) in &workload.own_claims {
            let Some(index) = shape.claims.iter().position(|claim| claim.as_str() == name) else { continue };
            storage.claims.insert(key(&placeholder(name)), template.clone());
            shape.claims[index] = symbol(&placeholder(name));
            let ordinals = self.ordinals.get(&key(name)).filter(|_| workload.kind == "StatefulSet");
            for ordinal in ordinals.into_iter().flatten().filter(|ordinal| replicas.contains(ordinal)) {
                left_over.entry(*ordinal).or_default().push((index, symbol(&format!("{name}-{ordinal}"))));
            }
        }
        let new_pods = pods - left_over.len() as u32;
        let replica = |claims: Vec<(usize, _)>| {
            let mut own = shape.clone();
            claims.into_iter().for_each(|(index, claim)| own.claims[index] = claim);
            Batch { shape: own.into(), count: 1 }
        };
        arrival.batches = left_over.into_values().map(replica).collect();
        let count = self.take_volumes(workload, new_pods, storage);
        if count < new_pods {
            arrival.why_left_out = Some(format!(
                "its storage class makes no volumes, and the free ones serve only {count} more of its pods"
            ));
        }
        arrival.shape = shape.into();
        arrival.batches.push(Batch { shape: arrival.shape.clone(), count });
    }

    /// Gives how many of the pods get a volume for each of their claims.
    fn take_volumes(&mut self, workload: &Workload, pods: u32, storage: &Storage) -> u32 {
        let supplies = workload.own_claims.iter().filter_map(|(_, claim)| storage.volumes_for(claim));
        let mut supplies: Vec<_> = supplies.map(Vec::into_iter).collect();
        let is_served =
            |_: &u32| supplies.iter_mut().all(|free| free.any(|volume| self.taken.insert(volume.clone())));
        (0..pods).take_while(is_served).count() as u32
    }
}
