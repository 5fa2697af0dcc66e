//! All that the filters read of a pod.

use std::{collections::BTreeSet, fmt, sync::LazyLock};

use internment::ArcIntern;

use super::{
    Host, HostTaint, LabelSet, Map, Resources, Selector, Symbol,
    labels::{Operator, Requirement},
    preferences::Preferences,
    symbol,
};
use crate::model::{HOSTNAME_LABEL, TaintEffect};

pub(super) static HOSTNAME: LazyLock<Symbol> = LazyLock::new(|| symbol(HOSTNAME_LABEL));
static CORDON: LazyLock<HostTaint> = LazyLock::new(|| HostTaint {
    key: symbol("node.kubernetes.io/unschedulable"),
    value: symbol(""),
    effect: TaintEffect::NoSchedule,
});

pub type SharedShape = ArcIntern<Shape>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub namespace: Symbol,
    pub labels: LabelSet,
    pub requests: Resources,
    pub tolerations: Tolerations,
    pub node_rules: NodeRules,
    pub ports: Vec<HostPort>,
    pub affinity: Vec<PodTerm>,
    pub anti_affinity: Vec<PodTerm>,
    pub spread: Vec<Spread>,
    pub preferences: Option<Box<Preferences>>,
    pub claims: Vec<Symbol>,
    /// The pod has yet to be made, so its ephemeral volumes are new ones, whatever their claims are bound to now.
    pub is_remade: bool,
    /// It still takes room, but topology spread no longer counts it.
    pub is_terminating: bool,
    /// Something that it asks for and that is not simulated.
    pub unmodelled: Option<String>,
}

impl Shape {
    pub fn plain(namespace: &str, requests: Resources) -> Self {
        Self {
            namespace: symbol(namespace),
            labels: LabelSet::default(),
            requests,
            tolerations: Tolerations::default(),
            node_rules: NodeRules::default(),
            ports: Vec::new(),
            affinity: Vec::new(),
            anti_affinity: Vec::new(),
            spread: Vec::new(),
            preferences: None,
            claims: Vec::new(),
            is_remade: false,
            is_terminating: false,
            unmodelled: None,
        }
    }

    /// Whether `pod` is one of the DaemonSet's whose template this is.
    pub(crate) fn is_template_of(&self, pod: &Self) -> bool {
        self.namespace == pod.namespace
            && self.labels.pairs().iter().all(|(key, value)| pod.labels.get(key) == Some(value))
    }

    /// It wants to be beside other pods, so those are placed first.
    pub(super) fn follows_others(&self) -> bool {
        !self.affinity.is_empty() || self.preferences.as_ref().is_some_and(|it| !it.affinity.is_empty())
    }

    /// No two such pods share a node.
    pub(crate) fn stands_alone(&self) -> bool {
        !self.ports.is_empty() || self.anti_affinity.iter().any(|term| self.is_own_host_term(term))
    }

    pub(super) fn is_own_host_term(&self, term: &PodTerm) -> bool {
        term.topology_key == *HOSTNAME
            && term.pods.labels.as_ref().is_some_and(|pods| pods.matches(&self.labels))
    }

