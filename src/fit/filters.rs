//! The scheduler's filters. A check says which one fails; words are found for that only when asked.

use super::{
    NodeId, Predicate, Refusal, ShapeId, SharedShape, Simulation, csi::NewVolume, refusal::NO_STORAGE,
    shape::HostPort, storage::VolumeRule, topology::TallyId,
};
use crate::model::Bytes;

/// What is worked out once for a shape, before any node is tried.
pub(super) struct Probe {
    /// An error holds for every node.
    volumes: Result<Vec<VolumeRule>, Refusal>,
    /// For each constraint: its tally, and whether that counts the pod itself.
    spread: Vec<(TallyId, bool)>,
    affinity: Vec<TallyId>,
    /// It matches its own affinity, so it may be the first of its kind.
    may_lead: bool,
    anti_affinity: Vec<TallyId>,
    pub repellers: Vec<TallyId>,
}

/// The first filter that fails. An index is into the pod's rules of that kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Misfit {
    Everywhere,
    Cordon,
    Taint,
    NodeRules,
    Port(usize),
    Resources,
    ClaimInUse(usize),
    AttachLimit(usize),
    Volume(usize),
    Capacity(usize),
    SpreadLabel(usize),
    Skew(usize),
    Affinity(usize),
    AntiAffinity(usize),
    Repelled(usize),
    Unexplained,
}

fn fail_on(position: Option<usize>, misfit: fn(usize) -> Misfit) -> Result<(), Misfit> {
    position.map(misfit).map_or(Ok(()), Err)
}

