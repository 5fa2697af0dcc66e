//! Claims, volumes and classes, and the nodes that they tie a pod to.

use std::borrow::Cow;

use k8s_openapi::api::{core::v1 as core, storage::v1 as storage};

use super::{
    Capacity, Host, LabelSet, Map, Predicate, Refusal, Selector, Shape, Symbol,
    csi::{Attachment, NewVolume},
    labels::{Operator, Requirement},
    read::node_terms,
    shape::{NodeRules, NodeTerm},
    symbol,
};
use crate::model::quantity;

/// Each old label, and the one that has taken its place.
const ZONE_LABELS: [(&str, &str); 2] = [
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
];

#[derive(Clone, Debug, Default)]
pub struct Storage {
    /// By `namespace/name`.
    pub claims: Map<String, Claim>,
    pub volumes: Map<String, Volume>,
    pub classes: Map<String, StorageClass>,
    /// Whether each CSI driver publishes its room.
    pub drivers: Map<String, bool>,
    pub capacities: Map<String, Capacity>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    volume: Option<String>,
    /// `None` takes the default class.
    class: Option<String>,
    selected_node: Option<Symbol>,
    is_deleted: bool,
    is_planned: bool,
    is_per_pod: bool,
    /// It ends with the pod that owns it.
    is_ephemeral: bool,
    spec: VolumeSpec,
    selector: Option<Selector>,
}

/// What a claim asks for and a volume offers.
#[derive(Clone, Debug, PartialEq)]
struct VolumeSpec {
    bytes: f64,
    access_modes: Vec<String>,
    is_block: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    nodes: Result<NodeRules, String>,
    labels: LabelSet,
    class: String,
    spec: VolumeSpec,
    is_free: bool,
    /// A CSI volume has its driver and its handle here.
    csi: Option<(Symbol, Symbol)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StorageClass {
    provisioner: String,
    waits_for_pod: bool,
    is_default: bool,
    /// Where it can make volumes, if it can.
    provisions: Option<NodeRules>,
}

impl Claim {
    pub fn of(claim: core::PersistentVolumeClaim) -> Self {
        let spec = claim.spec.unwrap_or_default();
        let size = spec.resources.and_then(|resources| quantity(&resources.requests?.get("storage")?.0));
        let annotations = claim.metadata.annotations.unwrap_or_default();
        Self {
            volume: spec.volume_name.filter(|name| !name.is_empty()),
            class: spec.storage_class_name,
            selected_node: annotations.get("volume.kubernetes.io/selected-node").map(|node| symbol(node)),
            is_deleted: claim.metadata.deletion_timestamp.is_some(),
            is_planned: false,
            is_per_pod: false,
            is_ephemeral: claim.metadata.owner_references.iter().flatten().any(|owner| owner.kind == "Pod"),
            spec: VolumeSpec::new(size, spec.access_modes, spec.volume_mode),
            selector: spec.selector.and_then(|selector| Selector::read(&selector).ok()),
        }
    }

    /// For a claim that does not exist yet: a class that binds at once is taken to succeed.
    pub fn once_provisioned(self) -> Self {
        Self { is_planned: true, ..self }
    }

    /// For one that stands for a claim of each of many pods, which therefore do not compete for it.
    pub(crate) fn for_each_pod(mut self) -> Self {
        self.is_per_pod = true;
        self
    }