    /// Whether taints and node affinity let it onto such a node. They alone decide where a DaemonSet runs.
    pub fn accepts(&self, host: &Host) -> bool {
        self.tolerations.first_untolerated(host).is_none() && self.node_rules.matches(host)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Toleration {
    /// `None` matches any, here and below.
    pub key: Option<Symbol>,
    pub value: Option<Symbol>,
    pub effect: Option<TaintEffect>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tolerations(pub Vec<Toleration>);

impl Tolerations {
    fn tolerate(&self, taint: &HostTaint) -> bool {
        self.0.iter().any(|toleration| {
            toleration.key.as_ref().is_none_or(|key| *key == taint.key)
                && toleration.value.as_ref().is_none_or(|value| *value == taint.value)
                && toleration.effect.is_none_or(|effect| effect == taint.effect)
        })
    }

    pub fn tolerate_cordon(&self) -> bool {
        self.tolerate(&CORDON)
    }

    pub fn first_untolerated<'a>(&self, host: &'a Host) -> Option<&'a HostTaint> {
        host.taints.iter().find(|taint| !self.tolerate(taint))
    }
}

/// A node selector and required node affinity.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeRules {
    pub all_of: Selector,
    pub any_of: Option<Vec<NodeTerm>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeTerm {
    pub labels: Selector,
    pub names: Vec<Requirement>,
}

impl NodeRules {
    /// A DaemonSet's pods are alike but for the name of the node that each is tied to.
    pub fn forget_names(&mut self) {
        let names_only = |term: &NodeTerm| term.labels.0.is_empty() && !term.names.is_empty();
        self.any_of.take_if(|terms| terms.iter().any(names_only));
        self.any_of.iter_mut().flatten().for_each(|term| term.names.clear());
    }

    /// `None` unless the rules list the only nodes that they allow.
    pub fn named_nodes(&self) -> Option<BTreeSet<String>> {
        let listed = |labels: &Selector, names: &[Requirement]| {
            let by_label = labels.0.iter().filter(|rule| rule.key == *HOSTNAME);
            let rule = by_label.chain(names).find(|rule| rule.operator == Operator::In)?;
            Some(rule.values.iter().map(ToString::to_string).collect::<BTreeSet<_>>())
        };
        listed(&self.all_of, &[]).or_else(|| {
            let terms = self.any_of.as_ref()?.iter().map(|term| listed(&term.labels, &term.names));
            Some(terms.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
        })
    }

    pub fn matches(&self, host: &Host) -> bool {
        let fits = |term: &NodeTerm| {
            !(term.labels.0.is_empty() && term.names.is_empty())
                && term.labels.matches(&host.labels)
                && term.names.iter().all(|rule| rule.accepts(Some(&host.name)))
        };
        self.all_of.matches(&host.labels) && self.any_of.as_ref().is_none_or(|terms| terms.iter().any(fits))
    }
}

impl fmt::Display for NodeRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |term: &NodeTerm| Selector([&term.labels.0[..], &term.names].concat()).to_string();
        let any_of = self.any_of.iter().flatten().map(spell).collect::<Vec<_>>().join(", or ");
        let parts = [self.all_of.to_string(), any_of];
        f.write_str(&parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", and "))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    pub port: i32,
    pub protocol: Symbol,
    /// `None` is every address.
    pub address: Option<Symbol>,
}

impl HostPort {
    pub fn conflicts(&self, other: &Self) -> bool {
        (self.port == other.port && self.protocol == other.protocol)
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}

/// Which pods a term is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodSelector {
    pub namespaces: Vec<Symbol>,
    pub namespace_labels: Option<Selector>,
    /// `None` matches no pod.
    pub labels: Option<Selector>,
}

impl PodSelector {
    pub fn matches(&self, pod: &Shape, namespaces: &Map<Symbol, LabelSet>) -> bool {
        let by_labels = |selector: &Selector| {
            selector.matches(namespaces.get(&pod.namespace).unwrap_or(&LabelSet::default()))
        };
        self.labels.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
            && (self.namespaces.contains(&pod.namespace)
                || self.namespace_labels.as_ref().is_some_and(by_labels))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodTerm {
    pub pods: PodSelector,
    pub topology_key: Symbol,
}

impl fmt::Display for PodTerm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pods.labels {
            None => write!(f, "no pods by {}", self.topology_key),
            Some(labels) if labels.0.is_empty() => write!(f, "all pods by {}", self.topology_key),
            Some(labels) => write!(f, "pods with {labels} by {}", self.topology_key),
        }
    }
}

/// A topology spread constraint.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    pub term: PodTerm,
    pub max_skew: u32,
    pub min_domains: u32,
    pub honors_node_rules: bool,
    pub honors_taints: bool,
}