impl Simulation<'_> {
    /// Makes a shape ready to be tried on nodes.
    pub fn prepare(&mut self, pod: &SharedShape) -> ShapeId {
        let id = self.shape_id(pod);
        if self.shapes[id].probe.is_some() {
            return id;
        }
        let namespaces = &self.surroundings.namespaces;
        let probe = Probe {
            volumes: match &pod.unmodelled {
                Some(what) => Err(Refusal::unmodelled(what)),
                None => self.surroundings.storage.rules(pod),
            },
            spread: (pod.spread.iter())
                .map(|spread| {
                    (self.spread_tally(pod, spread, &pod.spread), spread.term.pods.matches(pod, namespaces))
                })
                .collect(),
            affinity: pod
                .affinity
                .iter()
                .map(|term| self.term_tally(&pod.affinity, &term.topology_key))
                .collect(),
            may_lead: pod.affinity.iter().all(|term| term.pods.matches(pod, namespaces)),
            anti_affinity: (pod.anti_affinity.iter())
                .map(|term| self.term_tally(std::slice::from_ref(term), &term.topology_key))
                .collect(),
            repellers: self.repellers_of(pod),
        };
        self.shapes[id].probe = Some(probe);
        self.prepared.push(id);
        id
    }

    fn probe(&self, shape: ShapeId) -> &Probe {
        self.shapes[shape].probe.as_ref().expect("a shape is prepared before it is tried")
    }

    /// Why no node at all will do.
    pub fn refusal_everywhere(&self, shape: ShapeId) -> Option<&Refusal> {
        self.probe(shape).volumes.as_ref().err()
    }

    /// Whether where other pods are can matter to it in other ways than by the room that they take.
    pub(super) fn minds_others(&self, shape: ShapeId) -> bool {
        let probe = self.probe(shape);
        let entry = &self.shapes[shape];
        let has_no_rules =
            probe.spread.is_empty() && probe.affinity.is_empty() && probe.anti_affinity.is_empty();
        !(has_no_rules
            && probe.repellers.is_empty()
            && entry.shape.ports.is_empty()
            && entry.exclusive_claims.is_empty()
            && entry.attachments.is_empty()
            && entry.new_volumes.is_empty())
    }

    /// When this rises, nodes that were refused for their skew may do again.
    pub(super) fn spread_floors(&self, shape: ShapeId) -> impl Iterator<Item = u32> {
        let tallies = self.probe(shape).spread.iter().zip(&self.shape(shape).spread);
        tallies.map(|((tally, _), spread)| self.topology.floor(*tally, spread.min_domains))
    }

    #[inline]
    pub fn fits(&self, shape: ShapeId, node: NodeId) -> bool {
        self.free[node].holds(&self.shape(shape).requests) && self.check(shape, node).is_ok()
    }

    fn ports_on(&self, node: NodeId) -> impl Iterator<Item = &HostPort> {
        self.nodes[node].pods.iter().flat_map(|(shape, _)| &self.shape(*shape).ports)
    }

    pub(super) fn check(&self, shape: ShapeId, node: NodeId) -> Result<(), Misfit> {
        let entry = &self.shapes[shape];
        let probe = self.probe(shape);
        let slot = &self.nodes[node];
        let pod = &*entry.shape;
        let host = &*slot.host;
        let volumes = probe.volumes.as_ref().map_err(|_| Misfit::Everywhere)?;
        if !slot.is_present || (host.is_cordoned && !pod.tolerations.tolerate_cordon()) {
            return Err(Misfit::Cordon);
        }
        if pod.tolerations.first_untolerated(host).is_some() {
            return Err(Misfit::Taint);
        }
        if !pod.node_rules.matches(host) {
            return Err(Misfit::NodeRules);
        }
        let is_taken = |port: &HostPort| self.ports_on(node).any(|used| used.conflicts(port));
        fail_on(pod.ports.iter().position(is_taken), Misfit::Port)?;
        if !self.free[node].holds(&pod.requests) {
            return Err(Misfit::Resources);
        }
        let is_in_use = |claim| self.claim_users.get(claim).is_some_and(|users| *users > 0);
        fail_on(entry.exclusive_claims.iter().position(is_in_use), Misfit::ClaimInUse)?;
        if !pod.claims.is_empty() {
            fail_on(self.passed_attach_limit(shape, node), Misfit::AttachLimit)?;
            fail_on(volumes.iter().position(|rule| !rule.matches(host)), Misfit::Volume)?;
            fail_on(self.volume_without_room(shape, node), Misfit::Capacity)?;
        }

        let tallies = &self.topology.tallies;
        let beside = |tally: &TallyId| tallies[*tally].beside(node, slot);
        for (index, ((tally, counts_itself), spread)) in probe.spread.iter().zip(&pod.spread).enumerate() {
            let there = beside(tally).ok_or(Misfit::SpreadLabel(index))? + u32::from(*counts_itself);
            if there > self.topology.floor(*tally, spread.min_domains) + spread.max_skew {
                return Err(Misfit::Skew(index));
            }
        }
        let leads = probe.may_lead && probe.affinity.iter().all(|tally| tallies[*tally].is_empty());
        let is_alone = |tally| beside(tally).is_none_or(|count| count == 0 && !leads);
        fail_on(probe.affinity.iter().position(is_alone), Misfit::Affinity)?;
        let has_company = |tally| beside(tally).is_some_and(|count| count > 0);
        fail_on(probe.anti_affinity.iter().position(has_company), Misfit::AntiAffinity)?;
        fail_on(probe.repellers.iter().position(has_company), Misfit::Repelled)?;
        if entry.refused_on.contains(&node) { Err(Misfit::Unexplained) } else { Ok(()) }
    }

    /// `None` if the pod fits.
    pub fn refusal(&self, shape: ShapeId, node: NodeId, verbose: bool) -> Option<Refusal> {
        let misfit = self.check(shape, node).err()?;
        let debug_info = verbose.then(|| self.debug_info(misfit, node));
        Some(Refusal { debug_info, ..self.put_in_words(misfit, shape, node)? })
    }

    fn put_in_words(&self, misfit: Misfit, shape: ShapeId, node: NodeId) -> Option<Refusal> {
        use Predicate::*;
        const SPREAD: &str = "node(s) didn't match pod topology spread constraints";
        let pod = self.shape(shape);
        let probe = self.probe(shape);
        let host = self.host(node);
        let (predicate, reason, message) = match misfit {
            Misfit::Everywhere => return self.refusal_everywhere(shape).cloned(),
            Misfit::Resources => return Some(self.shortage(shape, node)),
            Misfit::Cordon => {
                (NodeUnschedulable, "node(s) were unschedulable", "the node is cordoned".into())
            }
            Misfit::Taint => (
                TaintToleration,
                "node(s) had untolerated taint(s)",
                format!("the pod does not tolerate the taint {}", pod.tolerations.first_untolerated(host)?),
            ),
            Misfit::NodeRules => (
                NodeAffinity,
                "node(s) didn't match Pod's node affinity/selector",
                format!("the pod needs a node with {}", pod.node_rules),
            ),
            Misfit::Port(index) => (
                NodePorts,
                "node(s) didn't have free ports for the requested pod ports",
                format!("host port {}/{} is taken", pod.ports[index].port, pod.ports[index].protocol),
            ),
            Misfit::ClaimInUse(index) => (
                VolumeRestrictions,
                "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod",
                format!("another pod uses claim {}", self.shapes[shape].exclusive_claims[index].1),
            ),
            Misfit::Unexplained => {
                return Some(Refusal::unmodelled("whatever makes the scheduler refuse this node"));
            }
            Misfit::AttachLimit(index) => {
                let (driver, limit) = &host.attach_limits[index];
                let message =
                    format!("the node would have more than the {limit} volumes that {driver} can attach");
                (NodeVolumeLimits, "node(s) exceed max volume count", message)
            }
            Misfit::Capacity(index) => {
                let NewVolume { claim, class, bytes, .. } = &self.shapes[shape].new_volumes[index];
                let message = format!(
                    "class {class} has no room there for the {} of claim {claim}",
                    Bytes(*bytes as u64)
                );
                (VolumeBinding, NO_STORAGE, message)
            }
            Misfit::Volume(index) => {
                let rule = &probe.volumes.as_ref().ok()?[index];
                (rule.predicate, rule.reason, rule.message.clone())
            }
            Misfit::SpreadLabel(index) => (
                PodTopologySpread,
                &*format!("{SPREAD} (missing required label)"),
                format!(
                    "the pod is spread by {}, a label that the node lacks",
                    pod.spread[index].term.topology_key
                ),
            ),
            Misfit::Skew(index) => {
                let spread = &pod.spread[index];
                let message =
                    format!("the spread of {} would pass its maxSkew of {}", spread.term, spread.max_skew);
                (PodTopologySpread, SPREAD, message)
            }
            Misfit::Affinity(index) => (
                InterPodAffinity,
                "node(s) didn't match pod affinity rules",
                format!("the pod must be beside {}, and none is there", pod.affinity[index]),
            ),
            Misfit::AntiAffinity(index) => (
                InterPodAffinity,
                "node(s) didn't match pod anti-affinity rules",
                format!("the pod must be apart from {}, and one is there", pod.anti_affinity[index]),
            ),
            Misfit::Repelled(index) => (
                InterPodAffinity,
                "node(s) didn't satisfy existing pods anti-affinity rules",
                format!(
                    "a pod in the same {} must be apart from it",
                    self.topology.tallies[probe.repellers[index]].key
                ),
            ),
        };
        Some(Refusal::new(predicate, reason, message))
    }

    fn shortage(&self, shape: ShapeId, node: NodeId) -> Refusal {
        let describe = |(name, free, wanted)| match name {
            "pods" => ("Too many pods".to_owned(), "the node takes no more pods".to_owned()),
            _ => (
                format!("Insufficient {name}"),
                format!("the pod needs {wanted} of {name}, and {free} is free"),
            ),
        };
        let (reasons, messages): (_, Vec<_>) =
            self.free[node].shortfalls(&self.shape(shape).requests).map(describe).unzip();
        Refusal { reasons, ..Refusal::new(Predicate::NodeResourcesFit, "", messages.join("; ")) }
    }

    fn debug_info(&self, misfit: Misfit, node: NodeId) -> String {
        let host = self.host(node);
        let list = |items: Vec<String>| items.join(", ");
        match misfit {
            Misfit::Taint => {
                format!("taints on node: {}", list(host.taints.iter().map(ToString::to_string).collect()))
            }
            Misfit::Port(_) => {
                let ports = self.ports_on(node).map(|used| format!("{}/{}", used.port, used.protocol));
                format!("host ports in use on node: {}", list(ports.collect()))
            }
            Misfit::Resources => {
                let pods: u32 = self.nodes[node].pods.iter().map(|(_, count)| count).sum();
                format!("allocatable: {}; free: {}; pods on node: {pods}", host.allocatable, self.free[node])
            }
            _ => format!("labels on node: {}", host.labels),
        }
    }
}