    fn could_bind(&self, class: &str, volume: &Volume) -> bool {
        let wanted = &self.spec;
        let offered = &volume.spec;
        (volume.is_free && volume.class == class)
            && (offered.bytes >= wanted.bytes && offered.is_block == wanted.is_block)
            && wanted.access_modes.iter().all(|mode| offered.access_modes.contains(mode))
            && self.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
    }
}

impl VolumeSpec {
    fn new(bytes: Option<f64>, access_modes: Option<Vec<String>>, mode: Option<String>) -> Self {
        let is_block = mode.as_deref() == Some("Block");
        Self { bytes: bytes.unwrap_or(0.0), access_modes: access_modes.unwrap_or_default(), is_block }
    }
}

impl Volume {
    pub fn of(volume: core::PersistentVolume) -> Self {
        let spec = volume.spec.unwrap_or_default();
        let required = spec.node_affinity.and_then(|affinity| affinity.required);
        let size = spec.capacity.and_then(|capacity| quantity(&capacity.get("storage")?.0));
        let any_of = required.as_ref().map(node_terms).transpose();
        Self {
            nodes: any_of.map(|any_of| NodeRules { any_of, ..NodeRules::default() }),
            labels: LabelSet::of(&volume.metadata.labels),
            class: spec.storage_class_name.unwrap_or_default(),
            spec: VolumeSpec::new(size, spec.access_modes, spec.volume_mode),
            csi: spec.csi.map(|csi| (symbol(&csi.driver), symbol(&csi.volume_handle))),
            is_free: spec.claim_ref.is_none() && volume.metadata.deletion_timestamp.is_none(),
        }
    }

    /// Its zone labels as rules. A node that has no such label at all passes them.
    fn zones(&self) -> Option<Vec<NodeRules>> {
        let rules = |terms: Vec<Vec<Requirement>>| NodeRules {
            any_of: Some(
                terms.into_iter().map(|all| NodeTerm { labels: Selector(all), names: Vec::new() }).collect(),
            ),
            ..NodeRules::default()
        };
        let absent =
            |key: &str| Requirement { key: symbol(key), operator: Operator::DoesNotExist, values: [].into() };
        let unzoned: Vec<_> = ZONE_LABELS.iter().flat_map(|(old, new)| [absent(old), absent(new)]).collect();
        let mut all = Vec::new();
        for (key, successor) in ZONE_LABELS.iter().flat_map(|(old, new)| [(old, new), (new, new)]) {
            let Some(zones) = self.labels.get(&symbol(key)) else { continue };
            let within = |key: &str| Requirement {
                key: symbol(key),
                operator: Operator::In,
                values: zones.split("__").map(symbol).collect(),
            };
            all.push(rules(vec![vec![within(key)], vec![absent(key), within(successor)], unzoned.clone()]));
        }
        (!all.is_empty()).then_some(all)
    }
}

impl StorageClass {
    pub fn of(class: storage::StorageClass) -> Self {
        let term = |term: core::TopologySelectorTerm| {
            let rules = term.match_label_expressions.into_iter().flatten();
            let rules = rules.filter_map(|rule| Requirement::read(&rule.key, "In", Some(&rule.values)).ok());
            NodeTerm { labels: Selector(rules.collect()), names: Vec::new() }
        };
        let topologies = class.allowed_topologies.filter(|terms| !terms.is_empty());
        let any_of = topologies.map(|terms| terms.into_iter().map(term).collect());
        let annotations = class.metadata.annotations.unwrap_or_default();
        Self {
            waits_for_pod: class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
            is_default: annotations
                .get("storageclass.kubernetes.io/is-default-class")
                .is_some_and(|is| is == "true"),
            provisions: (class.provisioner != "kubernetes.io/no-provisioner")
                .then_some(NodeRules { any_of, ..NodeRules::default() }),
            provisioner: class.provisioner,
        }
    }
}

/// One claim's demand on the node.
#[derive(Clone, Debug)]
pub(super) struct VolumeRule {
    pub predicate: Predicate,
    pub reason: &'static str,
    pub message: String,
    any_of: Vec<NodeRules>,
}

impl VolumeRule {
    pub fn matches(&self, host: &Host) -> bool {
        self.any_of.iter().any(|rules| rules.matches(host))
    }
}

impl Storage {
    fn claim(&self, pod: &Shape, name: &Symbol) -> Option<Cow<'_, Claim>> {
        let claim = self.claims.get(&format!("{}/{name}", pod.namespace))?;
        Some(if pod.is_remade && claim.is_ephemeral {
            Cow::Owned(Claim { volume: None, selected_node: None, ..claim.clone() }.once_provisioned())
        } else {
            Cow::Borrowed(claim)
        })
    }

    pub(super) fn is_for_each_pod(&self, pod: &Shape, name: &Symbol) -> bool {
        self.claim(pod, name).is_some_and(|claim| claim.is_per_pod)
    }

    pub(crate) fn has_ephemeral_claim(&self, pod: &Shape) -> bool {
        pod.claims.iter().any(|name| self.claim(pod, name).is_some_and(|claim| claim.is_ephemeral))
    }

    /// A claim without a volume counts against the driver of its class.
    pub(super) fn attachment(&self, pod: &Shape, name: &Symbol) -> Option<Attachment> {
        let claim = self.claim(pod, name)?;
        if let Some(volume) = claim.volume.as_ref().and_then(|volume| self.volumes.get(volume)) {
            return volume.csi.clone().map(|(driver, handle)| Attachment { driver, handle: Some(handle) });
        }
        let (_, class) = self.class_of(&claim).filter(|(_, class)| class.provisions.is_some())?;
        let handle = (!claim.is_per_pod).then(|| symbol(&format!("claim {}/{name}", pod.namespace)));
        Some(Attachment { driver: symbol(&class.provisioner), handle })
    }

    pub(super) fn is_metered(&self, class: &StorageClass) -> bool {
        class.waits_for_pod && self.drivers.get(&class.provisioner) == Some(&true)
    }

    pub(super) fn new_volumes(&self, pod: &Shape) -> Vec<NewVolume> {
        let new_volume = |name: &Symbol| {
            let claim = self.claim(pod, name).filter(|claim| claim.volume.is_none())?;
            let (class, _) = self.class_of(&claim).filter(|(_, class)| self.is_metered(class))?;
            let ready_made = self.nodes_with_free_volume(class, &claim).collect();
            Some(NewVolume { claim: name.clone(), class: class.clone(), bytes: claim.spec.bytes, ready_made })
        };
        pod.claims.iter().filter_map(new_volume).collect()
    }

    fn nodes_with_free_volume(&self, class: &str, claim: &Claim) -> impl Iterator<Item = NodeRules> {
        let free = self.volumes.values().filter(move |volume| claim.could_bind(class, volume));
        free.filter_map(|volume| volume.nodes.clone().ok())
    }

    /// The size of the class's volumes that the node reaches, and the `stranger` does not.
    pub(super) fn bytes_only_on(&self, class: &str, node: &Host, stranger: &Host) -> f64 {
        let is_only_there = |nodes: &NodeRules| nodes.matches(node) && !nodes.matches(stranger);
        let own = self
            .volumes
            .values()
            .filter(|it| it.class == class && it.nodes.as_ref().is_ok_and(is_only_there));
        own.map(|volume| volume.spec.bytes).sum()
    }

    /// A claim of the pod that one node can mount, and that no node has yet. The filters let it serve any number.
    pub(crate) fn unplaced_claim_for_one_node<'a>(&self, pod: &'a Shape) -> Option<&'a Symbol> {
        let is_such = |claim: Cow<Claim>| {
            !claim.is_per_pod && claim.volume.is_none() && claim.spec.access_modes == ["ReadWriteOnce"]
        };
        pod.claims.iter().find(|name| self.claim(pod, name).is_some_and(is_such))
    }

    /// The claims that only one pod may use at a time, with their namespace.
    pub(super) fn exclusive_claims(&self, pod: &Shape) -> Vec<(Symbol, Symbol)> {
        let is_exclusive = |claim: Cow<Claim>| {
            !claim.is_per_pod && claim.spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod")
        };
        let names = pod.claims.iter().filter(|name| self.claim(pod, name).is_some_and(is_exclusive));
        names.map(|name| (pod.namespace.clone(), name.clone())).collect()
    }

    /// A refusal here holds for every node.
    pub(super) fn rules(&self, pod: &Shape) -> Result<Vec<VolumeRule>, Refusal> {
        let mut rules = Vec::new();
        for name in &pod.claims {
            let Some(claim) = self.claim(pod, name).filter(|claim| !claim.is_deleted) else {
                let reason = format!("persistentvolumeclaim \"{name}\" not found");
                return Err(Refusal::new(
                    Predicate::VolumeBinding,
                    &reason,
                    format!("there is no claim {name}"),
                ));
            };
            match &claim.volume {
                Some(volume) => self.bound_rules(name, volume, &mut rules)?,
                None => rules.push(self.unbound_rule(name, &claim)?),
            }
        }
        rules.sort_by_key(|rule| rule.predicate == Predicate::VolumeZone);
        Ok(rules)
    }

    fn bound_rules(&self, claim: &Symbol, name: &str, rules: &mut Vec<VolumeRule>) -> Result<(), Refusal> {
        let volume = self.volumes.get(name).ok_or_else(|| {
            let message = format!("claim {claim} is bound to volume {name}, which does not exist");
            Refusal::new(Predicate::VolumeBinding, "pvc(s) bound to non-existent pv(s)", message)
        })?;
        let nodes = volume.nodes.clone().map_err(|what| Refusal::unmodelled(&what))?;
        rules.push(VolumeRule {
            predicate: Predicate::VolumeBinding,
            reason: "node(s) didn't match PersistentVolume's node affinity",
            message: format!("the volume of claim {claim} needs a node with {nodes}"),
            any_of: vec![nodes],
        });
        rules.extend(volume.zones().into_iter().flatten().map(|zones| VolumeRule {
            predicate: Predicate::VolumeZone,
            reason: "node(s) had no available volume zone",
            message: format!("the volume of claim {claim} is in another zone: {}", volume.labels),
            any_of: vec![zones],
        }));
        Ok(())
    }

    fn class_of(&self, claim: &Claim) -> Option<(&String, &StorageClass)> {
        match &claim.class {
            Some(class) => self.classes.get_key_value(class),
            None => self.classes.iter().filter(|(_, class)| class.is_default).min_by_key(|(name, _)| *name),
        }
    }

    /// The volumes that such a claim could bind, smallest first, if its class makes none.
    pub(crate) fn volumes_for(&self, claim: &Claim) -> Option<Vec<&String>> {
        let (class, _) = self.class_of(claim).filter(|(_, class)| class.provisions.is_none())?;
        let mut free: Vec<_> =
            self.volumes.iter().filter(|(_, volume)| claim.could_bind(class, volume)).collect();
        free.sort_by(|a, b| a.1.spec.bytes.total_cmp(&b.1.spec.bytes).then(a.0.cmp(b.0)));
        Some(free.into_iter().map(|(name, _)| name).collect())
    }

    fn unbound_rule(&self, name: &Symbol, claim: &Claim) -> Result<VolumeRule, Refusal> {
        let class = self.class_of(claim);
        let Some((class_name, class)) = class.filter(|(_, class)| class.waits_for_pod || claim.is_planned)
        else {
            let cause = match (class, claim.class.as_deref().unwrap_or_default()) {
                (Some(_), _) => "its class does not wait for a pod".into(),
                (None, "") => "there is no storage class for it".into(),
                (None, name) => format!("there is no storage class {name}"),
            };
            let message = format!("claim {name} has no volume yet, and {cause}");
            let reason = "pod has unbound immediate PersistentVolumeClaims";
            return Err(Refusal::new(Predicate::VolumeBinding, reason, message));
        };
        let any_of = match &claim.selected_node {
            Some(node) => {
                let names = vec![Requirement::one(symbol("metadata.name"), Operator::In, node.clone())];
                let any_of = Some(vec![NodeTerm { names, ..NodeTerm::default() }]);
                vec![NodeRules { any_of, ..NodeRules::default() }]
            }
            None => self.nodes_with_free_volume(class_name, claim).chain(class.provisions.clone()).collect(),
        };
        Ok(VolumeRule {
            predicate: Predicate::VolumeBinding,
            reason: "node(s) didn't find available persistent volumes to bind",
            message: format!("class {class_name} neither has nor can make a volume for claim {name} there"),
            any_of,
        })
    }
}
